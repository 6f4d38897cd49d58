//! The parts of one running process: a bridge, a proxy or both, and what they report to.

use std::sync::Arc;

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
};
use tabwire_proxy::Proxy;

use crate::{
    config::{Config, ConfigError},
    fleet::Fleet,
    tls::Certificate,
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
    config: ArcSwap<Config>,
    is_current: Gauge,
}

impl Node {
    pub async fn start(config: Config, certificate: Option<Certificate>) -> anyhow::Result<Arc<Self>> {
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

        let proxy = proxy_config(&config).map(|config| Proxy::new(config, &mut registry)).transpose()?;
        let bridge = match config.has_bridge() {
            true => Some(Bridge::start(config.for_bridge(), descriptors, refusals.clone(), &mut registry).await?),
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
            is_current,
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

    /// Gateways need the consent of both the file and the stored switch.
    pub fn allows_gateways(&self) -> bool {
        self.config().gateways && self.bridge.as_ref().is_none_or(|bridge| bridge.allows_gateways())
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
        if let Some((proxy, config)) = self.proxy.as_ref().zip(proxy_config(&config)) {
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

/// The proxy's gateways report to this node, unless `report` names another or is false.
fn proxy_config(config: &Config) -> Option<tabwire_proxy::Config> {
    let mut proxy = config.proxy.clone()?;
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
