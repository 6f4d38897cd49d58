//! Health, readiness and metrics.

use std::sync::Arc;

use axum::{
    extract::State,
    http::{HeaderMap, header::CONTENT_TYPE},
    response::IntoResponse,
};

use crate::{
    auth::bearer,
    bridge::Bridge,
    refusal::{Cause, Result},
};

pub async fn health() -> &'static str {
    "ok\n"
}

pub async fn readiness(State(bridge): State<Arc<Bridge>>) -> Result<&'static str> {
    bridge.ready().map(|()| "ready\n")
}

/// A token, not an address, guards it: behind a proxy every request comes from loopback.
pub async fn metrics(State(bridge): State<Arc<Bridge>>, headers: HeaderMap) -> Result<impl IntoResponse> {
    if !bridge.config().metrics_token.as_ref().zip(bearer(&headers)).is_some_and(|(token, given)| token.matches(given))
    {
        return Err(Cause::Forbidden.because("set metrics_token, and send it as Authorization: Bearer"));
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &bridge.registry).expect("a String takes any write");
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
