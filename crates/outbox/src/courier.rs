//! Delivers one queue. Couriers share nothing but the outbox, so a dead receiver holds up only its own.

use std::{sync::Arc, time::Duration};

use tabwire_common::clock::Time;
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{Instant, sleep, timeout_at},
};

use crate::{
    app::App,
    endpoint::{Endpoint, Reason},
    error::Result,
    health::Health,
    outbox::{Attempt, Outcome, is_push_queue},
    push::{self, Push, Service},
    webhook,
};

/// A courier starts this long before a delivery is due, and ends once it has had nothing to do for this long.
pub const LINGER: Duration = Duration::from_secs(4);
const PAUSE_AFTER_FAULT: Duration = Duration::from_secs(1);
/// After this many failures in a row, each further one pauses the queue, so that a dead receiver costs little.
const FAILURES_TO_SLOW_DOWN: u32 = 100;
const PAUSE_WHEN_FAILING: Duration = Duration::from_secs(1);
/// The longest that one answer may pause its whole queue.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// How long requests in flight may take to finish when the bridge stops.
const GRACE_PERIOD: Duration = Duration::from_secs(1);

/// What came of handling a delivery.
pub struct Report {
    pub delivery: String,
    /// `None` if there is nothing to write back.
    pub attempt: Option<Attempt>,
    /// How long the receiver asked to be left alone.
    pub pause: Option<Duration>,
}

enum Receiver {
    Endpoint(Arc<Endpoint>),
    PushService(Push, Service),
}

pub struct Courier {
    app: Arc<App>,
    queue: String,
    requests: JoinSet<Report>,
    /// Attempts that have ended and are not in the outbox yet.
    unsettled: Vec<Attempt>,
    /// The deliveries of `requests` and `unsettled`. The outbox still lists them as due, which is what a crash needs.
    busy: Vec<String>,
    health: Option<Health>,
    verdict: Option<Reason>,
    paused_until: Time,
    last_busy: Time,
}

impl Courier {
    pub fn new(app: Arc<App>, queue: String) -> Self {
        Self {
            queue,
            requests: JoinSet::new(),
            unsettled: Vec::new(),
            busy: Vec::new(),
            health: None,
            verdict: None,
            paused_until: app.now(),
            last_busy: app.now(),
            app,
        }
    }

    /// Returns when the queue has gone quiet or the app stops.
    pub async fn run(mut self, woken: Arc<Notify>) {
        let app = self.app.clone();
        while !app.stopping.is_cancelled() {
            let next = match self.round().await {
                Ok(next) => next,
                Err(error) => {
                    tracing::warn!(app = app.id, queue = self.queue, %error, "cannot deliver from the outbox");
                    app.stopping.run_until_cancelled(sleep(PAUSE_AFTER_FAULT)).await;
                    continue;
                }
            };
            let now = app.now();
            let wait = next.map_or(LINGER, |next| next.since(now));
            let is_paused = now < self.paused_until;
            let is_due_soon = next.is_some() && wait <= LINGER;
            if !self.busy.is_empty() || is_paused || is_due_soon {
                self.last_busy = now;
            } else if now.since(self.last_busy) >= LINGER {
                return;
            }
            tokio::select! {
                Some(Ok(report)) = self.requests.join_next() => self.take(report),
                () = woken.notified(), if !is_paused => {}
                () = sleep(wait.min(LINGER)) => {}
                () = app.stopping.cancelled() => {}
            }
            while let Some(Ok(report)) = self.requests.try_join_next() {
                self.take(report);
            }
        }
        self.finish().await;
    }

    async fn finish(mut self) {
        let deadline = Instant::now() + GRACE_PERIOD;
        while let Ok(Some(Ok(report))) = timeout_at(deadline, self.requests.join_next()).await {
            self.take(report);
        }
        if let Err(error) = self.settle().await {
            tracing::warn!(app = self.app.id, queue = self.queue, %error, "the last deliveries will be sent again");
        }
    }

    fn take(&mut self, report: Report) {
        match report.attempt {
            Some(attempt) => self.unsettled.push(attempt),
            None => self.busy.retain(|id| *id != report.delivery),
        }
        if let Some(pause) = report.pause {
            self.pause(pause);
        }
    }

    fn pause(&mut self, length: Duration) {
        self.paused_until = self.paused_until.max(self.app.now() + length.min(LONGEST_PAUSE));
    }

    /// Writes back what has ended and sends what is due. Gives the next time at which something falls due.
    async fn round(&mut self) -> Result<Option<Time>> {
        self.settle().await?;
        if self.app.now() < self.paused_until {
            return Ok(Some(self.paused_until));
        }
        let Some(receiver) = self.receiver().await? else { return Ok(None) };
        let max_in_flight = match &receiver {
            Receiver::Endpoint(endpoint) => webhook::max_in_flight(endpoint),
            Receiver::PushService(..) => push::MAX_IN_FLIGHT,
        };
        let room = max_in_flight - self.busy.len();
        if room == 0 {
            return Ok(None);
        }
        let due = self.app.outbox.due(&self.queue, self.app.now(), room, &self.busy).await?;
        for delivery in due.deliveries {
            self.busy.push(delivery.id.clone());
            match &receiver {
                Receiver::Endpoint(to) => self.requests.spawn(webhook::deliver(self.app.clone(), to.clone(), delivery)),
                Receiver::PushService(push, service) => self.requests.spawn(push.clone().deliver(*service, delivery)),
            };
        }
        Ok(due.next)
    }

    /// `None` if it is deleted, disabled or turned off.
    async fn receiver(&self) -> Result<Option<Receiver>> {
        if let Some(service) = Service::of_queue(&self.queue) {
            return Ok(Push::of(self.app.clone()).ok().map(|push| Receiver::PushService(push, service)));
        }
        let endpoint = self.app.endpoint(&self.queue).await?.filter(Endpoint::is_enabled);
        Ok(endpoint.map(|endpoint| Receiver::Endpoint(endpoint.into())))
    }

    async fn settle(&mut self) -> Result<()> {
        if !self.unsettled.is_empty() {
            let health = self.assess().await?;
            self.app.outbox.settle(&self.queue, self.unsettled.clone(), health).await?;
            self.app.logged.notify_one();
            self.health = health;
            self.busy.retain(|id| self.unsettled.iter().all(|attempt| attempt.id != *id));
            self.unsettled.clear();
            if health.is_some_and(|health| health.consecutive_failures >= FAILURES_TO_SLOW_DOWN) {
                self.pause(PAUSE_WHEN_FAILING);
            }
        }
        if let Some(reason) = self.verdict {
            webhook::disable(&self.app, &self.queue, reason).await?;
            self.verdict = None;
        }
        Ok(())
    }

    /// The endpoint's health after the unsettled attempts. A push service has none: its failures are a device's.
    async fn assess(&mut self) -> Result<Option<Health>> {
        if is_push_queue(&self.queue) {
            return Ok(None);
        }
        let Some(endpoint) = self.app.endpoint(&self.queue).await? else { return Ok(None) };
        let mut health = match self.health {
            Some(health) => health.of(&endpoint),
            None => self.app.outbox.status(&endpoint.id).await?.health.of(&endpoint),
        };
        for attempt in &self.unsettled {
            self.verdict = health.note(attempt).or(self.verdict);
            self.log(attempt, health);
        }
        Ok(Some(health))
    }

    /// Logs the start of an outage and each delivery given up. The delivery log has the rest.
    fn log(&self, attempt: &Attempt, health: Health) {
        let (app, endpoint, delivery, error) = (&self.app.id, &self.queue, &attempt.id, &attempt.error);
        if attempt.outcome == Outcome::Failed {
            tracing::warn!(app, endpoint, delivery, error, "webhook delivery ran out of retries");
        } else if health.consecutive_failures == 1 {
            tracing::warn!(app, endpoint, delivery, error, "webhook delivery failed and will be retried");
        }
    }
}
