//! Webhooks that outlast a receiver's outage and the bridge's own crash.
//!
//! A [`Notice`] goes through `intake` into the `outbox`, once for each endpoint that wants it. `dispatch` runs one
//! `courier` per endpoint, which sends what is due and writes the outcome back. A delivery leaves the outbox only
//! after its outcome is written, so a crash can repeat one but never lose it.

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
mod health;
mod intake;
mod message;
mod metrics;
mod notice;
mod outbox;
mod secret;
mod sender;
mod target;
#[cfg(test)]
mod tests;
mod upkeep;

use std::{collections::HashMap, path::PathBuf, sync::Arc, time::Duration};

use prometheus_client::registry::Registry;
use tabwire_common::clock as time;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::{
    app::{App, Context},
    metrics::Metrics,
    outbox::{Outbox, redis::RedisOutbox, sqlite::Database},
    sender::HttpSender,
    time::Clock,
};
pub use crate::{
    config::Config,
    error::Error,
    message::Signer,
    notice::{Kind, Notice},
};

const SHUTDOWN_DEADLINE: Duration = Duration::from_millis(1800);

/// Where endpoints and deliveries are kept.
#[allow(clippy::large_enum_variant, reason = "one is made per process")]
pub enum Storage {
    /// A folder that exists and that no other process uses.
    Folder(PathBuf),
    Redis(redis::Client),
}

/// The webhooks of every app. Dropping it stops them at once; [`Webhooks::shutdown`] stops them in good order.
pub struct Webhooks {
    apps: HashMap<String, AppWebhooks>,
    stopping: CancellationToken,
    tasks: parking_lot::Mutex<JoinSet<()>>,
}

impl Webhooks {
    /// Opens the outbox and resumes its deliveries. Redis need not be reachable yet.
    pub async fn start(
        config: Config,
        storage: Storage,
        signers: Vec<Signer>,
        registry: &mut Registry,
    ) -> Result<Self, Error> {
        let mut outboxes: Vec<Box<dyn Outbox>> = Vec::new();
        match storage {
            Storage::Folder(folder) => {
                let database = Database::open(&folder)?;
                for signer in &signers {
                    outboxes.push(Box::new(database.outbox(&signer.app_id, &config)));
                }
            }
            Storage::Redis(client) => {
                let connection = outbox::redis::connect(client)?;
                let opening = signers.iter().map(|signer| RedisOutbox::open(&connection, &signer.app_id, &config));
                for outbox in futures::future::try_join_all(opening).await? {
                    outboxes.push(Box::new(outbox));
                }
            }
        }
        let context = Context {
            sender: Arc::new(HttpSender::new(&config)?),
            config,
            clock: Clock::System,
            metrics: Metrics::register(registry),
            stopping: CancellationToken::new(),
        };

        let mut apps = HashMap::new();
        let mut tasks = JoinSet::new();
        for (signer, outbox) in signers.into_iter().zip(outboxes) {
            let app = App::start(context.clone(), signer, outbox, &mut tasks).await?;
            tasks.spawn(upkeep::run(app.clone()));
            apps.insert(app.signer.app_id.clone(), AppWebhooks(app));
        }
        Ok(Self { apps, stopping: context.stopping, tasks: tasks.into() })
    }

    pub fn app(&self, id: &str) -> Option<AppWebhooks> {
        self.apps.get(id).cloned()
    }

    /// Stores what was observed, lets requests in flight finish and hands over the lease, all within 2 s.
    pub async fn shutdown(&self) {
        self.stopping.cancel();
        let tasks = std::mem::take(&mut *self.tasks.lock());
        if tokio::time::timeout(SHUTDOWN_DEADLINE, tasks.join_all()).await.is_err() {
            tracing::warn!("stopped before the webhook outbox had answered");
        }
    }
}

/// The webhooks of one app.
#[derive(Clone)]
pub struct AppWebhooks(Arc<App>);

impl AppWebhooks {
    /// Reports a channel event without waiting. In a cluster every node reports it, and the outbox takes it once.
    pub fn observe(&self, notice: Notice) {
        intake::observe(&self.0, notice);
    }

    /// Stores application events. Their deliveries survive a crash from the moment this returns.
    pub async fn record(&self, notices: Vec<Notice>) -> Result<(), Error> {
        intake::record(&self.0, notices).await
    }

    /// The management routes. They check no credentials: nest them behind the app's authentication.
    pub fn router(&self) -> axum::Router {
        api::router(self.0.clone())
    }
}
