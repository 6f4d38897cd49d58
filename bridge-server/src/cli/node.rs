//! Runs a node until it is told to stop, and reloads it when it is told to.

use std::sync::Arc;

use arc_swap::ArcSwap;
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use tabwire_proxy::Proxy;
use tokio::signal::unix::{SignalKind, signal};

use super::logging;
use crate::{
    bridge::Bridge,
    config::{Config, ConfigError},
    demo,
    http::{Certificate, Front, OWN_PREFIX, Server},
    metrics,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The same number on Linux and macOS.
const SIGXFSZ: i32 = 25;

/// `load` reads the configuration: at the start, and on each SIGHUP.
pub async fn run(load: impl Fn() -> Result<Config, ConfigError>, with_demo: bool) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hang_up = signal(SignalKind::hangup())?;
    // With a handler, a file-size limit fails the write as a full disk does. Without one it kills the process.
    let _file_too_large = signal(SignalKind::from_raw(SIGXFSZ))?;
    let stop = async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };

    let config = load()?;
    let certificate = Certificate::load(&config)?.map(|certificate| Arc::new(ArcSwap::from_pointee(certificate)));
    logging::start(config.log_format);
    warn_about(&config);
    let mut registry = Registry::default();
    let build = metrics::add(&mut registry, "build_info", "The version that is running", Family::<_, Gauge>::default());
    build.get_or_create(&[("version", VERSION)]).set(1);
    let is_current: Gauge =
        metrics::add(&mut registry, "config_current", "0 if the last reload failed", Gauge::default());
    is_current.set(1);

    let proxy = proxy_config(&config).map(|config| Proxy::new(config, &mut registry).map(Arc::new)).transpose()?;
    let bridge = Bridge::start(config, registry).await?;
    let server = Server::bind(&bridge.config(), certificate.clone())?;
    let url = server.url()?;
    tracing::info!(url, version = VERSION, apps = bridge.apps().len(), "started");
    println!("tabwire listening on {url}");
    let plain_app = if with_demo { Some(demo::PlainApp::start().await?) } else { None };
    if let Some(plain_app) = &plain_app {
        let app = bridge.first_app()?;
        let prefix = if proxy.is_some() { OWN_PREFIX } else { "" };
        println!("{}", demo::welcome(&app, &format!("{url}{prefix}"), plain_app));
        tokio::spawn(demo::publish_forever(app));
    }

    let mut serving = tokio::spawn(server.serve(Front::new(bridge.clone(), proxy.clone(), plain_app), stop));
    let reloads = async {
        while hang_up.recv().await.is_some() {
            let reloaded = async { reload(load()?, &bridge, proxy.as_deref(), certificate.as_deref()).await }.await;
            is_current.set(reloaded.is_ok().into());
            match reloaded {
                Ok(()) => tracing::info!(apps = bridge.apps().len(), "reloaded"),
                Err(error) => tracing::error!(error = format!("{error:#}"), "the reload failed, and changed nothing"),
            }
        }
    };
    let requests = tokio::select! {
        requests = &mut serving => requests?,
        () = reloads => serving.await?,
    };
    tracing::info!("stopping");
    if let Some(proxy) = proxy {
        proxy.shut_down();
    }
    bridge.shut_down(requests).await;
    Ok(())
}

/// Whatever can fail comes before the first change.
async fn reload(
    mut config: Config,
    bridge: &Bridge,
    proxy: Option<&Proxy>,
    certificate: Option<&ArcSwap<Certificate>>,
) -> anyhow::Result<()> {
    let fixed = config.keep_fixed_keys(&bridge.config());
    let renewed = Certificate::load(&config)?;
    bridge.check_reload(&config).await?;
    if let Some((proxy, config)) = proxy.zip(proxy_config(&config)) {
        proxy.reload(config)?;
    }
    warn_about(&config);
    bridge.reload(config).await;
    if let Some((certificate, renewed)) = certificate.zip(renewed) {
        certificate.store(renewed.into());
    }
    if !fixed.is_empty() {
        tracing::warn!(keys = fixed.join(", "), "these keys change only with a restart");
    }
    Ok(())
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
