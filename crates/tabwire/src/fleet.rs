//! What gateways report about themselves.
//!
//! Anyone can send a report. So nothing of it is kept but numbers, and those for a bounded number of gateways.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    time::Instant,
};

use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, gauge::Gauge},
    registry::Registry,
};
use serde::{Deserialize, Serialize};
use tabwire_common::metrics::add;

/// A gateway reports at least this often, and whenever its counts change.
const REPORT_SECONDS: u64 = 30;
/// More than this are left out of the sums.
const MAX_GATEWAYS: usize = 200_000;

/// Unknown fields are ignored, since browsers may run a newer gateway.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Report {
    /// Random, and the same in all of one gateway's reports.
    id: Option<String>,
    /// Open now.
    streams: u16,
    connections: u16,
    /// Since its last report.
    guesses: u16,
    stalls: u16,
    step_asides: u16,
}

/// The gateways that reported in the last minute.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct LastMinute {
    gateways: u64,
    streams: u64,
    connections: u64,
    connections_saved: u64,
}

#[derive(Serialize)]
pub struct Totals {
    reports: u64,
    guesses: u64,
    stalls: u64,
    step_asides: u64,
}

pub struct Fleet {
    started: Instant,
    latest: Mutex<Latest>,
    gateways: Gauge,
    streams: Gauge,
    connections_saved: Gauge,
    reports: Counter,
    guesses: Counter,
    stalls: Counter,
    step_asides: Counter,
}

impl Fleet {
    pub fn register(registry: &mut Registry) -> Self {
        let mut gauge = |name, help| add(registry, name, help, Gauge::default());
        let gateways = gauge("fleet_gateways", "Gateways that reported in the last minute");
        let streams = gauge("fleet_streams", "Streams that those gateways serve");
        let connections_saved = gauge("fleet_connections_saved", "Their streams, less their connections");
        let mut counter = |name, help| add(registry, name, help, Counter::default());
        Self {
            started: Instant::now(),
            latest: Mutex::default(),
            gateways,
            streams,
            connections_saved,
            reports: counter("fleet_reports", "Reports from gateways"),
            guesses: counter("fleet_guesses", "Connections that gateways merged without proof"),
            stalls: counter("fleet_stalls", "Stalls that gateways saw"),
            step_asides: counter("fleet_step_asides", "Streams that gateways left to the browser"),
        }
    }

    pub fn add(&self, report: &Report) {
        self.reports.inc();
        self.guesses.inc_by(report.guesses.into());
        self.stalls.inc_by(report.stalls.into());
        self.step_asides.inc_by(report.step_asides.into());
        self.latest.lock().add(report, self.started.elapsed().as_secs());
    }

    pub fn last_minute(&self) -> LastMinute {
        self.latest.lock().last_minute(self.started.elapsed().as_secs())
    }

    pub fn totals(&self) -> Totals {
        Totals {
            reports: self.reports.get(),
            guesses: self.guesses.get(),
            stalls: self.stalls.get(),
            step_asides: self.step_asides.get(),
        }
    }

    /// The gauges change as time passes, so they are set when they are read.
    pub fn update_gauges(&self) {
        let recent = self.last_minute();
        self.gateways.set(recent.gateways as i64);
        self.streams.set(recent.streams as i64);
        self.connections_saved.set(recent.connections_saved as i64);
    }
}

/// The latest counts of each gateway, by a hash of its id. Times are in seconds.
#[derive(Default)]
struct Latest {
    counts: HashMap<u64, Counts>,
    hasher: RandomState,
    swept_at: u64,
}

struct Counts {
    streams: u16,
    connections: u16,
    expires_at: u64,
}

impl Latest {
    fn add(&mut self, report: &Report, now: u64) {
        self.sweep(now);
        let (gateway, lifetime) = match &report.id {
            // One report may be late, or lost.
            Some(id) => (self.hasher.hash_one(id), 2 * REPORT_SECONDS),
            // Its next report cannot replace this one, so this one ends when that is due.
            None => (rand::random(), REPORT_SECONDS),
        };
        if self.counts.len() < MAX_GATEWAYS || self.counts.contains_key(&gateway) {
            let Report { streams, connections, .. } = *report;
            self.counts.insert(gateway, Counts { streams, connections, expires_at: now + lifetime });
        }
    }

    fn last_minute(&mut self, now: u64) -> LastMinute {
        self.sweep(now);
        let streams: u64 = self.counts.values().map(|counts| u64::from(counts.streams)).sum();
        let connections: u64 = self.counts.values().map(|counts| u64::from(counts.connections)).sum();
        let gateways = self.counts.len() as u64;
        LastMinute { gateways, streams, connections, connections_saved: streams.saturating_sub(connections) }
    }

    fn sweep(&mut self, now: u64) {
        if now > self.swept_at {
            self.counts.retain(|_, counts| counts.expires_at > now);
            self.swept_at = now;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(id: Option<&str>, streams: u16) -> Report {
        Report { id: id.map(String::from), streams, connections: 1, ..Report::default() }
    }

    #[test]
    fn a_gateway_counts_as_it_last_reported_for_a_minute() {
        let mut latest = Latest::default();
        for (now, streams) in [(5, 8), (7, 3), (37, 3), (39, 12)] {
            latest.add(&report(Some("one"), streams), now);
            let streams = u64::from(streams);
            let expected = LastMinute { gateways: 1, streams, connections: 1, connections_saved: streams - 1 };
            assert_eq!(latest.last_minute(now), expected);
        }
        assert_eq!(latest.last_minute(98).streams, 12);
        assert_eq!(latest.last_minute(99), LastMinute::default());
    }

    #[test]
    fn a_gateway_that_gives_no_id_counts_once() {
        let mut latest = Latest::default();
        for now in [5, 35, 65] {
            latest.add(&report(None, 8), now);
            assert_eq!(latest.last_minute(now + 29).streams, 8);
        }
    }

    #[test]
    fn a_flood_of_ids_is_bounded_and_displaces_no_gateway() {
        let mut latest = Latest::default();
        latest.add(&report(Some("real"), 1), 0);
        for _ in 0..MAX_GATEWAYS {
            latest.add(&report(None, 0), 0);
        }
        latest.add(&report(Some("real"), 5), 1);
        let sums = latest.last_minute(1);
        assert_eq!((sums.gateways, sums.streams), (MAX_GATEWAYS as u64, 5));
    }
}
