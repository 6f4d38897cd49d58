//! `GET /connections` and `POST /users/{id}/terminate_connections`.

use axum::{
    Extension, Json,
    response::{IntoResponse, Response},
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use super::{Caller, Params};
use crate::{model::Signal, refusal::Result};

/// Reverb has this route, and Pusher does not.
pub async fn connections(Extension(Caller { app, .. }): Extension<Caller>) -> Result<Response> {
    Ok(Json(json!({ "connections": app.peers.count_streams().await? })).into_response())
}

pub async fn terminate(Extension(Caller { app, .. }): Extension<Caller>, params: Params) -> Result<Response> {
    const ESCAPED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'@');
    let user = params.get("user");
    app.log.signal(Signal::Terminate(user.into())).await?;
    match app.relay.as_ref().and_then(|relay| relay.api.as_ref()) {
        Some(upstream) => {
            upstream
                .post(&format!("users/{}/terminate_connections", utf8_percent_encode(user, ESCAPED)), "{}".into())
                .await
        }
        None => Ok(Json(json!({})).into_response()),
    }
}
