//! What `/metrics` reports. No label takes its value from a client.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

#[derive(Clone, Default)]
pub struct Metrics {
    pub connections: Family<[(&'static str, &'static str); 1], Gauge>,
    pub streams: Gauge,
    pub published: Counter,
    pub deliveries: Counter,
    pub gaps: Counter,
    pub slow_readers: Counter,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        registry.register("tabwire_connections", "Open long-lived connections", metrics.connections.clone());
        registry.register("tabwire_streams", "Open streams, linked or not, and sockets", metrics.streams.clone());
        let counters = [
            ("tabwire_published", "Events that this node added to a history", &metrics.published),
            ("tabwire_deliveries", "Events queued for subscribers", &metrics.deliveries),
            ("tabwire_gaps", "Gaps announced to subscribers", &metrics.gaps),
            ("tabwire_slow_readers", "Connections closed for falling behind", &metrics.slow_readers),
        ];
        for (name, help, counter) in counters {
            registry.register(name, help, counter.clone());
        }
        metrics
    }
}
