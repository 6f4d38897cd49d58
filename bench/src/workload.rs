//! The shapes of load, and what is measured in each.

use std::num::NonZeroUsize;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use serde::Serialize;

use crate::bystander::{self, BystanderReport};
use crate::crowd::Crowd;
use crate::payload::Payloads;
use crate::publisher::Schedule;
use crate::target::Target;
use crate::usage::{self, Cost, percentile_ms};

/// Time for a server to free what it needed only to accept its subscribers.
const SETTLE: Duration = Duration::from_millis(200);
/// How long a bystander is watched before the load begins.
const CALM: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct FanOut {
    #[command(flatten)]
    target: Target,
    #[arg(long)]
    subscribers: NonZeroUsize,
    /// Subscribers and events are dealt out among the channels.
    #[arg(long, default_value = "1")]
    channels: NonZeroUsize,
    #[arg(long)]
    events: NonZeroUsize,
    #[arg(long, default_value = "4")]
    publishers: NonZeroUsize,
    /// The size of an event's data.
    #[arg(long, default_value = "200")]
    bytes: usize,
    /// Events per second; as fast as the server answers if unset.
    #[arg(long)]
    rate: Option<f64>,
    /// Adds a subscriber that reads nothing until the end, and counts failed publishes instead of failing.
    #[arg(long)]
    stall: bool,
    /// Adds a quiet channel of the same app.
    #[arg(long)]
    bystander: bool,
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
    acknowledgement_p50_ms: f64,
    stalled_reader_closed: Option<bool>,
    bystander: Option<BystanderReport>,
}

impl FanOut {
    pub fn run(&self) -> Result<FanOutReport> {
        let target = &self.target;
        let payloads = &Payloads::new(self.bytes)?;
        let schedule = Schedule {
            channels: self.channels.get(),
            publishers: self.publishers.get(),
            rate: self.rate,
            ..Schedule::new(target, payloads, 0..self.events.get())
        };

        let at_start = usage::memory(&target.pids)?;
        let mut stalled = self.stall.then(|| Crowd::of_one(target, payloads)).transpose()?;
        let mut crowd = Crowd::new(target, payloads, schedule.channels)?;
        let ((), subscribing) =
            usage::measure(&target.pids, || crowd.join(self.subscribers.get(), target.window(), None))?;
        thread::sleep(SETTLE);
        let when_subscribed = usage::memory(&target.pids)?;

        let mut publish = || usage::measure(&target.pids, || crowd.follow(&schedule));
        let ((mut published, publishing), bystander) = match self.bystander {
            true => bystander::beside(&target.aside(), publish).map(|(load, report)| (load, Some(report)))?,
            false => (publish()?, None),
        };
        let at_end = usage::memory(&target.pids)?;
        crowd.audit(&published.tallies)?;
        ensure!(published.failed == 0 || self.stall, "{} of {} publishes failed", published.failed, self.events);
        ensure!(crowd.delivered() > 0, "nothing was delivered");

        Ok(FanOutReport {
            subscribing,
            subscriber_memory: when_subscribed - at_start,
            publishing,
            publishing_memory: at_end - when_subscribed,
            failed_publishes: published.failed,
            deliveries: crowd.delivered(),
            reads: crowd.common.reads,
            p50_ms: percentile_ms(&mut crowd.common.latencies, 50),
            p99_ms: percentile_ms(&mut crowd.common.latencies, 99),
            acknowledgement_p50_ms: percentile_ms(&mut published.waits, 50),
            stalled_reader_closed: stalled.as_mut().map(|reader| reader.drain(Duration::from_secs(1))).transpose()?,
            bystander,
        })
    }
}

#[derive(Args)]
pub struct Resume {
    #[command(flatten)]
    target: Target,
    #[arg(long)]
    subscribers: NonZeroUsize,
    /// How many events each subscriber has missed.
    #[arg(long)]
    events: NonZeroUsize,
    /// The size of an event's data.
    #[arg(long, default_value = "200")]
    bytes: usize,
    /// The id of another app, which publishes before the others resume and while they do.
    #[arg(long)]
    bystander_app: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ResumeReport {
    /// From the first connection to the last replayed event.
    resuming: Cost,
    /// The most that the server grew by in that time, in bytes.
    peak_memory: i64,
    deliveries: usize,
    bystander_before: Option<BystanderReport>,
    bystander: Option<BystanderReport>,
}

impl Resume {
    pub fn run(&self) -> Result<ResumeReport> {
        let target = &self.target;
        let payloads = &Payloads::new(self.bytes)?;

        let mut scout = Crowd::of_one(target, payloads)?;
        scout.follow(&Schedule::new(target, payloads, 0..1))?;
        let cursor = String::from_utf8(scout.common.last_id.clone())?;
        ensure!(!cursor.is_empty(), "events carry no id to resume from");
        drop(scout);
        let missed = Schedule::new(target, payloads, 1..1 + self.events.get()).run()?;
        ensure!(missed.failed == 0, "a publish failed");

        let mut crowd = Crowd::new(target, payloads, 1)?;
        let mut catch_up = || {
            crowd.join(self.subscribers.get(), usize::MAX, Some(&cursor))?;
            crowd.receive(&missed.tallies)
        };
        let mut resume = || usage::peak_growth(&target.pids, || usage::measure(&target.pids, &mut catch_up));
        let ((((), resuming), peak_memory), bystander_before, bystander) = match &self.bystander_app {
            Some(id) => {
                let calm = || {
                    thread::sleep(CALM);
                    Ok(())
                };
                let ((), before) = bystander::beside(&target.of_app(id).aside(), calm)?;
                let (load, during) = bystander::beside(&target.of_app(id), resume)?;
                (load, Some(before), Some(during))
            }
            None => (resume()?, None, None),
        };
        crowd.audit(&missed.tallies)?;
        Ok(ResumeReport { resuming, peak_memory, deliveries: crowd.delivered(), bystander_before, bystander })
    }
}

#[derive(Args)]
pub struct Subscribe {
    #[command(flatten)]
    target: Target,
    /// The subscribers who are there already.
    #[arg(long)]
    present: NonZeroUsize,
    /// The subscribers whose cost is measured.
    #[arg(long)]
    added: NonZeroUsize,
}

#[derive(Serialize)]
pub struct SubscribeReport {
    adding: Cost,
}

impl Subscribe {
    pub fn run(&self) -> Result<SubscribeReport> {
        let (target, aside) = (&self.target, &self.target.aside());
        let (present, added) = (self.present.get(), self.added.get());
        let payloads = &Payloads::new(200)?;
        let mut crowd = Crowd::new(target, payloads, present)?;
        crowd.join(present, target.window(), None)?;
        thread::sleep(SETTLE);

        let mut newcomers = Crowd::new(aside, payloads, added)?;
        let ((), adding) = usage::measure(&target.pids, || newcomers.join(added, 1, None))?;
        let published = newcomers.follow(&Schedule { channels: added, ..Schedule::new(aside, payloads, 0..added) })?;
        ensure!(published.failed == 0, "a publish failed");
        newcomers.audit(&published.tallies)?;
        Ok(SubscribeReport { adding })
    }
}
