//! Sends one job to its push service, and decides what follows from the answer.

use std::time::Duration;

use tabwire_common::refusal::Refusal;

use super::{
    Content, Notification, Push, Service, Web,
    job::{Addressee, Job, Target},
    registry::no_device,
};
use crate::{
    app::Sent,
    courier::Report,
    error::{Error, Result},
    message::Message,
    outbox::{Attempt, Delivery, Outcome, PUSH_LOG, PushDetails},
};

/// For each push service.
pub const MAX_IN_FLIGHT: usize = 64;
/// The wait doubles after each failure, up to the longest. The attempts last about a day.
const FIRST_WAIT: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(60 * 60);
const MAX_ATTEMPTS: u32 = 35;
const PAUSE_AFTER_FAULT: Duration = Duration::from_secs(1);
const TEST_TTL_SECONDS: u64 = 60;

impl Push {
    /// If the outbox fails, the job stays due and is handled again.
    pub(crate) async fn deliver(self, service: Service, delivery: Delivery) -> Report {
        let (attempt, pause) = match self.handle(service, &delivery).await {
            Ok(attempt) => (attempt, None),
            Err(error @ Error::Corrupt(_)) => (Some(self.not_sent(&delivery, error)), None),
            Err(error) => {
                tracing::debug!(app = self.app.id, %error, "a push message waits for the outbox");
                (None, Some(PAUSE_AFTER_FAULT))
            }
        };
        if let Some(attempt) = &attempt {
            self.app.metrics.push.attempts(attempt.outcome).inc();
        }
        Report { delivery: delivery.id, attempt, pause }
    }

    async fn handle(&self, service: Service, delivery: &Delivery) -> Result<Option<Attempt>> {
        let Job { content, target } = Job::read(delivery)?;
        let addressee = match target {
            Target::Device(addressee) => addressee,
            Target::Audiences { audiences, after } => {
                return self.expand((service, &delivery.id), &content, audiences, after).await.map(|()| None);
            }
        };
        let timeout = self.app.config().timeout();
        let (mut attempt, wait) = self.send(delivery, &content, addressee, timeout).await?;
        if let Some(next) = wait.map(|wait| self.app.now() + wait)
            && attempt.attempt < MAX_ATTEMPTS
            && content.ttl_at(next).is_some_and(|ttl| ttl > 0)
        {
            attempt.retry_at(next);
        }
        Ok(Some(attempt))
    }

    /// Sends a notification at once, and logs the attempt. It is not retried.
    pub(crate) async fn test(&self, id: &str, shown: Notification, timeout: Duration) -> Result<Attempt, Refusal> {
        let (device, _) = self.read(id).await?.ok_or_else(no_device)?;
        let web = Web { notification: Some(shown), time_to_live: Some(TEST_TTL_SECONDS), ..Web::default() };
        let content = Content::new(web, self.app.now())?;
        let addressee = || Addressee { device: id.into(), user: device.user.clone() };
        let event = Job { content: content.clone(), target: Target::Device(addressee()) }.event();
        let delivery = Delivery { id: event.delivery_id(), attempts: 0, events: vec![event] };
        let (attempt, _) = self.send(&delivery, &content, addressee(), timeout).await?;
        self.app.outbox.settle(PUSH_LOG, vec![attempt.clone()], None).await?;
        self.app.logged.notify_one();
        Ok(attempt)
    }

    /// Also gives how long to wait, if another attempt could succeed.
    async fn send(
        &self,
        delivery: &Delivery,
        content: &Content,
        addressee: Addressee,
        timeout: Duration,
    ) -> Result<(Attempt, Option<Duration>)> {
        let Addressee { device: id, user } = addressee;
        let device = self.read(&id).await?.map(|(device, _)| device);
        let mut wait = None;
        let mut attempt = match (&device, content.ttl_at(self.app.now())) {
            (_, None) => self.not_sent(delivery, "its time to live has run out"),
            (None, _) => self.not_sent(delivery, "the device was removed"),
            (Some(device), _) if user.is_some() && device.user != user => {
                self.not_sent(delivery, "the user signed out")
            }
            (Some(device), Some(ttl)) => {
                let subscription = &device.subscription;
                let mut headers = vec![
                    ("authorization", self.vapid().await?.authorization(&subscription.endpoint, self.app.now())?),
                    ("content-encoding", "aes128gcm".into()),
                    ("content-type", "application/octet-stream".into()),
                    ("ttl", ttl.to_string()),
                ];
                headers.extend(content.urgency.map(|urgency| ("urgency", urgency.name().into())));
                let body = subscription.recipient().and_then(|to| to.encrypt(content.payload.as_bytes()).ok());
                let message = Message::with_headers(headers, body.ok_or(Error::Key)?);
                let sent = self.app.send(delivery, subscription.endpoint.clone(), message, timeout).await;
                wait = retry_wait(&sent);
                sent.attempt
            }
        };
        if matches!(attempt.status, Some(404 | 410)) && self.delete_device(&id).await.is_ok() {
            attempt.error = attempt.error.map(|error| format!("{error}, so the device was removed"));
        }
        let user = user.or(device.and_then(|device| device.user));
        attempt.push = Some(PushDetails { publish_id: content.publish_id.clone(), device: id, user });
        Ok((attempt, wait))
    }

    fn not_sent(&self, delivery: &Delivery, reason: impl std::fmt::Display) -> Attempt {
        Attempt { error: Some(format!("not sent: {reason}")), ..Attempt::failed(delivery, self.app.now()) }
    }
}

fn retry_wait(Sent { attempt, retry_after }: &Sent) -> Option<Duration> {
    let is_temporary = attempt.outcome == Outcome::Failed && matches!(attempt.status, None | Some(408 | 429 | 500..));
    let backoff = FIRST_WAIT.saturating_mul(2_u32.saturating_pow(attempt.attempt - 1)).min(LONGEST_WAIT);
    is_temporary.then(|| backoff.mul_f64(rand::random_range(0.9..=1.1)).max(retry_after.unwrap_or_default()))
}
