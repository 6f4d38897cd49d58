//! The demo's page, and what it asks of the server.

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::Body,
    extract::State,
    http::{HeaderMap, header::CONTENT_TYPE},
    response::Redirect,
    routing::{get, post},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tabwire_bridge::{Bridge, Limits, http::read_body};
use tabwire_common::{
    json,
    refusal::{Cause, Result},
};
use tokio::sync::Semaphore;

use super::{PlainApp, event};
use crate::assets;

const MESSAGE_CHARACTERS: usize = 500;
const MESSAGES_PER_SECOND: usize = 10;
/// Room for a message whose every character is escaped.
const BODY_BYTES: usize = 8192;

#[derive(Clone)]
struct Demo {
    bridge: Arc<Bridge>,
    plain_app: PlainApp,
    /// Each message holds a permit for a second.
    rate: Arc<Semaphore>,
}

pub fn router(bridge: Arc<Bridge>, plain_app: PlainApp) -> Router {
    Router::new()
        .route("/", get(assets::to_demo))
        .route("/demo", get(assets::to_demo))
        .route("/demo/", get(assets::file))
        .route("/demo/{*file}", get(assets::file))
        .route("/demo/app.json", get(app))
        .route("/demo/messages", post(publish))
        // The plain app's ports change with each start, and a page may outlast one.
        .route("/demo/direct", get(Redirect::temporary(&plain_app.direct)))
        .route("/demo/proxied", get(Redirect::temporary(&plain_app.proxied)))
        .with_state(Demo { bridge, plain_app, rate: Arc::new(Semaphore::new(MESSAGES_PER_SECOND)) })
}

async fn app(State(demo): State<Demo>) -> Result<Json<Value>> {
    let settings = demo.bridge.first_app()?.settings();
    Ok(Json(json!({ "id": settings.config.id, "key": settings.config.key, "plain_app": demo.plain_app })))
}

/// Publishes what a visitor has typed. It takes no token, so it reaches one channel and is limited.
async fn publish(State(demo): State<Demo>, headers: HeaderMap, body: Body) -> Result<Json<Value>> {
    #[derive(Deserialize)]
    struct Message {
        text: String,
    }
    // Another site's page cannot send this type without a preflight, which is never granted.
    if headers.get(CONTENT_TYPE).is_none_or(|kind| kind != "application/json") {
        return Err(Cause::BadRequest.because("Content-Type must be application/json"));
    }
    let body = read_body(body, &Limits { body_bytes: BODY_BYTES, ..Limits::default() }).await?;
    let Message { text } = json::parse("the body", body)?;
    if text.chars().count() > MESSAGE_CHARACTERS {
        return Err(Cause::TooLarge.because(format!("a message has {MESSAGE_CHARACTERS} characters at most")));
    }
    let Ok(permit) = demo.rate.try_acquire_owned() else {
        return Err(Cause::RateLimited.because(format!("the demo takes {MESSAGES_PER_SECOND} messages a second")));
    };
    tokio::spawn(async move {
        tokio::time::sleep(Duration::from_secs(1)).await;
        drop(permit);
    });
    demo.bridge.first_app()?.publish(vec![event("demo", "message", text)]).await?;
    Ok(Json(json!({})))
}
