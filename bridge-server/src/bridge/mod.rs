//! The apps of one node, and what they share.

mod admin;
mod apps;
mod directory;
mod readiness;

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, bail};
use apps::WantedApp;
use arc_swap::{ArcSwap, Guard};
use directory::Directory;
pub use directory::{Entry, Source};
use futures::future::join_all;
use prometheus_client::registry::Registry;
use tabwire_common::descriptors::Descriptors;
use tabwire_outbox::Webhooks;
use tabwire_redis::Redis;
use tokio::{
    sync::{Mutex, SetOnce},
    time::{Instant, sleep, timeout},
};

use crate::{
    admin::{Document, Store},
    app::{App, Services},
    config::Config,
    diagnosis::{AppRefusals, Refusals},
    log::{DataDir, Storage},
    metrics::Metrics,
    model::NodeId,
    refusal::{Cause, Result},
    shard::Capacity,
};

/// How long the apps may take to close their storage.
const CLOSE_TIME: Duration = Duration::from_millis(2500);
/// How often a folder that another process has is tried again.
const LOCK_INTERVAL: Duration = Duration::from_millis(10);

pub struct Bridge {
    pub(crate) refusals: Refusals,
    /// What is in force. Requests read these three, and never wait for a change.
    config: ArcSwap<Config>,
    directory: ArcSwap<Directory>,
    allows_gateways: AtomicBool,
    /// Its lock lets one change run at a time.
    wanted: Mutex<Wanted>,
    store: Store,
    descriptors: Descriptors,
    capacity: Capacity,
    started: SetOnce<()>,
    is_stopping: AtomicBool,
}

/// What operators have asked for, and the means to run it.
struct Wanted {
    config: Config,
    /// None until it has been read.
    document: Option<Document>,
    /// None once the bridge has let go of its storage.
    services: Option<Services>,
}

impl Bridge {
    /// Takes its storage, for which it waits up to `patience` while another process has it. No app runs yet.
    pub async fn open(
        config: Config,
        patience: Duration,
        descriptors: Descriptors,
        refusals: Refusals,
        registry: &mut Registry,
    ) -> anyhow::Result<Arc<Self>> {
        let metrics = Metrics::register(registry);
        let (storage, webhooks, store) = open_storage(&config, patience, registry).await?;
        let capacity = Capacity::default();
        let node = NodeId(rand::random());
        let services =
            Services { node, storage, webhooks, metrics, refusals: refusals.clone(), capacity: capacity.clone() };
        let mut wanted = Wanted { config: config.clone(), document: None, services: Some(services) };
        admin::refresh(&store, &mut wanted).await.inspect_err(admin::log_unread).ok();
        let directory = apps::starting(&config, wanted.document.as_ref());
        Ok(Arc::new(Self {
            refusals,
            config: ArcSwap::from_pointee(config),
            directory: ArcSwap::from_pointee(directory),
            allows_gateways: true.into(),
            wanted: wanted.into(),
            store,
            descriptors,
            capacity,
            started: SetOnce::new(),
            is_stopping: false.into(),
        }))
    }

    /// Fails if it would have nothing to serve. One app that cannot start does not hold up the others.
    pub async fn start(self: &Arc<Self>) -> anyhow::Result<()> {
        self.apply(&*self.wanted.lock().await).await;
        if let Some(problem) = self.nothing_runs().filter(|_| !self.config().has_admin_api) {
            bail!(problem);
        }
        self.started.set(()).ok();
        tokio::spawn(self.clone().supervise());
        Ok(())
    }

    /// Returns once [`Self::start`] has.
    pub async fn started(&self) {
        self.started.wait().await;
    }

    /// `config` must have the running values of the keys that need a restart.
    pub async fn reload(&self, config: Config) {
        let mut wanted = self.wanted.lock().await;
        wanted.config = config;
        self.apply(&wanted).await;
    }

    /// Fails if a valid `config` still does not suit this bridge as it runs.
    pub async fn check_reload(&self, config: &Config) -> anyhow::Result<()> {
        let wanted = apps::wanted(config, self.wanted.lock().await.document.as_ref());
        let directory = self.directory();
        for WantedApp { config: app, problem, .. } in wanted {
            if let Some(problem) = problem
                && directory.with_id(&app.id).is_ok_and(|entry| entry.source == Source::Api && entry.app.is_ok())
            {
                bail!("app {} of the admin API would stop: {problem}", app.id);
            }
        }
        Ok(())
    }

    pub(crate) fn config(&self) -> Arc<Config> {
        self.config.load_full()
    }

    /// Not to be held across an await.
    pub(crate) fn directory(&self) -> Guard<Arc<Directory>> {
        self.directory.load()
    }

    /// Those that are running.
    pub fn apps(&self) -> Vec<Arc<App>> {
        self.directory().entries().iter().flat_map(|entry| entry.app.clone()).collect()
    }

    pub(crate) fn app_with_key(&self, key: &str) -> Result<Arc<App>> {
        self.directory().with_key(key)?.running()
    }

    pub fn first_app(&self) -> Result<Arc<App>> {
        self.directory().entries().first().ok_or_else(|| Cause::NotFound.because("this node has no app"))?.running()
    }

    /// Whether the path names one of its apps, running or not.
    pub fn owns(&self, path: &str) -> bool {
        self.directory().owner_of(path).is_some()
    }

    /// Those of the app that the path names, whether it runs or not, and otherwise the node's own.
    pub fn refusals_at(&self, path: &str) -> AppRefusals {
        match self.directory().owner_of(path) {
            Some(entry) => self.refusals.of_app(&entry.config.id),
            None => self.refusals.of_node(),
        }
    }

    /// Ends every stream and WebSocket, admits no more, and returns when they have closed. Publishes are still taken.
    pub async fn send_clients_away(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        self.apps().iter().for_each(|app| app.send_clients_away());
        self.capacity.emptied().await;
    }

    /// Stops the apps, and leaves the storage to whoever opens it next.
    pub async fn close(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        let closed = async {
            let mut wanted = self.wanted.lock().await;
            join_all(self.apps().iter().map(|app| app.stop())).await;
            wanted.services = None;
        };
        timeout(CLOSE_TIME, closed).await.ok();
    }

    /// Puts what is wanted in force.
    async fn apply(&self, Wanted { config, document, services }: &Wanted) {
        let Some(services) = services.as_ref().filter(|_| !self.is_stopping.load(Ordering::Relaxed)) else { return };
        let allows_gateways = document.as_ref().is_none_or(|document| document.gateways);
        if self.allows_gateways.swap(allows_gateways, Ordering::Relaxed) != allows_gateways {
            tracing::warn!(enabled = allows_gateways, "the switch for gateways was changed");
        }
        let apps = apps::wanted(config, document.as_ref());
        let room = self.descriptors.connections(if config.redis_url.is_some() { 0 } else { apps.len() });
        let mut config = config.clone();
        if room < config.limits.connections {
            config.limits.connections = room;
            if room != self.config().limits.connections {
                let descriptors = self.descriptors.0;
                tracing::info!(descriptors, connections = room, "the limit on open files lowers limits.connections");
            }
        }
        services.webhooks.set_config(config.webhooks.clone());
        self.config.store(config.into());
        self.run_apps(services, apps, document.is_none()).await;
    }
}

async fn open_storage(
    config: &Config,
    patience: Duration,
    registry: &mut Registry,
) -> anyhow::Result<(Storage, Webhooks, Store)> {
    let (storage, outbox, store) = match &config.redis_url {
        Some(url) => {
            let redis = Redis::start(url.expose(), &config.redis)?;
            (Storage::Redis(redis.clone()), tabwire_outbox::Storage::Redis(redis.clone()), Store::in_redis(&redis))
        }
        None => {
            let dir = lock_folder(&config.data_dir, patience).await?;
            let outbox = tabwire_outbox::Storage::Folder(dir.path().into(), dir.in_place.clone());
            let store = Store::in_folder(dir.path());
            (Storage::Folder(dir), outbox, store)
        }
    };
    let webhooks = Webhooks::start(config.webhooks.clone(), outbox, registry);
    Ok((storage, webhooks.context("cannot start webhooks")?, store))
}

async fn lock_folder(path: &Path, patience: Duration) -> anyhow::Result<DataDir> {
    let deadline = Instant::now() + patience;
    loop {
        match DataDir::lock(path) {
            // A folder that cannot be used has a cause from the system. One that is merely taken has none.
            Err(error) if !error.is::<std::io::Error>() && Instant::now() < deadline => sleep(LOCK_INTERVAL).await,
            locked => return locked,
        }
    }
}
