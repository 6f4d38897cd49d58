//! One node: its settings, its apps, and what they share.

mod admin;
mod apps;
mod descriptors;
mod directory;
mod readiness;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, bail};
use apps::Wanted;
use arc_swap::{ArcSwap, Guard};
pub use descriptors::Descriptors;
use directory::Directory;
pub use directory::{Entry, Source};
use futures::future::join_all;
use prometheus_client::registry::Registry;
use tabwire_outbox::Webhooks;
use tabwire_redis::Redis;
use tokio::{sync::Mutex, time::timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    admin::{Document, Store},
    app::{App, Node},
    config::Config,
    diagnosis::{AppRefusals, Refusals},
    fleet::Fleet,
    log::{DataDir, Storage},
    metrics::Metrics,
    model::NodeId,
    refusal::{Cause, Result},
    shard::Capacity,
};

pub struct Bridge {
    pub registry: Registry,
    pub refusals: Refusals,
    pub fleet: Fleet,
    pub descriptors: Descriptors,
    /// What is in force. Requests read these two, and never wait for a change.
    config: ArcSwap<Config>,
    directory: ArcSwap<Directory>,
    /// What is asked for. Its lock lets one change run at a time.
    settings: Mutex<Settings>,
    /// A node that is only a proxy has neither of these.
    node: Option<Node>,
    store: Option<Store>,
    stopping: CancellationToken,
}

struct Settings {
    config: Config,
    /// None until it has been read.
    document: Option<Document>,
}

impl Bridge {
    /// Fails if it would have nothing to serve. One app that cannot start does not hold up the others.
    pub async fn start(config: Config, mut registry: Registry) -> anyhow::Result<Arc<Self>> {
        let descriptors = Descriptors::claim()?;
        let refusals = Refusals::register(&mut registry);
        let metrics = Metrics::register(&mut registry);
        let mut settings = Settings { config: config.clone(), document: None };
        let (node, store) = if config.needs_storage() {
            let (storage, webhooks, store) = open_storage(&config, &mut registry).await?;
            admin::refresh(&store, &mut settings).await.inspect_err(admin::log_unread).ok();
            let id = NodeId(rand::random());
            let node =
                Node { id, storage, webhooks, metrics, refusals: refusals.clone(), capacity: Capacity::default() };
            (Some(node), Some(store))
        } else {
            (None, None)
        };
        let bridge = Arc::new(Self {
            fleet: Fleet::register(&mut registry),
            config: ArcSwap::from_pointee(config),
            directory: ArcSwap::default(),
            settings: settings.into(),
            node,
            store,
            stopping: CancellationToken::new(),
            registry,
            refusals,
            descriptors,
        });
        bridge.apply(&*bridge.settings.lock().await).await;
        if let Some(problem) = bridge.nothing_runs().filter(|_| bridge.config().admin_token.is_none()) {
            bridge.shut_down(async {}).await;
            bail!(problem);
        }
        tokio::spawn(bridge.clone().supervise());
        Ok(bridge)
    }

    /// `config` must have the running values of the keys that need a restart.
    pub async fn reload(&self, config: Config) {
        let mut settings = self.settings.lock().await;
        settings.config = config;
        self.apply(&settings).await;
    }

    /// Fails if a valid `config` still does not suit this node as it runs.
    pub async fn check_reload(&self, config: &Config) -> anyhow::Result<()> {
        if self.store.is_none() && config.needs_storage() {
            bail!("a proxy needs a restart for its first app or admin_token");
        }
        let wanted = apps::wanted(config, self.settings.lock().await.document.as_ref());
        let directory = self.directory();
        for Wanted { config: app, problem, .. } in wanted {
            if let Some(problem) = problem
                && directory.with_id(&app.id).is_ok_and(|entry| entry.source == Source::Api && entry.app.is_ok())
            {
                bail!("app {} of the admin API would stop: {problem}", app.id);
            }
        }
        Ok(())
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.load_full()
    }

    /// Cheaper than [`Self::config`], but not to be held across an await.
    pub fn peek_config(&self) -> Guard<Arc<Config>> {
        self.config.load()
    }

    /// Not to be held across an await.
    pub fn directory(&self) -> Guard<Arc<Directory>> {
        self.directory.load()
    }

    /// Those that are running.
    pub fn apps(&self) -> Vec<Arc<App>> {
        self.directory().entries().iter().flat_map(|entry| entry.app.clone()).collect()
    }

    pub fn app_with_key(&self, key: &str) -> Result<Arc<App>> {
        self.directory().with_key(key)?.running()
    }

    /// Those of the app that the path names, whether it runs or not, and otherwise the node's own.
    pub fn refusals_at(&self, path: &str) -> AppRefusals {
        match self.directory().owner_of(path) {
            Some(entry) => self.refusals.of_app(&entry.config.id),
            None => self.refusals.of_node(),
        }
    }

    pub fn first_app(&self) -> Result<Arc<App>> {
        self.directory().entries().first().ok_or_else(|| Cause::NotFound.because("this node has no app"))?.running()
    }

    /// Sends every client away, waits for them and for `requests`, and closes storage. Each wait has a deadline.
    pub async fn shut_down(&self, requests: impl Future<Output = ()>) {
        self.stopping.cancel();
        let apps = self.apps();
        apps.iter().for_each(|app| app.send_clients_away());
        let clients = join_all(self.node.iter().map(|node| node.capacity.emptied()));
        timeout(Duration::from_secs(self.config().drain_seconds), async { tokio::join!(requests, clients) }).await.ok();
        timeout(Duration::from_millis(2500), join_all(apps.iter().map(|app| app.stop()))).await.ok();
    }

    /// Puts the settings in force.
    async fn apply(&self, Settings { config, document }: &Settings) {
        if self.stopping.is_cancelled() {
            return;
        }
        self.fleet.set_enabled(config.gateways && document.as_ref().is_none_or(|document| document.gateways));
        let wanted = apps::wanted(config, document.as_ref());
        let room = self.descriptors.connections(if config.redis_url.is_some() { 0 } else { wanted.len() });
        let mut config = config.clone();
        if room < config.limits.connections {
            config.limits.connections = room;
            if room != self.config().limits.connections {
                let descriptors = self.descriptors.0;
                tracing::info!(descriptors, connections = room, "the limit on open files lowers limits.connections");
            }
        }
        self.config.store(config.into());
        if let Some(node) = &self.node {
            node.webhooks.set_config(self.config().webhooks.clone());
            self.run_apps(node, wanted, document.is_none()).await;
        }
    }
}

async fn open_storage(config: &Config, registry: &mut Registry) -> anyhow::Result<(Storage, Webhooks, Store)> {
    let (storage, outbox, store) = match &config.redis_url {
        Some(url) => {
            let redis = Redis::start(url.expose(), &config.redis)?;
            (Storage::Redis(redis.clone()), tabwire_outbox::Storage::Redis(redis.clone()), Store::in_redis(&redis))
        }
        None => {
            let dir = DataDir::lock(&config.data_dir)?;
            let outbox = tabwire_outbox::Storage::Folder(dir.path().into(), dir.in_place.clone());
            let store = Store::in_folder(dir.path());
            (Storage::Folder(dir), outbox, store)
        }
    };
    let webhooks = Webhooks::start(config.webhooks.clone(), outbox, registry);
    Ok((storage, webhooks.context("cannot start webhooks")?, store))
}
