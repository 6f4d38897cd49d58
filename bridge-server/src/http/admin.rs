//! `/admin/apps`.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::Bytes,
    extract::{Path, State},
    http::StatusCode,
    routing::{get, post},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    admin::{Credential, Definition, Document},
    bridge::{Bridge, Listing, Source},
    config::Config,
    json,
    refusal::{Cause, Result},
};

/// These routes check nothing of their caller, and do not limit its body: the node guards them.
pub fn admin_router(bridge: Arc<Bridge>) -> Router {
    Router::new()
        .route("/admin/apps", get(list).post(create))
        .route("/admin/apps/{id}", get(show).patch(edit).delete(delete))
        .route("/admin/apps/{id}/rotate", post(rotate))
        .with_state(bridge)
}

async fn list(State(bridge): State<Arc<Bridge>>) -> Json<Value> {
    Json(json!({ "apps": bridge.directory().listings().iter().map(summary).collect::<Value>() }))
}

/// With the app's settings, secrets included, unless they are in the config file.
async fn show(State(bridge): State<Arc<Bridge>>, Path(id): Path<String>) -> Result<Json<Value>> {
    let listing = bridge.directory().with_id(&id)?.clone();
    match listing.source {
        Source::File => Ok(Json(summary(&listing))),
        Source::Api => describe(&bridge, &id, bridge.document().await?.apps.remove(&id)),
    }
}

async fn create(State(bridge): State<Arc<Bridge>>, body: Bytes) -> Result<(StatusCode, Json<Value>)> {
    let given: Definition = if body.is_empty() { Definition::new() } else { json::parse("the body", body)? };
    let created = change(&bridge, move |document, config| document.create_app(&given, config)).await?;
    Ok((StatusCode::CREATED, created))
}

async fn edit(State(bridge): State<Arc<Bridge>>, Path(id): Path<String>, body: Bytes) -> Result<Json<Value>> {
    let changes: Definition = json::parse("the body", body)?;
    change(&bridge, move |document, config| document.edit_app(&id, &changes, config).map(|()| id.clone())).await
}

async fn rotate(State(bridge): State<Arc<Bridge>>, Path(id): Path<String>, body: Bytes) -> Result<Json<Value>> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Request {
        credential: Credential,
    }
    let Request { credential } = json::parse("the body", body)?;
    change(&bridge, move |document, config| document.rotate(&id, credential, config).map(|()| id.clone())).await
}

async fn delete(State(bridge): State<Arc<Bridge>>, Path(id): Path<String>) -> Result<StatusCode> {
    let app = id.clone();
    bridge.change(move |document, config| document.delete_app(&id, config)).await?;
    tracing::info!(app, "the admin API deleted an app");
    Ok(StatusCode::NO_CONTENT)
}

/// `edit` gives the id of the app to answer with.
async fn change(
    bridge: &Arc<Bridge>,
    edit: impl Fn(&mut Document, &Config) -> Result<String> + Send + Sync + 'static,
) -> Result<Json<Value>> {
    let changed = bridge.change(move |document, config| {
        let id = edit(document, config)?;
        Ok((document.apps.get(&id).cloned(), id))
    });
    let (definition, id) = changed.await?;
    tracing::info!(app = id, "the admin API saved an app");
    describe(bridge, &id, definition)
}

fn describe(bridge: &Bridge, id: &str, definition: Option<Definition>) -> Result<Json<Value>> {
    let definition = definition.ok_or_else(|| Cause::NotFound.because(format!("app {id} has just been deleted")))?;
    let mut answer = summary(bridge.directory().with_id(id)?);
    for (key, value) in definition {
        answer[key] = value;
    }
    Ok(Json(answer))
}

fn summary(listing: &Listing) -> Value {
    json!({
        "id": listing.config.id,
        "key": listing.config.key,
        "source": listing.source,
        "running": listing.app.is_ok(),
        "problem": listing.app.as_ref().err(),
    })
}
