//! What the console shows of Web Push: devices, their deliveries, and a test.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Path, Query, State, rejection::QueryRejection},
    routing::{delete, get, post},
};
use serde::Deserialize;
use serde_json::json;

use super::{audience::Audience, content::Notification, delivery::PushServices, device::Record, service::Service};
use crate::{
    api::{Answer, Input, PageQuery, finish, page_size, read_log, test_timeout},
    error::invalid,
    queue::PUSH_LOG,
};

type AppState = State<Arc<PushServices>>;

const INTERESTS_SHOWN: usize = 20;

#[derive(Deserialize)]
struct Search {
    user: Option<String>,
    interest: Option<String>,
    limit: Option<usize>,
    #[serde(default)]
    after: String,
}

pub fn router(state: Arc<PushServices>) -> Router {
    let routes = Router::new()
        .route("/", get(summary))
        .route("/devices", get(list))
        .route("/devices/{device}", delete(remove))
        .route("/devices/{device}/test", post(test))
        .route("/deliveries", get(deliveries));
    finish(routes.with_state(state))
}

async fn summary(State(app): AppState) -> Answer {
    let Ok(push) = app.push() else { return Ok(Json(json!({ "enabled": false }))) };
    let anonymous_devices = push.devices.count_anonymous().await?;
    let survey = app.queues.store.survey(Service::ALL.map(Service::queue).into()).await?;
    Ok(Json(json!({
        "enabled": true,
        "subject": push.config.subject,
        "public_key": push.public_key().await?,
        "devices": anonymous_devices + push.devices.count_with_user().await?,
        "anonymous_devices": anonymous_devices,
        "backlog": survey.work.iter().map(|work| work.backlog).sum::<i64>(),
    })))
}

async fn list(State(app): AppState, search: Result<Query<Search>, QueryRejection>) -> Answer {
    let push = app.push()?;
    let Query(search) = search.map_err(|rejection| invalid(rejection.body_text()))?;
    let limit = page_size(search.limit)?;
    let is_given = |text: &String| !text.is_empty();
    let audience = match (search.user.filter(is_given), search.interest.filter(is_given)) {
        (Some(_), Some(_)) => return Err(invalid("give user or interest, not both")),
        (Some(user), None) => Audience::user(user)?,
        (None, Some(interest)) => Audience::interest(interest)?,
        (None, None) => Audience::Everyone,
    };
    let ids = push.devices.members(&audience, &search.after, limit + 1).await?;
    let mut devices = Vec::new();
    for id in ids.iter().take(limit) {
        let Some((Record { device, interests }, _)) = push.devices.read(id, |_| Ok(())).await? else { continue };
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
    app.push()?.devices.delete(&id).await?;
    Ok(Json(json!({ "id": id, "deleted": true })))
}

async fn test(State(app): AppState, Path(id): Path<String>, Input(mut shown): Input<Notification>) -> Answer {
    shown.title.get_or_insert_with(|| "Test from Tabwire".into());
    let attempt = app.test(&id, shown, test_timeout(&app.queues)).await?;
    Ok(Json(json!(attempt)))
}

async fn deliveries(State(app): AppState, page: PageQuery) -> Answer {
    app.push()?;
    read_log(&app.queues, PUSH_LOG, page).await
}
