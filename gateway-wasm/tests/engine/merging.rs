//! Moves and restarts, one case at a time.

use tabwire_gateway::engine::{Failure, Finish, Input, Join, MAX_BUFFER, StreamId, UpstreamId};
use tabwire_gateway::mark::Mark;

use crate::rig::{Rig, auto, live, numbered, shared};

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

/// Two connections from which a busy worker has read five equal events in turn.
fn read_in_step() -> (Rig, UpstreamId, UpstreamId) {
    let mut rig = Rig::default();
    let (_, first) = rig.connect(auto("/", ""), "");
    let (_, second) = rig.connect(auto("/", ""), "");
    for number in 0..5 {
        rig.wait(100);
        rig.send(first, &numbered([number]));
        rig.send(second, &numbered([number]));
    }
    (rig, first, second)
}

#[test]
fn backlogs_that_are_read_in_step_are_no_proof_of_a_broadcast() {
    let (mut rig, first, second) = read_in_step();
    rig.send(first, &numbered([5, 6]));
    for number in 7..40 {
        rig.wait(200);
        rig.send(first, &numbered([number]));
        rig.send(second, &numbered([number - 2]));
    }
    assert_eq!(rig.open(), [first, second]);
}

#[test]
fn a_counter_that_was_slow_to_start_for_the_first_request_is_no_broadcast() {
    let mut rig = Rig::default();
    let (_, first) = rig.connect(auto("/", ""), "");
    rig.wait(5000);
    rig.send(first, &numbered([0, 1]));
    let (_, second) = rig.connect(auto("/", ""), "");
    for number in 2..40 {
        rig.wait(200);
        rig.send(first, &numbered([number]));
        rig.send(second, &numbered([number - 2]));
    }
    assert_eq!(rig.open(), [first, second]);
}

#[test]
fn connections_that_stay_in_step_are_merged() {
    let (mut rig, _, second) = read_in_step();
    rig.wait(2000);
    assert_eq!(rig.open(), [second]);
}

/// An older stream that is held at event 3, for a newer connection that has only got to 2.
fn held() -> (Rig, StreamId, UpstreamId, UpstreamId) {
    let mut rig = Rig::default();
    let (old, first) = rig.connect(shared("/", ""), &numbered([1]));
    let (_, second) = rig.connect(shared("/", ""), "");
    rig.send(first, &numbered([2, 3]));
    rig.send(second, &numbered([2]));
    (rig, old, first, second)
}

#[test]
fn a_hold_lets_comments_through_and_ends_when_the_newer_connection_has_caught_up() {
    let (mut rig, old, first, second) = held();
    rig.send(first, ":\n");
    rig.send(first, &numbered([4]));
    assert_eq!(rig.response(old).text(), numbered(1..=3) + ":\n");
    rig.send(second, &numbered([3, 4]));
    assert_eq!((rig.response(old).events(), rig.open()), (["1", "2", "3", "4"].map(String::from).into(), vec![second]));
}

#[test]
fn a_hold_ends_after_two_seconds_or_when_its_buffer_is_full_or_its_upstream_ends() {
    let ends: [fn(&mut Rig, UpstreamId); 3] = [
        |rig, _| rig.wait(2000),
        |rig, first| rig.send(first, &format!(":{}\n", "x".repeat(MAX_BUFFER))),
        |rig, first| rig.handle(Input::Over(first, Finish::Close)),
    ];
    for end in ends {
        let (mut rig, old, first, _) = held();
        rig.send(first, &numbered([4]));
        end(&mut rig, first);
        assert_eq!(rig.response(old).events(), ["1", "2", "3", "4"]);
    }
}

#[test]
fn streams_at_different_cursors_share_no_request_and_meet_where_the_backlog_ends() {
    let mut rig = Rig::default();
    let (old, _) = rig.connect(shared("/", ""), &numbered([4, 5]));
    let (new, second) = rig.connect(shared("/", "1"), "");
    rig.wait(20_000);
    rig.send(second, &numbered(2..=6));
    assert_eq!((rig.open(), rig.fetches.len()), (vec![second], 2));
    assert_eq!(rig.response(old).events(), ["4", "5", "6"]);
    assert_eq!(rig.response(new).events(), ["2", "3", "4", "5", "6"]);
}

#[test]
fn a_connection_that_has_died_catches_up_by_its_own_cursor() {
    let mut rig = Rig::default();
    let (old, _) = rig.connect(shared("/", ""), &numbered([1, 2]));
    rig.wait(60_000);
    let (new, second) = rig.connect(shared("/", ""), &numbered([7]));
    for number in 8..20 {
        rig.wait(1000);
        rig.send(second, &numbered([number]));
    }
    assert_eq!((&rig.response(old).finish, &rig.response(new).finish), (&Some(Finish::Close), &None));
    rig.join(shared("/", "2"));
    assert_eq!(rig.last_fetch().cursor, "2");
}

#[test]
fn a_quiet_stream_restarts_on_the_newest_response_and_loses_nothing_without_ids() {
    let mut rig = Rig::default();
    let (old, _) = rig.connect(shared("/", ""), "retry: 70\ndata: hello\n\ndata: news\n\n");
    rig.wait(1000);
    let (new, second) = rig.connect(shared("/", ""), "data: hello\n\n");
    rig.wait(10_000);
    assert!(rig.response(old).text().ends_with("retry: 100\n"));
    rig.send(second, "data: meanwhile\n\n");
    let old = rig.join(shared("/", ""));
    assert_eq!(rig.response(old).text(), "retry: 70\ndata: hello\n\ndata: meanwhile\n\n");
    assert_eq!((&rig.response(new).finish, rig.fetches.len()), (&None, 2));
}

#[test]
fn a_restarted_stream_gets_the_servers_retry_back_even_if_its_request_fails() {
    for failure in [Failure::CursorForbidden, Failure::Unreachable] {
        let mut rig = Rig::default();
        let (old, _) = rig.connect(shared("/", ""), &format!("retry: 7000\n{}", numbered([1, 2])));
        rig.connect(shared("/", ""), "");
        rig.wait(10_000);
        assert_eq!(rig.response(old).decoded().retry(), Some(100));
        let back = rig.join(shared("/", "2"));
        rig.handle(Input::Failed(rig.last_fetch().id, failure));
        assert_eq!((rig.response(back).text(), &rig.response(back).finish), ("retry: 7000\n", &Some(Finish::Close)));
    }
}

#[test]
fn a_late_byte_order_mark_does_not_reach_a_stream_that_has_begun() {
    let mut rig = Rig::default();
    let (old, _) = rig.connect(shared("/", ""), "\u{feff}:\n");
    let (new, second) = rig.connect(shared("/", ""), "");
    rig.wait(2500);
    rig.send(second, "\u{feff}data: 2\n\n");
    assert_eq!(rig.response(old).text(), "\u{feff}:\ndata: 2\n\n");
    assert_eq!(rig.response(new).text(), "\u{feff}data: 2\n\n");
}

#[test]
fn a_stream_that_is_restarted_inside_an_event_never_gets_the_half() {
    for half in ["id: 2\ndata: ha", "id: 2\ndata: half\n"] {
        let mut rig = Rig::default();
        let (old, _) = rig.connect(shared("/", ""), &(numbered([1]) + half));
        rig.connect(shared("/", ""), "");
        rig.wait(10_000);
        let response = rig.response(old);
        assert_eq!((response.events(), response.decoded().retry()), (vec!["1".into()], Some(100)));
        assert_eq!((&*response.cursor(), &response.finish), ("1", &Some(Finish::Close)));
    }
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
