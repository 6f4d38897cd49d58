//! Hand-overs, one case at a time.

use tabwire_gateway::engine::{Failure, Finish, Input, Join, MAX_BUFFER};
use tabwire_gateway::mark::Mark;

use crate::rig::{Rig, live, numbered, shared};

#[test]
fn a_refused_joiner_leaves_the_older_stream_alone() {
    let mut rig = Rig::default();
    let (old, first) = rig.connect(shared("/", ""), &numbered([1]));
    let new = rig.join(shared("/", ""));
    rig.handle(Input::Failed(rig.last_fetch().id, Failure::Answered(401)));
    rig.send(first, &numbered([2]));
    assert_eq!(rig.response(new).finish, Some(Finish::Relay));
    assert_eq!((rig.response(old).events(), rig.open()), (vec!["1".into(), "2".into()], vec![first]));
}

#[test]
fn a_hold_lets_comments_through_and_ends_after_two_seconds() {
    let mut rig = Rig::default();
    let (old, first) = rig.connect(shared("/", ""), &numbered([1]));
    rig.connect(shared("/", ""), "");
    for text in [&numbered([2]), ":\n", &numbered([3])] {
        rig.send(first, text);
    }
    assert_eq!(rig.response(old).text(), numbered([1, 2]) + ":\n");
    rig.wait(1000);
    rig.send(first, &numbered([4]));
    rig.wait(1050);
    assert_eq!(rig.response(old).events(), ["1", "2", "3", "4"]);

    rig.send(first, &numbered([5]));
    rig.send(first, &numbered([6]));
    assert_eq!(rig.response(old).events().len(), 6, "there is no second hold without a sign of the new connection");
}

#[test]
fn a_hold_ends_when_its_buffer_is_full_or_its_upstream_ends() {
    for is_flood in [true, false] {
        let mut rig = Rig::default();
        let (old, first) = rig.connect(shared("/", ""), &numbered([1]));
        rig.connect(shared("/", ""), "");
        rig.send(first, &numbered([2]));
        rig.send(first, &numbered([3]));
        if is_flood {
            rig.send(first, &format!(":{}\n", "x".repeat(MAX_BUFFER)));
        } else {
            rig.handle(Input::Over(first, Finish::Close));
        }
        assert_eq!(rig.response(old).events(), ["1", "2", "3"]);
    }
}

#[test]
fn a_backlog_that_comes_after_a_quiet_merge_reaches_only_its_own_stream() {
    let mut rig = Rig::default();
    let (old, _) = rig.connect(shared("/", ""), &numbered([4, 5]));
    let (new, second) = rig.connect(shared("/", "1"), "");
    rig.wait(2500);
    assert_eq!(rig.open(), [second]);
    rig.send(second, &numbered(2..=6));
    assert_eq!(rig.response(old).events(), ["4", "5", "6"]);
    assert_eq!(rig.response(new).events(), ["2", "3", "4", "5", "6"]);
}

#[test]
fn a_server_that_does_not_replay_costs_the_older_stream_no_event() {
    for (next, delay) in [("id: 6\ndata: 6\n\n", 0), ("id: f\ndata: 6\n\n", 2500)] {
        let mut rig = Rig::default();
        let (old, _) = rig.connect(shared("/", ""), &numbered([5]));
        let (_, second) = rig.connect(shared("/", "1"), "");
        rig.wait(2500);
        rig.send(second, next);
        rig.wait(delay);
        assert_eq!(rig.response(old).events(), ["5", "6"]);
    }
}

#[test]
fn a_late_byte_order_mark_does_not_reach_a_stream_that_has_begun() {
    let mut rig = Rig::default();
    let (old, _) = rig.connect(shared("/", ""), "\u{feff}data: 1\n\n");
    let (new, second) = rig.connect(shared("/", ""), "");
    rig.wait(2500);
    rig.send(second, "\u{feff}data: 2\n\n");
    assert_eq!(rig.response(old).text(), "\u{feff}data: 1\n\ndata: 2\n\n");
    assert_eq!(rig.response(new).text(), "\u{feff}data: 2\n\n");
}

#[test]
fn a_forced_merge_warns_once_and_keeps_secrets_out_of_the_warning() {
    let mut rig = Rig::default();
    rig.connect(shared("/?key=secret", ""), "");
    for _ in 0..2 {
        rig.connect(shared("/?key=secret", ""), "");
        for tick in 0..11 {
            rig.open().into_iter().for_each(|upstream| rig.send(upstream, &format!("data: {upstream:?} {tick}\n\n")));
            rig.wait(1000);
        }
        assert_eq!(rig.open().len(), 1);
    }
    assert!(matches!(&rig.warnings[..], [warning] if warning.contains("\"direct\"") && !warning.contains("secret")));
}

#[test]
fn a_stream_that_is_stuck_inside_an_event_reconnects_in_the_end() {
    let mut rig = Rig::default();
    let (old, _) = rig.connect(shared("/", ""), "id: 1\ndata: 1\n\nid: 2\ndata: ha");
    let (_, second) = rig.connect(shared("/", ""), "");
    rig.wait(21_000);
    assert_eq!((&rig.response(old).finish, &rig.response(old).resume.cursor[..]), (&Some(Finish::Close), &b"1"[..]));
    assert_eq!(rig.open(), [second]);
}

#[test]
fn a_bound_stream_is_never_merged() {
    let envelope = "data: {\"event\":\"pusher:connection_established\"}\n\n";
    for greeting in [": hi\nevent: endpoint\ndata: /a\n\n", "event: PB_CONNECT\ndata: {}\n\n", envelope] {
        let mut rig = Rig::default();
        rig.connect(live("/", ""), greeting);
        rig.connect(live("/", ""), greeting);
        rig.wait(30_000);
        assert_eq!(rig.open().len(), 2, "{greeting}");
    }
}

#[test]
fn streams_that_shared_a_request_part_when_it_turns_out_bound() {
    let mut rig = Rig::default();
    let (owner, first) = rig.connect(live("/", ""), "");
    let guest = rig.join(live("/", ""));
    rig.send(first, "event: endpoint\ndata: 1\n\n");
    rig.answer(rig.last_fetch().id, "event: endpoint\ndata: 2\n\n");
    assert_eq!([rig.response(owner).events(), rig.response(guest).events()], [["1"], ["2"]]);
}

#[test]
fn a_live_stream_gets_the_servers_retry_and_needs_a_request_only_for_a_cursor() {
    let mut rig = Rig::default();
    let (_, first) = rig.connect(live("/", ""), "retry: 70\n\ndata: 1\n\n");
    let late = rig.join(live("/", ""));
    rig.send(first, "data: 2\n\n");
    assert_eq!(rig.response(late).text(), "retry: 70\n:\ndata: 2\n\n");
    rig.join(live("/", "9"));
    assert_eq!((rig.fetches.len(), &*rig.last_fetch().cursor), (2, "9"));
}

#[test]
fn the_page_script_is_told_its_cursor_at_most_once_a_second() {
    let mut rig = Rig::default();
    let mark = Some(Mark::Page { id: "1-a".into(), cursor: String::new() });
    let (stream, upstream) = rig.connect(Join { mark, ..shared("/", "7") }, &numbered([8, 9]));
    rig.wait(1000);
    rig.send(upstream, "id: 10\n\n");
    let notice = "event: tabwire:cursor\ndata:\n\n";
    assert_eq!(
        rig.response(stream).text(),
        format!("id: 7\n{notice}{}{notice}{}id: 10\n\n{notice}", numbered([8]), numbered([9]))
    );
}
