//! Test pings, the delivery log and redelivery.

use std::time::Duration;

use axum::{
    Json,
    extract::{Path, Query, State, rejection::QueryRejection},
};
use serde::Deserialize;
use serde_json::json;

use super::{Answer, AppState, Named, Refusal};
use crate::{
    event::{self, Event},
    outbox::{CHUNK, Delivery, Redelivery},
};

/// The caller waits for a ping, and must have its answer before the bridge's own limit on a request.
const MAX_PING_TIME: Duration = Duration::from_secs(8);
const DEFAULT_PAGE: usize = 50;
const MAX_PAGE: usize = 200;

/// Other parameters pass, since a signed request has its `auth_*` here.
#[derive(Deserialize)]
pub struct Page {
    limit: Option<usize>,
    before: Option<i64>,
}

#[derive(Deserialize)]
pub struct Segments {
    delivery: String,
}

/// Sends one ping, even to a disabled endpoint. It is not retried and does not count towards disabling.
pub async fn test(State(app): AppState, Named(endpoint): Named) -> Answer {
    let ping = Event::about_endpoint(event::ENDPOINT_PING, json!({ "endpoint_id": endpoint.id }), app.now());
    let delivery = Delivery { id: ping.delivery_id(), attempts: 0, events: vec![ping] };
    let attempt = app.attempt(&endpoint, &delivery, app.config.timeout().min(MAX_PING_TIME)).await;
    app.outbox.archive(&endpoint.id, &delivery, &attempt).await?;
    Ok(Json(json!(attempt)))
}

pub async fn list(State(app): AppState, Named(endpoint): Named, page: Result<Query<Page>, QueryRejection>) -> Answer {
    let Query(page) = page.map_err(|rejection| rejection.body_text())?;
    let limit = page.limit.unwrap_or(DEFAULT_PAGE);
    if !(1..=MAX_PAGE).contains(&limit) {
        return Err(format!("limit must be from 1 to {MAX_PAGE}, not {limit}").into());
    }
    let log = app.outbox.log(&endpoint.id, page.before, limit + 1).await?;
    let next = (log.len() > limit).then(|| log[limit - 1].0.to_string());
    let attempts: Vec<_> = log.iter().take(limit).map(|(_, attempt)| attempt).collect();
    Ok(Json(json!({ "deliveries": attempts, "next": next })))
}

pub async fn redeliver(State(app): AppState, Named(endpoint): Named, Path(path): Path<Segments>) -> Answer {
    match app.outbox.redeliver(&endpoint.id, &path.delivery, app.now()).await? {
        Redelivery::Queued => app.wake(&endpoint.id),
        Redelivery::Unknown => return Err(Refusal::no_delivery()),
        Redelivery::BacklogFull => return Err(Refusal::backlog_full(app.config.max_backlog)),
    }
    Ok(Json(json!({ "queued": 1 })))
}

pub async fn redeliver_failed(State(app): AppState, Named(endpoint): Named) -> Answer {
    // One time for all chunks, so that a delivery which fails again meanwhile is not taken twice.
    let now = app.now();
    let failed = app.outbox.status(&endpoint.id).await?.failed;
    let mut queued = 0;
    loop {
        let chunk = app.outbox.redeliver_failed(&endpoint.id, now).await?;
        app.wake(&endpoint.id);
        queued += chunk;
        if chunk < CHUNK {
            break;
        }
    }
    if queued == 0 && failed > 0 {
        return Err(Refusal::backlog_full(app.config.max_backlog));
    }
    Ok(Json(json!({ "queued": queued })))
}
