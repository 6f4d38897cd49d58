//! What the console shows of Web Push: devices, their deliveries, and a test.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Path, Query, State, rejection::QueryRejection},
    routing::{delete, get, post},
};
use serde::Deserialize;
use serde_json::json;

use super::{Answer, AppState, Input, deliveries, invalid, page_size, test_timeout};
use crate::{
    app::App,
    outbox::PUSH_LOG,
    push::{Audience, Notification, Push},
};

const INTERESTS_SHOWN: usize = 20;

#[derive(Deserialize)]
struct Search {
    user: Option<String>,
    interest: Option<String>,
    limit: Option<usize>,
    #[serde(default)]
    after: String,
}

pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/", get(summary))
        .route("/devices", get(list))
        .route("/devices/{device}", delete(remove))
        .route("/devices/{device}/test", post(test))
        .route("/deliveries", get(deliveries))
}

async fn summary(State(app): AppState) -> Answer {
    let Ok(push) = Push::of(app.clone()) else { return Ok(Json(json!({ "enabled": false }))) };
    let counts = push.counts().await?;
    Ok(Json(json!({
        "enabled": true,
        "subject": push.config().subject,
        "public_key": push.public_key().await?,
        "devices": counts.devices,
        "anonymous_devices": counts.anonymous_devices,
        "backlog": counts.backlog,
    })))
}

async fn list(State(app): AppState, search: Result<Query<Search>, QueryRejection>) -> Answer {
    let push = Push::of(app)?;
    let Query(search) = search.map_err(|rejection| invalid(rejection.body_text()))?;
    let limit = page_size(search.limit)?;
    let is_given = |text: &String| !text.is_empty();
    let audience = match (search.user.filter(is_given), search.interest.filter(is_given)) {
        (Some(_), Some(_)) => return Err(invalid("give user or interest, not both")),
        (Some(user), None) => Audience::user(user)?,
        (None, Some(interest)) => Audience::interest(interest)?,
        (None, None) => Audience::Everyone,
    };
    let ids = push.members(&audience, &search.after, limit + 1).await?;
    let mut devices = Vec::new();
    for id in ids.iter().take(limit) {
        let Some((device, interests)) = push.load(id).await? else { continue };
        // The endpoint's path stays out: with the keys, it lets anyone reach the device.
        devices.push(json!({
            "id": id,
            "service": device.subscription.endpoint.host_str(),
            "user": device.user,
            "interests": interests.iter().take(INTERESTS_SHOWN).collect::<Vec<_>>(),
            "interest_count": interests.len(),
            "created_at": device.created_at,
        }));
    }
    Ok(Json(json!({ "devices": devices, "next": (ids.len() > limit).then(|| &ids[limit - 1]) })))
}

async fn remove(State(app): AppState, Path(id): Path<String>) -> Answer {
    Push::of(app)?.delete_device(&id).await?;
    Ok(Json(json!({ "id": id, "deleted": true })))
}

async fn test(State(app): AppState, Path(id): Path<String>, Input(mut shown): Input<Notification>) -> Answer {
    shown.title.get_or_insert_with(|| "Test from Tabwire".into());
    let attempt = Push::of(app.clone())?.test(&id, shown, test_timeout(&app)).await?;
    Ok(Json(json!(attempt)))
}

async fn deliveries(State(app): AppState, page: Result<Query<deliveries::Page>, QueryRejection>) -> Answer {
    Push::of(app.clone())?;
    deliveries::read_log(&app, PUSH_LOG, page).await
}
