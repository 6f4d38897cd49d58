//! What is particular to an endpoint's queue: its requests, their retries, and giving up on it.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use serde_json::json;
use tabwire_common::{clock::Time, json};

use super::{
    directory::Directory,
    dropped,
    endpoint::{Endpoint, Format, Reason},
    event::{self, Event},
    health::Health,
    intake::Intake,
    message,
};
use crate::{
    account::Account,
    error::{Reply, Result},
    live::Live,
    metrics::AppMetrics,
    queue::{Attempt, Delivery, Outcome, Queues, Receivers, Report, Schedule, Sent, Work, delivery_id},
};

/// The answers whose `Retry-After` speaks for the whole receiver.
const OVERLOADED: [u16; 2] = [429, 503];
/// After this many failures in a row, each further one pauses the queue, so that a dead receiver costs little.
const FAILURES_TO_SLOW_DOWN: u32 = 100;
const PAUSE_WHEN_FAILING: Duration = Duration::from_secs(1);

/// An app's endpoints, as the receivers of their queues.
pub struct Endpoints {
    pub queues: Arc<Queues>,
    pub directory: Arc<Directory>,
    pub intake: Arc<Intake>,
    pub account: Live<Account>,
    pub metrics: Arc<AppMetrics>,
}

impl Endpoints {
    /// Sends one ping, even to a disabled endpoint. It is not retried, and only a success counts towards its health.
    pub async fn ping(&self, endpoint: &Endpoint, timeout: Duration) -> Result<Attempt> {
        let ping =
            Event::about_endpoint(event::ENDPOINT_PING, json!({ "endpoint_id": endpoint.id }), self.queues.now());
        let text = json::write(&ping);
        let delivery = Delivery { id: delivery_id(ping.sequence), attempts: 0, events: vec![text.clone()], note: None };
        let Sent { attempt, .. } = self.send(endpoint, &delivery, &[ping], timeout).await;
        let health = (attempt.outcome == Outcome::Delivered).then(|| json::write(&Health::well_at(attempt.time)));
        self.queues.store.archive(&endpoint.id, text, attempt.clone(), health).await?;
        self.queues.logged.notify_one();
        self.queues.new_work.notify_one();
        Ok(attempt)
    }

    async fn send(&self, endpoint: &Endpoint, delivery: &Delivery, events: &[Event], timeout: Duration) -> Sent {
        let now = self.queues.now();
        let message = message::compose(&delivery.id, events, endpoint, &self.account.load(), now);
        self.queues.send(Attempt::begin(delivery, &events[0].name, now), endpoint.url.clone(), message, timeout).await
    }

    async fn attempt(&self, endpoint: &Endpoint, delivery: &Delivery) -> Report {
        let events = match dropped::events_of(delivery) {
            Ok(events) => events,
            Err(error) => {
                let attempt = Attempt::begin(delivery, "unknown", self.queues.now()).not_sent(error);
                return Report { attempt: Some(attempt), pause: Duration::ZERO };
            }
        };
        let config = self.queues.config();
        let Sent { mut attempt, retry_after } = self.send(endpoint, delivery, &events, config.timeout()).await;
        let retry_after = retry_after.unwrap_or_default();
        if attempt.outcome == Outcome::Failed {
            match config.retry_after(attempt.attempt) {
                Some(wait) => attempt.retry_at(self.queues.now() + wait.max(retry_after)),
                None => attempt.missed = dropped::given_up(delivery, &events, &attempt),
            }
        }
        self.metrics.webhooks.attempts(attempt.outcome).inc();
        let is_overloaded = attempt.status.is_some_and(|status| OVERLOADED.contains(&status));
        Report { attempt: Some(attempt), pause: if is_overloaded { retry_after } else { Duration::ZERO } }
    }

    /// When the endpoint's queue next needs looking at. An endpoint that is back is told here what it has missed.
    async fn next_work(&self, endpoint: &Endpoint, work: &Work) -> Result<Option<Time>> {
        let health = Health::of(endpoint, work.health.as_deref())?;
        let notice_at = work.missed.as_ref().and_then(|missed| dropped::due_at(missed, endpoint, health, work.backlog));
        let now = self.queues.now();
        if notice_at.is_some_and(|time| time <= now) {
            self.queues.store.tell_missed(dropped::notice(endpoint, now), now).await?;
        }
        Ok(work.next.filter(|_| endpoint.is_enabled()).into_iter().chain(notice_at).min())
    }

    /// Logs the start of an outage and each delivery given up. The delivery log has the rest.
    fn log(&self, endpoint: &str, attempt: &Attempt, health: Health) {
        let Attempt { id: delivery, error, .. } = attempt;
        if attempt.outcome == Outcome::Failed {
            tracing::warn!(app = self.queues.app, endpoint, delivery, error, "webhook delivery ran out of retries");
        } else if health.consecutive_failures == 1 {
            tracing::warn!(
                app = self.queues.app,
                endpoint,
                delivery,
                error,
                "webhook delivery failed and will be retried"
            );
        }
    }

    async fn disable(&self, id: &str, reason: Reason) -> Result<()> {
        let now = self.queues.now();
        let mut was_enabled = false;
        let edit = |endpoint: &mut Endpoint| {
            was_enabled = endpoint.is_enabled();
            endpoint.disable(reason, now);
        };
        if self.directory.edit(id, edit).await?.is_some() && was_enabled {
            self.metrics.disabled.inc();
            tracing::error!(
                app = self.queues.app,
                endpoint = id,
                ?reason,
                "webhook endpoint disabled: once it is mended, run `tabwire webhooks enable`"
            );
            // The URL stays out: it may hold a token that the other receivers should not see.
            let data = json!({ "endpoint_id": id, "reason": reason });
            self.intake.submit(Event::about_endpoint(event::ENDPOINT_DISABLED, data, now));
        }
        Ok(())
    }
}

impl Receivers for Endpoints {
    /// It also sets the gauges, on every node.
    fn survey(&self) -> Reply<'_, Vec<Schedule>> {
        Box::pin(async {
            if self.queues.store.is_shared() {
                self.directory.distrust().await;
            }
            let endpoints = self.directory.all().await?;
            let ids: Vec<String> = endpoints.iter().map(|endpoint| endpoint.id.clone()).collect();
            let survey = if ids.is_empty() { Default::default() } else { self.queues.store.survey(ids).await? };
            self.metrics.bytes.set(survey.bytes);
            self.metrics.webhooks.backlog.set(survey.work.iter().map(|work| work.backlog).sum());
            self.metrics.disabled_endpoints.set(endpoints.iter().filter(|each| !each.is_enabled()).count() as i64);

            let mut schedules = Vec::new();
            for (endpoint, work) in endpoints.iter().zip(&survey.work) {
                schedules.push(Schedule { queue: endpoint.id.clone(), next: self.next_work(endpoint, work).await? });
            }
            Ok(schedules)
        })
    }

    fn logs(&self) -> Reply<'_, Vec<String>> {
        Box::pin(async { Ok(self.directory.all().await?.iter().map(|endpoint| endpoint.id.clone()).collect()) })
    }

    fn max_in_flight<'a>(&'a self, queue: &'a str) -> Reply<'a, usize> {
        Box::pin(async {
            Ok(match self.directory.get(queue).await?.filter(Endpoint::is_enabled).map(|endpoint| endpoint.format) {
                None => 0,
                // Receivers written for Pusher know nothing of sequences, so batches go one after another.
                Some(Format::Pusher) => 1,
                Some(Format::Envelope) => 16,
            })
        })
    }

    fn deliver(self: Arc<Self>, queue: String, delivery: Delivery) -> BoxFuture<'static, Result<Report>> {
        Box::pin(async move {
            match self.directory.get(&queue).await?.filter(Endpoint::is_enabled) {
                Some(endpoint) => Ok(self.attempt(&endpoint, &delivery).await),
                None => Ok(Report::default()),
            }
        })
    }

    fn settle<'a>(&'a self, queue: &'a str, attempts: &'a [Attempt]) -> Reply<'a, Duration> {
        Box::pin(async move {
            let Some(endpoint) = self.directory.get(queue).await? else { return Ok(Duration::ZERO) };
            let work = self.queues.store.survey(vec![queue.to_owned()]).await?.work.pop().unwrap_or_default();
            let mut health = Health::of(&endpoint, work.health.as_deref())?;
            let mut verdict = None;
            for attempt in attempts {
                verdict = health.note(attempt).or(verdict);
                self.log(queue, attempt, health);
            }
            if let Some(reason) = verdict {
                self.disable(queue, reason).await?;
            }
            self.queues.store.settle(queue, attempts.to_vec(), Some(json::write(&health))).await?;
            Ok(if health.consecutive_failures < FAILURES_TO_SLOW_DOWN { Duration::ZERO } else { PAUSE_WHEN_FAILING })
        })
    }
}
