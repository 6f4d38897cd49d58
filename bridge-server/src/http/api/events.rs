//! `POST /events` and `POST /batch_events`.

use std::sync::Arc;

use axum::{
    Extension, Json,
    body::Bytes,
    response::{IntoResponse, Response},
};
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use tabwire_protocol::channel::ChannelName;

use super::{Caller, info::Info};
use crate::{
    event::Event,
    ids::SocketId,
    json,
    refusal::{Cause, Result},
};

const MAX_CHANNELS: usize = 100;
const MAX_BATCH: usize = 10;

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
}

#[derive(Serialize, Deserialize)]
struct Batch {
    batch: Vec<Publication>,
}

impl Publication {
    /// Checks it, makes its data a string, and returns one event per channel.
    fn events(&mut self, caller: &Caller) -> Result<Vec<Event>> {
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
        let data: Arc<str> = json::data_text(Some(&self.data)).into();
        if !self.data.get().starts_with('"') {
            if !caller.is_bearer {
                return refuse("data must be a string; encode an object as JSON first");
            }
            self.data = serde_json::value::to_raw_value(&data).expect("a string is JSON");
        }
        let event = |channel: &ChannelName| {
            let event = Event::parse(channel.clone(), &self.name, data.clone(), caller.app.limits.event_bytes)?;
            Ok(Event { except: self.socket_id, ..event })
        };
        channels.into_iter().map(event).collect()
    }

    fn info(&self) -> Result<Option<Info>> {
        self.info.as_deref().map(Info::parse).transpose()
    }
}

pub async fn publish(Extension(caller): Extension<Caller>, body: Bytes) -> Result<Response> {
    let mut publication: Publication = json::parse("the body", body)?;
    let (app, events, info) = (&caller.app, publication.events(&caller)?, publication.info()?);
    if let Some(relay) = &app.relay {
        return relay.publish("events", &events, json::write(&publication)).await;
    }
    let answer = match info {
        None => json!({}),
        Some(info) => app.hub.with(|hub| {
            let counts = events.iter().map(|event| (&*event.channel, info.counts(hub.census(), &event.channel)));
            json!({ "channels": counts.collect::<Value>() })
        }),
    };
    app.publish(events).await.map(|()| Json(answer).into_response())
}

pub async fn publish_batch(Extension(caller): Extension<Caller>, body: Bytes) -> Result<Response> {
    let (app, mut batch) = (&caller.app, json::parse::<Batch>("the body", body)?);
    if batch.batch.len() > MAX_BATCH || batch.batch.iter().any(|publication| publication.channel.is_none()) {
        return Err(Cause::BadRequest.because(format!("a batch has up to {MAX_BATCH} events, each with one channel")));
    }
    let (mut events, mut infos) = (Vec::new(), Vec::new());
    for publication in &mut batch.batch {
        events.extend(publication.events(&caller)?);
        infos.push(publication.info()?);
    }
    if let Some(relay) = &app.relay {
        return relay.publish("batch_events", &events, json::write(&batch)).await;
    }
    let answer = match infos.iter().any(Option::is_some) {
        false => json!({}),
        true => app.hub.with(|hub| {
            let counts =
                events.iter().zip(infos).map(|(e, info)| info.unwrap_or_default().counts(hub.census(), &e.channel));
            json!({ "batch": counts.collect::<Value>() })
        }),
    };
    app.publish(events).await.map(|()| Json(answer).into_response())
}
