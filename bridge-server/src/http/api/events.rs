//! `POST /events`, `POST /batch_events` and `GET /cursor`.

use std::sync::Arc;

use axum::{
    Extension, Json,
    body::Bytes,
    extract::RawQuery,
    response::{IntoResponse, Response},
};
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json, value::RawValue};
use tabwire_protocol::channel::ChannelName;

use super::{Caller, info::Info};
use crate::{
    app::App,
    json,
    log::{Append, IdempotencyKey, Receipt},
    model::{Event, Scope, SocketId, Stored},
    refusal::{Cause, Result},
};

const MAX_CHANNELS: usize = 100;
const MAX_BATCH: usize = 10;
const MAX_KEY_BYTES: usize = 255;

#[derive(Serialize, Deserialize)]
struct Publication {
    name: String,
    data: Box<RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    channel: Option<ChannelName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    channels: Option<Vec<ChannelName>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    socket_id: Option<SocketId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    info: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    idempotency_key: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Batch {
    batch: Vec<Publication>,
}

impl Publication {
    /// Checks it, makes its data a string, and returns one event per channel.
    fn events(&mut self, caller: &Caller) -> Result<Vec<Append>> {
        let refuse = |problem: &str| Err(Cause::BadRequest.because(problem));
        let listed = self.channel.iter().chain(self.channels.iter().flatten());
        if !(1..=MAX_CHANNELS).contains(&listed.clone().count()) || (self.channel.is_some() && self.channels.is_some())
        {
            return refuse(&format!("give either channel, or channels with 1 to {MAX_CHANNELS} names"));
        }
        let channels: IndexSet<&ChannelName> = listed.collect();
        if channels.len() > 1 && channels.iter().any(|channel| channel.is_encrypted()) {
            return refuse("an event for an encrypted channel can go to no other, since each has its own key");
        }
        if self.idempotency_key.as_ref().is_some_and(|key| !(1..=MAX_KEY_BYTES).contains(&key.len())) {
            return refuse(&format!("idempotency_key must have 1 to {MAX_KEY_BYTES} bytes"));
        }
        let data: Arc<str> = json::data_text(Some(&self.data)).into();
        if !self.data.get().starts_with('"') {
            if !caller.is_bearer {
                return refuse("data must be a string; encode an object as JSON first");
            }
            self.data = serde_json::value::to_raw_value(&data).expect("a string is JSON");
        }
        let event = |channel: &ChannelName| {
            let event =
                Event::parse(channel.clone(), &self.name, data.clone(), caller.app.settings().limits.event_bytes)?;
            let key = self.idempotency_key.as_ref().map(|key| IdempotencyKey::new(channel, key));
            Ok(Append { stored: Stored::Event(Event { except: self.socket_id, ..event }), key })
        };
        channels.into_iter().map(event).collect()
    }

    fn info(&self, caller: &Caller) -> Result<Option<Info>> {
        let info = self.info.as_deref().map(Info::parse).transpose()?;
        if caller.app.relay.is_some() && info.is_some_and(|info| info.cursor) {
            let problem = "a relay's event has no cursor until the upstream sends it back; use GET /apps/{id}/cursor";
            return Err(Cause::BadRequest.because(problem));
        }
        Ok(info)
    }
}

pub async fn publish(Extension(caller): Extension<Caller>, body: Bytes) -> Result<Response> {
    let app = &caller.app;
    let mut publication: Publication = json::parse("the body", body)?;
    let events = publication.events(&caller)?;
    let info = publication.info(&caller)?;
    if let Some(relay) = &app.relay {
        return relay.publish("events", &events, json::write(&publication)).await;
    }
    let mut answer = Map::new();
    if let Some(info) = info.filter(|info| !info.is_only_cursor()) {
        let channels = events.iter().map(|event| event.stored.channel());
        let counts = channels.map(|channel| (&**channel, info.counts(&app.hub.census(), channel)));
        answer.insert("channels".into(), counts.collect());
    }
    let scopes = info.filter(|info| info.cursor).map(|_| scopes_of(&events));
    let receipts = app.publisher.publish(events).await?;
    if let Some(scopes) = scopes {
        add_cursor(&mut answer, app, &receipts, &scopes);
    }
    Ok(Json(answer).into_response())
}

pub async fn publish_batch(Extension(caller): Extension<Caller>, body: Bytes) -> Result<Response> {
    let app = &caller.app;
    let mut batch: Batch = json::parse("the body", body)?;
    if batch.batch.len() > MAX_BATCH || batch.batch.iter().any(|publication| publication.channel.is_none()) {
        return Err(Cause::BadRequest.because(format!("a batch has up to {MAX_BATCH} events, each with one channel")));
    }
    let mut events = Vec::new();
    let mut infos = Vec::new();
    for publication in &mut batch.batch {
        events.extend(publication.events(&caller)?);
        infos.push(publication.info(&caller)?);
    }
    if let Some(relay) = &app.relay {
        return relay.publish("batch_events", &events, json::write(&batch)).await;
    }
    if infos.iter().all(Option::is_none) {
        app.publisher.publish(events).await?;
        return Ok(Json(json!({})).into_response());
    }

    let infos: Vec<Info> = infos.into_iter().map(Option::unwrap_or_default).collect();
    let counts = |(event, info): (&Append, &Info)| info.counts(&app.hub.census(), event.stored.channel());
    let mut entries: Vec<_> = events.iter().zip(&infos).map(counts).collect();
    let scopes = scopes_of(&events);
    let receipts = app.publisher.publish(events).await?;
    let mut answer = Map::new();
    for (index, entry) in entries.iter_mut().enumerate().filter(|(index, _)| infos[*index].cursor) {
        add_cursor(entry, app, &receipts[index..=index], &scopes[index..=index]);
        add_cursor(&mut answer, app, &receipts, &scopes);
    }
    answer.insert("batch".into(), entries.into());
    Ok(Json(answer).into_response())
}

/// A stream that starts from this cursor gets every event that is published after the request. The cursor opens the
/// private channels that the query names or, if it names none, all of them.
pub async fn cursor(
    Extension(Caller { app, .. }): Extension<Caller>,
    RawQuery(query): RawQuery,
) -> Result<Json<Value>> {
    let query = query.unwrap_or_default();
    let named = url::form_urlencoded::parse(query.as_bytes()).filter(|(key, _)| key == "channel");
    let channels = named.map(|(_, name)| name.parse()).collect::<Result<Vec<ChannelName>, _>>()?;
    let scopes = if channels.is_empty() { vec![Scope::App] } else { channels.iter().filter_map(Scope::of).collect() };
    app.log.sync().await?;
    let head = app.hub.head().ok_or_else(|| Cause::Unavailable.because("the app is starting"))?;
    Ok(Json(json!({ "cursor": app.settings().rules.sealer.id(head, &scopes).to_string() })))
}

fn scopes_of(events: &[Append]) -> Vec<Option<Scope>> {
    events.iter().map(|event| Scope::of(event.stored.channel())).collect()
}

/// Adds the cursor that comes after all of these events, sealed for their channels.
fn add_cursor(answer: &mut Map<String, Value>, app: &App, receipts: &[Receipt], scopes: &[Option<Scope>]) {
    let Some(latest) = receipts.iter().map(|receipt| receipt.cursor).max_by_key(|cursor| cursor.seq) else { return };
    let scopes: IndexSet<&Scope> = scopes.iter().flatten().collect();
    answer.insert("cursor".into(), app.settings().rules.sealer.id(latest, scopes).to_string().into());
}
