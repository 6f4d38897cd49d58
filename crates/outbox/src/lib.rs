//! Webhooks and Web Push messages that outlast a receiver's outage and the bridge's own crash.
//!
//! An event goes through `intake` into the `outbox`, once for each endpoint that wants it. `push` puts its messages in
//! the same outbox, with a queue for each push service. `dispatch` runs a `courier` for each queue that has work, which
//! sends what is due and writes the outcome back. A delivery leaves the outbox only after its outcome is written, so a
//! crash can repeat one but never lose it.

mod account;
mod api;
mod app;
mod config;
mod courier;
mod directory;
mod dispatch;
mod endpoint;
mod error;
mod event;
mod filter;
mod headers;
mod health;
mod intake;
mod message;
mod metrics;
mod notice;
mod outbox;
pub mod push;
mod secret;
mod sender;
mod target;
#[cfg(test)]
mod tests;
mod upkeep;
mod webhook;

use std::{path::PathBuf, sync::Arc, time::Duration};

use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tabwire_common::{
    clock::Clock,
    disk::InPlace,
    refusal::{Cause, Refusal},
};
use tabwire_redis::Redis;
use tokio::task::JoinSet;

pub use crate::{
    account::Account,
    config::Config,
    error::Error,
    notice::{Kind, Notice, Published},
};
use crate::{
    app::{App, Context},
    config::LiveConfig,
    metrics::Metrics,
    outbox::{Outbox, redis::RedisOutbox, sqlite::Folder},
    push::Push,
    sender::HttpSender,
};

const CLOSE_DEADLINE: Duration = Duration::from_millis(1800);

/// Where endpoints, devices and deliveries are kept.
pub enum Storage {
    /// A folder that exists and that no other process uses.
    Folder(PathBuf, InPlace),
    Redis(Redis),
}

enum Engine {
    Sqlite(Folder),
    Redis(Redis),
}

/// What the outboxes of a node's apps share.
pub struct Webhooks {
    engine: Engine,
    context: Context,
}

impl Webhooks {
    /// Upgrades a folder of an earlier format. Redis need not be reachable yet.
    pub fn start(config: Config, storage: Storage, registry: &mut Registry) -> Result<Self, Error> {
        let engine = match storage {
            Storage::Folder(path, in_place) => Engine::Sqlite(Folder::open(&path, in_place)?),
            Storage::Redis(redis) => Engine::Redis(redis),
        };
        let config = LiveConfig::from(config);
        let sender = Arc::new(HttpSender::new(config.clone())?);
        let context = Context { config, sender, clock: Clock::System, metrics: Metrics::register(registry) };
        Ok(Self { engine, context })
    }

    pub fn set_config(&self, config: Config) {
        self.context.config.store(config);
    }

    /// Opens an app's outbox and resumes its deliveries.
    pub async fn open(&self, account: Account) -> Result<AppWebhooks, Error> {
        let config = self.context.config.clone();
        let outbox: Box<dyn Outbox> = match &self.engine {
            Engine::Sqlite(folder) => Box::new(folder.outbox(&account.id, config)),
            Engine::Redis(redis) => Box::new(RedisOutbox::new(redis, &account.id, config)),
        };
        let mut tasks = JoinSet::new();
        let app = App::start(self.context.clone(), account, outbox, &mut tasks).await?;
        tasks.spawn(upkeep::run(app.clone()));
        Ok(AppWebhooks { app, tasks: Arc::new(tasks.into()) })
    }
}

/// The outbox of one app. Dropping the last clone stops it at once; [`AppWebhooks::close`] stops it in good order.
#[derive(Clone)]
pub struct AppWebhooks {
    app: Arc<App>,
    tasks: Arc<Mutex<JoinSet<()>>>,
}

impl AppWebhooks {
    /// Reports a channel event without waiting. In a cluster every node reports it, and the outbox takes it once.
    pub fn observe(&self, notice: Notice) {
        intake::observe(&self.app, notice);
    }

    /// False if it is known that no endpoint takes this published event.
    pub fn may_want(&self, channel: &str, name: &str) -> bool {
        self.app.directory.cached().is_none_or(|endpoints| intake::is_wanted(&endpoints, channel, name))
    }

    /// Stores published events. Their deliveries survive a crash from the moment this returns.
    pub async fn record(&self, events: Vec<Published>) -> Result<(), Error> {
        intake::record(&self.app, events).await
    }

    /// Fails while the outbox refuses writes.
    pub fn ready(&self) -> Result<(), Refusal> {
        self.app.fault().map_or(Ok(()), |fault| Err(Cause::Unavailable.because(fault.message)))
    }

    /// Fails if the app has no `push` table.
    pub fn push(&self) -> Result<Push, Refusal> {
        Push::of(self.app.clone())
    }

    /// The routes that manage endpoints. They check no credentials: nest them behind the app's authentication.
    pub fn router(&self) -> axum::Router {
        api::webhooks(self.app.clone())
    }

    /// The routes that manage devices. They too check no credentials.
    pub fn push_router(&self) -> axum::Router {
        api::push(self.app.clone())
    }

    /// The id must stay the same.
    pub fn reconfigure(&self, account: Account) {
        self.app.reconfigure(account);
    }

    /// Stores what was observed, lets requests in flight finish and hands over the lease, all within 2 s.
    pub async fn close(&self) {
        self.app.stopping.cancel();
        let tasks = std::mem::take(&mut *self.tasks.lock());
        let closing = async {
            tasks.join_all().await;
            self.app.outbox.close().await;
        };
        if tokio::time::timeout(CLOSE_DEADLINE, closing).await.is_err() {
            tracing::warn!(app = self.app.id, "stopped before the webhook outbox had answered");
        }
        self.app.forget_metrics();
    }
}
