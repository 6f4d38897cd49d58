//! The default mode never mixes: a stream moves unseen only where both connections have said the same.

use tabwire_gateway::engine::{Input, Join};

use crate::rig::{Rig, auto, fetched, numbered, shared};
use crate::servers::*;
use crate::site::Site;

#[test]
fn while_there_is_room_each_tab_keeps_its_own_answer_however_the_worker_stalls() {
    for (name, server) in PERSONAL {
        for seed in 0..12 {
            let count = 2 + seed as usize % 4;
            let pause = [500, 1000, 3000][seed as usize % 3];
            let mut site = Site::stalling(server, seed);
            site.open_many(count, pause);
            site.run(if name.contains("minutes") { 180_000 } else { 45_000 });
            site.assert_native(&format!("{name}, seed {seed}"));
        }
    }
}

#[test]
fn up_to_twenty_tabs_never_mix_and_never_take_the_sixth_however_the_worker_stalls() {
    for (name, server) in PERSONAL.into_iter().chain(COMMON) {
        for seed in 0..4 {
            let mut site = Site::stalling(server, seed);
            site.pages_answer_greetings = name == "a session";
            site.open_many([6, 9, 20, 20][seed as usize], [100, 1000][seed as usize % 2]);
            site.run(if name.contains("minutes") { 200_000 } else { 60_000 });
            let what = format!("{name}, seed {seed}");
            site.assert_unmixed(&what);
            site.assert_gapless(&what);
            let is_one_shot = ["an export", "a late answer", "a long answer"].contains(&name);
            assert!(site.rig.most_open <= 5 || is_one_shot, "{what}: {} connections", site.rig.most_open);
        }
    }
}

#[test]
fn twenty_tabs_end_on_one_upstream() {
    let differing = [("a snapshot", SNAPSHOT), ("a clock", CLOCK), ("clock ids", CLOCK_WITH_IDS), ("count", COUNTER)];
    for (name, server) in COMMON.into_iter().take(6).chain(differing) {
        for pause in [0, 100, 1000, 4000] {
            let mut site = Site::new(server);
            site.open_many(20, pause);
            site.run(35_000);
            let what = format!("{name}, {pause} ms apart");
            assert_eq!(site.rig.open().len(), 1, "{what}");
            assert!(site.rig.most_open <= 5 && (0..20).all(|tab| site.is_live(tab)), "{what}");
            site.assert_unmixed(&what);
            site.assert_gapless(&what);
        }
    }
}

#[test]
fn connections_that_say_the_same_become_one_with_no_reconnect() {
    for server in [QUIET, BROADCAST, GREETING, NUMBERED, SNAPSHOT] {
        let mut site = Site::new(server);
        site.open_many(20, 300);
        site.run(20_000);
        assert_eq!((site.rig.open().len(), site.reconnects(), &site.rig.warnings[..]), (1, 0, &[][..]));
    }
}

#[test]
fn a_broadcast_is_merged_while_there_is_room() {
    for server in [BROADCAST, GREETING, NUMBERED] {
        for pause in [0, 1000] {
            let mut site = Site::new(server);
            site.open_many(3, pause);
            site.run(2500);
            let counters = site.rig.status().counters;
            assert_eq!((site.rig.open().len(), counters.proofs, counters.guesses), (1, 2, 0));
            site.assert_gapless("a broadcast");
        }
    }
}

#[test]
fn clocks_restart_together_in_sight_of_their_apps_and_the_console_is_told_once() {
    let mut site = Site::new(CLOCK);
    (0..8).for_each(|_| site.open(auto("/?key=secret", ""), 500));
    site.run(30_000);
    let last = |tab| site.read_by(tab).pop().unwrap();
    assert!((0..5).all(|tab| site.read_by(tab).len() > 1) && (1..8).all(|tab| last(tab) == last(0)));
    assert!(last(0)[0].starts_with("0 for"));
    assert!(matches!(&site.rig.warnings[..], [warning] if warning.contains("direct") && !warning.contains("secret")));
}

#[test]
fn a_reader_that_would_not_reconnect_is_never_restarted() {
    let mut site = Site::new(CLOCK);
    (0..6).for_each(|_| site.open(fetched(auto("/", "")), 500));
    site.run(40_000);
    site.assert_native("six clocks that are read with fetch");
}

#[test]
fn a_stream_that_its_page_addresses_by_its_greeting_is_never_shared() {
    for mode in [auto, shared] {
        let mut site = Site::new(SESSION);
        site.pages_answer_greetings = true;
        (0..8).for_each(|_| site.open(mode("/", ""), 1500));
        site.run(50_000);
        let greetings: Vec<_> =
            (0..8).flat_map(|tab| site.read_by(tab)).filter_map(|read| read.first().cloned()).collect();
        assert!(greetings.iter().enumerate().all(|(index, one)| !greetings[..index].contains(one)));
        let status = site.rig.status();
        assert_eq!((status.counters.guesses, status.upstreams, status.waiting), (0, 5, 3));
    }
}

#[test]
fn streams_that_were_merged_part_when_a_page_sends_its_greeting_back_late() {
    let mut site = Site::new(SESSION);
    (0..3).for_each(|_| site.open(shared("/", ""), 500));
    site.run(5000);
    assert_eq!(site.rig.open().len(), 1);
    site.rig.handle(Input::Sent(r#"{"to":"session-000000"}"#));
    assert_eq!([0, 1, 2].map(|tab| site.is_live(tab)), [false, false, true]);
}

#[test]
fn a_page_that_fetches_what_a_broadcast_names_does_not_bind_it() {
    let mut site = Site::new(BROADCAST);
    site.pages_answer_greetings = true;
    site.open_many(8, 1000);
    site.run(3000);
    assert_eq!(site.rig.open().len(), 1);
}

#[test]
fn one_shot_answers_queue_for_a_connection_and_are_never_merged() {
    let mut site = Site::new(EXPORT);
    site.open_many(12, 100);
    site.run(30_000);
    let mut answers: Vec<_> = (0..12).map(|tab| site.read_by(tab).concat()).collect();
    answers.sort();
    answers.dedup();
    assert!(answers.len() == 12 && answers.iter().all(|answer| answer.len() == 2), "{answers:?}");
}

#[test]
fn the_key_that_has_not_differed_gives_up_its_connections_first() {
    let mut site = Site::new(|step| if step.number < 3 { CLOCK(step) } else { QUIET(step) });
    for path in ["/clock", "/clock", "/clock", "/quiet", "/quiet", "/other"] {
        site.open(auto(path, ""), 1000);
    }
    site.run(15_000);
    let keys = site.rig.status().keys;
    assert_eq!(keys.iter().map(|key| key.upstreams).collect::<Vec<_>>(), [3, 1, 1]);
    assert!(keys[0].advice.unwrap().contains("tabwire proxy") && site.rig.warnings.is_empty());
}

#[test]
fn nothing_is_done_for_want_of_room_over_http_2() {
    for server in [CLOCK, REPORT] {
        let mut site = Site::new(server);
        let mut join: Join = auto("/", "");
        join.request.url = "https://a.test/".into();
        (0..12).for_each(|_| site.open(join.clone(), 100));
        site.run(160_000);
        site.assert_native("twelve tabs");
    }
}

#[test]
fn answers_that_happen_to_share_a_token_are_no_broadcast() {
    let mut rig = Rig::default();
    let (_, first) = rig.connect(auto("/", ""), "data: Once\n\ndata: upon\n\n");
    rig.wait(1000);
    let (_, second) = rig.connect(auto("/", ""), "");
    [first, second].into_iter().for_each(|upstream| rig.send(upstream, "data: The\n\n"));
    assert_eq!(rig.open().len(), 2);
}

#[test]
fn an_answer_is_not_delayed_for_a_request_that_has_sent_only_a_greeting() {
    let mut rig = Rig::default();
    let (stream, upstream) = rig.connect(auto("/", ""), &numbered([0]));
    rig.connect(auto("/", ""), &numbered([0]));
    for number in 1..40 {
        rig.wait(100);
        rig.send(upstream, &numbered([number]));
        assert_eq!(rig.response(stream).text(), numbered(0..=number));
    }
}

#[test]
fn a_cursor_in_the_query_resumes_its_own_stream_and_splits_no_key() {
    let mut rig = Rig::default();
    let (old, first) = rig.connect(auto("/?lastEventId=1", ""), &numbered([2, 3]));
    let (new, second) = rig.connect(auto("/?lastEventId=2", ""), &numbered([3]));
    for number in [4, 5] {
        rig.wait(100);
        [first, second].into_iter().for_each(|upstream| rig.send(upstream, &numbered([number])));
    }
    assert_eq!(rig.open(), [second]);
    assert_eq!((rig.response(old).text(), rig.response(new).text()), (&*numbered(2..=5), &*numbered(3..=5)));
}
