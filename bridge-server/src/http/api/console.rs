//! What the console and the command line need beyond Pusher's API.

use axum::{Extension, Json, body::Bytes, response::Response};
use serde::Deserialize;
use serde_json::{Value, json};
use tabwire_protocol::channel::ChannelName;

use super::{Caller, Params};
use crate::{
    http::event_stream,
    json,
    model::SocketId,
    refusal::{Cause, Result},
};

pub async fn stats(Extension(Caller { app, .. }): Extension<Caller>) -> Json<Value> {
    Json(app.stats())
}

pub async fn tail(Extension(Caller { app, .. }): Extension<Caller>, params: Params) -> Result<Response> {
    app.opener.tap(params.get("prefix").into()).map(event_stream)
}

/// Signs as the app's own server would, so that the console's tester can join any channel.
pub async fn authorize(Extension(Caller { app, .. }): Extension<Caller>, body: Bytes) -> Result<Json<Value>> {
    #[derive(Deserialize)]
    struct Request {
        socket_id: SocketId,
        channel: Option<ChannelName>,
        channel_data: Option<String>,
        user_data: Option<String>,
    }
    let Request { socket_id, channel, channel_data, user_data } = json::parse("the body", body)?;
    let auth = match (channel, user_data) {
        (Some(channel), None) => app.settings().signer.channel_auth(socket_id, &channel, channel_data.as_deref()),
        (None, Some(user_data)) => app.settings().signer.user_auth(socket_id, &user_data),
        _ => return Err(Cause::BadRequest.because("give either channel or user_data")),
    };
    Ok(Json(json!({ "auth": auth })))
}
