//! A quiet channel beside a load: one publisher and one subscriber, who should not notice it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::crowd::Crowd;
use crate::payload::Payloads;
use crate::publisher::Schedule;
use crate::target::Target;
use crate::usage::percentile_ms;

const EVENTS_PER_SECOND: f64 = 200.0;
const BYTES: usize = 200;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BystanderReport {
    events: usize,
    acknowledgement_p50_ms: f64,
    delivery_p99_ms: f64,
}

/// Publishes and reads on the target's first channel for as long as `load` runs.
pub fn beside<T>(target: &Target, load: impl FnOnce() -> Result<T>) -> Result<(T, BystanderReport)> {
    let payloads = &Payloads::new(BYTES)?;
    let stop = AtomicBool::new(false);
    let schedule = Schedule {
        publishers: 1,
        rate: Some(EVENTS_PER_SECOND),
        stop: Some(&stop),
        ..Schedule::new(target, payloads, 0..usize::MAX)
    };
    let mut crowd = Crowd::of_one(target, payloads)?;
    let (value, published) = thread::scope(|scope| {
        let bystander = scope.spawn(|| crowd.follow(&schedule));
        let value = load();
        stop.store(true, Ordering::Relaxed);
        (value, bystander.join().expect("the bystander returns its errors"))
    });
    let (value, mut published) = (value?, published?);
    crowd.audit(&published.tallies)?;
    ensure!(published.failed == 0, "{} of the bystander's publishes failed", published.failed);
    ensure!(crowd.delivered() > 0, "the load ended before the bystander's first event");
    let report = BystanderReport {
        events: crowd.delivered(),
        acknowledgement_p50_ms: percentile_ms(&mut published.waits, 50),
        delivery_p99_ms: percentile_ms(&mut crowd.common.latencies, 99),
    };
    Ok((value, report))
}
