//! The proxy: a reverse proxy that carries all of a browser's streams on one connection. `docs/proxy.md` and
//! `docs/front-server.md` are its manual.
//!
//! A request takes one of three paths:
//! - the proxy's own files (`scripts`) and the link's routes are answered here;
//! - a request that names a link goes to the app, and `link` carries the body of its answer;
//! - any other goes to the app (`upstream`), and `rewrite` adds the gateway to pages and service workers.

mod access_log;
mod coding;
mod config;
mod forwarded;
mod headers;
mod link;
mod metrics;
mod path;
mod peer;
mod rewrite;
mod scripts;
mod throttle;
mod unreachable;
mod upload;
mod upstream;

use std::sync::Arc;

use arc_swap::ArcSwap;
use axum::{extract::Request, http::HeaderMap, response::Response};
pub use config::{Config, Limits, Target, Timeouts};
pub use link::Ticket;
pub use peer::Peer;
use prometheus_client::registry::Registry;
use serde::Serialize;
use tabwire_protocol::proxy_link;

use crate::{
    link::Links,
    metrics::Metrics,
    scripts::Scripts,
    unreachable::Asker,
    upstream::{Expected, Incident, Journal, Upstream},
};

/// What the console shows.
#[derive(Serialize)]
pub struct Status {
    targets: Vec<String>,
    requests: u64,
    failures: Vec<Incident>,
    links: i64,
    streams: i64,
}

pub struct Proxy {
    settings: ArcSwap<Settings>,
    links: Arc<Links>,
    metrics: Metrics,
    journal: Arc<Journal>,
}

/// All that a reload replaces.
struct Settings {
    upstream: Upstream,
    scripts: Arc<Scripts>,
    has_access_log: bool,
}

impl Proxy {
    pub fn new(config: Config, registry: &mut Registry) -> anyhow::Result<Self> {
        let metrics = Metrics::register(registry);
        let journal = Journal::register(registry);
        let settings = ArcSwap::from_pointee(Settings::new(&config, &journal, None)?);
        Ok(Self { settings, links: Links::new(config.limits, &metrics), metrics, journal })
    }

    /// Applies to new requests. Links and their streams stay open.
    pub fn reload(&self, config: Config) -> anyhow::Result<()> {
        self.settings.store(Arc::new(Settings::new(&config, &self.journal, Some(&self.settings.load()))?));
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
            requests: self.journal.requests(),
            failures: self.journal.incidents(),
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

    pub async fn handle(&self, request: Request, peer: Peer) -> Response {
        let settings = self.settings.load_full();
        let entry = settings
            .has_access_log
            .then(|| access_log::Entry::begin(&request, settings.upstream.client_address(request.headers(), &peer)));
        let response = self.route(request, peer, settings).await;
        match entry {
            Some(entry) => entry.follow(response),
            None => response,
        }
    }

    async fn route(&self, mut request: Request, peer: Peer, settings: Arc<Settings>) -> Response {
        match request.uri().path() {
            proxy_link::PATH => return Box::pin(link::serve(&self.links, request)).await,
            path if Self::owns(path) => return Box::pin(settings.scripts.serve(request.into_parts().0)).await,
            _ => {}
        }
        if let Some(ticket) = self.ticket(request.headers_mut()) {
            let send = move |request| async move { settings.upstream.send(request, &peer, Expected::Stream).await };
            return Box::pin(ticket.forward(request, send)).await;
        }
        let asker = Asker::of(&request);
        let send = |request| Box::pin(settings.upstream.send(request, &peer, Expected::Anything));
        rewrite::fetch(request, &settings.scripts, send).await.unwrap_or_else(|unreachable| asker.answer(unreachable))
    }
}

impl Settings {
    fn new(config: &Config, journal: &Arc<Journal>, present: Option<&Self>) -> anyhow::Result<Self> {
        Ok(Self {
            upstream: Upstream::new(config, journal.clone())?,
            scripts: Scripts::new(config, present.map(|present| &present.scripts)),
            has_access_log: config.access_log,
        })
    }
}
