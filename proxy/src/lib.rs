//! The proxy: a reverse proxy that carries all of a browser's streams on one connection. `docs/proxy.md` and
//! `docs/front-server.md` are its manual.
//!
//! A request takes one of three paths:
//! - the proxy's own files (`scripts`) and the link's routes are answered here;
//! - a request that a page has marked goes to the app, and `link` carries its answer if that would hold a connection;
//! - any other goes to the app (`upstream`), and `rewrite` adds the page script's tag to pages.

mod access_log;
mod coding;
mod config;
pub mod doctor;
mod forwarded;
mod headers;
mod link;
mod path;
mod peer;
mod rewrite;
mod scripts;
mod throttle;
mod unreachable;
mod upload;
mod upstream;

use std::{convert::Infallible, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use axum::{extract::Request, response::Response};
pub use config::{Config, Target, Timeouts};
use futures::FutureExt;
pub use link::{Browser, Limits};
pub use peer::Peer;
use prometheus_client::registry::Registry;
pub use rewrite::Rollout;
pub use scripts::Streams;
use serde::Serialize;
use url::Url;

use crate::{
    link::{Links, Unmarked},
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
    #[serde(flatten)]
    carried: link::Status,
}

/// Gives the address of the process that this one replaces, while it drains and its browsers still call it.
pub type Predecessor = fn() -> Option<Url>;

pub struct Proxy {
    settings: ArcSwap<Settings>,
    links: Links,
    predecessor: Predecessor,
    journal: Arc<Journal>,
}

/// All that a reload replaces.
struct Settings {
    upstream: Upstream,
    scripts: Arc<Scripts>,
    rollout: Rollout,
    has_access_log: bool,
}

impl Proxy {
    pub fn new(config: Config, predecessor: Predecessor, registry: &mut Registry) -> anyhow::Result<Self> {
        let journal = Journal::register(registry);
        let settings = ArcSwap::from_pointee(Settings::new(&config, &journal, None)?);
        Ok(Self {
            settings,
            links: Links::new(config.limits, registry.sub_registry_with_prefix("tabwire_proxy")),
            predecessor,
            journal,
        })
    }

    /// Applies to new requests. Links and their streams stay open.
    pub fn reload(&self, config: Config) -> anyhow::Result<()> {
        self.settings.store(Arc::new(Settings::new(&config, &self.journal, Some(&self.settings.load()))?));
        self.links.set_limits(config.limits);
        Ok(())
    }

    /// Carries no new stream, and ends the others within this time.
    pub fn start_drain(&self, time: Duration) {
        self.links.start_drain(time);
    }

    /// Returns once a drain has sent every carried answer.
    pub async fn drained(&self) {
        self.links.drained().await;
    }

    pub fn status(&self) -> Status {
        Status {
            targets: self.settings.load().upstream.targets(),
            requests: self.journal.requests(),
            failures: self.journal.incidents(),
            carried: self.links.status(),
        }
    }

    /// Whether the proxy answers this path itself.
    pub fn owns(path: &str) -> bool {
        path == link::PATH || Scripts::owns(path)
    }

    /// Has a server in this process answer a request, and carries the answer if the request is marked. A marked request
    /// reaches `serve` with its [`Browser`] as an extension.
    pub async fn carry<F>(&self, request: Request, peer: &Peer, serve: impl FnOnce(Request) -> F) -> Response
    where
        F: Future<Output = Response> + Send + 'static,
    {
        let client = self.settings.load().upstream.client_address(request.headers(), peer);
        let Ok(response) = self.links.carry(request, client, |request| serve(request).map(Ok::<_, Infallible>)).await;
        response
    }

    /// Whether a request is marked, or is the preflight of one that is.
    pub fn is_marked(request: &Request) -> bool {
        link::concerns(request.headers())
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

    async fn route(&self, request: Request, peer: Peer, settings: Arc<Settings>) -> Response {
        let client = |request: &Request| settings.upstream.client_address(request.headers(), &peer);
        if request.uri().path() == link::PATH {
            let client = client(&request);
            let pass_on = |call| async { settings.upstream.send_once((self.predecessor)()?, call, &peer).await };
            return Box::pin(self.links.serve(request, client, pass_on)).await;
        }
        if Scripts::owns(request.uri().path()) {
            return Box::pin(settings.scripts.serve(request.into_parts().0)).await;
        }
        let asker = Asker::of(&request);
        let answer = if Self::is_marked(&request) {
            let client = client(&request);
            let send = move |request| async move { settings.upstream.send(request, &peer, Expected::Stream).await };
            Box::pin(self.links.carry(request, client, send)).await
        } else {
            let unmarked = Unmarked::of(&request);
            let send = |request| Box::pin(settings.upstream.send(request, &peer, Expected::Anything));
            let answer = rewrite::fetch(request, &settings.scripts, &settings.rollout, send).await;
            answer.map(|answer| self.links.observe(&unmarked, answer))
        };
        answer.unwrap_or_else(|unreachable| asker.answer(unreachable))
    }
}

impl Settings {
    fn new(config: &Config, journal: &Arc<Journal>, present: Option<&Self>) -> anyhow::Result<Self> {
        Ok(Self {
            upstream: Upstream::new(config, journal.clone())?,
            scripts: Scripts::new(config, present.map(|present| &present.scripts)),
            rollout: config.rollout.clone(),
            has_access_log: config.access_log,
        })
    }
}
