//! A random broadcast, and what each connection to it would deliver.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tabwire_gateway::engine::Millis;

/// The first stream has been reading for this long when the others start to join.
pub const FIRST_JOIN: Millis = 6000;
const END: Millis = 24_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Workload {
    /// Steady events with ids. Joiners may resume from an older cursor.
    Numbered,
    /// Steady, distinct events with no ids.
    Unnumbered,
    /// Distinct events with no ids, and pauses of every length.
    Sparse,
    /// Silence from well before the first join.
    Quiet,
    /// `on` and `off`, in bursts.
    Toggles,
    /// Constant pings, and now and then some news.
    Pings,
    /// Many events are sent twice in a row.
    Twins,
    /// One event for ever, which no rule can level.
    Identical,
}

pub struct Trial {
    pub rng: StdRng,
    pub workload: Workload,
    /// Each event's time and data.
    pub published: Vec<(Millis, String)>,
    greets: bool,
}

/// How one connection behaves. Its subscription's delay and its lag add up to under 2 s, which is the promise's limit.
#[derive(Clone, Copy, Debug)]
pub struct Connection {
    pub opened_at: Millis,
    pub subscribed_at: Millis,
    pub lag: Millis,
    /// The index of the last event that the request's cursor covers.
    pub cursor: Option<usize>,
    pub replay_pace: Millis,
}

impl Trial {
    pub fn new(workload: Workload, seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let (mut published, mut at) = (Vec::new(), 0);
        while at < END {
            let n = published.len();
            let (gap, data) = match workload {
                Workload::Numbered | Workload::Unnumbered => (rng.random_range(1..400), n.to_string()),
                Workload::Sparse => (rng.random_range(1..3500), n.to_string()),
                Workload::Quiet => (if (2000..3000).contains(&at) { 14_000 } else { 300 }, n.to_string()),
                Workload::Toggles => {
                    let is_pause = at > FIRST_JOIN && rng.random_bool(0.15);
                    (if is_pause { 5000 } else { rng.random_range(50..500) }, ["on", "off"][n % 2].into())
                }
                Workload::Pings => (300, if rng.random_bool(0.2) { n.to_string() } else { "ping".into() }),
                Workload::Twins => (rng.random_range(1..600), (n - usize::from(n % 3 == 2)).to_string()),
                Workload::Identical => (rng.random_range(100..900), "same".into()),
            };
            at += gap;
            published.push((at, data));
        }
        Self { greets: rng.random(), rng, workload, published }
    }

    /// `lag` is at most 1,900 ms less the slowest subscription of this trial.
    pub fn connect(&mut self, sent_at: Millis, cursor: Option<usize>, slowest_subscription: Millis) -> Connection {
        let opened_at = sent_at + self.rng.random_range(1..80);
        Connection {
            opened_at,
            subscribed_at: opened_at + self.rng.random_range(0..=slowest_subscription),
            lag: self.rng.random_range(0..=1900 - slowest_subscription),
            cursor,
            replay_pace: self.rng.random_range(0..30),
        }
    }

    /// The time and data of each event that the connection delivers.
    pub fn deliveries(&self, connection: &Connection) -> Vec<(Millis, String)> {
        let mut deliveries: Vec<_> = self.greets.then(|| (connection.opened_at, "hello".into())).into_iter().collect();
        let first_live = self.published.partition_point(|(at, _)| *at < connection.subscribed_at);
        let mut replayed_at = connection.subscribed_at;
        for (index, (at, data)) in self.published.iter().enumerate() {
            if index >= first_live {
                deliveries.push((replayed_at.max(at + connection.lag), data.clone()));
            } else if connection.cursor.is_some_and(|cursor| index > cursor) {
                replayed_at += connection.replay_pace;
                deliveries.push((replayed_at, data.clone()));
            }
        }
        deliveries
    }

    pub fn encode(&self, data: &str) -> String {
        let has_id = self.workload == Workload::Numbered && data != "hello";
        if has_id { format!("id: {data}\ndata: {data}\n\n") } else { format!("data: {data}\n\n") }
    }
}
