//! Prometheus metrics. They are labelled by app and never by endpoint, so the config bounds their number.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::queue::Outcome;

type Labels = Vec<(&'static str, String)>;

const OUTCOMES: [Outcome; 3] = [Outcome::Delivered, Outcome::Retrying, Outcome::Failed];

#[derive(Clone, Default)]
pub struct Metrics {
    webhooks: QueueFamilies,
    push: QueueFamilies,
    disabled: Family<Labels, Counter>,
    disabled_endpoints: Family<Labels, Gauge>,
    bytes: Family<Labels, Gauge>,
}

#[derive(Clone, Default)]
struct QueueFamilies {
    attempts: Family<Labels, Counter>,
    dropped: Family<Labels, Counter>,
    backlog: Family<Labels, Gauge>,
}

pub struct AppMetrics {
    pub webhooks: QueueMetrics,
    pub push: QueueMetrics,
    pub disabled: Counter,
    pub disabled_endpoints: Gauge,
    pub bytes: Gauge,
}

pub struct QueueMetrics {
    attempts: [Counter; 3],
    pub dropped: Counter,
    pub backlog: Gauge,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        let Self { webhooks, push, disabled, disabled_endpoints, bytes } = metrics.clone();
        registry.register("tabwire_outbox_bytes", "How much of webhooks.max_bytes is used", bytes);
        push.register(registry.sub_registry_with_prefix("tabwire_push"));
        let registry = registry.sub_registry_with_prefix("tabwire_webhook");
        webhooks.register(registry);
        registry.register("disabled", "Endpoints disabled automatically", disabled);
        registry.register("disabled_endpoints", "Endpoints that are disabled now", disabled_endpoints);
        metrics
    }

    /// Creates the app's series at zero, so that an alert sees their first rise.
    pub fn of(&self, app: &str) -> AppMetrics {
        AppMetrics {
            webhooks: self.webhooks.of(app),
            push: self.push.of(app),
            disabled: self.disabled.get_or_create_owned(&by_app(app)),
            disabled_endpoints: self.disabled_endpoints.get_or_create_owned(&by_app(app)),
            bytes: self.bytes.get_or_create_owned(&by_app(app)),
        }
    }

    pub fn forget(&self, app: &str) {
        self.webhooks.forget(app);
        self.push.forget(app);
        self.disabled.remove(&by_app(app));
        self.disabled_endpoints.remove(&by_app(app));
        self.bytes.remove(&by_app(app));
    }
}

impl QueueFamilies {
    fn register(self, registry: &mut Registry) {
        registry.register("attempts", "Delivery attempts, by outcome", self.attempts);
        registry.register("dropped", "Messages refused because a backlog was full", self.dropped);
        registry.register("backlog", "Messages that wait for delivery", self.backlog);
    }

    fn of(&self, app: &str) -> QueueMetrics {
        QueueMetrics {
            attempts: OUTCOMES.map(|outcome| self.attempts.get_or_create_owned(&by_outcome(app, outcome))),
            dropped: self.dropped.get_or_create_owned(&by_app(app)),
            backlog: self.backlog.get_or_create_owned(&by_app(app)),
        }
    }

    fn forget(&self, app: &str) {
        for outcome in OUTCOMES {
            self.attempts.remove(&by_outcome(app, outcome));
        }
        self.dropped.remove(&by_app(app));
        self.backlog.remove(&by_app(app));
    }
}

impl QueueMetrics {
    pub fn attempts(&self, outcome: Outcome) -> &Counter {
        &self.attempts[outcome as usize]
    }
}

fn by_app(app: &str) -> Labels {
    vec![("app", app.to_owned())]
}

fn by_outcome(app: &str, outcome: Outcome) -> Labels {
    vec![("app", app.to_owned()), ("outcome", outcome.name().to_owned())]
}
