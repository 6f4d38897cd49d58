//! Health, readiness and metrics.

use std::sync::{Arc, atomic::Ordering};

use axum::{
    extract::{Query, State},
    http::{HeaderMap, header},
    response::IntoResponse,
};
use prometheus_client::encoding::{prometheus_text, text};
use serde::Deserialize;
use tabwire_bridge::bearer;
use tabwire_common::refusal::{Cause, Result};

use crate::node::Node;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";

pub async fn health() -> &'static str {
    "ok\n"
}

#[derive(Deserialize)]
pub struct Scope {
    app: Option<String>,
}

/// Of the node, or with `?app=ID` of one app.
pub async fn readiness(State(node): State<Arc<Node>>, Query(Scope { app }): Query<Scope>) -> Result<String> {
    if node.is_stopping.load(Ordering::Relaxed) {
        return Err(Cause::Unavailable.because("it is stopping"));
    }
    let problems = match (&node.bridge, app.filter(|id| !id.is_empty())) {
        (Some(bridge), None) => bridge.ready()?,
        (Some(bridge), Some(id)) => bridge.app_ready(&id).map(|()| Vec::new())?,
        (None, None) => Vec::new(),
        (None, Some(id)) => return Err(Cause::NotFound.because(format!("no app has the id {id:?}"))),
    };
    Ok(problems.iter().fold("ready\n".into(), |text, problem| format!("{text}{problem}\n")))
}

/// A token, not an address, guards it: behind a proxy every request comes from loopback.
pub async fn metrics(State(node): State<Arc<Node>>, headers: HeaderMap) -> Result<impl IntoResponse> {
    if !node.config().metrics_token.as_ref().zip(bearer(&headers)).is_some_and(|(token, given)| token.matches(given)) {
        return Err(Cause::Forbidden.because("set metrics_token, and send it as Authorization: Bearer"));
    }
    let accept = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
    let is_open_metrics = accept.is_some_and(|accept| accept.contains("application/openmetrics-text"));
    // With thousands of apps, encoding would hold up the streams that share this thread.
    let encoded = tokio::task::spawn_blocking(move || {
        node.fleet.update_gauges();
        let mut body = String::new();
        match is_open_metrics {
            true => text::encode(&mut body, &node.registry).map(|()| ([(header::CONTENT_TYPE, OPEN_METRICS)], body)),
            false => prometheus_text::encode(&mut body, &node.registry)
                .map(|()| ([(header::CONTENT_TYPE, PROMETHEUS)], body)),
        }
    });
    Ok(encoded.await.expect("encoding does not panic").expect("a String takes any write"))
}
