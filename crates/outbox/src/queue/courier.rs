//! Delivers one queue. Couriers share nothing but the store, so a dead receiver holds up only its own.

use std::{sync::Arc, time::Duration};

use tabwire_common::clock::Time;
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{Instant, sleep, timeout_at},
};

use super::{
    delivery::Attempt,
    queues::Queues,
    receivers::{Receivers, Report},
};
use crate::error::Result;

/// A courier starts this long before a delivery is due, and ends once it has had nothing to do for this long.
pub const LINGER: Duration = Duration::from_secs(4);
const PAUSE_AFTER_FAULT: Duration = Duration::from_secs(1);
/// The longest that one answer may pause its whole queue.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// How long requests in flight may take to finish when the bridge stops.
const GRACE_PERIOD: Duration = Duration::from_secs(1);

/// A delivery's id, and what came of it.
type Handled = (String, Result<Report>);

pub struct Courier {
    queues: Arc<Queues>,
    receivers: Arc<dyn Receivers>,
    queue: String,
    requests: JoinSet<Handled>,
    /// Attempts that have ended and are not in the store yet.
    unsettled: Vec<Attempt>,
    /// The deliveries of `requests` and `unsettled`. The store still lists them as due, which is what a crash needs.
    busy: Vec<String>,
    paused_until: Time,
    last_busy: Time,
}

impl Courier {
    pub fn new(queues: Arc<Queues>, receivers: Arc<dyn Receivers>, queue: String) -> Self {
        Self {
            receivers,
            queue,
            requests: JoinSet::new(),
            unsettled: Vec::new(),
            busy: Vec::new(),
            paused_until: queues.now(),
            last_busy: queues.now(),
            queues,
        }
    }

    /// Returns when the queue has gone quiet or the app stops.
    pub async fn run(mut self, woken: Arc<Notify>) {
        let stopping = self.queues.stopping.clone();
        while !stopping.is_cancelled() {
            let next = match self.round().await {
                Ok(next) => next,
                Err(error) => {
                    tracing::warn!(app = self.queues.app, queue = self.queue, %error, "cannot deliver from the outbox");
                    stopping.run_until_cancelled(sleep(PAUSE_AFTER_FAULT)).await;
                    continue;
                }
            };
            let now = self.queues.now();
            let wait = next.map_or(LINGER, |next| next.since(now));
            let is_paused = now < self.paused_until;
            let is_due_soon = next.is_some() && wait <= LINGER;
            if !self.busy.is_empty() || is_paused || is_due_soon {
                self.last_busy = now;
            } else if now.since(self.last_busy) >= LINGER {
                return;
            }
            tokio::select! {
                Some(Ok(handled)) = self.requests.join_next() => self.take(handled),
                () = woken.notified(), if !is_paused => {}
                () = sleep(wait.min(LINGER)) => {}
                () = stopping.cancelled() => {}
            }
            while let Some(Ok(handled)) = self.requests.try_join_next() {
                self.take(handled);
            }
        }
        self.finish().await;
    }

    async fn finish(mut self) {
        let deadline = Instant::now() + GRACE_PERIOD;
        while let Ok(Some(Ok(handled))) = timeout_at(deadline, self.requests.join_next()).await {
            self.take(handled);
        }
        if let Err(error) = self.settle().await {
            tracing::warn!(app = self.queues.app, queue = self.queue, %error, "the last deliveries will be sent again");
        }
    }

    fn take(&mut self, (delivery, report): Handled) {
        let report = report.unwrap_or_else(|error| {
            tracing::debug!(app = self.queues.app, queue = self.queue, %error, "a delivery waits for the outbox");
            Report { attempt: None, pause: PAUSE_AFTER_FAULT }
        });
        match report.attempt {
            Some(attempt) => self.unsettled.push(attempt),
            None => self.busy.retain(|id| *id != delivery),
        }
        self.pause(report.pause);
    }

    fn pause(&mut self, length: Duration) {
        if !length.is_zero() {
            self.paused_until = self.paused_until.max(self.queues.now() + length.min(LONGEST_PAUSE));
        }
    }

    /// Writes back what has ended and sends what is due. Gives the next time at which something falls due.
    async fn round(&mut self) -> Result<Option<Time>> {
        self.settle().await?;
        if self.queues.now() < self.paused_until {
            return Ok(Some(self.paused_until));
        }
        let room = self.receivers.max_in_flight(&self.queue).await?.saturating_sub(self.busy.len());
        if room == 0 {
            return Ok(None);
        }
        let due = self.queues.store.due(&self.queue, self.queues.now(), room, &self.busy).await?;
        for delivery in due.deliveries {
            let id = delivery.id.clone();
            self.busy.push(id.clone());
            let report = self.receivers.clone().deliver(self.queue.clone(), delivery);
            self.requests.spawn(async { (id, report.await) });
        }
        Ok(due.next)
    }

    async fn settle(&mut self) -> Result<()> {
        if self.unsettled.is_empty() {
            return Ok(());
        }
        let rest = self.receivers.settle(&self.queue, &self.unsettled).await?;
        self.pause(rest);
        self.queues.logged.notify_one();
        self.busy.retain(|id| self.unsettled.iter().all(|attempt| attempt.id != *id));
        self.unsettled.clear();
        Ok(())
    }
}
