//! What an operator learns of the apps: metrics, log lines and the latest failures. It outlasts a reload.

use std::{
    collections::{HashMap, VecDeque},
    error::Error,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use axum::http::Uri;
use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, gauge::Gauge},
    registry::Registry,
};
use serde::Serialize;
use tabwire_common::clock::Time;

use super::{
    apps::App,
    failure::{Failure, Unreachable, causes},
};
use crate::throttle::Throttle;

const INCIDENTS: usize = 50;

pub struct Journal {
    requests: Counter,
    unreachable: Counter,
    pub(super) tunnels: Gauge,
    /// The newest first.
    incidents: Mutex<VecDeque<Incident>>,
    /// One for each summary, so that a flood of one kind hides no other.
    throttles: Mutex<HashMap<&'static str, Throttle>>,
}

/// All failures of one route that had the same cause.
#[derive(Clone, Serialize)]
pub struct Incident {
    /// The latest, in Unix milliseconds.
    at: i64,
    count: u64,
    target: String,
    route: String,
    message: String,
}

impl Journal {
    pub fn register(registry: &mut Registry) -> Arc<Self> {
        let journal = Self {
            requests: Counter::default(),
            unreachable: Counter::default(),
            tunnels: Gauge::default(),
            incidents: Mutex::default(),
            throttles: Mutex::default(),
        };
        let registry = registry.sub_registry_with_prefix("tabwire_proxy");
        registry.register("requests", "Requests for an app", journal.requests.clone());
        registry.register("unreachable", "Requests that an app did not answer", journal.unreachable.clone());
        registry.register("tunnels", "WebSockets between a visitor and an app", journal.tunnels.clone());
        Arc::new(journal)
    }

    pub fn requests(&self) -> u64 {
        self.requests.get()
    }

    pub fn incidents(&self) -> Vec<Incident> {
        self.incidents.lock().iter().cloned().collect()
    }

    pub(super) fn count_request(&self) {
        self.requests.inc();
    }

    pub(super) fn answered(&self, app: &App) {
        if app.is_down.load(Relaxed) && app.is_down.swap(false, Relaxed) && self.admit("again").is_some() {
            tracing::info!(app = %app.url, "the app answers again");
        }
    }

    pub(super) fn unanswered(&self, app: &App, route: String, failure: &Failure) {
        match failure.kind {
            Unreachable::UploadStalled | Unreachable::UploadBroken => return,
            Unreachable::NoConnection => app.is_down.store(true, Relaxed),
            Unreachable::Closed | Unreachable::Malformed | Unreachable::Late => {}
        }
        self.unreachable.inc();
        self.write(&app.url, route, failure.summary(), &failure.cause);
    }

    pub(super) fn cut_short(&self, app: &Uri, route: String, error: &(dyn Error + 'static)) {
        self.write(app, route, "the app broke off its answer", &causes(error));
    }

    fn write(&self, app: &Uri, route: String, summary: &'static str, cause: &str) {
        if let Some(skipped) = self.admit(summary) {
            tracing::warn!(%app, route, cause, skipped, "{summary}");
        }
        let message = format!("{summary}: {cause}");
        let mut new = Incident { at: Time::now().0, count: 1, target: app.to_string(), route, message };
        let mut incidents = self.incidents.lock();
        let is_same = |old: &Incident| old.target == new.target && old.route == new.route && old.message == new.message;
        if let Some(old) = incidents.iter().position(is_same).and_then(|index| incidents.remove(index)) {
            new.count += old.count;
        }
        incidents.push_front(new);
        incidents.truncate(INCIDENTS);
    }

    fn admit(&self, summary: &'static str) -> Option<u64> {
        let mut throttles = self.throttles.lock();
        throttles.entry(summary).or_insert_with(|| Throttle::new(10, Duration::from_secs(10))).admit(Instant::now())
    }
}
