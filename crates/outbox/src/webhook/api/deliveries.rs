//! Test pings, the delivery log and redelivery.

use axum::{
    Json,
    extract::{Path, State},
};
use serde::Deserialize;
use serde_json::json;
use tabwire_common::refusal::{Cause, Refusal};

use super::named::{AppState, Named};
use crate::{
    api::{Answer, PageQuery, read_log, test_timeout},
    queue::{CHUNK, Queues, Redelivery},
};

#[derive(Deserialize)]
pub struct Segments {
    delivery: String,
}

pub async fn test(State(app): AppState, Named(endpoint): Named) -> Answer {
    Ok(Json(json!(app.ping(&endpoint, test_timeout(&app.queues)).await?)))
}

pub async fn list(State(app): AppState, Named(endpoint): Named, page: PageQuery) -> Answer {
    read_log(&app.queues, &endpoint.id, page).await
}

pub async fn redeliver(State(app): AppState, Named(endpoint): Named, Path(path): Path<Segments>) -> Answer {
    match app.queues.store.redeliver(&endpoint.id, &path.delivery, app.queues.now()).await? {
        Redelivery::Queued => app.queues.wake(&endpoint.id),
        Redelivery::Unknown => {
            return Err(Cause::NotFound.because("this endpoint has no such delivery; it may have been pruned"));
        }
        Redelivery::BacklogFull => return Err(backlog_full(&app.queues)),
    }
    Ok(Json(json!({ "queued": 1 })))
}

pub async fn redeliver_failed(State(app): AppState, Named(endpoint): Named) -> Answer {
    // One time for all chunks, so that a delivery which fails again meanwhile is not taken twice.
    let now = app.queues.now();
    let failed = app.queues.store.status(&endpoint.id).await?.failed;
    let mut queued = 0;
    loop {
        let chunk = app.queues.store.redeliver_failed(&endpoint.id, now).await?;
        app.queues.wake(&endpoint.id);
        queued += chunk;
        if chunk < CHUNK {
            break;
        }
    }
    if queued == 0 && failed > 0 {
        return Err(backlog_full(&app.queues));
    }
    Ok(Json(json!({ "queued": queued })))
}

fn backlog_full(queues: &Queues) -> Refusal {
    let limit = queues.config().max_backlog;
    let message = format!("the endpoint's backlog is at webhooks.max_backlog ({limit}); try again once it drains");
    Cause::RateLimited.because(message)
}
