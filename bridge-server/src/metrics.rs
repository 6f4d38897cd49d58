//! What `/metrics` reports about apps. No label takes its value from a client.

use std::sync::Arc;

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::{Metric, Registry},
};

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
        let r = registry;
        Self {
            running: add(r, "app_running", "0 for an app that could not start", Family::default()),
            connections: add(r, "connections", "Open long-lived connections", Family::default()),
            streams: add(r, "streams", "Open streams, linked or not, and sockets", Family::default()),
            published: add(r, "published", "Events that this node added to a history", Family::default()),
            deliveries: add(r, "deliveries", "Events queued for subscribers", Family::default()),
            gaps: add(r, "gaps", "Gaps announced to subscribers", Family::default()),
            slow_readers: add(r, "slow_readers", "Connections closed for falling behind", Family::default()),
            publish_seconds: add(r, "publish_seconds", "Time to store a publish and its webhooks", latency()),
            auth_seconds: add(r, "auth_seconds", "Time that an app's auth endpoint took", latency()),
        }
    }

    pub fn of_app(&self, id: &str) -> AppMetrics {
        let (all, app) = (self, [("app", Arc::from(id))]);
        AppMetrics {
            connections: TRANSPORTS.map(|transport| all.connections.get_or_create_owned(&labels(id, transport))),
            streams: all.streams.get_or_create_owned(&app),
            published: all.published.get_or_create_owned(&app),
            deliveries: all.deliveries.get_or_create_owned(&app),
            gaps: all.gaps.get_or_create_owned(&app),
            slow_readers: all.slow_readers.get_or_create_owned(&app),
            publish_seconds: all.publish_seconds.get_or_create_owned(&app),
            auth_seconds: all.auth_seconds.get_or_create_owned(&app),
        }
    }

    pub fn set_running(&self, id: &str, is_running: bool) {
        self.running.get_or_create(&[("app", id.into())]).set(is_running.into());
    }

    /// Stops reporting an app that was removed.
    pub fn forget(&self, id: &str) {
        let (all, app) = (self, [("app", Arc::from(id))]);
        for transport in TRANSPORTS {
            all.connections.remove(&labels(id, transport));
        }
        all.running.remove(&app);
        all.streams.remove(&app);
        for counters in [&all.published, &all.deliveries, &all.gaps, &all.slow_readers] {
            counters.remove(&app);
        }
        for histograms in [&all.publish_seconds, &all.auth_seconds] {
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

/// Registers `tabwire_{name}`, and gives the metric back.
pub fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(format!("tabwire_{name}"), help, metric.clone());
    metric
}

fn labels(id: &str, transport: &str) -> Labels<2> {
    [("app", id.into()), ("transport", transport.into())]
}
