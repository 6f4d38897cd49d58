//! What the links report. No label takes its value from a client.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use super::reason::Reason;

#[derive(Clone, Default)]
pub struct Metrics {
    pub links: Gauge,
    pub streams: Gauge,
    pub tickets: Gauge,
    pub buffered_bytes: Gauge,
    pub resumes: Counter,
    pub expiries: Counter,
    refusals: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        let gauges = [
            ("links", "Links, connected or waiting to resume", &metrics.links),
            ("streams", "Streams that are carried, or have a ticket", &metrics.streams),
            ("tickets", "Tickets that no link has claimed yet", &metrics.tickets),
            ("buffered_bytes", "Bytes that links keep until they are acknowledged", &metrics.buffered_bytes),
        ];
        for (name, help, gauge) in gauges {
            registry.register(name, help, gauge.clone());
        }
        registry.register("resumes", "Links that went on with a new connection", metrics.resumes.clone());
        registry.register("expiries", "Streams whose browser did not come back in time", metrics.expiries.clone());
        registry.register("refusals", "Links and streams that were not carried", metrics.refusals.clone());
        metrics
    }

    pub fn count_refusal(&self, reason: Reason) {
        self.refusals.get_or_create(&[("cause", reason.label())]).inc();
    }
}
