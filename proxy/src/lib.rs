//! The proxy: a reverse proxy that carries all of a browser's streams on one connection. `docs/proxy.md` is its manual.
//!
//! A request takes one of three paths:
//! - the proxy's own files (`scripts`) and the link's routes are answered here;
//! - a request that names a link goes to the app, and `link` carries the body of its answer;
//! - any other goes to the app (`upstream`), and `rewrite` adds the gateway to pages and service workers.

mod coding;
mod config;
mod forwarded;
mod headers;
mod link;
mod metrics;
mod rewrite;
mod scripts;
mod unreachable;
mod upload;
mod upstream;

use std::{net::IpAddr, sync::Arc};

use arc_swap::ArcSwap;
use axum::{extract::Request, http::HeaderMap, response::Response};
pub use config::{Config, Limits, Target};
pub use link::Ticket;
use prometheus_client::registry::Registry;
use serde::Serialize;
use tabwire_protocol::proxy_link;

use crate::{
    link::Links,
    metrics::Metrics,
    rewrite::Rewrite,
    scripts::Scripts,
    unreachable::Asker,
    upstream::{Expected, Upstream},
};

/// Where a request came from.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub address: IpAddr,
    pub is_tls: bool,
}

impl Peer {
    /// To be called once for each connection. Its requests get clones.
    pub fn new(address: IpAddr, is_tls: bool) -> Self {
        Self { address, is_tls }
    }
}

/// What the console shows.
#[derive(Serialize)]
pub struct Status {
    targets: Vec<String>,
    requests: u64,
    failures: Vec<()>,
    links: i64,
    streams: i64,
}

pub struct Proxy {
    settings: ArcSwap<Settings>,
    links: Arc<Links>,
    metrics: Metrics,
}

/// All that a reload replaces.
struct Settings {
    upstream: Upstream,
    scripts: Arc<Scripts>,
}

impl Proxy {
    pub fn new(config: Config, registry: &mut Registry) -> anyhow::Result<Self> {
        let metrics = Metrics::register(registry);
        let settings = Settings { upstream: Upstream::new(&config, &metrics)?, scripts: Scripts::new(&config, None) };
        Ok(Self { settings: ArcSwap::from_pointee(settings), links: Links::new(config.limits, &metrics), metrics })
    }

    /// Applies to new requests. Links and their streams stay open.
    pub fn reload(&self, config: Config) -> anyhow::Result<()> {
        let upstream = Upstream::new(&config, &self.metrics)?;
        let scripts = Scripts::new(&config, Some(&self.settings.load().scripts));
        self.settings.store(Arc::new(Settings { upstream, scripts }));
        self.links.set_limits(config.limits);
        Ok(())
    }

    /// Breaks every carried stream, so that its page reconnects without waiting for this node.
    pub fn shut_down(&self) {
        self.links.shut_down();
    }

    pub fn status(&self) -> Status {
        Status {
            targets: self.settings.load().upstream.targets(),
            requests: self.metrics.requests.get(),
            failures: Vec::new(),
            links: self.metrics.links.get(),
            streams: self.metrics.streams.get(),
        }
    }

    /// Whether the proxy answers this path itself.
    pub fn owns(path: &str) -> bool {
        [proxy_link::PATH, scripts::WORKER_PATH, scripts::PAGE_SCRIPT_PATH].contains(&path)
    }

    /// Removes the gateway's headers from a request, and gives it a place on the link that they name, if they name one.
    pub fn ticket(&self, headers: &mut HeaderMap) -> Option<Ticket> {
        Ticket::take(&self.links, headers)
    }

    pub async fn handle(&self, mut request: Request, peer: Peer) -> Response {
        let settings = self.settings.load_full();
        match request.uri().path() {
            proxy_link::PATH => return Box::pin(link::serve(&self.links, request)).await,
            path if Self::owns(path) => return Box::pin(settings.scripts.serve(request.into_parts().0)).await,
            _ => {}
        }
        self.metrics.requests.inc();
        if let Some(ticket) = self.ticket(request.headers_mut()) {
            let send = move |request| async move { settings.upstream.send(request, peer, Expected::Stream).await };
            return Box::pin(ticket.forward(request, send)).await;
        }
        let asker = Asker::of(&request);
        let rewrite = Rewrite::prepare(&mut request, &settings.scripts);
        match (settings.upstream.send(request, peer, Expected::Anything).await, rewrite) {
            (Ok(response), Some(rewrite)) => rewrite.apply(response),
            (Ok(response), None) => response,
            (Err(unreachable), _) => asker.answer(unreachable),
        }
    }
}
