//! Prometheus metrics. They are labelled by app and never by endpoint, so the config bounds their number.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::outbox::Outcome;

type Labels = Vec<(&'static str, String)>;

#[derive(Clone, Default)]
pub struct Metrics {
    attempts: Family<Labels, Counter>,
    dropped: Family<Labels, Counter>,
    disabled: Family<Labels, Counter>,
    backlog: Family<Labels, Gauge>,
    disabled_endpoints: Family<Labels, Gauge>,
}

pub struct AppMetrics {
    delivered: Counter,
    retrying: Counter,
    failed: Counter,
    pub dropped: Counter,
    pub disabled: Counter,
    pub backlog: Gauge,
    pub disabled_endpoints: Gauge,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        let Self { attempts, dropped, disabled, backlog, disabled_endpoints } = metrics.clone();
        let registry = registry.sub_registry_with_prefix("tabwire_webhook");
        registry.register("attempts", "Delivery attempts, by outcome", attempts);
        registry.register("dropped", "Events dropped because a backlog was full", dropped);
        registry.register("disabled", "Endpoints disabled automatically", disabled);
        registry.register("backlog", "Events that wait for delivery, over all endpoints", backlog);
        registry.register("disabled_endpoints", "Endpoints that are disabled now", disabled_endpoints);
        metrics
    }

    /// Creates the app's series at zero, so that an alert sees their first rise.
    pub fn of(&self, app_id: &str) -> AppMetrics {
        let app = vec![("app", app_id.to_owned())];
        let attempts = |outcome: Outcome| {
            let labels = vec![("app", app_id.to_owned()), ("outcome", outcome.name().to_owned())];
            self.attempts.get_or_create(&labels).clone()
        };
        AppMetrics {
            delivered: attempts(Outcome::Delivered),
            retrying: attempts(Outcome::Retrying),
            failed: attempts(Outcome::Failed),
            dropped: self.dropped.get_or_create(&app).clone(),
            disabled: self.disabled.get_or_create(&app).clone(),
            backlog: self.backlog.get_or_create(&app).clone(),
            disabled_endpoints: self.disabled_endpoints.get_or_create(&app).clone(),
        }
    }
}

impl AppMetrics {
    pub fn attempts(&self, outcome: Outcome) -> &Counter {
        match outcome {
            Outcome::Delivered => &self.delivered,
            Outcome::Retrying => &self.retrying,
            Outcome::Failed => &self.failed,
        }
    }
}
