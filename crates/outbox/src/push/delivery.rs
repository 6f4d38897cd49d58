//! Sends one job to its push service, and decides what follows from the answer.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use parking_lot::RwLock;
use tabwire_common::refusal::{Cause, Refusal};

use super::{
    content::{Content, Notification, Web},
    handle::Push,
    job::{self, Addressee, Target},
    registry::no_device,
    service::Service,
    subscription::Subscription,
};
use crate::{
    account::Account,
    error::{Error, Reply, Result},
    http::sender::Message,
    live::Live,
    metrics::AppMetrics,
    queue::{
        Attempt, Delivery, Outcome, PUSH_LOG, PushDetails, Queues, Receivers, Report, Schedule, Sent, delivery_id,
    },
};

/// The type of every attempt in the log.
const TYPE: &str = "push";
/// For each push service.
const MAX_IN_FLIGHT: usize = 64;
/// The wait doubles after each failure, up to the longest. The attempts last about a day.
const FIRST_WAIT: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(60 * 60);
const MAX_ATTEMPTS: u32 = 35;
const TEST_TTL_SECONDS: u64 = 60;
const TOO_LARGE: u16 = 413;

/// The push services, as the receivers of one app's queues.
pub struct PushServices {
    pub queues: Arc<Queues>,
    account: Live<Account>,
    metrics: Arc<AppMetrics>,
    /// `None` while Web Push is off.
    push: RwLock<Option<Arc<Push>>>,
}

impl PushServices {
    pub fn new(queues: Arc<Queues>, account: Live<Account>, metrics: Arc<AppMetrics>) -> Self {
        let services = Self { queues, account, metrics, push: RwLock::default() };
        services.follow_account();
        services
    }

    /// Takes in a change to the app's `push` table.
    pub fn follow_account(&self) {
        let config = self.account.load().push.clone();
        let mut push = self.push.write();
        if config.as_ref() != push.as_ref().map(|push| &push.config) {
            let start = |config| Push::new(self.queues.clone(), self.account.clone(), config, self.metrics.clone());
            *push = config.map(start).map(Arc::new);
            self.queues.new_work.notify_one();
        }
    }

    pub fn push(&self) -> Result<Arc<Push>, Refusal> {
        let off = || Cause::NotFound.because("Web Push is off for this app; set push = { subject = \"mailto:…\" }");
        self.push.read().clone().ok_or_else(off)
    }

    /// Sends a notification at once, and logs the attempt. It is not retried.
    pub async fn test(&self, id: &str, shown: Notification, timeout: Duration) -> Result<Attempt, Refusal> {
        let push = self.push()?;
        let device = push.devices.device(id).await?.ok_or_else(no_device)?;
        let now = self.queues.now();
        let web = Web { notification: Some(shown), time_to_live: Some(TEST_TTL_SECONDS), ..Web::default() };
        let delivery =
            Delivery { id: delivery_id(now.sequence()), attempts: 0, events: vec![String::new()], note: None };
        let addressee = Addressee { device: id.into(), user: device.user };
        let attempt = Attempt::begin(&delivery, TYPE, now);
        let (attempt, _) = self.send(&push, attempt, &Content::new(web, now)?, addressee, timeout).await?;
        self.queues.store.settle(PUSH_LOG, vec![attempt.clone()], None).await?;
        self.queues.logged.notify_one();
        Ok(attempt)
    }

    async fn handle(&self, push: &Push, service: Service, delivery: &Delivery) -> Result<Option<Attempt>> {
        let (content, target) = job::read(delivery)?;
        let addressee = match target {
            Target::Device(addressee) => addressee,
            Target::Audiences { audiences, after } => {
                return push.publisher.expand(service, &delivery.id, &content, audiences, after).await.map(|()| None);
            }
        };
        let attempt = Attempt::begin(delivery, TYPE, self.queues.now());
        let (mut attempt, wait) = self.send(push, attempt, &content, addressee, self.queues.config().timeout()).await?;
        if let Some(next) = wait.map(|wait| self.queues.now() + wait)
            && attempt.attempt < MAX_ATTEMPTS
            && content.ttl_at(next).is_some_and(|ttl| ttl > 0)
        {
            attempt.retry_at(next);
        }
        Ok(Some(attempt))
    }

    /// Also gives how long to wait, if another attempt could succeed.
    async fn send(
        &self,
        push: &Push,
        attempt: Attempt,
        content: &Content,
        addressee: Addressee,
        timeout: Duration,
    ) -> Result<(Attempt, Option<Duration>)> {
        let Addressee { device: id, user } = addressee;
        let device = push.devices.device(&id).await?;
        let mut wait = None;
        let mut attempt = match (&device, content.ttl_at(self.queues.now())) {
            (_, None) => attempt.not_sent("its time to live has run out"),
            (None, _) => attempt.not_sent("the device was removed"),
            (Some(device), _) if user.is_some() && device.user != user => attempt.not_sent("the user signed out"),
            (Some(device), Some(ttl)) => {
                let to = &device.subscription;
                let message = self.compose(push, content, to, ttl).await?;
                let mut sent = self.queues.send(attempt.clone(), to.endpoint.clone(), message, timeout).await;
                if sent.attempt.status == Some(TOO_LARGE)
                    && let Some(shorter) = content.shortened()
                {
                    let message = self.compose(push, &shorter, to, ttl).await?;
                    sent = self.queues.send(attempt, to.endpoint.clone(), message, timeout).await;
                }
                wait = retry_wait(&sent);
                sent.attempt
            }
        };
        if matches!(attempt.status, Some(404 | 410)) && push.devices.delete(&id).await.is_ok() {
            attempt.error = attempt.error.map(|error| format!("{error}, so the device was removed"));
        }
        let user = user.or(device.and_then(|device| device.user));
        attempt.push = Some(PushDetails { publish_id: content.publish_id.clone(), device: id, user });
        Ok((attempt, wait))
    }

    async fn compose(&self, push: &Push, content: &Content, to: &Subscription, ttl: u64) -> Result<Message> {
        let mut headers = vec![
            ("authorization", push.keyring.get().await?.authorization(&to.endpoint, self.queues.now())?),
            ("content-encoding", "aes128gcm".into()),
            ("content-type", "application/octet-stream".into()),
            ("ttl", ttl.to_string()),
        ];
        // Microsoft's service refuses a TTL of zero without this, and the others ignore it.
        headers.extend((ttl == 0).then(|| ("x-wns-cache-policy", "no-cache".into())));
        headers.extend(content.urgency.map(|urgency| ("urgency", urgency.name().into())));
        let body = to.recipient().and_then(|recipient| recipient.encrypt(content.payload.as_bytes()).ok());
        Ok(Message::new(headers, body.ok_or(Error::Key)?))
    }
}

impl Receivers for PushServices {
    /// It also sets the gauges, on every node.
    fn survey(&self) -> Reply<'_, Vec<Schedule>> {
        Box::pin(async {
            let Ok(push) = self.push() else {
                self.metrics.push.backlog.set(0);
                return Ok(Vec::new());
            };
            push.keyring.compare().await?;
            let queues = Service::ALL.map(Service::queue);
            let survey = self.queues.store.survey(queues.to_vec()).await?;
            self.metrics.bytes.set(survey.bytes);
            self.metrics.push.backlog.set(survey.work.iter().map(|work| work.backlog).sum());
            Ok(queues.into_iter().zip(survey.work).map(|(queue, work)| Schedule { queue, next: work.next }).collect())
        })
    }

    fn logs(&self) -> Reply<'_, Vec<String>> {
        Box::pin(async { Ok(self.push().map(|_| PUSH_LOG.to_owned()).into_iter().collect()) })
    }

    fn max_in_flight<'a>(&'a self, _: &'a str) -> Reply<'a, usize> {
        Box::pin(async { Ok(self.push().map_or(0, |_| MAX_IN_FLIGHT)) })
    }

    fn deliver(self: Arc<Self>, queue: String, delivery: Delivery) -> BoxFuture<'static, Result<Report>> {
        Box::pin(async move {
            let Ok(push) = self.push() else { return Ok(Report::default()) };
            let attempt = match self.handle(&push, Service::of_queue(&queue), &delivery).await {
                Err(error @ Error::Corrupt(_)) => {
                    Some(Attempt::begin(&delivery, TYPE, self.queues.now()).not_sent(error))
                }
                handled => handled?,
            };
            if let Some(attempt) = &attempt {
                self.metrics.push.attempts(attempt.outcome).inc();
            }
            Ok(Report { attempt, pause: Duration::ZERO })
        })
    }

    /// A push service has no health: its failures are a device's.
    fn settle<'a>(&'a self, queue: &'a str, attempts: &'a [Attempt]) -> Reply<'a, Duration> {
        Box::pin(async { self.queues.store.settle(queue, attempts.to_vec(), None).await.map(|()| Duration::ZERO) })
    }
}

/// Microsoft's service throttles with 406.
fn retry_wait(Sent { attempt, retry_after }: &Sent) -> Option<Duration> {
    let is_temporary =
        attempt.outcome == Outcome::Failed && matches!(attempt.status, None | Some(406 | 408 | 429 | 500..));
    let backoff = FIRST_WAIT.saturating_mul(2_u32.saturating_pow(attempt.attempt - 1)).min(LONGEST_WAIT);
    is_temporary.then(|| backoff.mul_f64(rand::random_range(0.9..=1.1)).max(retry_after.unwrap_or_default()))
}
