//! A move loses and repeats nothing, under random lag, greetings, backlogs and chunking.

use std::collections::BTreeMap;

use rand::RngExt;
use tabwire_gateway::engine::{Head, Input, Join, Millis, UpstreamId};

use crate::model::{Connection, FIRST_JOIN, Trial, Workload};
use crate::rig::{Response, Rig, auto, shared};

const SEEDS: u64 = 60;

enum Happening {
    Join(String),
    Head(UpstreamId, usize),
    Bytes(UpstreamId, Vec<u8>),
}

struct Outcome {
    /// Every stream read just what the connection that it began on would have delivered, for as long as it read.
    is_exact: bool,
    was_restarted: bool,
    /// From the last request until one upstream was left.
    settled_after: Millis,
}

struct Simulation {
    trial: Trial,
    rig: Rig,
    /// By time, then in the order of scheduling.
    agenda: BTreeMap<(Millis, usize), Happening>,
    scheduled: usize,
    /// For each request so far, the data of all that it delivers.
    answers: Vec<Vec<String>>,
}

impl Simulation {
    fn schedule(&mut self, at: Millis, happening: Happening) {
        self.scheduled += 1;
        self.agenda.insert((at, self.scheduled), happening);
    }

    fn schedule_joins(&mut self, most: usize) {
        self.schedule(0, Happening::Join(String::new()));
        let mut at = FIRST_JOIN;
        for _ in 0..self.trial.rng.random_range(1..=most) {
            at += self.trial.rng.random_range(0..3000 / most as Millis);
            let latest = self.trial.published.partition_point(|(published, _)| *published < at);
            let resumes = self.trial.workload == Workload::Numbered && self.trial.rng.random();
            let cursor = resumes.then(|| (latest - self.trial.rng.random_range(1..15)).to_string());
            self.schedule(at, Happening::Join(cursor.unwrap_or_default()));
        }
    }

    /// Each event is cut in two, and its start may travel with the end of the one before.
    fn answer(&mut self, upstream: UpstreamId, connection: &Connection) {
        self.schedule(connection.opened_at, Happening::Head(upstream, self.answers.len()));
        let (deliveries, mut previous) = (self.trial.deliveries(connection), connection.opened_at);
        for (at, data) in &deliveries {
            let mut start = self.trial.encode(data).into_bytes();
            let end = start.split_off(self.trial.rng.random_range(0..start.len()));
            self.schedule(previous.max(at.saturating_sub(20)), Happening::Bytes(upstream, start));
            self.schedule(*at, Happening::Bytes(upstream, end));
            previous = *at;
        }
        self.answers.push(data_of(&deliveries));
    }
}

fn simulate(request: fn(&str, &str) -> Join, workload: Workload, most_joiners: usize, seed: u64) -> Outcome {
    let (trial, rig) = (Trial::new(workload, seed), Rig::default());
    let mut run = Simulation { trial, rig, agenda: BTreeMap::new(), scheduled: 0, answers: Vec::new() };
    let slowest_subscription = [0, 0, 500, 1500][run.trial.rng.random_range(0..4)];
    run.schedule_joins(most_joiners);

    let (mut streams, mut last_sent_at, mut settled_at) = (Vec::new(), 0, 0);
    while let Some(next) = run.agenda.first_entry() {
        match next.key().0 - run.rig.now {
            0 => match next.remove() {
                Happening::Join(cursor) => streams.push(run.rig.join(request("/", &cursor))),
                Happening::Head(upstream, n) => {
                    run.rig.handle(Input::Opened(upstream, Head { status_text: n.to_string(), ..Head::minimal() }));
                }
                Happening::Bytes(upstream, bytes) => run.rig.handle(Input::Chunk(upstream, &bytes)),
            },
            pause => run.rig.wait(pause.min(50)),
        }
        while let Some(fetch) = run.rig.fetches.get(run.answers.len()) {
            let connection = run.trial.connect(run.rig.now, fetch.cursor.parse().ok(), slowest_subscription);
            run.answer(fetch.id, &connection);
            last_sent_at = run.rig.now;
        }
        settled_at = if run.rig.open().len() > 1 { run.rig.now } else { settled_at };
    }

    let Simulation { rig, answers, .. } = run;
    assert!(rig.most_open <= 5);
    let is_exact = |stream: &Response| {
        let answer = &answers[stream.head.as_ref().unwrap().status_text.parse::<usize>().unwrap()];
        if stream.finish.is_some() { answer.starts_with(&stream.events()) } else { stream.events() == *answer }
    };
    Outcome {
        is_exact: streams.iter().all(|stream| is_exact(rig.response(*stream))),
        was_restarted: rig.status().counters.restarts > 0,
        settled_after: settled_at.saturating_sub(last_sent_at),
    }
}

fn data_of(deliveries: &[(Millis, String)]) -> Vec<String> {
    deliveries.iter().map(|(_, data)| data.clone()).collect()
}

#[test]
fn a_broadcast_is_exact_and_settles_with_no_restart() {
    for mode in [shared, auto] {
        for (workload, joiners) in [(Workload::Numbered, 8), (Workload::Unnumbered, 20)] {
            let mut slow = 0;
            for seed in 0..SEEDS {
                let Outcome { is_exact, was_restarted, settled_after } = simulate(mode, workload, joiners, seed);
                assert!(is_exact && !was_restarted, "{workload:?}, seed {seed}");
                slow += u64::from(settled_after > 6000);
            }
            // With room, a late subscription or a steady lag can look like a difference, which costs nothing.
            assert!(slow < SEEDS / 4, "{workload:?}: {slow} trials took over 6 s to settle");
        }
    }
}

#[test]
fn an_ambiguous_stream_is_exact_until_it_restarts() {
    use Workload::*;
    for workload in [Sparse, Quiet, Toggles, Pings, Twins, Identical] {
        for seed in 0..SEEDS {
            assert!(simulate(shared, workload, 4, seed).is_exact, "{workload:?}, seed {seed}");
        }
    }
}

#[test]
fn by_default_up_to_five_streams_are_exact_whatever_they_carry() {
    use Workload::*;
    for workload in [Numbered, Unnumbered, Sparse, Quiet, Toggles, Pings, Twins, Identical] {
        for seed in 0..SEEDS {
            let Outcome { is_exact, was_restarted, .. } = simulate(auto, workload, 4, seed);
            assert!(is_exact && !was_restarted, "{workload:?}, seed {seed}");
        }
    }
}
