//! What the console's overview shows of channels. The answers cover the whole cluster.

use std::cmp::Reverse;

use axum::{Extension, Json};
use serde::Serialize;
use serde_json::{Value, json};
use tabwire_protocol::channel::ChannelName;
use tokio::task::spawn_blocking;

use super::{Caller, Params};
use crate::{
    hub::Hub,
    log::CACHE_TIME,
    refusal::{Cause, Result},
};

const LISTED: usize = 200;

#[derive(Serialize)]
struct Activity<'a> {
    name: &'a ChannelName,
    subscribers: usize,
    events: u32,
}

/// The channels with the most subscribers, or the most recent events.
pub async fn busiest(Extension(Caller { app, .. }): Extension<Caller>, params: Params) -> Result<Json<Value>> {
    let by_events = match params.get("order") {
        "" | "subscribers" => false,
        "events" => true,
        other => return Err(Cause::BadRequest.because(format!("order is {other:?}; use subscribers or events"))),
    };
    let prefix = params.get("prefix").to_owned();
    // An app may have 100,000 channels, and publishes must not wait for their list.
    let list = spawn_blocking(move || Json(list_busiest(&app.hub, &prefix, by_events)));
    list.await.map_err(|_| Cause::Unavailable.because("the bridge is stopping"))
}

fn list_busiest(hub: &Hub, prefix: &str, by_events: bool) -> Value {
    let census = hub.census();
    let events = hub.activity();
    let vacant = events.keys().filter(|name| census.subscribers(name) == 0).map(|name| (name, 0));
    let mut channels: Vec<_> = (census.occupied().chain(vacant))
        .filter(|(name, _)| name.starts_with(prefix))
        .map(|(name, subscribers)| Activity { name, subscribers, events: events.get(name).copied().unwrap_or(0) })
        .collect();

    let total = channels.len();
    if total > LISTED {
        channels.select_nth_unstable_by_key(LISTED, |channel| channel.rank(by_events));
        channels.truncate(LISTED);
    }
    channels.sort_unstable_by_key(|channel| channel.rank(by_events));
    json!({ "total": total, "channels": channels })
}

/// A cache channel's event. Pusher's `info=cache` leaves out its name.
pub async fn cached(Extension(Caller { app, .. }): Extension<Caller>, params: Params) -> Result<Json<Value>> {
    let channel: ChannelName = params.get("channel").parse()?;
    if !channel.is_cached() {
        return Err(Cause::BadRequest.because("only a cache channel has a cached event"));
    }
    let event = app.log.cached(&channel).await?.map(|cached| {
        let age = CACHE_TIME.saturating_sub(cached.time_left);
        json!({ "name": cached.event.name, "data": cached.event.data, "age_seconds": age.as_secs() })
    });
    Ok(Json(json!({ "event": event })))
}

impl<'a> Activity<'a> {
    /// The busiest sorts first. Names settle ties, so that equal rows keep their places between readings.
    fn rank(&self, by_events: bool) -> (Reverse<[usize; 2]>, &'a str) {
        let events = self.events as usize;
        let counts = if by_events { [events, self.subscribers] } else { [self.subscribers, events] };
        (Reverse(counts), self.name)
    }
}
