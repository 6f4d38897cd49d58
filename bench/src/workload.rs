//! The two shapes of load, and what is measured in each.

use std::num::NonZeroUsize;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use serde::Serialize;

use crate::crowd::Crowd;
use crate::ledger::Tally;
use crate::payload::Payloads;
use crate::publisher::Schedule;
use crate::target::Target;
use crate::usage::{self, Cost};

/// Clients that may wait for their subscription at a time: few enough for any listen queue.
const WINDOW: usize = 100;
/// Time for a server to free what it needed only to accept its subscribers.
const SETTLE: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct FanOut {
    #[arg(long)]
    subscribers: NonZeroUsize,
    /// Subscribers and events are dealt out among the channels.
    #[arg(long, default_value = "1")]
    channels: NonZeroUsize,
    #[arg(long)]
    events: NonZeroUsize,
    /// The size of an event's data.
    #[arg(long, default_value = "200")]
    bytes: usize,
    /// Events per second; as fast as the server answers if unset.
    #[arg(long)]
    rate: Option<f64>,
    /// Adds a subscriber that reads nothing until the end, and counts failed publishes instead of failing.
    #[arg(long)]
    stall: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FanOutReport {
    subscribing: Cost,
    /// The server's growth in bytes, from before the first subscriber to after the last.
    subscriber_memory: i64,
    /// From the first publish to the last delivery.
    publishing: Cost,
    publishing_memory: i64,
    failed_publishes: usize,
    deliveries: usize,
    reads: usize,
    p50_ms: f64,
    p99_ms: f64,
    stalled_reader_closed: Option<bool>,
}

impl FanOut {
    pub fn run(&self, target: &Target) -> Result<FanOutReport> {
        let (channels, events) = (self.channels.get(), self.events.get());
        let payloads = &Payloads::new(self.bytes)?;
        let schedule = Schedule { target, payloads, events: 0..events, channels, rate: self.rate };

        let at_start = usage::memory(&target.pids)?;
        let mut stalled = self.stall.then(|| lone_subscriber(target, payloads)).transpose()?;
        let mut crowd = Crowd::new(target, payloads, channels)?;
        let ((), subscribing) = usage::measure(&target.pids, || crowd.join(self.subscribers.get(), WINDOW, None))?;
        thread::sleep(SETTLE);
        let when_subscribed = usage::memory(&target.pids)?;

        let (published, publishing) = usage::measure(&target.pids, || deliver(&schedule, &mut crowd))?;
        let at_end = usage::memory(&target.pids)?;
        crowd.audit(&published)?;
        let failed_publishes = events - published.iter().map(|tally| tally.count).sum::<usize>();
        ensure!(failed_publishes == 0 || self.stall, "{failed_publishes} of {events} publishes failed");
        ensure!(crowd.delivered() > 0, "nothing was delivered");

        Ok(FanOutReport {
            subscribing,
            subscriber_memory: when_subscribed - at_start,
            publishing,
            publishing_memory: at_end - when_subscribed,
            failed_publishes,
            deliveries: crowd.delivered(),
            reads: crowd.common.reads,
            p50_ms: percentile_ms(&mut crowd.common.latencies, 50),
            p99_ms: percentile_ms(&mut crowd.common.latencies, 99),
            stalled_reader_closed: stalled.as_mut().map(|reader| reader.drain(Duration::from_secs(1))).transpose()?,
        })
    }
}

#[derive(Args)]
pub struct Resume {
    #[arg(long)]
    subscribers: NonZeroUsize,
    /// How many events each subscriber has missed.
    #[arg(long)]
    events: NonZeroUsize,
    /// The size of an event's data.
    #[arg(long, default_value = "200")]
    bytes: usize,
}

#[derive(Serialize)]
pub struct ResumeReport {
    /// From the first connection to the last replayed event.
    resuming: Cost,
    deliveries: usize,
}

impl Resume {
    pub fn run(&self, target: &Target) -> Result<ResumeReport> {
        let payloads = &Payloads::new(self.bytes)?;
        let schedule = |events| Schedule { target, payloads, events, channels: 1, rate: None };

        let mut scout = lone_subscriber(target, payloads)?;
        deliver(&schedule(0..1), &mut scout)?;
        let cursor = String::from_utf8(scout.common.last_id.clone())?;
        ensure!(!cursor.is_empty(), "events carry no id to resume from");
        drop(scout);
        let missed = schedule(1..1 + self.events.get()).run()?;
        ensure!(missed[0].count == self.events.get(), "a publish failed");

        let mut crowd = Crowd::new(target, payloads, 1)?;
        let ((), resuming) = usage::measure(&target.pids, || {
            crowd.join(self.subscribers.get(), usize::MAX, Some(&cursor))?;
            crowd.receive(&missed)
        })?;
        crowd.audit(&missed)?;
        Ok(ResumeReport { resuming, deliveries: crowd.delivered() })
    }
}

fn lone_subscriber<'a>(target: &'a Target, payloads: &'a Payloads) -> Result<Crowd<'a>> {
    let mut crowd = Crowd::new(target, payloads, 1)?;
    crowd.join(1, 1, None)?;
    Ok(crowd)
}

/// Publishes while the crowd reads, until it has everything that the server acknowledged.
fn deliver(schedule: &Schedule, crowd: &mut Crowd) -> Result<Vec<Tally>> {
    let published = thread::scope(|scope| {
        let publishers = scope.spawn(|| schedule.run());
        crowd.run_until("publishes", |_| publishers.is_finished())?;
        publishers.join().expect("a publisher returns its errors")
    })?;
    crowd.receive(&published)?;
    Ok(published)
}

fn percentile_ms(micros: &mut [u32], percent: usize) -> f64 {
    let rank = (micros.len() * percent).div_ceil(100) - 1;
    f64::from(*micros.select_nth_unstable(rank).1) / 1000.0
}
