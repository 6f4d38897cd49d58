//! Names the metrics of a node.

use prometheus_client::registry::{Metric, Registry};

/// Registers `tabwire_{name}`, and gives the metric back.
pub fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(format!("tabwire_{name}"), help, metric.clone());
    metric
}
