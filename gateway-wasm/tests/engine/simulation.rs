//! The hand-over's promise under random skew, greetings, backlogs and chunking; and why simpler rules will not do.

use std::collections::BTreeMap;

use rand::RngExt;
use tabwire_gateway::engine::{Head, Input, Join, Millis, UpstreamId};

use crate::model::{Connection, FIRST_JOIN, Trial, Workload};
use crate::rig::{Response, Rig, auto, shared};

const SEEDS: u64 = 200;

enum Happening {
    Join(String),
    Head(UpstreamId, usize),
    Bytes(UpstreamId, Vec<u8>),
}

struct Outcome {
    /// Every stream read just what the connection that it began on would have delivered.
    is_exact: bool,
    was_forced: bool,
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
    assert_eq!(rig.open().last(), Some(&rig.last_fetch().id), "the newest connection wins");
    assert!(rig.most_open <= 5 && streams.iter().all(|stream| rig.response(*stream).finish.is_none()));
    let is_exact = |stream: &Response| {
        stream.events() == answers[stream.head.as_ref().unwrap().status_text.parse::<usize>().unwrap()]
    };
    Outcome {
        is_exact: streams.iter().all(|stream| is_exact(rig.response(*stream))),
        was_forced: !rig.warnings.is_empty(),
        settled_after: settled_at.saturating_sub(last_sent_at),
    }
}

fn data_of(deliveries: &[(Millis, String)]) -> Vec<String> {
    deliveries.iter().map(|(_, data)| data.clone()).collect()
}

#[test]
fn a_level_or_quiet_stream_is_exact_and_settles_within_three_seconds() {
    for (workload, joiners) in [(Workload::Numbered, 8), (Workload::Unnumbered, 20), (Workload::Quiet, 20)] {
        for seed in 0..SEEDS {
            let Outcome { is_exact, was_forced, settled_after } = simulate(shared, workload, joiners, seed);
            assert!(is_exact && !was_forced, "{workload:?}, seed {seed}");
            assert!(settled_after <= 3000, "{workload:?}, seed {seed}: {settled_after} ms");
        }
    }
}

#[test]
fn an_ambiguous_stream_is_exact_unless_it_warns_and_settles_within_eleven_seconds() {
    for workload in [Workload::Sparse, Workload::Toggles, Workload::Pings, Workload::Twins] {
        let mut forced = 0;
        for seed in 0..SEEDS {
            let Outcome { is_exact, was_forced, settled_after } = simulate(shared, workload, 4, seed);
            assert!(is_exact || was_forced, "{workload:?}, seed {seed}");
            assert!(settled_after <= 11_000, "{workload:?}, seed {seed}: {settled_after} ms");
            forced += u64::from(was_forced);
        }
        assert!(forced < SEEDS / 10, "{workload:?}: {forced} merges were forced");
    }
}

#[test]
fn by_default_up_to_five_streams_are_exact_whatever_they_carry() {
    use Workload::*;
    for workload in [Numbered, Unnumbered, Sparse, Quiet, Toggles, Pings, Twins, Identical] {
        for seed in 0..SEEDS / 2 {
            let Outcome { is_exact, was_forced, .. } = simulate(auto, workload, 4, seed);
            assert!(is_exact && !was_forced, "{workload:?}, seed {seed}");
        }
    }
}

/// A few connections stay apart, which costs nothing: a late subscription or a steady lag can look like a difference.
#[test]
fn by_default_a_crowd_on_a_broadcast_is_exact_and_mostly_settles() {
    for (workload, joiners) in [(Workload::Numbered, 8), (Workload::Unnumbered, 20)] {
        let mut slow = 0;
        for seed in 0..SEEDS / 2 {
            let Outcome { is_exact, settled_after, .. } = simulate(auto, workload, joiners, seed);
            assert!(is_exact, "{workload:?}, seed {seed}");
            slow += u64::from(settled_after > 5000);
        }
        assert!(slow < SEEDS / 8, "{workload:?}: {slow} trials took over 5 s to settle");
    }
}

#[test]
fn identical_events_are_never_taken_for_level() {
    for seed in 0..SEEDS {
        let Outcome { was_forced, settled_after, .. } = simulate(shared, Workload::Identical, 4, seed);
        assert!(was_forced && settled_after <= 11_000, "seed {seed}: {settled_after} ms");
    }
}

type Deliveries = [(Millis, String)];

/// A rule says how many events the older stream reads from the old connection, and how many of the new one it skips.
type Rule = fn(&Deliveries, &Deliveries, &Connection) -> (usize, usize);

/// The share of trials in which the older stream loses or repeats an event under `rule`.
fn failure_rate(rule: Rule, workload: Workload, slowest_subscription: Millis, cursor: Option<usize>) -> f64 {
    let fails = |seed: &u64| {
        let mut trial = Trial::new(workload, *seed);
        let first = trial.connect(0, None, slowest_subscription);
        let second = trial.connect(FIRST_JOIN, cursor, slowest_subscription);
        let (old, new) = (trial.deliveries(&first), trial.deliveries(&second));
        let (read, skipped) = rule(&old, &new, &second);
        [data_of(&old[..read]), data_of(&new[skipped..])].concat() != data_of(&old)
    };
    (0..SEEDS).filter(fails).count() as f64 / SEEDS as f64
}

fn delivered_by(deliveries: &Deliveries, time: Millis) -> usize {
    deliveries.partition_point(|(at, _)| *at <= time)
}

fn any_equal_event(old: &Deliveries, new: &Deliveries, _: &Connection) -> (usize, usize) {
    let mut matches =
        new.iter().enumerate().filter(|(_, (_, data))| data != "hello").filter_map(|(index, (at, data))| {
            let read = delivered_by(old, *at);
            old[..read].iter().any(|(_, earlier)| earlier == data).then_some((read, index + 1))
        });
    matches.next().unwrap_or((old.len(), new.len()))
}

fn half_a_second_of_quiet(old: &Deliveries, new: &Deliveries, connection: &Connection) -> (usize, usize) {
    let counts = |time| (delivered_by(old, time), delivered_by(new, time));
    let quiet = (connection.opened_at..).step_by(50).find(|time| counts(*time) == counts(time + 500));
    counts(quiet.unwrap())
}

fn close_the_old_one_first(old: &Deliveries, new: &Deliveries, _: &Connection) -> (usize, usize) {
    (delivered_by(old, FIRST_JOIN), usize::from(new[0].1 == "hello"))
}

#[test]
fn matching_on_any_equal_event_fails_on_repeats_and_on_replays() {
    for workload in [Workload::Toggles, Workload::Pings, Workload::Identical] {
        assert!(failure_rate(any_equal_event, workload, 0, None) > 0.2, "{workload:?}");
    }
    assert!(failure_rate(any_equal_event, Workload::Numbered, 0, Some(3)) > 0.95);
}

#[test]
fn half_a_second_of_quiet_fails_when_a_server_subscribes_late() {
    assert!(failure_rate(half_a_second_of_quiet, Workload::Sparse, 1500, None) > 0.05);
}

#[test]
fn closing_the_old_upstream_first_loses_events_without_ids() {
    assert!(failure_rate(close_the_old_one_first, Workload::Unnumbered, 0, None) > 0.5);
}
