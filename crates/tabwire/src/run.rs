//! Takes a node from its start to its stop, as signals tell it.

use std::{
    io,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::{Context, Result};
use futures::future::OptionFuture;
use tabwire_common::secret::Secret;
use tokio::{
    process::Child,
    signal::unix::{Signal, SignalKind, signal},
    time::{Instant, timeout, timeout_at},
};

use crate::{
    config::{Config, ConfigError, Listen},
    demo::{self, PlainApp},
    logging,
    node::{Node, OWN_PREFIX, VERSION},
    server::{Server, listener},
    site::Site,
    tls::Certificate,
    upgrade,
};

/// The same number on Linux and macOS.
const SIGXFSZ: i32 = 25;
/// The drain of a node that somebody is waiting for: a person who pressed Ctrl-C, or a successor that needs `data_dir`.
const SHORT_DRAIN: Duration = Duration::from_secs(2);
/// How much longer than its drain a node may take to let go of `data_dir`.
const CLOSE_TIME: Duration = Duration::from_secs(5);

const UPGRADE_FAILED: &str = "the upgrade failed, and this process goes on";

/// What a node offers to the person who started it.
#[derive(Clone, Copy, PartialEq)]
pub enum Welcome {
    None,
    Demo,
    Console,
}

/// A process that has been started to replace this one.
struct Successor {
    process: Child,
    /// Takes the calls that it passes on.
    calls: Server,
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    reload: Signal,
    upgrade: Signal,
    /// With a handler, a file-size limit fails the write as a full disk does. Without one it kills the process.
    _file_too_large: Signal,
}

/// `load` reads the configuration: at the start, and on each SIGHUP.
pub async fn run(load: impl Fn() -> Result<Config, ConfigError>, welcome: Welcome) -> Result<()> {
    let mut signals = Signals::listen()?;
    let (node, server) = start(load()?, welcome).await?;

    let mut successor: Option<Successor> = None;
    let is_interrupted = loop {
        tokio::select! {
            _ = signals.terminate.recv() => break false,
            _ = signals.interrupt.recv() => break true,
            _ = signals.reload.recv() => node.reload(load()).await,
            _ = signals.upgrade.recv(), if successor.is_none() => match start_successor(&node, &server) {
                Ok(started) => successor = Some(started),
                Err(error) => tracing::error!(error = format!("{error:#}"), "{UPGRADE_FAILED}"),
            },
            Some(Ok(status)) = async { Some(successor.as_mut()?.process.wait().await) } => {
                tracing::error!(%status, "{UPGRADE_FAILED}");
                if let Some(mut failed) = successor.take() {
                    failed.calls.stop().await;
                }
            }
        }
    };

    tracing::info!("stopping");
    let drain = Duration::from_secs(node.config().drain_seconds);
    let drain = if is_interrupted { drain.min(SHORT_DRAIN) } else { drain };
    tokio::select! {
        () = stop(&node, server, drain, successor) => {}
        _ = signals.interrupt.recv() => {}
    }
    tracing::info!("stopped");
    Ok(())
}

impl Signals {
    fn listen() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            reload: signal(SignalKind::hangup())?,
            upgrade: signal(SignalKind::user_defined2())?,
            _file_too_large: signal(SignalKind::from_raw(SIGXFSZ))?,
        })
    }
}

async fn start(config: Config, welcome: Welcome) -> Result<(Arc<Node>, Server)> {
    let inherited = listener::inherit().context("cannot use the sockets that LISTEN_FDS names")?;
    let certificate = Certificate::load(&config)?;
    logging::start(config.log_format);

    // A predecessor serves until this node can, unless this node needs its folder first.
    let takes_over_early = config.uses_data_dir() && upgrade::has_predecessor();
    if takes_over_early {
        upgrade::take_over()?;
    }
    // A process that shares the sockets may have the folder until its drain ends. Callers wait in the sockets meanwhile.
    let patience =
        if inherited.is_empty() { Duration::ZERO } else { Duration::from_secs(config.drain_seconds) + CLOSE_TIME };
    let node = Node::open(config, certificate, patience).await?;

    let config = Arc::clone(&node.config());
    let listeners = if inherited.is_empty() { listener::bind(&config.listen)? } else { inherited };
    let plain_app = if welcome == Welcome::Demo { Some(PlainApp::start().await?) } else { None };
    // Opening a large history takes a while, and `/healthz` must answer meanwhile.
    let server = Server::start(listeners, Site::public(node.clone(), plain_app.clone()));
    if let Some(bridge) = &node.bridge {
        bridge.start().await?;
    }
    if !takes_over_early {
        upgrade::take_over()?;
    }

    let url = server.url()?;
    tracing::info!(url, version = VERSION, pid = std::process::id(), apps = node.app_count(), "started");
    println!("tabwire listening on {url}");
    if let Some(plain_app) = &plain_app {
        start_demo(&node, &url, plain_app)?;
    }
    if welcome == Welcome::Console {
        start_console(&node)?;
    }
    Ok((node, server))
}

fn start_demo(node: &Node, url: &str, plain_app: &PlainApp) -> Result<()> {
    let app = node.bridge.as_ref().context("the demo needs an [[apps]] table")?.first_app()?;
    let prefix = if node.proxy.is_some() { OWN_PREFIX } else { "" };
    println!("{}", demo::welcome(&app, &format!("{url}{prefix}"), plain_app));
    tokio::spawn(demo::publish_forever(app));
    Ok(())
}

/// The console gets a loopback port, and so an origin, of its own. It then loads while the site's six connections are
/// taken, the app's scripts cannot read its token, and its address is of no use on another machine.
fn start_console(node: &Arc<Node>) -> Result<()> {
    // An `admin_token` is never printed. Without one there is no bridge, so this token opens no secret.
    let token = node.config().admin_token.is_none().then(Secret::generate);
    let fragment = token.as_ref().map(|token| format!("#token={}", token.expose())).unwrap_or_default();
    let server = Server::start(listener::bind(&Listen::any_loopback_port())?, Site::console(node.clone(), token));
    println!("\n  Console  {}{OWN_PREFIX}/console/{fragment}\n", server.url()?);
    Ok(())
}

fn start_successor(node: &Arc<Node>, server: &Server) -> Result<Successor> {
    tracing::info!("upgrading");
    let port = listener::bind(&Listen::any_loopback_port())?;
    let process = upgrade::start_successor(server.sockets()?, port[0].local_addr()?)?;
    Ok(Successor { process, calls: Server::start(port, Site::for_successor(node.clone())) })
}

/// Returns when every answer has ended, or when `drain` has passed, and the storage is closed.
async fn stop(node: &Node, mut server: Server, drain: Duration, successor: Option<Successor>) {
    let deadline = Instant::now() + drain;
    node.is_stopping.store(true, Ordering::Relaxed);
    node.proxy.iter().for_each(|proxy| proxy.start_drain(drain));
    let links_drained = || OptionFuture::from(node.proxy.as_ref().map(|proxy| proxy.drained()));
    // A link's browser may need one more request, so somebody must go on accepting connections.
    if node.proxy.is_some() && successor.is_none() {
        let clients = OptionFuture::from(node.bridge.as_ref().map(|bridge| bridge.send_clients_away()));
        timeout_at(deadline, async { tokio::join!(links_drained(), clients) }).await.ok();
    }
    server.stop().await;

    // The bridge does not wait for the proxy's answers, so a successor can have its storage while they finish.
    let is_awaited = successor.is_some() && node.config().uses_data_dir();
    let close_bridge = async {
        let Some(bridge) = &node.bridge else { return };
        let patience = if is_awaited { drain.min(SHORT_DRAIN) } else { drain };
        timeout(patience, async { tokio::join!(bridge.send_clients_away(), server.own_requests_answered()) })
            .await
            .ok();
        bridge.close().await;
    };
    let answered = async {
        server.closed().await;
        if let Some(Successor { calls, .. }) = &successor {
            // After two upgrades in a row, the calls for the oldest process pass through this one.
            tokio::join!(links_drained(), upgrade::predecessor_gone());
            calls.closed().await;
        }
    };
    let (drained, ()) = tokio::join!(timeout_at(deadline, answered), close_bridge);
    if drained.is_err() {
        tracing::warn!(connections = server.open_connections(), "the drain is over, and cuts what is still open");
    }
}
