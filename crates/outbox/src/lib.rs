//! Webhooks and Web Push messages that outlast a receiver's outage and the bridge's own crash.
//!
//! `queue` keeps what waits, in SQLite or in Redis, and carries it out when it is due. `webhook` and `push` each put
//! their own kind of message in the queues, and say how it is sent. Neither knows of the other, and `app` ties the
//! three together for one app.

mod account;
mod api;
mod app;
mod config;
mod error;
mod http;
mod live;
mod metrics;
pub mod push;
mod queue;
#[cfg(test)]
mod tests;
mod webhook;

use std::{path::PathBuf, sync::Arc};

use prometheus_client::registry::Registry;
use tabwire_common::{clock::Clock, disk::InPlace};
use tabwire_redis::Redis;

pub use crate::{
    account::Account,
    app::AppWebhooks,
    config::Config,
    error::Error,
    webhook::{
        intake::Unrecorded,
        notice::{Kind, Notice, Published},
    },
};
use crate::{
    app::Context,
    http::sender::HttpSender,
    live::Live,
    metrics::Metrics,
    queue::{
        Store,
        redis::RedisStore,
        sqlite::{Durability, Folder},
    },
};

/// Where endpoints, devices and deliveries are kept.
pub enum Storage {
    /// A folder that exists and that no other process uses.
    Folder(PathBuf, InPlace),
    /// The same, but each write waits for the disk, so that a power cut loses nothing.
    SyncedFolder(PathBuf),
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
            Storage::Folder(path, in_place) => Engine::Sqlite(Folder::open(&path, Durability::Crash(in_place))?),
            Storage::SyncedFolder(path) => Engine::Sqlite(Folder::open(&path, Durability::PowerCut)?),
            Storage::Redis(redis) => Engine::Redis(redis),
        };
        let config = Live::from(config);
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
        let store: Box<dyn Store> = match &self.engine {
            Engine::Sqlite(folder) => Box::new(folder.store(&account.id, config)),
            Engine::Redis(redis) => Box::new(RedisStore::new(redis, &account.id, config)),
        };
        AppWebhooks::start(self.context.clone(), account, store).await
    }
}
