//! What gateways report about themselves.
//!
//! Anyone can send a report. So a report is only numbers, and is added to sums of a fixed size.

use std::time::Instant;

use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, gauge::Gauge},
    registry::Registry,
};
use serde::{Deserialize, Serialize};
use tabwire_common::metrics::add;

const WINDOW_SECONDS: usize = 60;
/// A gateway reports every 30 s.
const REPORTS_PER_WINDOW: u64 = 2;

/// Unknown fields are ignored, since browsers may run a newer gateway.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Report {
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
    window: Mutex<Window>,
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
            window: Mutex::new(Window([Second::default(); WINDOW_SECONDS])),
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
        self.window.lock().add(report, self.started.elapsed().as_secs());
    }

    pub fn last_minute(&self) -> LastMinute {
        self.window.lock().last_minute(self.started.elapsed().as_secs())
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

/// The sums of the reports of one second.
#[derive(Clone, Copy, Default)]
struct Second {
    time: u64,
    reports: u64,
    streams: u64,
    connections: u64,
}

struct Window([Second; WINDOW_SECONDS]);

impl Window {
    fn add(&mut self, report: &Report, time: u64) {
        let second = &mut self.0[time as usize % WINDOW_SECONDS];
        if second.time != time {
            *second = Second { time, ..Second::default() };
        }
        second.reports += 1;
        second.streams += u64::from(report.streams);
        second.connections += u64::from(report.connections);
    }

    /// Reports name no gateway, so the gateways are counted by the rate of reports.
    fn last_minute(&self, time: u64) -> LastMinute {
        let recent = self.0.iter().filter(|second| second.time + WINDOW_SECONDS as u64 > time);
        let sum = |field: fn(&Second) -> u64| recent.clone().map(field).sum::<u64>();
        let reports = sum(|second| second.reports);
        let gateways = reports.div_ceil(REPORTS_PER_WINDOW);
        let scaled = |total: u64| total.saturating_mul(gateways).checked_div(reports).unwrap_or(0);
        let (streams, connections) = (scaled(sum(|second| second.streams)), scaled(sum(|second| second.connections)));
        LastMinute { gateways, streams, connections, connections_saved: streams.saturating_sub(connections) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gateway_counts_once_from_its_first_report_until_a_minute_after_its_last() {
        let mut window = Window([Second::default(); WINDOW_SECONDS]);
        for time in [5, 35, 65, 95] {
            window.add(&Report { streams: 8, connections: 1, ..Report::default() }, time);
            assert_eq!(
                window.last_minute(time + 1),
                LastMinute { gateways: 1, streams: 8, connections: 1, connections_saved: 7 }
            );
        }
        assert_eq!(window.last_minute(155), LastMinute::default());
    }
}
