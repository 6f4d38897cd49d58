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
use tabwire_bridge::{Limits, http::read_body};
use tabwire_common::{
    json,
    refusal::{Cause, Refusal, Result},
};

use crate::node::Node;

const REPORT_BYTES: usize = 1024;

/// The body is JSON whatever its content type, so that a gateway on another origin needs no preflight.
pub async fn report(State(node): State<Arc<Node>>, body: Body) -> impl IntoResponse {
    let answer = async {
        let limits = Limits { body_bytes: REPORT_BYTES, ..node.config().limits };
        let body = read_body(body, &limits).await.map_err(|refusal| match refusal.cause {
            Cause::TooLarge => Cause::TooLarge.because(format!("a report has {REPORT_BYTES} bytes at most")),
            _ => refusal,
        })?;
        node.fleet.add(&json::parse("the report", body)?);
        Ok::<_, Refusal>(Json(json!({ "enabled": node.allows_gateways() })))
    };
    ([(ACCESS_CONTROL_ALLOW_ORIGIN, "*")], answer.await)
}

pub async fn show(State(node): State<Arc<Node>>) -> Json<Value> {
    Json(json!({
        "enabled": node.allows_gateways(),
        "locked": !node.config().gateways,
        "last_minute": node.fleet.last_minute(),
        "totals": node.fleet.totals(),
    }))
}

pub async fn switch(State(node): State<Arc<Node>>, body: Bytes) -> Result<Json<Value>> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Request {
        enabled: bool,
    }
    let Request { enabled } = json::parse("the body", body)?;
    node.allow_gateways(enabled).await?;
    Ok(show(State(node)).await)
}
