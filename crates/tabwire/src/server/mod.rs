//! Accepts connections, and serves HTTP/1.1 and HTTP/2 on them.

mod connection;
mod half_close;
mod http1;
mod http2;
mod listener;
mod reserve;

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use connection::Connection;
use futures::future::join_all;
use parking_lot::Mutex;
use reserve::Reserve;
use tokio::{
    net::TcpListener,
    time::{Instant, sleep},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{config::Config, site::Site};

/// The limit on a request's head: its URL and headers together.
const HEAD_BYTES: usize = 128 << 10;
/// Connections that are sending a request, or idle between two, may outnumber `limits.connections` by this many.
/// As many again are told that the node is full, and any more are closed at once.
const SPARE_CONNECTIONS: usize = 1024;
/// How often a full node says so in its log, and closes its idle connections.
const SHED_INTERVAL: Duration = Duration::from_secs(5);

pub struct Server {
    listeners: Vec<TcpListener>,
    is_tls: bool,
}

/// What the connections of a server share.
struct Shared {
    site: Arc<Site>,
    connections: TaskTracker,
    stopping: CancellationToken,
    /// Cancelled and replaced when the node is full, with the time of that.
    shedding: Mutex<(CancellationToken, Option<Instant>)>,
}

impl Server {
    pub fn bind(config: &Config) -> anyhow::Result<Self> {
        let listeners =
            listener::bind(&config.listen).with_context(|| format!("cannot listen on {}", config.listen))?;
        Ok(Self { listeners, is_tls: config.tls.is_some() })
    }

    pub fn url(&self) -> std::io::Result<String> {
        let scheme = if self.is_tls { "https" } else { "http" };
        Ok(format!("{scheme}://{}", self.listeners[0].local_addr()?))
    }

    /// Serves until `stop`. The future that it returns ends when the requests then under way have been answered.
    pub async fn serve(self, site: Arc<Site>, stop: impl Future<Output = ()>) -> impl Future<Output = ()> {
        let shared = Arc::new(Shared {
            site,
            connections: TaskTracker::new(),
            stopping: CancellationToken::new(),
            shedding: Mutex::default(),
        });
        tokio::select! {
            () = stop => {}
            _ = join_all(self.listeners.into_iter().map(|listener| shared.accept(listener))) => {}
        }
        shared.stopping.cancel();
        shared.connections.close();
        async move { shared.connections.wait().await }
    }
}

impl Shared {
    async fn accept(self: &Arc<Self>, listener: TcpListener) {
        let mut reserve = Reserve::new(self.site.node.descriptors);
        loop {
            let (stream, address) = match listener.accept().await {
                Ok(accepted) => accepted,
                // Most likely there are no descriptors. The reserve's are enough to tell each caller so.
                Err(error) => {
                    self.shed(&error);
                    if !reserve.release() {
                        sleep(Duration::from_millis(20)).await;
                    }
                    continue;
                }
            };
            let node = &self.site.node;
            let limit = node.config().limits.connections.min(node.descriptors.connections(0)) + SPARE_CONNECTIONS;
            let open = self.connections.len();
            if open >= limit {
                self.shed(&"limits.connections is reached");
            }
            if open < limit + SPARE_CONNECTIONS {
                let has_room = open < limit && reserve.refill();
                self.connections.spawn(Connection::new(self.clone(), address, has_room).serve(stream));
            }
        }
    }

    /// Makes room, by asking older connections to close once they are idle.
    fn shed(&self, reason: &dyn std::fmt::Display) {
        let mut shedding = self.shedding.lock();
        if shedding.1.is_none_or(|latest| latest.elapsed() >= SHED_INTERVAL) {
            tracing::error!(%reason, "the node is full, and refuses new connections");
            let (older, _) = std::mem::replace(&mut *shedding, (CancellationToken::new(), Some(Instant::now())));
            older.cancel();
        }
    }
}
