//! The apps of one node, and what they share.

mod apps;
mod directory;
mod wanted;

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
pub use directory::{Listing, Source};
use futures::future::join_all;
use prometheus_client::registry::Registry;
use tabwire_common::descriptors::Descriptors;
use tabwire_outbox::Webhooks;
use tabwire_redis::Redis;
use tokio::{
    sync::{Mutex, SetOnce},
    time::{Instant, sleep, timeout},
};
use wanted::{Wanted, log_unread, unavailable};

use crate::{
    admin::{Document, Store},
    app::{App, Services},
    config::Config,
    diagnosis::{AppRefusals, Refusals},
    log::{DataDir, Storage},
    metrics::Metrics,
    model::NodeId,
    refusal::{Cause, Refusal, Result},
    shard::Capacity,
};

/// How long the apps may take to close their storage.
const CLOSE_TIME: Duration = Duration::from_millis(2500);
/// How soon an app that could not start is tried again, or a document that could not be read.
const RETRY: Duration = Duration::from_secs(5);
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
        wanted.refresh(&store).await.inspect_err(log_unread).ok();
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
        if let Some(problem) = self.directory().nothing_runs().filter(|_| !self.config().has_admin_api) {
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
                && directory.with_id(&app.id).is_ok_and(|listing| listing.source == Source::Api && listing.app.is_ok())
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
        self.directory().listings().iter().flat_map(|listing| listing.app.clone()).collect()
    }

    pub(crate) fn app_with_key(&self, key: &str) -> Result<Arc<App>> {
        self.directory().with_key(key)?.running()
    }

    pub fn first_app(&self) -> Result<Arc<App>> {
        self.directory().listings().first().ok_or_else(|| Cause::NotFound.because("this node has no app"))?.running()
    }

    /// Whether the path names one of its apps, running or not.
    pub fn owns(&self, path: &str) -> bool {
        self.directory().owner_of(path).is_some()
    }

    /// Those of the app that the path names, whether it runs or not, and otherwise the node's own.
    pub fn refusals_at(&self, path: &str) -> AppRefusals {
        match self.directory().owner_of(path) {
            Some(listing) => self.refusals.of_app(&listing.config.id),
            None => self.refusals.of_node(),
        }
    }

    /// Gives the problems of the apps that cannot serve. They do not make the node unready while another app can: every
    /// node is likely to have the same problem, and a balancer would then take the healthy apps away too.
    pub fn ready(&self) -> Result<Vec<Refusal>> {
        if !self.started.initialized() {
            return Err(Cause::Unavailable.because("it is starting"));
        }
        let directory = self.directory();
        let problems: Vec<Refusal> = directory.listings().iter().filter_map(|listing| listing.ready().err()).collect();
        if let Some(problem) = problems.first().filter(|_| problems.len() == directory.listings().len()) {
            return Err(problem.clone());
        }
        if directory.is_partial() && self.config().has_admin_api {
            return Err(Cause::Unavailable.because("the admin API's apps cannot be read; the log says why"));
        }
        Ok(problems)
    }

    pub fn app_ready(&self, id: &str) -> Result<()> {
        self.directory().with_id(id)?.ready()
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

    /// Whether the stored switch for gateways is on.
    pub fn allows_gateways(&self) -> bool {
        self.allows_gateways.load(Ordering::Relaxed)
    }

    /// Works that switch, for every node that shares this one's storage.
    pub async fn allow_gateways(self: &Arc<Self>, allows: bool) -> Result<()> {
        let switched = self.change(move |document, _| {
            document.gateways = allows;
            Ok(())
        });
        switched.await
    }

    /// Stores a change and applies it to this node, even if the caller goes away meanwhile.
    pub(crate) async fn change<T: Send + 'static>(
        self: &Arc<Self>,
        edit: impl Fn(&mut Document, &Config) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let bridge = self.clone();
        let changed = tokio::spawn(async move {
            let mut wanted = bridge.wanted.lock().await;
            if wanted.services.is_none() {
                return Err(Cause::Unavailable.because("this node is stopping"));
            }
            let outcome = wanted.save_change(&bridge.store, edit).await;
            bridge.apply(&wanted).await;
            outcome
        });
        changed.await.expect("a change does not panic")
    }

    /// As it is stored now, which in a cluster may be newer than what this node has heard of.
    pub(crate) async fn document(&self) -> Result<Document> {
        self.store.load().await.map_err(unavailable)
    }

    /// Follows other nodes' changes, and retries whatever failed.
    async fn supervise(self: Arc<Self>) {
        let store = &self.store;
        let mut changes = store.changes();
        let mut is_current = !self.directory().is_partial();
        loop {
            tokio::select! {
                () = changes.next() => is_current = false,
                () = sleep(RETRY) => {}
            }
            if is_current && self.directory().listings().iter().all(|listing| listing.app.is_ok()) {
                continue;
            }
            let mut wanted = self.wanted.lock().await;
            if !is_current {
                is_current = wanted.refresh(store).await.inspect_err(log_unread).is_ok();
            }
            self.apply(&wanted).await;
        }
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
        apps::run(&self.directory, apps, document.is_none(), &self.config(), services).await;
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
            let outbox = match config.history.sync {
                true => tabwire_outbox::Storage::SyncedFolder(dir.path().into()),
                false => tabwire_outbox::Storage::Folder(dir.path().into(), dir.in_place.clone()),
            };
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
