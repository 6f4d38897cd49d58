//! What `/metrics` reports about apps. No label takes its value from a client.

use std::sync::Arc;

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};
use tabwire_common::metrics::add;

const TRANSPORTS: [&str; 3] = ["sse", "link", "websocket"];
const SECONDS: [f64; 12] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0];

type Labels<const N: usize> = [(&'static str, Arc<str>); N];
type ByApp<M> = Family<Labels<1>, M>;

/// The metrics of all the apps of a node.
#[derive(Clone)]
pub struct Metrics {
    running: ByApp<Gauge>,
    connections: Family<Labels<2>, Gauge>,
    streams: ByApp<Gauge>,
    published: ByApp<Counter>,
    deliveries: ByApp<Counter>,
    gaps: ByApp<Counter>,
    slow_readers: ByApp<Counter>,
    publish_seconds: ByApp<Histogram>,
    auth_seconds: ByApp<Histogram>,
}

/// The metrics of one app. Using them takes no look-up.
#[derive(Clone)]
pub struct AppMetrics {
    connections: [Gauge; TRANSPORTS.len()],
    pub streams: Gauge,
    pub published: Counter,
    pub deliveries: Counter,
    pub gaps: Counter,
    pub slow_readers: Counter,
    pub publish_seconds: Histogram,
    pub auth_seconds: Histogram,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let latency = || ByApp::new_with_constructor((|| Histogram::new(SECONDS)) as fn() -> Histogram);
        Self {
            running: add(registry, "app_running", "0 for an app that could not start", Family::default()),
            connections: add(registry, "connections", "Open long-lived connections", Family::default()),
            streams: add(registry, "streams", "Open streams, linked or not, and sockets", Family::default()),
            published: add(registry, "published", "Events that this node added to a history", Family::default()),
            deliveries: add(registry, "deliveries", "Events queued for subscribers", Family::default()),
            gaps: add(registry, "gaps", "Gaps announced to subscribers", Family::default()),
            slow_readers: add(registry, "slow_readers", "Connections closed for falling behind", Family::default()),
            publish_seconds: add(registry, "publish_seconds", "Time to store a publish and its webhooks", latency()),
            auth_seconds: add(registry, "auth_seconds", "Time that an app's auth endpoint took", latency()),
        }
    }

    pub fn of_app(&self, id: &str) -> AppMetrics {
        let app = [("app", Arc::from(id))];
        AppMetrics {
            connections: TRANSPORTS.map(|transport| self.connections.get_or_create_owned(&labels(id, transport))),
            streams: self.streams.get_or_create_owned(&app),
            published: self.published.get_or_create_owned(&app),
            deliveries: self.deliveries.get_or_create_owned(&app),
            gaps: self.gaps.get_or_create_owned(&app),
            slow_readers: self.slow_readers.get_or_create_owned(&app),
            publish_seconds: self.publish_seconds.get_or_create_owned(&app),
            auth_seconds: self.auth_seconds.get_or_create_owned(&app),
        }
    }

    pub fn set_running(&self, id: &str, is_running: bool) {
        self.running.get_or_create(&[("app", id.into())]).set(is_running.into());
    }

    /// Stops reporting an app that was removed.
    pub fn forget(&self, id: &str) {
        let app = [("app", Arc::from(id))];
        for transport in TRANSPORTS {
            self.connections.remove(&labels(id, transport));
        }
        self.running.remove(&app);
        self.streams.remove(&app);
        for counters in [&self.published, &self.deliveries, &self.gaps, &self.slow_readers] {
            counters.remove(&app);
        }
        for histograms in [&self.publish_seconds, &self.auth_seconds] {
            histograms.remove(&app);
        }
    }
}

/// Metrics that nothing reports, for tests.
impl Default for Metrics {
    fn default() -> Self {
        Self::register(&mut Registry::default())
    }
}

impl AppMetrics {
    /// `transport` is `sse`, `link` or `websocket`.
    pub fn connections(&self, transport: &str) -> &Gauge {
        &self.connections[TRANSPORTS.iter().position(|name| *name == transport).expect("a known transport")]
    }
}

fn labels(id: &str, transport: &str) -> Labels<2> {
    [("app", id.into()), ("transport", transport.into())]
}
