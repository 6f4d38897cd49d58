//! What one app's tasks and routes share.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::{Mutex, RwLock};
use tabwire_common::clock::{Clock, Time};
use tokio::{sync::Notify, task::JoinSet};
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::{
    account::Account,
    config::{Config, LiveConfig},
    directory::Directory,
    dispatch,
    endpoint::Endpoint,
    error::{Error, Result},
    intake::{self, Intake},
    message::Message,
    metrics::{AppMetrics, Metrics},
    outbox::{Attempt, Delivery, Outbox, Outcome},
    push,
    sender::Sender,
};

/// What all apps have in common.
#[derive(Clone)]
pub struct Context {
    pub config: LiveConfig,
    pub clock: Clock,
    pub sender: Arc<dyn Sender>,
    pub metrics: Metrics,
}

pub struct App {
    pub id: String,
    pub outbox: Box<dyn Outbox>,
    pub directory: Directory,
    pub intake: Intake,
    pub metrics: AppMetrics,
    pub stopping: CancellationToken,
    /// Wakes the dispatcher when a queue that has no courier may have work.
    pub new_work: Notify,
    /// Wakes the courier of each queue that this node is delivering.
    pub couriers: Mutex<HashMap<String, Arc<Notify>>>,
    /// Wakes the upkeep when the log has grown.
    pub logged: Notify,
    /// Wakes the upkeep when a write has failed.
    pub faulted: Notify,
    fault: Mutex<Option<Fault>>,
    account: RwLock<Arc<Account>>,
    push: RwLock<Option<Arc<push::State>>>,
    context: Context,
}

/// Why the last write failed.
#[derive(Clone)]
pub struct Fault {
    pub message: String,
    pub is_full: bool,
}

/// An attempt, with what its answer asked of the next one.
pub struct Sent {
    pub attempt: Attempt,
    pub retry_after: Option<Duration>,
}

impl App {
    pub async fn start(
        context: Context,
        account: Account,
        outbox: Box<dyn Outbox>,
        tasks: &mut JoinSet<()>,
    ) -> Result<Arc<Self>> {
        let (intake, observed) = Intake::new();
        let app = Arc::new(Self {
            id: account.id.clone(),
            metrics: context.metrics.of(&account.id),
            outbox,
            directory: Directory::default(),
            intake,
            stopping: CancellationToken::new(),
            new_work: Notify::new(),
            couriers: Mutex::default(),
            logged: Notify::new(),
            faulted: Notify::new(),
            fault: Mutex::default(),
            push: RwLock::new(push::State::of(&account)),
            account: RwLock::new(account.into()),
            context,
        });
        match app.endpoints().await {
            // The dispatcher waits for a Redis that is away.
            Ok(_) | Err(Error::Redis(_) | Error::NoAnswer) => intake::dismiss_occupants(&app).await?,
            Err(error) => return Err(error),
        }
        tasks.spawn(intake::store_observed(app.clone(), observed));
        tasks.spawn(intake::distribute_published(app.clone()));
        tasks.spawn(dispatch::run(app.clone()));
        Ok(app)
    }

    pub fn now(&self) -> Time {
        self.context.clock.now()
    }

    pub fn config(&self) -> Arc<Config> {
        self.context.config.load()
    }

    pub fn account(&self) -> Arc<Account> {
        self.account.read().clone()
    }

    /// `None` while Web Push is off.
    pub fn push(&self) -> Option<Arc<push::State>> {
        self.push.read().clone()
    }

    pub fn reconfigure(&self, account: Account) {
        if account.push != self.account().push {
            *self.push.write() = push::State::of(&account);
            self.new_work.notify_one();
        }
        *self.account.write() = account.into();
    }

    pub fn forget_metrics(&self) {
        self.context.metrics.forget(&self.id);
    }

    pub fn fault(&self) -> Option<Fault> {
        self.fault.lock().clone()
    }

    /// Remembers whether a write worked, for the readiness check.
    pub fn note_write<T>(&self, written: Result<T>) -> Result<T> {
        let fault = written.as_ref().err().map(|error| Fault { message: error.to_string(), is_full: error.is_full() });
        *self.fault.lock() = fault;
        written.inspect_err(|_| self.faulted.notify_one())
    }

    pub async fn endpoints(&self) -> Result<Arc<[Endpoint]>> {
        self.directory.load(&*self.outbox).await
    }

    pub async fn endpoint(&self, id: &str) -> Result<Option<Endpoint>> {
        Ok(self.endpoints().await?.iter().find(|endpoint| endpoint.id == id).cloned())
    }

    /// False if the app has all the endpoints that it may.
    pub async fn create(&self, endpoint: &Endpoint) -> Result<bool> {
        self.changing(&endpoint.id, async { self.outbox.save(endpoint).await }).await
    }

    /// Applies `edit` to the endpoint's latest revision. `None` if there is no such endpoint.
    pub async fn edit(&self, id: &str, mut edit: impl FnMut(&mut Endpoint)) -> Result<Option<Endpoint>> {
        while let Some(mut endpoint) = self.endpoint(id).await? {
            edit(&mut endpoint);
            endpoint.revision += 1;
            if self.changing(id, async { self.outbox.save(&endpoint).await }).await? {
                return Ok(Some(endpoint));
            }
        }
        Ok(None)
    }

    pub async fn delete(&self, id: &str) -> Result<bool> {
        let removed = self.outbox.remove(id).await;
        self.changed(id).await;
        removed
    }

    async fn changing(&self, id: &str, write: impl Future<Output = Result<bool>>) -> Result<bool> {
        // What was published before a change goes to the endpoints as they were.
        intake::drain_journal(self).await?;
        let written = write.await;
        self.changed(id).await;
        written
    }

    async fn changed(&self, id: &str) {
        self.directory.forget().await;
        self.new_work.notify_one();
        self.wake(id);
    }

    pub fn wake(&self, queue: &str) {
        match self.couriers.lock().get(queue) {
            Some(courier) => courier.notify_one(),
            None => self.new_work.notify_one(),
        }
    }

    /// Sends a message once. The outcome is `Delivered` or `Failed`: whether to retry is the caller's decision.
    pub async fn send(&self, delivery: &Delivery, url: Url, message: Message, timeout: Duration) -> Sent {
        let mut attempt = Attempt::failed(delivery, self.now());
        let mut retry_after = None;
        match self.context.sender.send(url, message, timeout).await {
            Ok(response) => {
                attempt.status = Some(response.status);
                attempt.error = refusal(response.status);
                attempt.response = response.excerpt;
                retry_after = response.retry_after;
            }
            Err(error) => attempt.error = Some(error),
        }
        if attempt.error.is_none() {
            attempt.outcome = Outcome::Delivered;
        }
        attempt.duration_ms = self.now().since(attempt.time).as_millis() as u64;
        Sent { attempt, retry_after }
    }
}

fn refusal(status: u16) -> Option<String> {
    match status {
        200..300 => None,
        300..400 => Some(format!("answered {status}, and redirects are not followed")),
        _ => Some(format!("answered {status}")),
    }
}
