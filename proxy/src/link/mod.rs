//! The proxy's end of each browser's link. `docs/proxy-link.md` specifies what is said on it.

mod answer;
mod routes;
mod state;
mod ticket;

use std::{collections::HashMap, sync::Arc};

use arc_swap::ArcSwap;
use axum::http::HeaderMap;
use parking_lot::Mutex;
pub use routes::serve;
use state::Link;
use tabwire_common::refusal::{Cause, Refusal};
use tabwire_protocol::proxy_link::header;
pub use ticket::Ticket;
use tokio_util::sync::CancellationToken;

use crate::{Limits, headers, metrics::Metrics};

/// Whoever knows a link's id can read the link, so it has no `Debug`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct LinkId([u8; 16]);

/// Why a link or a stream is not carried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Denial {
    OtherSite,
    Malformed,
    UnknownVersion,
    UnknownLink,
    UnknownStream,
    TooManyLinks,
    TooManyStreams,
    LinkFull,
    Stopping,
}

/// All the links of this node.
pub struct Links {
    by_id: Mutex<HashMap<LinkId, Arc<Link>>>,
    node: Arc<Node>,
}

/// What all links share. The gauges of `metrics` are also the counts that the limits apply to.
struct Node {
    limits: ArcSwap<Limits>,
    metrics: Metrics,
    stopping: CancellationToken,
}

impl LinkId {
    /// Browsers set `Sec-Fetch-Site`, and no page can. Without this check, another site could make a visitor's request
    /// name a link of its own, and read the visitor's stream there.
    fn of(headers: &HeaderMap) -> Result<Self, Denial> {
        if headers::text(headers, "sec-fetch-site") != "same-origin" {
            return Err(Denial::OtherSite);
        }
        let mut id = [0; 16];
        hex::decode_to_slice(headers::text(headers, header::LINK), &mut id).map_err(|_| Denial::Malformed)?;
        Ok(Self(id))
    }
}

impl Links {
    pub fn new(limits: Limits, metrics: &Metrics) -> Arc<Self> {
        let limits = ArcSwap::from_pointee(limits);
        let node = Arc::new(Node { limits, metrics: metrics.clone(), stopping: CancellationToken::new() });
        Arc::new(Self { by_id: Mutex::default(), node })
    }

    pub fn set_limits(&self, limits: Limits) {
        self.node.limits.store(Arc::new(limits));
    }

    pub fn shut_down(&self) {
        self.node.stopping.cancel();
    }

    fn find(&self, id: LinkId) -> Result<Arc<Link>, Denial> {
        self.by_id.lock().get(&id).cloned().ok_or(Denial::UnknownLink)
    }

    /// Gives the link that has this id, if there is one: a browser may repeat a request by itself.
    fn open(self: &Arc<Self>, id: LinkId) -> Result<Arc<Link>, Denial> {
        let mut by_id = self.by_id.lock();
        if let Some(link) = by_id.get(&id) {
            return Ok(link.clone());
        }
        if self.node.stopping.is_cancelled() {
            return Err(Denial::Stopping);
        }
        if by_id.len() >= self.node.limits.load().links {
            return Err(Denial::TooManyLinks);
        }
        let link = Link::new(self.node.clone());
        by_id.insert(id, link.clone());
        self.node.metrics.links.inc();
        tokio::spawn(self.clone().keep(id, link.clone()));
        Ok(link)
    }

    async fn keep(self: Arc<Self>, id: LinkId, link: Arc<Link>) {
        self.node.stopping.run_until_cancelled(link.live()).await;
        link.close();
        self.by_id.lock().remove(&id);
        self.node.metrics.links.dec();
    }

    /// Counts a denial, and puts it into words.
    fn refuse(&self, denial: Denial) -> Refusal {
        let (label, cause, message) = match denial {
            Denial::OtherSite => ("other_site", Cause::Forbidden, "a link needs Sec-Fetch-Site: same-origin"),
            Denial::Malformed => ("malformed", Cause::BadRequest, "a header or the body breaks the link's protocol"),
            Denial::UnknownVersion => {
                ("unknown_version", Cause::BadRequest, "Accept names no known version of the link")
            }
            Denial::UnknownLink => ("unknown_link", Cause::NotFound, "this node has no such link"),
            Denial::UnknownStream => ("unknown_stream", Cause::NotFound, "the link has no such answer to collect"),
            Denial::TooManyLinks => ("links", Cause::Unavailable, "the node is at proxy.limits.links"),
            Denial::TooManyStreams => ("streams", Cause::Unavailable, "the node is at proxy.limits.streams"),
            Denial::LinkFull => ("link_streams", Cause::Unavailable, "the link is at proxy.limits.link_streams"),
            Denial::Stopping => ("stopping", Cause::Unavailable, "the node is stopping"),
        };
        self.node.metrics.count_refusal(label);
        cause.because(message)
    }
}
