//! Create, list, edit and delete endpoints, and rotate their secrets.

use std::{collections::BTreeMap, time::Duration};

use axum::{Json, extract::State};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use tabwire_common::refusal::{Cause, Refusal};

use super::named::{AppState, Named, no_endpoint};
use crate::{
    api::{Answer, Input},
    error::invalid,
    http::target,
    webhook::{
        delivery::Endpoints,
        endpoint::{Endpoint, Format, MAX_PREVIOUS_SECRETS, Reason},
        filter,
        headers::Headers,
        health::Health,
    },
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
    let endpoints = app.directory.all().await?;
    let views = futures::future::try_join_all(endpoints.iter().map(|endpoint| view(&app, endpoint))).await?;
    Ok(Json(json!({ "endpoints": views })))
}

pub async fn show(State(app): AppState, Named(endpoint): Named) -> Answer {
    view(&app, &endpoint).await.map(Json)
}

pub async fn create(State(app): AppState, Input(input): Input<Creation>) -> Answer {
    let url = target::admit(&input.url, app.queues.config().allow_private_targets).await.map_err(invalid)?;
    let endpoint = Endpoint {
        events: filter::events(input.events.unwrap_or_default(), input.format == Format::Pusher).map_err(invalid)?,
        channels: filter::channels(input.channels.unwrap_or_default()).map_err(invalid)?,
        description: description(input.description.unwrap_or_default()).map_err(invalid)?,
        headers: Headers::parse(input.headers.unwrap_or_default()).map_err(invalid)?,
        ..Endpoint::new(url, input.format, app.queues.now())
    };
    if !app.directory.save(&endpoint).await? {
        let limit = app.queues.config().max_endpoints;
        return Err(invalid(format!("this app is at webhooks.max_endpoints ({limit}); delete an endpoint first")));
    }
    tracing::info!(app = app.queues.app, endpoint = endpoint.id, "webhook endpoint created");
    app.directory.propagate().await;
    view_with_secret(&app, &endpoint).await
}

pub async fn edit(State(app): AppState, Named(endpoint): Named, Input(input): Input<Edit>) -> Answer {
    if input.format.is_some_and(|format| format != endpoint.format) {
        return Err(invalid("format cannot change; create another endpoint"));
    }
    let url = match input.url {
        Some(url) => Some(target::admit(&url, app.queues.config().allow_private_targets).await.map_err(invalid)?),
        None => None,
    };
    let is_pusher_format = endpoint.format == Format::Pusher;
    let events = input.events.map(|events| filter::events(events, is_pusher_format)).transpose().map_err(invalid)?;
    let channels = input.channels.map(filter::channels).transpose().map_err(invalid)?;
    let description = input.description.map(description).transpose().map_err(invalid)?;
    let headers = input.headers.map(Headers::parse).transpose().map_err(invalid)?;

    let edit = |endpoint: &mut Endpoint| {
        assign(&mut endpoint.url, &url);
        if events.is_some() || channels.is_some() {
            endpoint.filters_edited_at = Some(app.queues.now());
        }
        assign(&mut endpoint.events, &events);
        assign(&mut endpoint.channels, &channels);
        assign(&mut endpoint.description, &description);
        assign(&mut endpoint.headers, &headers);
        match input.enabled {
            Some(true) => endpoint.enable(app.queues.now()),
            Some(false) => endpoint.disable(Reason::Manual, app.queues.now()),
            None => {}
        }
    };
    let endpoint = app.directory.edit(&endpoint.id, edit).await?.ok_or_else(no_endpoint)?;
    tracing::info!(
        app = app.queues.app,
        endpoint = endpoint.id,
        enabled = endpoint.is_enabled(),
        "webhook endpoint edited"
    );
    app.directory.propagate().await;
    view(&app, &endpoint).await.map(Json)
}

pub async fn delete(State(app): AppState, Named(endpoint): Named) -> Answer {
    app.directory.delete(&endpoint.id).await?;
    tracing::info!(app = app.queues.app, endpoint = endpoint.id, "webhook endpoint deleted");
    app.directory.propagate().await;
    Ok(Json(json!({ "id": endpoint.id, "deleted": true })))
}

pub async fn rotate(State(app): AppState, Named(endpoint): Named, Input(input): Input<Rotation>) -> Answer {
    let seconds = input.overlap_seconds.unwrap_or(DEFAULT_OVERLAP_SECONDS);
    if seconds > MAX_OVERLAP_SECONDS {
        return Err(invalid(format!("overlap_seconds must be from 0 to {MAX_OVERLAP_SECONDS}, not {seconds}")));
    }
    let mut is_rotated = false;
    let rotate = |endpoint: &mut Endpoint| {
        is_rotated = endpoint.rotate_secret(Duration::from_secs(seconds), app.queues.now());
    };
    let endpoint = app.directory.edit(&endpoint.id, rotate).await?.ok_or_else(no_endpoint)?;
    if !is_rotated {
        return Err(Cause::Conflict.because(format!(
            "{MAX_PREVIOUS_SECRETS} earlier secrets still sign; wait for one to end, or end all with overlap_seconds 0"
        )));
    }
    tracing::info!(app = app.queues.app, endpoint = endpoint.id, "webhook secret rotated");
    app.directory.propagate().await;
    view_with_secret(&app, &endpoint).await
}

async fn view(app: &Endpoints, endpoint: &Endpoint) -> Result<Value, Refusal> {
    // A publish that has been acknowledged counts in the backlog.
    app.intake.drain_journal().await.ok();
    let status = app.queues.store.status(&endpoint.id).await?;
    let health = Health::of(endpoint, status.health.as_deref())?;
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
        "previous_secret_expires_at": endpoint.overlapping_secrets(app.queues.now()).map(|old| old.expires_at).max(),
        "backlog": status.backlog,
        "failed": status.failed,
        "dropped": status.dropped,
        "consecutive_failures": health.consecutive_failures,
        "last_success_at": health.last_success_at,
    }))
}

async fn view_with_secret(app: &Endpoints, endpoint: &Endpoint) -> Answer {
    let mut view = view(app, endpoint).await?;
    view["secret"] = endpoint.secret.expose().into();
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
