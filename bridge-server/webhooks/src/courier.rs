//! Delivers to one endpoint. Couriers share nothing but the outbox, so a dead receiver holds up only its own.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use tokio::{sync::Notify, task::JoinSet};

use crate::{
    app::App,
    endpoint::{Endpoint, Format, Reason},
    error::Result,
    event::{self, Event},
    health::Health,
    intake,
    outbox::{Attempt, Delivery, Outcome},
    time::Time,
};

/// How often a shared outbox is asked for what other nodes have added.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The longest sleep before a known due time, in case the wall clock is set forward.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
const PAUSE_AFTER_FAULT: Duration = Duration::from_secs(1);
/// How long requests in flight may take to finish when the bridge stops.
const LANDING_TIME: Duration = Duration::from_secs(1);

fn max_in_flight(format: Format) -> usize {
    match format {
        // Receivers written for Pusher know nothing of sequences, so batches go one after another.
        Format::Pusher => 1,
        Format::Envelope => 16,
    }
}

pub struct Courier {
    app: Arc<App>,
    endpoint: String,
    flights: JoinSet<Attempt>,
    /// Attempts that have ended and are not in the outbox yet.
    landed: Vec<Attempt>,
    /// The deliveries of `flights` and `landed`. The outbox still lists them as due, which is what a crash needs.
    busy: Vec<String>,
    health: Option<Health>,
    verdict: Option<Reason>,
}

impl Courier {
    pub fn new(app: Arc<App>, endpoint: String) -> Self {
        Self { app, endpoint, flights: JoinSet::new(), landed: vec![], busy: vec![], health: None, verdict: None }
    }

    pub async fn run(mut self, bell: Arc<Notify>) {
        let app = self.app.clone();
        while !app.stopping.is_cancelled() {
            let sleep = match self.round().await {
                Ok(next) => self.sleep_until(next),
                Err(error) => {
                    tracing::warn!(app = app.id(), endpoint = self.endpoint, %error, "cannot deliver webhooks");
                    app.stopping.run_until_cancelled(tokio::time::sleep(PAUSE_AFTER_FAULT)).await;
                    Some(Duration::ZERO)
                }
            };
            tokio::select! {
                Some(flight) = self.flights.join_next() => self.landed.extend(flight),
                () = bell.notified() => {}
                () = tokio::time::sleep(sleep.unwrap_or_default()), if sleep.is_some() => {}
                () = app.stopping.cancelled() => {}
            }
            while let Some(flight) = self.flights.try_join_next() {
                self.landed.extend(flight);
            }
        }

        let deadline = tokio::time::Instant::now() + LANDING_TIME;
        while let Ok(Some(flight)) = tokio::time::timeout_at(deadline, self.flights.join_next()).await {
            self.landed.extend(flight);
        }
        if let Err(error) = self.settle().await {
            tracing::warn!(app = app.id(), endpoint = self.endpoint, %error, "the last webhooks will be sent again");
        }
    }

    fn sleep_until(&self, next: Option<Time>) -> Option<Duration> {
        let until_due = next.map(|next| next.since(self.app.now()).min(LONGEST_SLEEP));
        until_due.into_iter().chain(self.app.outbox.is_shared().then_some(POLL_INTERVAL)).min()
    }

    /// Writes back what has landed and sends what is due. Gives the next time at which something falls due.
    async fn round(&mut self) -> Result<Option<Time>> {
        self.settle().await?;
        let Some(endpoint) = self.app.endpoint(&self.endpoint).await? else { return Ok(None) };
        let room = max_in_flight(endpoint.format) - self.busy.len();
        if room == 0 || !endpoint.is_enabled() {
            return Ok(None);
        }
        let due = self.app.outbox.due(&endpoint.id, self.app.now(), room, &self.busy).await?;
        let endpoint = Arc::new(endpoint);
        for delivery in due.deliveries {
            self.busy.push(delivery.id.clone());
            self.flights.spawn(fly(self.app.clone(), endpoint.clone(), delivery));
        }
        Ok(due.next)
    }

    async fn settle(&mut self) -> Result<()> {
        if !self.landed.is_empty()
            && let Some(endpoint) = self.app.endpoint(&self.endpoint).await?
        {
            let mut health = match self.health {
                Some(health) => health.of(&endpoint),
                None => self.app.outbox.status(&endpoint.id).await?.health.of(&endpoint),
            };
            for attempt in &self.landed {
                self.verdict = health.note(attempt).or(self.verdict);
                self.report(attempt, health);
            }
            self.app.outbox.settle(&endpoint.id, self.landed.clone(), Some(health)).await?;
            self.health = Some(health);
            self.busy.retain(|id| self.landed.iter().all(|attempt| attempt.id != *id));
            self.landed.clear();
        }
        if let Some(reason) = self.verdict {
            self.disable(reason).await?;
            self.verdict = None;
        }
        Ok(())
    }

    /// Logs the start of an outage and each delivery given up. The delivery log has the rest.
    fn report(&self, attempt: &Attempt, health: Health) {
        let (app, endpoint, delivery, error) = (self.app.id(), &self.endpoint, &attempt.id, &attempt.error);
        if attempt.outcome == Outcome::Failed {
            tracing::warn!(app, endpoint, delivery, error, "webhook delivery ran out of retries");
        } else if health.consecutive_failures == 1 {
            tracing::warn!(app, endpoint, delivery, error, "webhook delivery failed and will be retried");
        }
    }

    async fn disable(&self, reason: Reason) -> Result<()> {
        let (app, now) = (&self.app, self.app.now());
        let mut was_enabled = false;
        let edit = |endpoint: &mut Endpoint| {
            was_enabled = endpoint.is_enabled();
            endpoint.disable(reason, now);
        };
        if app.edit(&self.endpoint, edit).await?.is_some() && was_enabled {
            app.metrics.disabled.inc();
            tracing::error!(
                app = app.id(),
                endpoint = self.endpoint,
                ?reason,
                "webhook endpoint disabled: once it is mended, run `tabwire webhooks enable`"
            );
            // The URL stays out: it may hold a token that the other receivers should not see.
            let data = json!({ "endpoint_id": self.endpoint, "reason": reason });
            intake::announce(app, Event::about_endpoint(event::ENDPOINT_DISABLED, data, now)).await;
        }
        Ok(())
    }
}

async fn fly(app: Arc<App>, endpoint: Arc<Endpoint>, delivery: Delivery) -> Attempt {
    let mut attempt = app.attempt(&endpoint, &delivery, app.config.timeout()).await;
    if attempt.outcome == Outcome::Failed
        && let Some(wait) = app.config.retry_after(attempt.attempt)
    {
        attempt.outcome = Outcome::Retrying;
        attempt.next_attempt_at = Some(app.now() + wait);
    }
    app.metrics.attempts(attempt.outcome).inc();
    attempt
}
