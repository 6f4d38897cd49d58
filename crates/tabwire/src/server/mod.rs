//! Accepts connections, and serves HTTP/1.1 and HTTP/2 on them.

mod activity;
mod budget;
mod connection;
mod http1;
mod http2;
mod input;
pub mod listener;
mod reserve;

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use connection::Connection;
use futures::future::join_all;
use parking_lot::Mutex;
use reserve::Reserve;
use tokio::{
    net::TcpListener,
    task::JoinHandle,
    time::{Instant, sleep},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::site::Site;

/// The limit on a request's head: its URL and headers together.
const HEAD_BYTES: usize = 128 << 10;
/// Connections that are sending a request, or idle between two, may outnumber `limits.connections` by this many.
/// As many again are told that the node is full, and any more are closed at once.
const SPARE_CONNECTIONS: usize = 1024;
/// How often a full node says so in its log, and closes its idle connections.
const SHED_INTERVAL: Duration = Duration::from_secs(5);
/// A client that has just connected, or has just been answered, may be sending a request. Closing on it would fail that
/// request, so a connection is closed only when it has been idle for this long.
const QUIET: Duration = Duration::from_millis(500);

/// It serves until it is stopped, or else until the process ends.
pub struct Server {
    listeners: Vec<Arc<TcpListener>>,
    acceptors: Vec<JoinHandle<()>>,
    shared: Arc<Shared>,
}

/// What the connections of a server share.
struct Shared {
    site: Arc<Site>,
    /// Every open socket, but those that the bridge has taken over.
    connections: TaskTracker,
    /// Requests to the node's own routes that have no answer yet.
    own_requests: TaskTracker,
    stopping: CancellationToken,
    /// Cancelled and replaced when the node is full, with the time of that.
    shedding: Mutex<(CancellationToken, Option<Instant>)>,
}

impl Server {
    /// There must be a listener.
    pub fn start(listeners: Vec<TcpListener>, site: Arc<Site>) -> Self {
        let shared = Arc::new(Shared {
            site,
            connections: TaskTracker::new(),
            own_requests: TaskTracker::new(),
            stopping: CancellationToken::new(),
            shedding: Mutex::default(),
        });
        let listeners: Vec<_> = listeners.into_iter().map(Arc::new).collect();
        let acceptors = listeners.iter().map(|listener| tokio::spawn(shared.clone().accept(listener.clone())));
        Self { acceptors: acceptors.collect(), listeners, shared }
    }

    pub fn url(&self) -> io::Result<String> {
        let scheme = if self.shared.site.is_tls { "https" } else { "http" };
        Ok(format!("{scheme}://{}", self.listeners[0].local_addr()?))
    }

    /// Copies of the listening sockets, for another process.
    pub fn sockets(&self) -> io::Result<Vec<OwnedFd>> {
        self.listeners.iter().map(|listener| listener.as_fd().try_clone_to_owned()).collect()
    }

    pub fn open_connections(&self) -> usize {
        self.shared.connections.len()
    }

    /// Accepts no more connections, and has each one close after the requests that it has under way.
    pub async fn stop(&mut self) {
        self.acceptors.iter().for_each(JoinHandle::abort);
        join_all(self.acceptors.drain(..)).await;
        self.listeners.clear();
        self.shared.stopping.cancel();
        self.shared.own_requests.close();
    }

    /// Returns when no connection is open.
    pub async fn closed(&self) {
        self.shared.connections.close();
        self.shared.connections.wait().await;
    }

    /// After a stop, returns when only the proxy has work left.
    pub async fn own_requests_answered(&self) {
        tokio::select! {
            () = self.closed() => {}
            () = sleep(QUIET) => self.shared.own_requests.wait().await,
        }
    }
}

impl Shared {
    async fn accept(self: Arc<Self>, listener: Arc<TcpListener>) {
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
            let has_room = open < limit && reserve.refill();
            if !has_room {
                self.shed(&"limits.connections, or the limit on open files, is reached");
            }
            if open < limit + SPARE_CONNECTIONS {
                tokio::spawn(Connection::new(self.clone(), address, has_room).serve(stream));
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
