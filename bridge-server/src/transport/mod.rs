//! Three encodings over one hub: SSE, the link and WebSocket. None of them holds any channel logic.

mod encode;
mod link;
mod outbox;
mod port;
mod sweeper;
#[cfg(test)]
mod tests;
mod traffic;
mod wire;

use std::sync::Arc;

pub use encode::{EVENT_STREAM, Format, pusher, refused_stream};
pub use link::Link;
pub use outbox::Part;
pub use port::Port;
use prometheus_client::metrics::gauge::Gauge;
use sweeper::Sweeper;
use tokio::sync::Semaphore;
pub use traffic::Traffic;
pub use wire::{Socket, Wire, WireIo};

use crate::{
    config::Limits,
    metrics::Metrics,
    refusal::{Cause, Result},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Sse,
    Link,
    WebSocket,
}

impl Transport {
    pub const ALL: [Self; 3] = [Self::Sse, Self::Link, Self::WebSocket];

    pub fn name(self) -> &'static str {
        ["sse", "link", "websocket"][self as usize]
    }
}

/// What all the long-lived connections of a node share.
pub struct Outside {
    pub traffic: Arc<Traffic>,
    sweepers: Vec<Arc<Sweeper>>,
    vacancies: Arc<Semaphore>,
    limits: Limits,
    metrics: Metrics,
}

impl Outside {
    pub fn start(limits: Limits, metrics: Metrics) -> Arc<Self> {
        let vacancies = Semaphore::new(limits.connections).into();
        let (traffic, cores) = (Arc::<Traffic>::default(), tokio::runtime::Handle::current().metrics().num_workers());
        let sweepers = (0..cores).map(|_| Sweeper::start(traffic.clone())).collect();
        Arc::new(Self { traffic, sweepers, vacancies, limits, metrics })
    }

    /// Returns when every connection has closed.
    pub async fn emptied(&self) {
        drop(self.vacancies.acquire_many(self.limits.connections as u32).await);
    }
}

/// A group of connections that is counted together, such as one app's links.
pub struct Pool {
    outside: Arc<Outside>,
    vacancies: Arc<Semaphore>,
    /// This pool's own count, and that of its transport over all apps.
    gauges: [Gauge; 2],
}

impl Pool {
    pub fn new(outside: &Arc<Outside>, transport: Transport) -> Arc<Self> {
        let total = outside.metrics.connections.get_or_create(&[("transport", transport.name())]).clone();
        let (outside, vacancies) = (outside.clone(), outside.vacancies.clone());
        Arc::new(Self { outside, vacancies, gauges: [Gauge::default(), total] })
    }

    /// For WebSockets that stay only to hear why they are refused. It has room when the others have none.
    pub fn refused(outside: &Arc<Outside>) -> Arc<Self> {
        Arc::new(Self { outside: outside.clone(), vacancies: Semaphore::new(256).into(), gauges: Default::default() })
    }

    pub fn count(&self) -> i64 {
        self.gauges[0].get()
    }

    pub fn open(self: &Arc<Self>) -> Result<Arc<Wire>> {
        let limit = self.outside.limits.connections;
        let full = |_| Cause::Unavailable.because(format!("the bridge is at limits.connections, {limit}"));
        self.vacancies.try_acquire().map_err(full)?.forget();
        self.count_by(1);
        let sweepers = &self.outside.sweepers;
        Ok(Wire::new(self.clone(), sweepers[rand::random_range(..sweepers.len())].clone()))
    }

    /// Called once for each wire, when it closes.
    fn release(&self) {
        self.count_by(-1);
        self.vacancies.add_permits(1);
    }

    fn count_by(&self, change: i64) {
        for gauge in &self.gauges {
            gauge.inc_by(change);
        }
    }
}
