//! Runs a node until it is told to stop, and reloads it when it is told to.

use std::time::Duration;

use anyhow::Context;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::timeout,
};

use crate::{
    config::{Config, ConfigError},
    demo, logging,
    node::{Node, OWN_PREFIX, VERSION},
    server::Server,
    site::Site,
    tls::Certificate,
};

/// The same number on Linux and macOS.
const SIGXFSZ: i32 = 25;

/// `load` reads the configuration: at the start, and on each SIGHUP.
pub async fn run(load: impl Fn() -> Result<Config, ConfigError>, with_demo: bool) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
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
    let certificate = Certificate::load(&config)?;
    logging::start(config.log_format);
    let node = Node::start(config, certificate).await?;
    let server = Server::bind(&node.config())?;
    let url = server.url()?;
    tracing::info!(url, version = VERSION, apps = node.app_count(), "started");
    println!("tabwire listening on {url}");
    let plain_app = if with_demo { Some(demo::PlainApp::start().await?) } else { None };
    if let Some(plain_app) = &plain_app {
        let app = node.bridge.as_ref().context("the demo needs an [[apps]] table")?.first_app()?;
        let prefix = if node.proxy.is_some() { OWN_PREFIX } else { "" };
        println!("{}", demo::welcome(&app, &format!("{url}{prefix}"), plain_app));
        tokio::spawn(demo::publish_forever(app));
    }

    let mut serving = tokio::spawn(server.serve(Site::new(node.clone(), plain_app), stop));
    let reloads = async {
        while hang_up.recv().await.is_some() {
            node.reload(load()).await;
        }
    };
    let requests = tokio::select! {
        requests = &mut serving => requests?,
        () = reloads => serving.await?,
    };
    tracing::info!("stopping");
    if let Some(proxy) = &node.proxy {
        proxy.shut_down();
    }
    let clients = async {
        if let Some(bridge) = &node.bridge {
            bridge.send_clients_away().await;
        }
    };
    let drain = Duration::from_secs(node.config().drain_seconds);
    timeout(drain, async { tokio::join!(requests, clients) }).await.ok();
    if let Some(bridge) = &node.bridge {
        bridge.close().await;
    }
    Ok(())
}
