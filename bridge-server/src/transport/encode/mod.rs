//! The hub's messages as bytes.

pub mod pusher;
pub mod sse;

use std::str::FromStr;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use tabwire_protocol::sse::encoder;

use crate::{
    auth::{Member, UserId},
    refusal::{Cause, Refusal},
};

pub const EVENT_STREAM: &str = "text/event-stream";

/// How a stream presents events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Format {
    /// `event:` is the event's name and `data:` its data.
    #[default]
    Named,
    /// Every event is a `message` whose data is `{event, channel, data, user_id?}`.
    Envelope,
}

impl FromStr for Format {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        match text {
            "envelope" => Ok(Self::Envelope),
            _ => Err(Cause::BadRequest.because(format!("format is {text:?}; use envelope, or leave it out"))),
        }
    }
}

/// Spreads out the return of clients that were all sent away together.
pub(super) fn jittered_retry() -> String {
    encoder::retry(rand::random_range(500..3000))
}

/// The status, content type and body that refuse a stream. A passing fault is an empty stream that says when to
/// come back, because any status but 200 closes an `EventSource` for good.
pub fn refused_stream(refusal: &Refusal) -> (u16, &'static str, String) {
    if refusal.cause.is_temporary() {
        (200, EVENT_STREAM, format!(": {}\n{}", refusal.message.replace(['\r', '\n'], " "), jittered_retry()))
    } else {
        (refusal.cause.status(), "application/json", crate::json::write(refusal))
    }
}

/// Members as an object from id to info.
struct ById<'a>(&'a [Member]);

impl Serialize for ById<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|member| (&member.id, &member.info)))
    }
}

fn watchlist(online: &[UserId], offline: &[UserId]) -> Value {
    let states = [("online", online), ("offline", offline)].into_iter().filter(|(_, ids)| !ids.is_empty());
    json!({ "events": states.map(|(name, ids)| json!({ "name": name, "user_ids": ids })).collect::<Value>() })
}

/// Like `json!({…}).to_string()`, but in the order written, and with raw JSON left exactly as it came.
macro_rules! object {
    ($($key:literal: $value:expr),* $(,)?) => {{
        let fields: &[String] = &[$(format!(concat!("\"", $key, "\":{}"), $crate::json::write(&$value))),*];
        format!("{{{}}}", fields.join(","))
    }};
}
use object;

/// An event as both WebSocket and `format=envelope` carry it.
#[derive(Serialize)]
struct Envelope<'a> {
    event: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    channel: Option<&'a str>,
    data: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    user_id: Option<&'a str>,
}

impl<'a> Envelope<'a> {
    fn of(event: &'a crate::event::Event) -> Self {
        Self { event: &event.name, channel: Some(&event.channel), data: &event.data, user_id: event.user_id.as_deref() }
    }
}
