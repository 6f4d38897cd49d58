//! Counts and logs refusals, by app and cause.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};

use super::journal::{Entry, Incident, Journal, Subject, clip};
use crate::{
    clock::Time,
    metrics,
    refusal::{Cause, Refusal},
};

/// An app logs each cause at most this often.
const LOG_INTERVAL: Duration = Duration::from_secs(10);
const LOGGED_BYTES: usize = 200;

type Counters = Family<[(&'static str, String); 2], Counter>;

/// The refusals of all the apps of a node.
#[derive(Clone, Default)]
pub struct Refusals {
    counters: Counters,
    apps: Arc<Mutex<HashMap<String, AppRefusals>>>,
}

#[derive(Clone)]
pub struct AppRefusals(Arc<Ledger>);

struct Ledger {
    app: String,
    counters: Counters,
    causes: Mutex<BTreeMap<Cause, Tally>>,
}

struct Tally {
    counter: Counter,
    journal: Journal,
    logged_at: Time,
    logged_count: u64,
}

impl Refusals {
    pub fn register(registry: &mut Registry) -> Self {
        let counters = metrics::add(registry, "refusals", "Requests and commands refused", Counters::default());
        Self { counters, apps: Arc::default() }
    }

    /// The same record for the same id, so it outlasts a restart of the app.
    pub fn of_app(&self, id: &str) -> AppRefusals {
        let new = || Ledger { app: id.into(), counters: self.counters.clone(), causes: Mutex::default() };
        self.apps.lock().entry(id.into()).or_insert_with(|| AppRefusals(new().into())).clone()
    }

    /// For requests that name no app, or one that does not exist.
    pub fn of_node(&self) -> AppRefusals {
        self.of_app("")
    }

    /// Stops reporting an app that was removed.
    pub fn forget(&self, id: &str) {
        let Some(refusals) = self.apps.lock().remove(id) else { return };
        for cause in refusals.counts().into_keys() {
            self.counters.remove(&labels(id, cause));
        }
    }
}

impl AppRefusals {
    pub fn record(&self, refusal: &Refusal, subject: Subject) {
        let now = Time::now();
        let app = &self.0.app;
        let mut causes = self.0.causes.lock();
        let tally = causes.entry(refusal.cause).or_insert_with(|| Tally {
            counter: self.0.counters.get_or_create_owned(&labels(app, refusal.cause)),
            journal: Journal::default(),
            logged_at: Time(0),
            logged_count: 0,
        });
        let total = tally.counter.inc() + 1;
        tally.journal.add(Incident::new(refusal, &subject), now.0);
        if now.0.abs_diff(tally.logged_at.0) < LOG_INTERVAL.as_millis() as u64 {
            return;
        }
        tally.logged_at = now;
        let count = total - std::mem::replace(&mut tally.logged_count, total);
        drop(causes);
        // What follows a semicolon is advice to the sender, and may quote a user's data.
        let reason = clip(refusal.message.split(';').next().unwrap_or_default(), LOGGED_BYTES);
        let channel = subject.channel.as_deref().map(|channel| clip(channel, LOGGED_BYTES));
        tracing::warn!(app, cause = name(refusal.cause), reason, channel, count, "refused");
    }

    /// Since the node started.
    pub fn counts(&self) -> BTreeMap<Cause, u64> {
        self.0.causes.lock().iter().map(|(cause, tally)| (*cause, tally.counter.get())).collect()
    }

    /// Newest first.
    pub fn latest(&self, limit: usize, is_wanted: impl Fn(&Incident) -> bool) -> Vec<Entry> {
        let causes = self.0.causes.lock();
        let entries = causes.values().flat_map(|tally| tally.journal.entries().rev());
        let mut wanted: Vec<&Entry> = entries.filter(|entry| is_wanted(&entry.incident)).collect();
        wanted.sort_by_key(|entry| Reverse(entry.at));
        wanted.into_iter().take(limit).cloned().collect()
    }
}

fn labels(app: &str, cause: Cause) -> [(&'static str, String); 2] {
    [("app", app.into()), ("cause", name(cause))]
}

fn name(cause: Cause) -> String {
    crate::json::write(&cause).trim_matches('"').into()
}
