//! The limit of five upstreams to an origin.

use tabwire_gateway::engine::{Finish, Input};

use crate::rig::{Rig, numbered, shared};

fn with_four_other_keys() -> Rig {
    let mut rig = Rig::default();
    for path in ["/1", "/2", "/3", "/4"] {
        rig.connect(shared(path, ""), "");
    }
    rig
}

#[test]
fn at_five_joiners_wait_and_equal_cursors_share_the_next_request() {
    let mut rig = Rig::default();
    let streams: Vec<_> = ["1", "2", "3", "4", "5", "7", "", "7"].map(|cursor| rig.join(shared("/", cursor))).into();
    assert_eq!(rig.fetches.len(), 5);
    rig.handle(Input::Left(streams[0]));
    rig.answer(rig.last_fetch().id, &numbered([8]));
    assert_eq!((rig.fetches.len(), &*rig.last_fetch().cursor), (6, "7"));
    assert_eq!(streams[5..].iter().map(|stream| rig.response(*stream).events().len()).collect::<Vec<_>>(), [1, 0, 1]);
}

#[test]
fn a_crowd_on_two_quiet_streams_is_served_within_a_second_and_settles_within_three() {
    let mut rig = Rig::default();
    let streams: Vec<_> = ["/a", "/b"].repeat(20).into_iter().map(|path| rig.join(shared(path, ""))).collect();
    let mut answered = 0;
    for time in (0..3000).step_by(50) {
        while let Some(fetch) = rig.fetches.get(answered) {
            rig.answer(fetch.id, "data: hello\n\n");
            answered += 1;
        }
        assert!(time < 1000 || streams.iter().all(|stream| rig.response(*stream).events() == ["hello"]));
        rig.wait(50);
    }
    assert_eq!((rig.open().len(), rig.fetches.len()), (2, 5));
}

#[test]
fn a_waiting_stream_forces_a_hand_over_after_two_seconds() {
    let mut rig = Rig::default();
    let upstreams = ["1", "2", "3", "4", "5"].map(|cursor| rig.connect(shared("/", cursor), "").1);
    rig.join(shared("/other", ""));
    for tick in 0..21 {
        assert_eq!(rig.fetches.len() > 5, tick > 19, "{tick}");
        upstreams.into_iter().for_each(|upstream| rig.send(upstream, "data: same\n\n"));
        rig.wait(100);
    }
    assert_eq!(rig.most_open, 5);
}

#[test]
fn a_server_that_sends_no_head_before_an_event_starves_no_stream() {
    let mut rig = Rig::default();
    let mut streams = Vec::new();
    for _ in 0..20 {
        streams.push(rig.join(shared("/", "")));
        rig.wait(200);
    }
    rig.wait(3000);
    rig.open().into_iter().for_each(|upstream| rig.answer(upstream, "data: 1\n\n"));
    assert!(streams.iter().all(|stream| rig.response(*stream).events() == ["1"]));
    assert_eq!(rig.most_open, 5);
}

#[test]
fn with_five_keys_older_streams_resume_by_cursor_and_do_not_end_the_joiner_in_turn() {
    let mut rig = with_four_other_keys();
    let (old, _) = rig.connect(shared("/", ""), &numbered([1, 2]));
    rig.wait(1000);
    let (joiner, _) = rig.connect(shared("/", ""), &format!("data: hello\n\n{}", numbered([4])));
    assert_eq!((&rig.response(old).finish, &rig.response(old).resume.cursor[..]), (&Some(Finish::Close), &b"2"[..]));

    rig.wait(3000);
    let (old, _) = rig.connect(shared("/", "2"), &format!("data: hello\n\n{}", numbered([3, 4, 5])));
    assert_eq!(rig.response(old).events(), ["hello", "3", "4", "5"]);
    assert_eq!(rig.response(joiner).events(), ["hello", "4", "5"]);
    assert_eq!((&rig.response(joiner).finish, rig.most_open), (&None, 5));
}

#[test]
fn with_five_keys_streams_without_a_cursor_move_to_the_joiners_request() {
    let mut rig = with_four_other_keys();
    let (old, _) = rig.connect(shared("/", ""), "data: 1\n\n");
    rig.wait(1000);
    rig.connect(shared("/", ""), "data: 2\n\n");
    assert_eq!(
        (rig.response(old).text(), &rig.response(old).finish, rig.most_open),
        ("data: 1\n\ndata: 2\n\n", &None, 5)
    );
}

#[test]
fn a_sixth_key_is_sent_with_a_warning_and_other_origins_do_not_count() {
    let mut rig = with_four_other_keys();
    let mut elsewhere = shared("/", "");
    elsewhere.request.url = "http://b.test/".into();
    rig.connect(elsewhere, "");
    rig.connect(shared("/5", ""), "");
    assert!(rig.warnings.is_empty());
    rig.connect(shared("/6", ""), "");
    assert!(matches!(&rig.warnings[..], [warning] if warning.contains("http://a.test/6")));
}
