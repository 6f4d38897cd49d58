//! Create, list, edit and delete endpoints, and rotate their secrets.

use std::{collections::BTreeMap, time::Duration};

use axum::{Json, extract::State};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use tabwire_common::refusal::Refusal;

use super::{Answer, AppState, Input, Named, invalid, no_endpoint};
use crate::{
    app::App,
    directory::Directory,
    endpoint::{Endpoint, Format, Reason},
    filter,
    headers::Headers,
    target,
};

const MAX_DESCRIPTION_CHARS: usize = 200;
const DEFAULT_OVERLAP_SECONDS: u64 = 24 * 60 * 60;
const MAX_OVERLAP_SECONDS: u64 = 7 * 24 * 60 * 60;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Creation {
    url: String,
    format: Format,
    events: Option<Vec<String>>,
    channels: Option<Vec<String>>,
    description: Option<String>,
    headers: Option<BTreeMap<String, String>>,
}

/// A field that is absent keeps its value.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    url: Option<String>,
    format: Option<Format>,
    #[serde(default, deserialize_with = "null_resets")]
    events: Option<Vec<String>>,
    #[serde(default, deserialize_with = "null_resets")]
    channels: Option<Vec<String>>,
    #[serde(default, deserialize_with = "null_resets")]
    description: Option<String>,
    #[serde(default, deserialize_with = "null_resets")]
    headers: Option<BTreeMap<String, String>>,
    enabled: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rotation {
    overlap_seconds: Option<u64>,
}

pub async fn list(State(app): AppState) -> Answer {
    let endpoints = app.endpoints().await?;
    let views = futures::future::try_join_all(endpoints.iter().map(|endpoint| view(&app, endpoint))).await?;
    Ok(Json(json!({ "endpoints": views })))
}

pub async fn show(State(app): AppState, Named(endpoint): Named) -> Answer {
    view(&app, &endpoint).await.map(Json)
}

pub async fn create(State(app): AppState, Input(input): Input<Creation>) -> Answer {
    let url = target::admit(&input.url, app.config().allow_private_targets).await.map_err(invalid)?;
    let endpoint = Endpoint {
        events: filter::events(input.events.unwrap_or_default(), input.format).map_err(invalid)?,
        channels: filter::channels(input.channels.unwrap_or_default()).map_err(invalid)?,
        description: description(input.description.unwrap_or_default()).map_err(invalid)?,
        headers: Headers::parse(input.headers.unwrap_or_default()).map_err(invalid)?,
        ..Endpoint::new(url, input.format, app.now())
    };
    if !app.create(&endpoint).await? {
        let limit = app.config().max_endpoints;
        return Err(invalid(format!("this app is at webhooks.max_endpoints ({limit}); delete an endpoint first")));
    }
    tracing::info!(app = app.id, endpoint = endpoint.id, "webhook endpoint created");
    Directory::propagate(&*app.outbox).await;
    view_with_secret(&app, &endpoint).await
}

pub async fn edit(State(app): AppState, Named(endpoint): Named, Input(input): Input<Edit>) -> Answer {
    if input.format.is_some_and(|format| format != endpoint.format) {
        return Err(invalid("format cannot change; create another endpoint"));
    }
    let url = match input.url {
        Some(url) => Some(target::admit(&url, app.config().allow_private_targets).await.map_err(invalid)?),
        None => None,
    };
    let events = input.events.map(|events| filter::events(events, endpoint.format)).transpose().map_err(invalid)?;
    let channels = input.channels.map(filter::channels).transpose().map_err(invalid)?;
    let description = input.description.map(description).transpose().map_err(invalid)?;
    let headers = input.headers.map(Headers::parse).transpose().map_err(invalid)?;

    let edit = |endpoint: &mut Endpoint| {
        assign(&mut endpoint.url, &url);
        assign(&mut endpoint.events, &events);
        assign(&mut endpoint.channels, &channels);
        assign(&mut endpoint.description, &description);
        assign(&mut endpoint.headers, &headers);
        match input.enabled {
            Some(true) => endpoint.enable(app.now()),
            Some(false) => endpoint.disable(Reason::Manual, app.now()),
            None => {}
        }
    };
    let endpoint = app.edit(&endpoint.id, edit).await?.ok_or_else(no_endpoint)?;
    tracing::info!(app = app.id, endpoint = endpoint.id, enabled = endpoint.is_enabled(), "webhook endpoint edited");
    Directory::propagate(&*app.outbox).await;
    view(&app, &endpoint).await.map(Json)
}

pub async fn delete(State(app): AppState, Named(endpoint): Named) -> Answer {
    app.delete(&endpoint.id).await?;
    tracing::info!(app = app.id, endpoint = endpoint.id, "webhook endpoint deleted");
    Directory::propagate(&*app.outbox).await;
    Ok(Json(json!({ "id": endpoint.id, "deleted": true })))
}

pub async fn rotate(State(app): AppState, Named(endpoint): Named, Input(input): Input<Rotation>) -> Answer {
    let seconds = input.overlap_seconds.unwrap_or(DEFAULT_OVERLAP_SECONDS);
    if seconds > MAX_OVERLAP_SECONDS {
        return Err(invalid(format!("overlap_seconds must be from 0 to {MAX_OVERLAP_SECONDS}, not {seconds}")));
    }
    let rotate = |endpoint: &mut Endpoint| endpoint.rotate_secret(Duration::from_secs(seconds), app.now());
    let endpoint = app.edit(&endpoint.id, rotate).await?.ok_or_else(no_endpoint)?;
    tracing::info!(app = app.id, endpoint = endpoint.id, "webhook secret rotated");
    Directory::propagate(&*app.outbox).await;
    view_with_secret(&app, &endpoint).await
}

async fn view(app: &App, endpoint: &Endpoint) -> Result<Value, Refusal> {
    let status = app.outbox.status(&endpoint.id).await?;
    let health = status.health.of(endpoint);
    Ok(json!({
        "id": endpoint.id,
        "url": endpoint.url,
        "format": endpoint.format,
        "events": endpoint.events,
        "channels": endpoint.channels,
        "description": endpoint.description,
        "header_names": endpoint.headers.names(),
        "enabled": endpoint.is_enabled(),
        "disabled_reason": endpoint.disabled.map(|disabled| disabled.reason),
        "disabled_at": endpoint.disabled.map(|disabled| disabled.at),
        "created_at": endpoint.created_at,
        "previous_secret_expires_at": endpoint.overlapping_secret(app.now()).map(|previous| previous.expires_at),
        "backlog": status.backlog,
        "failed": status.failed,
        "dropped": status.dropped,
        "consecutive_failures": health.consecutive_failures,
        "last_success_at": health.last_success_at,
    }))
}

async fn view_with_secret(app: &App, endpoint: &Endpoint) -> Answer {
    let mut view = view(app, endpoint).await?;
    view["secret"] = json!(endpoint.secret);
    Ok(Json(view))
}

fn description(text: String) -> Result<String, String> {
    match text.chars().count() {
        0..=MAX_DESCRIPTION_CHARS => Ok(text),
        length => Err(format!("description has {length} characters; the limit is {MAX_DESCRIPTION_CHARS}")),
    }
}

fn assign<T: Clone>(field: &mut T, value: &Option<T>) {
    if let Some(value) = value {
        field.clone_from(value);
    }
}

fn null_resets<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<Option<T>, D::Error> {
    Option::deserialize(input).map(|value| Some(value.unwrap_or_default()))
}
