//! How streams end, and how Firefox's worker is kept from ending.

use tabwire_gateway::engine::{Finish, Input, Join, MAX_BUFFER, Resume};

use crate::rig::{Rig, live, numbered, source};

fn fetched(mut join: Join) -> Join {
    join.request.like_event_source = false;
    join
}

#[test]
fn each_client_gets_the_end_that_makes_it_act_as_it_would_natively() {
    for (end, expected) in
        [(Finish::Close, [Finish::Close, Finish::Close]), (Finish::Error, [Finish::Close, Finish::Error])]
    {
        let mut rig = Rig::default();
        let (event_source, upstream) = rig.connect(live("/", ""), "");
        let reader = rig.join(fetched(live("/", "")));
        rig.handle(Input::Over(upstream, end));
        assert_eq!([event_source, reader].map(|tab| rig.tab(tab).finish.clone().unwrap()), expected);
    }
}

#[test]
fn the_upstream_closes_with_its_last_tab_and_the_clock_stops() {
    let mut rig = Rig::default();
    let (first, _) = rig.connect(live("/", ""), "");
    rig.join(Join { client: "gone".into(), ..live("/", "") });
    rig.handle(Input::Left(first));
    assert_eq!(rig.open().len(), 1);
    rig.handle(Input::ClientGone("gone"));
    assert_eq!((rig.open().len(), rig.engine.next_tick(), rig.engine.status().len()), (0, None, 0));
}

#[test]
fn a_slow_tab_is_ended_but_may_finish_a_large_event() {
    let mut rig = Rig::default();
    let (tab, upstream) = rig.connect(source("/", ""), "id: 1\ndata: large");
    rig.handle(Input::Behind(tab, MAX_BUFFER + 1));
    rig.send(upstream, "\n\n");
    rig.handle(Input::Behind(tab, MAX_BUFFER + 1));
    assert_eq!((&rig.tab(tab).finish, &rig.tab(tab).resume.cursor[..]), (&Some(Finish::Close), &b"1"[..]));
}

#[test]
fn a_reset_repeats_a_request_that_has_no_answer_yet() {
    let mut rig = Rig::default();
    let tab = rig.join(source("/", ""));
    rig.handle(Input::Reset);
    rig.answer(rig.fetches[0].id, "data: old cookie\n\n");
    rig.answer(rig.fetches[1].id, "data: new cookie\n\n");
    assert_eq!(rig.tab(tab).events(), ["new cookie"]);
}

#[test]
fn a_drain_delays_a_quick_reconnect_and_hands_on_the_servers_retry() {
    let mut rig = Rig::default();
    let (tab, _) = rig.connect(source("/", ""), "retry: 10\nid: 3\n\n");
    rig.handle(Input::Drain);
    assert!(rig.tab(tab).text().ends_with("retry: 1500\n"));
    let resume = rig.tab(tab).resume.clone();
    assert_eq!(resume, Resume { cursor: "3".into(), retry: Some(10) });
    let (tab, _) = rig.connect(Join { resume, ..source("/", "") }, "");
    assert_eq!(rig.tab(tab).text(), "retry: 10\n");
}

#[test]
fn an_idle_worker_makes_one_event_source_reconnect_and_keeps_its_bytes() {
    let mut rig = Rig::firefox();
    let (reader, _) = rig.connect(fetched(source("/fetched", "")), "");
    let (bound, _) = rig.connect(source("/mcp", ""), "event: endpoint\ndata:\n\n");
    let (tab, upstream) = rig.connect(source("/", ""), &format!("retry: 70\n{}", numbered([1])));
    rig.wait(20_500);
    assert!(rig.tab(tab).text().ends_with("retry: 1\n"));
    assert_eq!([reader, bound, tab].map(|tab| rig.tab(tab).finish.is_some()), [false, false, true]);

    rig.send(upstream, "data: meanwhile\n\n");
    rig.handle(Input::Over(upstream, Finish::Close));
    let tab = rig.join(source("/", "1"));
    assert_eq!((rig.tab(tab).text(), &rig.tab(tab).finish), ("retry: 70\ndata: meanwhile\n\n", &Some(Finish::Close)));
    assert_eq!(rig.fetches.len(), 3);
}

#[test]
fn kept_bytes_go_to_no_other_page_and_not_for_ever() {
    let mut rig = Rig::firefox();
    let (_, upstream) = rig.connect(source("/", ""), "");
    rig.wait(20_500);
    rig.send(upstream, "data: private\n\n");
    let (stranger, _) = rig.connect(Join { client: "other".into(), ..source("/", "") }, "");
    assert_eq!(rig.tab(stranger).text(), "");
    rig.handle(Input::Left(stranger));
    rig.wait(10_000);
    assert_eq!(rig.open(), []);
}

#[test]
fn a_worker_with_other_events_ends_no_stream() {
    let mut rig = Rig::firefox();
    let (tab, _) = rig.connect(source("/", ""), "");
    for _ in 0..5 {
        rig.wait(15_000);
        rig.handle(Input::Activity);
    }
    assert_eq!(rig.tab(tab).finish, None);
}
