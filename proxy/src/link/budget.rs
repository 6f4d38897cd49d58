//! What all links share: the limits, and the counts that they apply to.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv6Addr},
    sync::{
        Arc,
        atomic::{AtomicIsize, Ordering},
    },
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio_util::sync::CancellationToken;

use super::{
    limits::{Limits, share},
    metrics::Metrics,
    reason::Reason,
};

/// What a link may keep even when the node's bytes are spent, so that stalled links cannot stop the others.
const LEAST_CEILING: usize = 32 << 10;

pub struct Budget {
    pub limits: ArcSwap<Limits>,
    pub metrics: Metrics,
    pub stopping: CancellationToken,
    counts: Mutex<HashMap<(Resource, Option<IpAddr>), usize>>,
    buffered: AtomicIsize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Resource {
    Link,
    Stream,
    Ticket,
}

/// One of a resource, which is given back on drop.
pub struct Permit {
    budget: Arc<Budget>,
    resource: Resource,
    address: IpAddr,
}

impl Budget {
    pub fn new(limits: Limits, metrics: Metrics) -> Arc<Self> {
        Arc::new(Self {
            limits: ArcSwap::from_pointee(limits),
            metrics,
            stopping: CancellationToken::new(),
            counts: Mutex::default(),
            buffered: AtomicIsize::new(0),
        })
    }

    pub fn take(self: &Arc<Self>, resource: Resource, client: IpAddr) -> Result<Permit, Reason> {
        if self.stopping.is_cancelled() {
            return Err(Reason::Stopping);
        }
        let address = subscriber(client);
        let mut counts = self.counts.lock();
        let scopes = [None, Some(address)];
        for (scope, (limit, reason)) in scopes.into_iter().zip(self.bounds(resource)) {
            if counts.get(&(resource, scope)).is_some_and(|&count| count >= limit) {
                return Err(reason);
            }
        }
        for scope in scopes {
            *counts.entry((resource, scope)).or_default() += 1;
        }
        self.gauge(resource).inc();
        Ok(Permit { budget: self.clone(), resource, address })
    }

    pub fn count(&self, resource: Resource) -> usize {
        self.counts.lock().get(&(resource, None)).copied().unwrap_or_default()
    }

    pub fn add_buffered(&self, bytes: isize) {
        self.buffered.fetch_add(bytes, Ordering::Relaxed);
        self.metrics.buffered_bytes.inc_by(bytes as i64);
    }

    /// The most that one link may have unacknowledged now.
    pub fn ceiling(&self) -> usize {
        let limits = self.limits.load();
        let is_spent = self.buffered.load(Ordering::Relaxed) >= limits.buffered_bytes as isize;
        if is_spent { LEAST_CEILING } else { limits.link_bytes }
    }

    /// The limit of the node, and then that of an address.
    fn bounds(&self, resource: Resource) -> [(usize, Reason); 2] {
        let limits = self.limits.load();
        let streams = (limits.streams, Reason::Streams);
        match resource {
            Resource::Link => {
                [(limits.links, Reason::Links), (share(limits.address_links, limits.links), Reason::AddressLinks)]
            }
            Resource::Stream => [streams, (share(limits.address_streams, limits.streams), Reason::AddressStreams)],
            Resource::Ticket => [streams, (limits.address_tickets, Reason::AddressTickets)],
        }
    }

    fn gauge(&self, resource: Resource) -> &Gauge {
        match resource {
            Resource::Link => &self.metrics.links,
            Resource::Stream => &self.metrics.streams,
            Resource::Ticket => &self.metrics.tickets,
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut counts = self.budget.counts.lock();
        for scope in [None, Some(self.address)] {
            let key = (self.resource, scope);
            let count = counts.get_mut(&key).expect("a permit is counted");
            *count -= 1;
            if *count == 0 {
                counts.remove(&key);
            }
        }
        self.budget.gauge(self.resource).dec();
    }
}

/// With IPv6, one subscriber has a whole /64.
fn subscriber(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & !u128::from(u64::MAX)).into(),
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gets_its_share_and_no_more() {
        let budget = Budget::new(Limits { streams: 200, ..Limits::default() }, Metrics::default());
        let take = |address: String| budget.take(Resource::Stream, address.parse().unwrap());
        let mut taken: Vec<Permit> = (0..50).map(|host| take(format!("2001:db8::{host}")).unwrap()).collect();
        assert_eq!(take("2001:db8::ffff".into()).err(), Some(Reason::AddressStreams));
        assert!(take("2001:db8:0:1::1".into()).is_ok());

        taken.pop();
        assert!(take("2001:db8::ffff".into()).is_ok());
        taken.clear();
        assert!(budget.counts.lock().is_empty());
    }
}
