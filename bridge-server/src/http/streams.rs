//! `GET /app/{key}/sse`, and the POSTs that act on what it opened.

use std::sync::Arc;

use axum::{
    Extension, Json,
    body::Body,
    extract::{RawQuery, State},
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
    routing::{MethodRouter, post},
};
use tabwire_protocol::link;

use super::{SharedConnection, read_body, status, takeover::Takeover, visit::Visit};
use crate::{
    app::{Action, Post},
    bridge::Bridge,
    refusal::{Cause, Refusal},
    shard::Handle,
    transport::{EVENT_STREAM, refused_stream},
};

/// Asks caches, compressors and nginx to pass the bytes on as they come.
const UNBUFFERED: [(&str, &str); 3] = [
    ("cache-control", "no-cache, no-store, no-transform"),
    ("x-accel-buffering", "no"),
    ("x-content-type-options", "nosniff"),
];

pub async fn open(
    State(bridge): State<Arc<Bridge>>,
    Extension(Visit { app, viewer }): Extension<Visit>,
    shared: Option<Extension<SharedConnection>>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> Response {
    let text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let budget = app.opener.budget(shared.map(|Extension(SharedConnection(number))| number));
    let opened = async {
        if bridge.config().link && text("accept").is_some_and(|accept| link::is_offered(&accept)) {
            let heartbeat = app.settings().rules.heartbeat_seconds;
            let headers = [(link::HEADER, link::VERSION.to_string()), (link::HEARTBEAT_HEADER, heartbeat.to_string())];
            return Ok((headers, event_stream(app.opener.link(budget)?)).into_response());
        }
        let query = query.unwrap_or_default();
        app.opener.stream(&query, text("last-event-id").as_deref(), &viewer, budget).await.map(event_stream)
    };
    opened.await.unwrap_or_else(|refusal| refusal_response(&refusal))
}

pub fn refusal_response(refusal: &Refusal) -> Response {
    let (code, content_type, body) = refused_stream(refusal);
    (status(code), UNBUFFERED, [(header::CONTENT_TYPE, content_type)], body).into_response()
}

pub fn event_stream(connection: Handle) -> Response {
    (UNBUFFERED, [(header::CONTENT_TYPE, EVENT_STREAM)], Extension(Takeover::by(connection))).into_response()
}

/// The body is JSON whatever its content type, so that a page can send `text/plain` and spare a preflight.
pub fn action(action: Action) -> MethodRouter<Arc<Bridge>> {
    post(async move |Extension(Visit { app, viewer }): Extension<Visit>, body: Body| {
        let body = String::from_utf8(read_body(body, &app.settings().limits).await?.into());
        let body = body.map_err(|_| Cause::BadRequest.because("the body is not UTF-8"))?;
        Ok::<_, Refusal>(match app.posts.clone().post(Post { action, viewer, body }).await {
            Ok(answer) => Json(answer).into_response(),
            // The app has recorded it, so the guard is not shown it.
            Err(refusal) => (status(refusal.cause.status()), Json(refusal)).into_response(),
        })
    })
}
