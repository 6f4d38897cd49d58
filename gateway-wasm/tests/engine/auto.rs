//! The default mode: a merge needs proof, or an origin that would otherwise freeze.

use tabwire_gateway::engine::{Finish, Head, Input, Join, Millis, StreamId};

use crate::rig::{Rig, auto, numbered};

const STEP: Millis = 100;

/// What a connection sends at one step, given its number, its age and the time. `None` ends it.
type Server = fn(usize, Millis, Millis) -> Option<String>;

struct Site {
    rig: Rig,
    server: Server,
    head: Head,
    /// For each connection, when it opened and all that it has sent.
    connections: Vec<(Millis, String)>,
    streams: Vec<StreamId>,
}

impl Site {
    fn new(server: Server) -> Self {
        Self { rig: Rig::default(), server, head: Head::minimal(), connections: Vec::new(), streams: Vec::new() }
    }

    fn join_each(&mut self, joins: impl IntoIterator<Item = Join>, pause: Millis) {
        for join in joins {
            self.streams.push(self.rig.join(join));
            self.run(pause);
        }
    }

    fn join(&mut self, count: usize, pause: Millis) {
        self.join_each((0..count).map(|_| auto("/", "")), pause);
    }

    fn run(&mut self, time: Millis) {
        for _ in 0..time / STEP {
            while let Some(fetch) = self.rig.fetches.get(self.connections.len()) {
                self.connections.push((self.rig.now, String::new()));
                self.rig.handle(Input::Opened(fetch.id, self.head.clone()));
            }
            for number in 0..self.connections.len() {
                let (opened_at, sent) = &mut self.connections[number];
                let (id, is_open) = (self.rig.fetches[number].id, self.rig.fetches[number].is_open);
                match (self.server)(number, self.rig.now - *opened_at, self.rig.now) {
                    Some(text) => {
                        sent.push_str(&text);
                        self.rig.send(id, &text);
                    }
                    None if is_open => self.rig.handle(Input::Over(id, Finish::Close)),
                    None => {}
                }
            }
            self.rig.wait(STEP);
        }
    }

    /// Each stream had a request of its own, and read just what that would have brought it.
    fn assert_native(&self, name: &str) {
        assert_eq!(self.connections.len(), self.streams.len(), "{name}");
        for (stream, (_, sent)) in self.streams.iter().zip(&self.connections) {
            assert_eq!(self.rig.response(*stream).text(), sent, "{name}");
        }
    }
}

fn event(is_due: bool, data: impl std::fmt::Display) -> String {
    if is_due { format!("data: {data}\n\n") } else { String::new() }
}

fn tick(now: Millis) -> String {
    event(now.is_multiple_of(500), now)
}

const QUIET: Server = |_, _, _| Some(String::new());
const BROADCAST: Server = |_, _, now| Some(tick(now));
const GREETING: Server = |_, age, now| Some(event(age == 0, "hello") + &tick(now));
const CLOCK: Server = |_, age, now| Some(event(age.is_multiple_of(1000), format!("{now} after {age}")));
const EXPORT: Server = |n, age, _| (age <= 6000).then(|| event(age.is_multiple_of(6000), format!("job {n} at {age}")));

const PERSONAL: [(&str, Server); 8] = [
    ("an export", EXPORT),
    ("a clock", CLOCK),
    ("a late answer", |n, age, _| (age < 6000).then(|| event(age >= 3500, format!("{n}: {age}")))),
    ("a long answer", |n, age, _| (age < 13_000).then(|| event(true, format!("{n}: {age}")))),
    ("a counter", |_, age, _| Some(event(age.is_multiple_of(200), age))),
    ("a progress bar", |n, age, _| (age <= 9000).then(|| event(age < 9000, age) + &event(age == 9000, n))),
    ("a paced backlog", |_, age, now| Some(if age < 2500 { event(true, format!("old {age}")) } else { tick(now) })),
    ("a connection id", |n, age, now| Some(event(age == 0 || age == 15_000, format!("you are {n}")) + &tick(now))),
];

#[test]
fn up_to_five_streams_read_what_they_would_natively() {
    for (name, server) in PERSONAL.into_iter().chain([("a broadcast", BROADCAST), ("a greeting", GREETING)]) {
        for (count, pause) in [(2, 100), (2, 1000), (3, 3000), (5, 300), (5, 1000)] {
            let mut site = Site::new(server);
            site.join(count, pause);
            site.run(45_000);
            site.assert_native(&format!("{name}: {count} streams, {pause} ms apart"));
            assert_eq!(site.rig.status().counters.guesses, 0, "{name}");
        }
    }
}

#[test]
fn counters_that_a_stall_delivers_together_are_no_proof() {
    let mut rig = Rig::default();
    let upstreams = [(); 2].map(|()| rig.connect(auto("/", ""), "").1);
    for [ahead, behind] in [[0..4, 0..2], [4..5, 2..3], [5..9, 3..7], [9..10, 7..8]] {
        rig.wait(500);
        rig.send(upstreams[1], &numbered(behind));
        rig.send(upstreams[0], &numbered(ahead));
    }
    assert_eq!(rig.open(), upstreams);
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
fn a_broadcast_is_merged_on_proof() {
    for server in [BROADCAST, GREETING] {
        let mut site = Site::new(server);
        site.join(3, 1000);
        site.run(1000);
        let counters = site.rig.status().counters;
        assert_eq!((site.rig.open().len(), counters.proofs, counters.guesses), (1, 2, 0));
    }
}

#[test]
fn quiet_connections_are_merged_after_thirty_seconds() {
    let mut site = Site::new(QUIET);
    site.join(2, 100);
    site.run(29_000);
    assert!(site.rig.status().keys[0].not_shared.unwrap().contains("30 s of silence"));
    site.run(2000);
    assert_eq!((site.rig.open().len(), site.rig.status().keys[0].guesses), (1, 1));
}

#[test]
fn a_key_that_was_merged_on_proof_needs_only_two_seconds_of_silence() {
    let mut site = Site::new(|n, age, now| if now < 3000 { GREETING(n, age, now) } else { GREETING(n, age, 1) });
    site.join(2, 2000);
    site.join(1, 3000);
    let counters = site.rig.status().counters;
    assert_eq!((site.rig.open().len(), counters.proofs, counters.guesses), (1, 1, 1));
    site.assert_native("a broadcast that has gone quiet");
}

#[test]
fn a_key_that_was_merged_on_proof_is_merged_again_after_a_snapshot_that_differs() {
    let mut site = Site::new(|n, age, now| Some(event(age == 0, format!("state {}", n / 2)) + &tick(now)));
    site.join(4, 3000);
    let counters = site.rig.status().counters;
    assert_eq!((site.rig.open().len(), counters.proofs, counters.guesses), (1, 3, 0));
    site.assert_native("a snapshot that changes now and then");
}

#[test]
fn twenty_streams_end_on_one_upstream_and_never_take_the_sixth() {
    for (server, warnings) in [(QUIET, 0), (BROADCAST, 0), (GREETING, 0), (CLOCK, 1)] {
        for pause in [0, 100, 1000] {
            let mut site = Site::new(server);
            site.join(20, pause);
            site.run(25_000);
            assert_eq!((site.rig.open().len(), site.rig.warnings.len()), (1, warnings), "{pause} ms apart");
            assert!(site.rig.most_open <= 5 && site.streams.iter().all(|one| site.rig.response(*one).head.is_some()));
        }
    }
}

#[test]
fn one_shot_answers_queue_for_a_connection_and_are_never_merged() {
    let mut site = Site::new(EXPORT);
    site.join(12, 100);
    site.run(30_000);
    site.assert_native("twelve exports");
}

#[test]
fn the_key_that_has_not_differed_gives_up_its_connections_first() {
    let mut site = Site::new(|n, age, now| if n < 3 { CLOCK(n, age, now) } else { QUIET(n, age, now) });
    site.join_each(["/clock", "/clock", "/clock", "/quiet", "/quiet", "/other"].map(|path| auto(path, "")), 1000);
    site.run(15_000);
    let keys = site.rig.status().keys;
    assert_eq!(keys.iter().map(|key| key.upstreams).collect::<Vec<_>>(), [3, 1, 1]);
    assert!(keys[0].advice.unwrap().contains("tabwire proxy") && site.rig.warnings.is_empty());
}

#[test]
fn nothing_is_done_for_want_of_room_over_http_2() {
    let mut site = Site::new(CLOCK);
    let over_tls = |mut join: Join| {
        join.request.url = "https://a.test/".into();
        join
    };
    site.join_each((0..12).map(|_| over_tls(auto("/", ""))), 100);
    site.run(20_000);
    site.assert_native("twelve clocks");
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
