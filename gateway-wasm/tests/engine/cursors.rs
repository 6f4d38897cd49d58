//! A restart must not cost a stream what its own request would have brought, nor bring it an event again.

use tabwire_gateway::engine::{Browser, Finish, Input, Join, Presence};
use tabwire_gateway::mark::Mark;

use crate::rig::{Rig, auto, numbered, shared};
use crate::servers::{CLOCK_WITH_IDS, event};
use crate::site::{Server, Site};

/// A log that each request reads from its start or its cursor, at four lines a second.
const LOG: Server = |step| {
    let line = step.cursor.unwrap_or(0) + 1 + step.age / 250;
    Some(if step.age.is_multiple_of(250) { numbered([line as u32]) } else { String::new() })
};

#[test]
fn tabs_at_different_places_in_one_log_each_keep_their_own() {
    let mut site = Site::new(LOG);
    site.open_many(8, 3000);
    site.run(90_000);
    site.assert_gapless("a log");
    assert!((0..8).all(|tab| site.read_by(tab).concat()[0] == "1") && site.is_live(7) && site.rig.most_open == 5);
}

#[test]
fn a_new_tab_gets_the_snapshot_that_only_a_request_without_a_cursor_brings() {
    let slow: Server = |step| {
        let news = if step.now == 500 { numbered([1, 2]) } else { String::new() };
        Some(news + &event(step.cursor.is_none() && step.age == 6000, format!("snapshot {}", step.number)))
    };
    let clock: Server = |step| Some(event(step.cursor.is_none() && step.age == 0, "snapshot") + &CLOCK_WITH_IDS(step)?);
    for (name, server) in [("a slow snapshot", slow), ("a clock", clock)] {
        let mut site = Site::new(server);
        site.open_many(8, 650);
        site.run(60_000);
        for tab in 0..8 {
            let read = site.read_by(tab).concat();
            assert!(read.iter().any(|data| data.starts_with("snapshot")), "{name}: tab {tab} read {read:?}");
        }
        assert_eq!(site.rig.open().len(), 1, "{name}");
    }
}

#[test]
fn a_snapshot_is_awaited_for_as_long_as_its_server_has_been_seen_to_take() {
    let mut site = Site::new(|step| {
        let is_due = step.cursor.is_none() && step.age == 25_000;
        Some(if is_due { format!("id: 7\ndata: snapshot {}\n\n", step.number) } else { String::new() })
    });
    site.open(auto("/", ""), 30_000);
    site.open_many(7, 650);
    site.run(60_000);
    assert!((0..8).all(|tab| site.read_by(tab).concat().len() == 1));
    assert_eq!(site.rig.open().len(), 1);
}

#[test]
fn a_stream_takes_the_place_of_an_upstream_only_at_the_same_cursor() {
    for (read, cursor) in [(numbered([5]), "3"), (numbered([5]), ""), (String::new(), "3")] {
        let mut rig = Rig::default();
        let (old, _) = rig.connect(auto("/", ""), &read);
        (1..5).for_each(|path| _ = rig.connect(auto(&format!("/{path}"), ""), ""));
        rig.wait(3000);
        rig.join(auto("/", cursor));
        rig.wait(1500);
        assert_eq!(rig.response(old).finish, None, "it had read {read:?}, and the other asked for {cursor:?}");
    }
}

#[test]
fn a_restart_drops_no_event_that_is_kept_for_a_reconnecting_stream() {
    let mut rig = Rig::new(Browser::Firefox);
    let (_, first) = rig.connect(shared("/", "1"), "");
    rig.wait(10_100);
    let (_, second) = rig.connect(shared("/", "1"), "data: its own\n\n");
    rig.engine.note_activity(0);
    rig.wait(9950);
    // Firefox's worker has been idle, so the first stream is between two requests.
    rig.send(first, &numbered([2]));
    rig.send(second, "id: 2\ndata: its own\n\n");
    rig.wait(100);
    let back = rig.join(shared("/", "1"));
    rig.join(shared("/", "2"));
    let has_event = rig.response(back).events() == ["2"];
    assert!(has_event || rig.fetches[2..].iter().any(|fetch| fetch.cursor == "1"));
}

#[test]
fn a_fetch_that_looks_like_an_event_source_keeps_its_connection_and_sees_it_break() {
    let mut with_header = auto("/answer", "");
    with_header.request.headers.push(("authorization".into(), "Bearer 1".into()));
    let marked = Join { mark: Some(Mark::Fetch { id: "1-a".into() }), ..auto("/answer", "") };
    for join in [with_header, marked] {
        let mut rig = Rig::default();
        rig.pages.insert("hidden".into(), Presence::Hidden);
        let (answer, upstream) = rig.connect(Join { client: "hidden".into(), ..join }, &numbered([1, 2]));
        (0..5).for_each(|path| _ = rig.join(auto(&format!("/{path}"), "")));
        rig.wait(5000);
        assert_eq!(rig.response(answer).finish, None);
        rig.handle(Input::Over(upstream, Finish::Error));
        assert_eq!(rig.response(answer).finish, Some(Finish::Error));
    }
}

#[test]
fn a_new_stream_is_not_restarted_at_a_cursor_while_its_snapshot_may_be_on_its_way() {
    let mut rig = Rig::default();
    rig.connect(auto("/", ""), &numbered([1, 2]));
    rig.wait(5000);
    let (new, upstream) = rig.connect(auto("/", ""), "");
    (1..5).for_each(|path| _ = rig.join(auto(&format!("/{path}"), "")));
    rig.wait(6000);
    rig.send(upstream, "data: snapshot\n\n");
    assert_eq!(rig.response(new).events(), ["snapshot"]);
}
