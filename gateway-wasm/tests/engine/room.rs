//! The site never freezes: at most five connections to an origin, for which hidden tabs take turns.

use tabwire_gateway::engine::{Input, Join};

use crate::rig::{Rig, auto, fetched, numbered, shared};
use crate::servers::{BROADCAST, GONE_QUIET, NUMBERED};
use crate::site::{Server, Site};

fn own_url(tab: usize) -> Join {
    auto(&format!("/{tab}"), "")
}

fn site_with_own_urls(server: Server, tabs: usize, pause: u64) -> Site {
    let mut site = Site::new(server);
    (0..tabs).for_each(|tab| site.open(own_url(tab), pause));
    site
}

#[test]
fn each_of_fifty_tabs_is_live_within_two_seconds_of_being_shown_and_misses_nothing() {
    let mut site = site_with_own_urls(NUMBERED, 50, 1000);
    for tab in (0..50).map(|turn| turn * 7 % 50) {
        site.show(tab);
        site.run(2000);
        assert!(site.is_live(tab), "tab {tab}");
    }
    site.assert_gapless("fifty tabs");
    let status = site.rig.status();
    assert_eq!((site.rig.most_open, status.counters.stalls, status.waiting), (5, 0, 45));
    let waiting = status.keys.iter().find(|key| key.waiting == 1).unwrap();
    assert!(waiting.not_shared.unwrap().contains("take turns") && waiting.advice.unwrap().contains("tabwire proxy"));
    assert!(matches!(&site.rig.warnings[..], [warning] if warning.contains("take turns")));
}

#[test]
fn hidden_tabs_that_can_resume_come_back_to_catch_up() {
    for pause in [0, 1000] {
        let mut site = site_with_own_urls(NUMBERED, 10, pause);
        site.run(120_000);
        for tab in 0..10 {
            let latest: u64 = site.read_by(tab).concat().iter().rev().find_map(|data| data.parse().ok()).unwrap();
            assert!(site.rig.now - latest * 500 < 40_000, "tab {tab} is at {latest}");
        }
        site.assert_gapless("ten tabs");
        assert_eq!(site.read_by(9).len(), 1, "the tab in front is never disturbed");
    }
}

#[test]
fn a_stream_that_can_resume_goes_first_and_then_the_one_hidden_longest() {
    let mut site = site_with_own_urls(|step| if step.number == 2 { NUMBERED(step) } else { BROADCAST(step) }, 7, 3000);
    let waiting: Vec<_> = (0..7).filter(|tab| !site.is_live(*tab)).collect();
    assert_eq!(waiting, [0, 2]);
    site.run(20_000);
    assert_eq!(site.reconnects(), 2);
}

#[test]
fn a_reader_that_would_not_reconnect_is_never_chosen_and_the_sixth_goes_out_with_a_warning() {
    let mut site = Site::new(NUMBERED);
    (0..6).for_each(|tab| site.open(fetched(own_url(tab)), 3000));
    site.assert_native("six streams that are read with fetch");
    assert!(matches!(&site.rig.warnings[..], [warning] if warning.contains("http://a.test/5")));
}

#[test]
fn the_sixth_connection_is_given_back_once_a_tab_is_hidden() {
    let mut site = Site::new(NUMBERED);
    for tab in 0..6 {
        site.open(own_url(tab), 0);
        site.rig.pages.clear();
    }
    site.run(3000);
    assert_eq!(site.rig.open().len(), 6);
    site.show(0);
    site.run(1000);
    assert_eq!(site.rig.open().len(), 5);
}

#[test]
fn a_waiting_tab_outlasts_the_browsers_limit_on_an_unanswered_request() {
    let mut site = site_with_own_urls(BROADCAST, 6, 2000);
    site.run(600_000);
    assert_eq!((site.is_live(0), site.reconnects()), (false, 1));
    site.show(0);
    site.run(1000);
    assert!(site.is_live(0));
}

#[test]
fn tabs_that_each_have_the_same_five_streams_all_stay_live() {
    let mut site = Site::new(BROADCAST);
    for tab in 0..15 {
        site.open(own_url(tab % 5), 2000);
    }
    site.run(5000);
    assert!((0..15).all(|tab| site.is_live(tab)) && site.rig.most_open == 5);
    site.assert_unmixed("five keys");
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
fn a_server_that_sends_no_head_before_an_event_starves_no_stream() {
    let mut rig = Rig::default();
    let mut streams = Vec::new();
    for _ in 0..20 {
        streams.push(rig.join(auto("/", "")));
        rig.wait(200);
    }
    rig.wait(3000);
    rig.open().into_iter().for_each(|upstream| rig.answer(upstream, "data: 1\n\n"));
    assert!(streams.iter().all(|stream| rig.response(*stream).events() == ["1"]));
    assert_eq!(rig.most_open, 5);
}

#[test]
fn other_origins_do_not_count() {
    let mut rig = Rig::default();
    (0..5).for_each(|tab| _ = rig.connect(own_url(tab), ""));
    let mut elsewhere = auto("/", "");
    elsewhere.request.url = "http://b.test/".into();
    rig.connect(elsewhere, "");
    assert_eq!((rig.open().len(), rig.warnings.len()), (6, 0));
}

#[test]
fn the_gateway_makes_do_with_less_when_streams_of_the_browsers_stall_the_site() {
    let mut site = site_with_own_urls(NUMBERED, 5, 2000);
    for expected in [4, 3, 2, 2] {
        site.rig.handle(Input::Stalled);
        assert_eq!(site.rig.open().len(), expected);
    }
    site.run(310_000);
    assert_eq!(site.rig.open().len(), 5);
    site.assert_gapless("a squeeze");
}

#[test]
fn tabs_that_restart_together_do_not_lose_their_connection_to_those_that_wait() {
    let mut site = site_with_own_urls(NUMBERED, 10, 1500);
    site.server = |step| if step.number < 10 { NUMBERED(step) } else { GONE_QUIET(step) };
    for cursor in ["4", ""] {
        site.open(auto("/quiet", cursor), 3000);
    }
    let mut was_live = Vec::new();
    for _ in 0..80 {
        site.run(500);
        was_live.push(site.is_live(11));
    }
    assert!(was_live.windows(2).all(|pair| pair[0] || pair[1]), "the tab in front: {was_live:?}");
    assert_eq!(site.rig.status().keys.last().map(|key| (key.streams, key.upstreams)), Some((2, 1)));
}
