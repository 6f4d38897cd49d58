//! How streams end, and how Firefox's worker is kept from ending.

use tabwire_gateway::engine::{Browser, Failure, Finish, Input, Join, MAX_BUFFER, PAUSE_AT, Presence, Resume};
use tabwire_gateway::mark::Mark;

use crate::rig::{Rig, fetched, live, numbered, shared};

#[test]
fn each_client_gets_the_end_that_makes_it_act_as_it_would_natively() {
    for (end, expected) in
        [(Finish::Close, [Finish::Close, Finish::Close]), (Finish::Error, [Finish::Close, Finish::Error])]
    {
        let mut rig = Rig::default();
        let (event_source, upstream) = rig.connect(live("/", ""), "");
        let reader = rig.join(fetched(live("/", "")));
        rig.handle(Input::Over(upstream, end));
        assert_eq!([event_source, reader].map(|stream| rig.response(stream).finish.clone().unwrap()), expected);
    }
}

#[test]
fn the_upstream_closes_with_its_last_stream_and_the_clock_stops() {
    let mut rig = Rig::default();
    let (first, _) = rig.connect(live("/", ""), "");
    rig.join(Join { client: "gone".into(), ..live("/", "") });
    rig.handle(Input::Left(first));
    assert_eq!(rig.open().len(), 1);
    rig.pages.insert("gone".into(), Presence::Absent);
    rig.wait(30_000);
    assert_eq!(rig.open().len(), 1, "its page may come back from the back/forward cache");
    rig.wait(33_000);
    assert_eq!((rig.open().len(), rig.engine.deadline(), rig.status().keys.len()), (0, None, 0));
}

#[test]
fn a_slow_stream_is_ended_but_may_finish_a_large_event() {
    let mut rig = Rig::default();
    let (stream, upstream) = rig.connect(live("/", ""), "id: 0\n\nid: 1\ndata: large");
    rig.join(live("/", ""));
    rig.handle(Input::Behind(stream, MAX_BUFFER + 1));
    rig.send(upstream, "\n\n");
    rig.handle(Input::Behind(stream, MAX_BUFFER + 1));
    assert_eq!((&rig.response(stream).finish, &*rig.response(stream).cursor()), (&Some(Finish::Close), "1"));
}

#[test]
fn an_upstream_is_not_read_while_all_its_streams_are_behind() {
    let mut rig = Rig::default();
    let (slow, _) = rig.connect(live("/", ""), "data: no ids\n\n");
    let quick = rig.join(live("/", ""));
    rig.handle(Input::Behind(slow, 2 * MAX_BUFFER));
    assert!(!rig.last_fetch().is_paused);
    rig.handle(Input::Behind(quick, PAUSE_AT + 1));
    assert!(rig.last_fetch().is_paused);
    rig.handle(Input::Behind(quick, 0));
    assert!(!rig.last_fetch().is_paused);
    assert_eq!(rig.response(slow).finish, None, "with no cursor, it would lose events if it were ended");
}

#[test]
fn a_live_stream_that_its_app_reopens_after_silence_gets_a_new_request() {
    let mut rig = Rig::default();
    let (first, _) = rig.connect(live("/", ""), "data: 1\n\n");
    let other = rig.join(live("/", ""));
    rig.wait(5000);
    rig.handle(Input::Left(first));
    let (_, fresh) = rig.connect(live("/", ""), "data: 2\n\n");
    rig.wait(10_000);
    assert_eq!(rig.response(other).finish, Some(Finish::Close));
    let other = rig.join(live("/", ""));
    assert_eq!((rig.response(other).events(), rig.open()), (vec!["2".into()], vec![fresh]));
}

#[test]
fn a_reset_repeats_a_request_that_has_no_answer_yet() {
    let mut rig = Rig::default();
    let stream = rig.join(shared("/", ""));
    rig.handle(Input::Reset);
    rig.answer(rig.fetches[0].id, "data: old cookie\n\n");
    rig.answer(rig.fetches[1].id, "data: new cookie\n\n");
    assert_eq!(rig.response(stream).events(), ["new cookie"]);
}

#[test]
fn a_drain_delays_a_quick_reconnect_and_hands_on_the_servers_retry() {
    let mut rig = Rig::new(Browser::Chromium);
    let mark = Some(Mark::Worker { id: "1-a".into() });
    let (stream, _) = rig.connect(Join { mark, ..shared("/", "2") }, "retry: 10\nid: 3\n\n");
    rig.handle(Input::Drain);
    assert!(rig.response(stream).text().ends_with("retry: 1500\n"));
    assert_eq!(rig.response(stream).resume, Resume { cursor: "3".into(), retry: Some(10) });
}

#[test]
fn an_idle_worker_makes_one_event_source_reconnect_and_keeps_its_bytes() {
    let mut rig = Rig::new(Browser::Firefox);
    let (reader, _) = rig.connect(fetched(shared("/fetched", "")), "");
    let (bound, _) = rig.connect(shared("/mcp", ""), "event: endpoint\ndata:\n\n");
    let (stream, upstream) = rig.connect(shared("/", ""), &format!("retry: 70\n{}", numbered([1])));
    rig.wait(20_500);
    assert!(rig.response(stream).text().ends_with("retry: 100\n"));
    assert_eq!([reader, bound, stream].map(|stream| rig.response(stream).finish.is_some()), [false, false, true]);

    rig.send(upstream, "data: meanwhile\n\n");
    rig.handle(Input::Over(upstream, Finish::Close));
    let stream = rig.join(shared("/", "1"));
    assert_eq!(
        (rig.response(stream).text(), &rig.response(stream).finish),
        ("retry: 70\ndata: meanwhile\n\n", &Some(Finish::Close))
    );
    assert_eq!(rig.fetches.len(), 3);
}

#[test]
fn kept_bytes_go_to_no_other_page_and_not_for_ever() {
    let mut rig = Rig::new(Browser::Firefox);
    let (_, upstream) = rig.connect(shared("/", ""), "");
    rig.wait(20_500);
    rig.send(upstream, "data: private\n\n");
    let (stranger, _) = rig.connect(Join { client: "other".into(), ..shared("/", "") }, "");
    assert_eq!(rig.response(stranger).text(), "");
    rig.handle(Input::Left(stranger));
    rig.wait(10_000);
    assert_eq!(rig.open(), []);
}

#[test]
fn a_worker_with_other_events_ends_no_stream() {
    let mut rig = Rig::new(Browser::Firefox);
    let (stream, _) = rig.connect(shared("/", ""), "");
    for _ in 0..5 {
        rig.wait(15_000);
        rig.engine.note_activity(rig.now);
    }
    assert_eq!(rig.response(stream).finish, None);
}

#[test]
fn a_head_that_is_later_than_the_browser_allows_is_awaited_through_redirects() {
    for browser in [Browser::Chromium, Browser::Firefox, Browser::WebKit] {
        let mut rig = Rig::new(browser);
        rig.follows_redirects = true;
        let refused = rig.join(fetched(shared("/refused", "")));
        let served = rig.join(fetched(shared("/served", "")));
        rig.wait(310_000);
        assert!([refused, served].iter().all(|stream| rig.response(*stream).head.is_none()));
        rig.handle(Input::Failed(rig.fetches[0].id, Failure::Answered(500)));
        rig.answer(rig.fetches[1].id, "data: at last\n\n");
        assert_eq!((&rig.response(refused).finish, rig.fetches.len()), (&Some(Finish::Relay), 2));
        assert_eq!(rig.response(served).events(), ["at last"]);
    }
}

#[test]
fn a_late_head_that_no_redirect_can_await_is_a_network_error_and_never_an_invented_answer() {
    let mut rig = Rig::new(Browser::WebKit);
    let mut join = fetched(shared("/", ""));
    join.request.redirect = "error".into();
    let stream = rig.join(join);
    rig.wait(60_000);
    assert_eq!((&rig.response(stream).head, &rig.response(stream).finish), (&None, &Some(Finish::Error)));
}

#[test]
fn in_webkit_a_stream_that_was_cancelled_before_its_late_head_is_found_out() {
    let mut rig = Rig::new(Browser::WebKit);
    let kept = rig.join(shared("/kept", ""));
    rig.join(shared("/cancelled", ""));
    let upstreams = rig.open();
    rig.wait(1000);
    rig.answer(upstreams[0], "data: 1\n\n");
    rig.follows_redirects = false;
    rig.answer(upstreams[1], "data: 1\n\n");
    rig.wait(10_500);
    assert_eq!((rig.open(), rig.fetches.len()), (vec![upstreams[0]], 2));
    assert_eq!(rig.response(kept).events(), ["1"]);
}

#[test]
fn in_webkit_a_stream_that_its_page_opens_again_is_checked_at_once() {
    let mut rig = Rig::new(Browser::WebKit);
    rig.follows_redirects = false;
    let (closed, reopened) = (rig.join(shared("/s", "")), rig.join(shared("/s", "")));
    for upstream in rig.open() {
        rig.answer(upstream, "data: 1\n\n");
    }
    assert!(matches!(rig.response(closed).finish, Some(Finish::Redirect(_))));
    rig.wait(10_500);
    assert_eq!((rig.status().streams, rig.response(reopened).events()), (1, vec!["1".into()]));
}

#[test]
fn in_webkit_the_page_script_can_close_a_stream_before_or_after_its_request_arrives() {
    let mut rig = Rig::new(Browser::WebKit);
    let marked = |id: &str| Join { mark: Some(Mark::Page { id: id.into(), cursor: String::new() }), ..shared(id, "") };
    rig.join(marked("/after"));
    rig.handle(Input::ClosedEarly("/after"));
    rig.handle(Input::ClosedEarly("/before"));
    rig.join(marked("/before"));
    assert_eq!((rig.open(), rig.status().streams), (vec![], 0));
}
