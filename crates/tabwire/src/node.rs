//! The parts of one running process: a bridge, a proxy or both, and what they report to.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::ensure;
use arc_swap::{ArcSwap, ArcSwapOption, Guard};
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use tabwire_bridge::Bridge;
use tabwire_common::{
    descriptors::Descriptors,
    diagnosis::{AppRefusals, Refusals},
    metrics,
    refusal::{Cause, Refusal},
};
use tabwire_proxy::Proxy;

use crate::{
    config::{Config, ConfigError},
    fleet::Fleet,
    tls::Certificate,
    upgrade,
};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Where the node's own routes are when it is a proxy, since every other path is then the proxied app's.
pub const OWN_PREFIX: &str = "/_tabwire";

pub struct Node {
    pub bridge: Option<Arc<Bridge>>,
    pub proxy: Option<Proxy>,
    pub fleet: Fleet,
    pub registry: Registry,
    pub descriptors: Descriptors,
    pub certificate: ArcSwapOption<Certificate>,
    /// Of requests that name none of the bridge's apps.
    pub refusals: AppRefusals,
    pub is_stopping: AtomicBool,
    config: ArcSwap<Config>,
    is_current: Gauge,
    unstored_switch: AtomicBool,
}

impl Node {
    /// The bridge waits up to `patience` for a `data_dir` that another process has. Its apps are yet to be started.
    pub async fn open(
        config: Config,
        certificate: Option<Certificate>,
        patience: Duration,
    ) -> anyhow::Result<Arc<Self>> {
        warn_about(&config);
        let descriptors = Descriptors::raise_limit()?;
        let mut registry = Registry::default();
        let build: Family<_, Gauge> =
            metrics::add(&mut registry, "build_info", "The version that is running", Family::default());
        build.get_or_create(&[("version", VERSION)]).set(1);
        let is_current: Gauge =
            metrics::add(&mut registry, "config_current", "0 if the last reload failed", Gauge::default());
        is_current.set(1);
        let refusals = Refusals::register(&mut registry);

        let open_proxy = |config| Proxy::new(config, upgrade::predecessor, &mut registry);
        let proxy = proxy_config(&config, descriptors).map(open_proxy).transpose()?;
        let bridge = match config.has_bridge() {
            true => {
                Some(Bridge::open(config.for_bridge(), patience, descriptors, refusals.clone(), &mut registry).await?)
            }
            false => None,
        };
        Ok(Arc::new(Self {
            bridge,
            proxy,
            fleet: Fleet::register(&mut registry),
            registry,
            descriptors,
            certificate: ArcSwapOption::from_pointee(certificate),
            refusals: refusals.of_node(),
            config: ArcSwap::from_pointee(config),
            is_stopping: false.into(),
            is_current,
            unstored_switch: true.into(),
        }))
    }

    /// What is in force. It is not to be held across an await.
    pub fn config(&self) -> Guard<Arc<Config>> {
        self.config.load()
    }

    /// The bridge's apps that are running.
    pub fn app_count(&self) -> usize {
        self.bridge.as_ref().map_or(0, |bridge| bridge.apps().len())
    }

    /// Gateways need the consent of both the file and the admin API's switch.
    pub fn allows_gateways(&self) -> bool {
        let is_on = match &self.bridge {
            Some(bridge) => bridge.allows_gateways(),
            None => self.unstored_switch.load(Ordering::Relaxed),
        };
        is_on && self.config().gateways
    }

    /// Works that switch. Only a bridge has storage, so without one it holds until the node stops.
    pub async fn allow_gateways(&self, allows: bool) -> Result<(), Refusal> {
        if allows && !self.config().gateways {
            return Err(Cause::Conflict.because("the config file has gateways = false; change it there, and reload"));
        }
        if let Some(bridge) = &self.bridge {
            return bridge.allow_gateways(allows).await;
        }
        self.unstored_switch.store(allows, Ordering::Relaxed);
        tracing::warn!(enabled = allows, "the switch for gateways was changed, until this node stops");
        Ok(())
    }

    /// Those of the bridge's app that the path names, and otherwise the node's own.
    pub fn refusals_at(&self, path: &str) -> AppRefusals {
        self.bridge.as_ref().map_or_else(|| self.refusals.clone(), |bridge| bridge.refusals_at(path))
    }

    /// Puts a new configuration in force, or changes nothing. The log says which.
    pub async fn reload(&self, loaded: Result<Config, ConfigError>) {
        let outcome = async { self.apply(loaded?).await }.await;
        self.is_current.set(outcome.is_ok().into());
        match outcome {
            Ok(()) => tracing::info!(apps = self.app_count(), "reloaded"),
            Err(error) => tracing::error!(error = format!("{error:#}"), "the reload failed, and changed nothing"),
        }
    }

    /// Whatever can fail comes before the first change.
    async fn apply(&self, mut config: Config) -> anyhow::Result<()> {
        let fixed = config.keep_fixed_keys(&self.config());
        let certificate = Certificate::load(&config)?;
        match &self.bridge {
            Some(bridge) => bridge.check_reload(&config.for_bridge()).await?,
            None => ensure!(!config.has_bridge(), "a proxy needs a restart for its first app or admin_token"),
        }
        if let Some((proxy, config)) = self.proxy.as_ref().zip(proxy_config(&config, self.descriptors)) {
            proxy.reload(config)?;
        }
        warn_about(&config);
        if let Some(bridge) = &self.bridge {
            bridge.reload(config.for_bridge()).await;
        }
        self.certificate.store(certificate.map(Arc::new));
        self.config.store(config.into());
        if !fixed.is_empty() {
            tracing::warn!(keys = fixed.join(", "), "these keys change only with a restart");
        }
        Ok(())
    }
}

/// The `[proxy]` table, with what only the node knows.
fn proxy_config(config: &Config, descriptors: Descriptors) -> Option<tabwire_proxy::Config> {
    let mut proxy = config.proxy.clone()?;
    // Each carried stream and each link holds a file. What they leave is for ordinary requests.
    let room = descriptors.connections(0);
    if room / 2 < proxy.limits.streams || room / 4 < proxy.limits.links {
        proxy.limits.streams = proxy.limits.streams.min(room / 2);
        proxy.limits.links = proxy.limits.links.min(room / 4);
        let tabwire_proxy::Limits { streams, links, .. } = proxy.limits;
        tracing::info!(descriptors = descriptors.0, streams, links, "the limit on open files lowers proxy.limits");
    }
    // Browsers report to this node, unless `report` names another or is false.
    let report = proxy.gateway.entry("report").or_insert(format!("{OWN_PREFIX}/fleet").into());
    if *report == false {
        proxy.gateway.remove("report");
    }
    Some(proxy)
}

fn warn_about(config: &Config) {
    for warning in config.warnings() {
        tracing::warn!("{warning}");
    }
}
