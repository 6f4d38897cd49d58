//! Test pings, the delivery log and redelivery.

use axum::{
    Json,
    extract::{Path, Query, State, rejection::QueryRejection},
};
use serde::Deserialize;
use serde_json::json;
use tabwire_common::refusal::{Cause, Refusal};

use super::{Answer, AppState, Named, invalid, page_size, test_timeout};
use crate::{
    app::App,
    event::{self, Event},
    outbox::{CHUNK, Delivery, Outcome, Redelivery},
    webhook,
};

/// The most attempts that one request looks through for those of an outcome.
const MAX_SEARCHED: usize = 10_000;

/// Other parameters pass, since a signed request has its `auth_*` here.
#[derive(Deserialize)]
pub struct Page {
    limit: Option<usize>,
    before: Option<i64>,
    outcome: Option<Filter>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Filter {
    Delivered,
    /// Whether or not it will be retried.
    Failed,
}

#[derive(Deserialize)]
pub struct Segments {
    delivery: String,
}

/// Sends one ping, even to a disabled endpoint. It is not retried and does not count towards disabling.
pub async fn test(State(app): AppState, Named(endpoint): Named) -> Answer {
    let ping = Event::about_endpoint(event::ENDPOINT_PING, json!({ "endpoint_id": endpoint.id }), app.now());
    let delivery = Delivery { id: ping.delivery_id(), attempts: 0, events: vec![ping] };
    let attempt = webhook::send(&app, &endpoint, &delivery, test_timeout(&app)).await.attempt;
    app.outbox.archive(&endpoint.id, &delivery, &attempt).await?;
    app.logged.notify_one();
    Ok(Json(json!(attempt)))
}

pub async fn list(State(app): AppState, Named(endpoint): Named, page: Result<Query<Page>, QueryRejection>) -> Answer {
    read_log(&app, &endpoint.id, page).await
}

pub async fn read_log(app: &App, log: &str, page: Result<Query<Page>, QueryRejection>) -> Answer {
    let Query(Page { limit, mut before, outcome }) = page.map_err(|rejection| invalid(rejection.body_text()))?;
    let limit = page_size(limit)?;
    let step = if outcome.is_some() { CHUNK as usize } else { limit + 1 };
    let mut attempts = Vec::new();
    'search: for _ in 0..MAX_SEARCHED / step {
        let rows = app.outbox.log(log, before, step).await?;
        let is_last = rows.len() < step;
        for (position, attempt) in rows {
            if attempts.len() == limit {
                break 'search;
            }
            before = Some(position);
            if outcome.is_none_or(|wanted| (wanted == Filter::Delivered) == (attempt.outcome == Outcome::Delivered)) {
                attempts.push(attempt);
            }
        }
        if is_last {
            before = None;
            break;
        }
    }
    Ok(Json(json!({ "deliveries": attempts, "next": before.map(|position| position.to_string()) })))
}

pub async fn redeliver(State(app): AppState, Named(endpoint): Named, Path(path): Path<Segments>) -> Answer {
    match app.outbox.redeliver(&endpoint.id, &path.delivery, app.now()).await? {
        Redelivery::Queued => app.wake(&endpoint.id),
        Redelivery::Unknown => {
            return Err(Cause::NotFound.because("this endpoint has no such delivery; it may have been pruned"));
        }
        Redelivery::BacklogFull => return Err(backlog_full(&app)),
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
        return Err(backlog_full(&app));
    }
    Ok(Json(json!({ "queued": queued })))
}

fn backlog_full(app: &App) -> Refusal {
    let limit = app.config().max_backlog;
    let message = format!("the endpoint's backlog is at webhooks.max_backlog ({limit}); try again once it drains");
    Cause::RateLimited.because(message)
}
