//! `POST /fleet`, where gateways report, and `/admin/fleet`, where operators read the sums and work the switch.

use std::sync::Arc;

use axum::{
    Json,
    body::{Body, Bytes},
    extract::State,
    http::header::ACCESS_CONTROL_ALLOW_ORIGIN,
    response::IntoResponse,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    bridge::Bridge,
    config::Limits,
    http::read_body,
    json,
    refusal::{Cause, Refusal, Result},
};

const REPORT_BYTES: usize = 1024;

/// The body is JSON whatever its content type, so that a gateway on another origin needs no preflight.
pub async fn report(State(bridge): State<Arc<Bridge>>, body: Body) -> impl IntoResponse {
    let answer = async {
        let limits = Limits { body_bytes: REPORT_BYTES, ..bridge.config().limits };
        let body = read_body(body, &limits).await.map_err(|refusal| match refusal.cause {
            Cause::TooLarge => Cause::TooLarge.because(format!("a report has {REPORT_BYTES} bytes at most")),
            _ => refusal,
        })?;
        bridge.fleet.add(&json::parse("the report", body)?);
        Ok::<_, Refusal>(Json(json!({ "enabled": bridge.fleet.is_enabled() })))
    };
    ([(ACCESS_CONTROL_ALLOW_ORIGIN, "*")], answer.await)
}

pub async fn show(State(bridge): State<Arc<Bridge>>) -> Json<Value> {
    Json(json!({
        "enabled": bridge.fleet.is_enabled(),
        "locked": !bridge.config().gateways,
        "last_minute": bridge.fleet.census(),
        "totals": bridge.fleet.totals(),
    }))
}

pub async fn switch(State(bridge): State<Arc<Bridge>>, body: Bytes) -> Result<Json<Value>> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Request {
        enabled: bool,
    }
    let Request { enabled } = json::parse("the body", body)?;
    let switched = bridge.change(move |document, config| {
        if enabled && !config.gateways {
            return Err(Cause::Conflict.because("the config file has gateways = false; change it there, and reload"));
        }
        document.gateways = enabled;
        Ok(())
    });
    switched.await?;
    Ok(show(State(bridge)).await)
}
