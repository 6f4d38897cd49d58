//! What the proxy reports. No label takes its value from a client.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

#[derive(Clone, Default)]
pub struct Metrics {
    pub links: Gauge,
    pub streams: Gauge,
    pub buffered_bytes: Gauge,
    pub resumes: Counter,
    pub expiries: Counter,
    refusals: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        let registry = registry.sub_registry_with_prefix("tabwire_proxy");
        let gauges = [
            ("links", "Links, connected or waiting to resume", &metrics.links),
            ("streams", "Streams that links carry", &metrics.streams),
            ("buffered_bytes", "Bytes that links keep until they are acknowledged", &metrics.buffered_bytes),
        ];
        for (name, help, gauge) in gauges {
            registry.register(name, help, gauge.clone());
        }
        let counters = [
            ("resumes", "Links that went on after a cut", &metrics.resumes),
            ("expiries", "Links that had streams and did not come back in time", &metrics.expiries),
        ];
        for (name, help, counter) in counters {
            registry.register(name, help, counter.clone());
        }
        registry.register("refusals", "Links and streams that were not carried", metrics.refusals.clone());
        metrics
    }

    pub fn count_refusal(&self, cause: &'static str) {
        self.refusals.get_or_create(&[("cause", cause)]).inc();
    }
}
