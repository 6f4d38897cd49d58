//! One app's outbox: its queues, its webhooks and its Web Push, and the tasks that run them.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tabwire_common::{
    clock::{Clock, Time},
    refusal::{Cause, Refusal},
};
use tokio::task::JoinSet;

use crate::{
    account::Account,
    config::Config,
    error::{Error, Result},
    http::sender::Sender,
    live::Live,
    metrics::Metrics,
    push::{self, Push, delivery::PushServices},
    queue::{Queues, Receivers, Store, dispatch, upkeep},
    webhook::{
        self,
        delivery::Endpoints,
        directory::Directory,
        intake::{Intake, Unrecorded},
        notice::{Notice, Published},
    },
};

const CLOSE_DEADLINE: Duration = Duration::from_millis(1800);

/// What all apps have in common.
#[derive(Clone)]
pub struct Context {
    pub config: Live<Config>,
    pub clock: Clock,
    pub sender: Arc<dyn Sender>,
    pub metrics: Metrics,
}

/// The outbox of one app. Dropping the last clone stops it at once; [`AppWebhooks::close`] stops it in good order.
#[derive(Clone)]
pub struct AppWebhooks {
    pub(crate) endpoints: Arc<Endpoints>,
    push_services: Arc<PushServices>,
    metrics: Metrics,
    pub(crate) tasks: Arc<Mutex<JoinSet<()>>>,
}

impl AppWebhooks {
    pub(crate) async fn start(context: Context, account: Account, store: Box<dyn Store>) -> Result<Self> {
        let Context { config, clock, sender, metrics: families } = context;
        let queues = Arc::new(Queues::new(&account.id, store, config, clock, sender));
        let metrics = Arc::new(families.of(&account.id));
        let account = Live::from(account);
        let directory = Arc::new(Directory::new(queues.clone()));
        let intake = Arc::new(Intake::new(queues.clone(), directory.clone(), metrics.clone()));
        match directory.all().await {
            // The dispatcher waits for a Redis that is away.
            Ok(_) | Err(Error::Redis(_) | Error::NoAnswer) => intake.dismiss_occupants().await?,
            Err(error) => return Err(error),
        }
        let push_services = Arc::new(PushServices::new(queues.clone(), account.clone(), metrics.clone()));
        let endpoints =
            Arc::new(Endpoints { queues: queues.clone(), directory, intake: intake.clone(), account, metrics });
        let kinds: Vec<Arc<dyn Receivers>> = vec![endpoints.clone(), push_services.clone()];

        let mut tasks = JoinSet::new();
        tasks.spawn(intake.clone().store_waiting());
        tasks.spawn(intake.empty_journal());
        tasks.spawn(dispatch::run(queues.clone(), kinds.clone()));
        tasks.spawn(upkeep::run(queues, kinds));
        Ok(Self { endpoints, push_services, metrics: families, tasks: Arc::new(tasks.into()) })
    }

    /// Reports a channel event without waiting. In a cluster every node reports it, and the outbox takes it once.
    pub fn observe(&self, notice: Notice) {
        self.endpoints.intake.observe(notice);
    }

    /// False if it is known that no endpoint takes this published event.
    pub fn may_want(&self, channel: &str, name: &str) -> bool {
        self.endpoints.intake.may_want(channel, name)
    }

    /// Stores published events. Their deliveries survive a crash from the moment this returns.
    pub async fn record(&self, events: Vec<Published>) -> Result<(), Unrecorded> {
        self.endpoints.intake.record(events, false).await
    }

    /// Finishes what an earlier [`AppWebhooks::record`] of the same events may have left undone, and does no more.
    pub async fn record_repeats(&self, events: Vec<Published>) -> Result<(), Unrecorded> {
        self.endpoints.intake.record(events, true).await
    }

    /// Reports, without waiting, that Redis may have lost the writes of this time. Each endpoint is told once for each
    /// `until`, however many nodes report it.
    pub fn storage_lost(&self, from: Time, until: Time) {
        self.endpoints.intake.storage_lost(from, until);
    }

    /// Fails while the outbox refuses writes.
    pub fn ready(&self) -> Result<(), Refusal> {
        self.endpoints.queues.fault().map_or(Ok(()), |fault| Err(Cause::Unavailable.because(fault.message)))
    }

    /// Fails if the app has no `push` table.
    pub fn push(&self) -> Result<Arc<Push>, Refusal> {
        self.push_services.push()
    }

    /// The routes that manage endpoints. They check no credentials: nest them behind the app's authentication.
    pub fn router(&self) -> axum::Router {
        webhook::api::router(self.endpoints.clone())
    }

    /// The routes that manage devices. They too check no credentials.
    pub fn push_router(&self) -> axum::Router {
        push::api::router(self.push_services.clone())
    }

    /// The id must stay the same.
    pub fn reconfigure(&self, account: Account) {
        self.endpoints.account.store(account);
        self.push_services.follow_account();
    }

    /// Stores what was observed, lets requests in flight finish and hands over the lease, all within 2 s.
    pub async fn close(&self) {
        let queues = &self.endpoints.queues;
        queues.stopping.cancel();
        let tasks = std::mem::take(&mut *self.tasks.lock());
        let closing = async {
            tasks.join_all().await;
            queues.store.close().await;
        };
        if tokio::time::timeout(CLOSE_DEADLINE, closing).await.is_err() {
            tracing::warn!(app = queues.app, "stopped before the webhook outbox had answered");
        }
        self.metrics.forget(&queues.app);
    }
}
