//! Messages as bytes.

mod pusher;
mod sse;

use std::{borrow::Cow, str::FromStr};

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use tabwire_protocol::sse::encoder;
use tokio_tungstenite::tungstenite::protocol::{
    CloseFrame,
    frame::{
        Frame,
        coding::{Data, OpCode},
    },
};

use crate::{
    json,
    model::{Event, EventId, Member, Message, UserId},
    refusal::{Cause, Refusal},
};

pub const EVENT_STREAM: &str = "text/event-stream";
const MAX_CLOSE_REASON_BYTES: usize = 123;

/// How a stream presents its messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Format {
    /// `event:` is the event's name and `data:` its data.
    #[default]
    Named,
    /// Every event is a `message` whose data is `{event, channel, data, user_id?}`.
    Envelope,
    /// Envelopes with a `cursor` in place of an `id:`.
    Cursors,
    /// The text of WebSocket frames as `message`s, with a `cursor`.
    Pusher,
    WebSocket,
}

impl FromStr for Format {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        match text {
            "envelope" => Ok(Self::Envelope),
            "cursors" => Ok(Self::Cursors),
            "pusher" => Ok(Self::Pusher),
            _ => {
                let advice = "use envelope, cursors or pusher, or leave it out";
                Err(Cause::BadRequest.because(format!("format is {text:?}; {advice}")))
            }
        }
    }
}

impl Format {
    pub const COUNT: usize = 5;

    /// Whether its events have an SSE `id`, which is then their first line.
    pub fn has_ids(self) -> bool {
        matches!(self, Self::Named | Self::Envelope)
    }

    /// Whether its reader keeps a cursor for each channel, and not one for the stream.
    pub fn has_channel_cursors(self) -> bool {
        matches!(self, Self::Cursors | Self::Pusher)
    }

    /// One SSE block or one WebSocket frame, or nothing.
    pub fn encode(self, message: &Message) -> Vec<u8> {
        let block = match (self, message) {
            (Self::WebSocket, _) => return websocket_frame(message).map(frame_bytes).unwrap_or_default(),
            (Self::Named | Self::Envelope, Message::Heartbeat(id)) => encoder::heartbeat(&id.to_string()),
            (Self::Named | Self::Envelope | Self::Cursors, Message::Close { .. }) => jittered_retry(),
            (Self::Named, _) => {
                let envelope = sse::envelope(message);
                let data = envelope.data.as_ref().map_or("", Payload::text);
                block(sse::id(message), Some(envelope.event), data)
            }
            (Self::Envelope, _) => block(sse::id(message), None, &json::write(&sse::envelope(message))),
            (Self::Cursors, _) => block(None, None, &json::write(&sse::envelope(message).with_cursor_of(message))),
            (Self::Pusher, _) => block(None, None, &json::write(&pusher::on_link(message))),
        };
        block.into_bytes()
    }
}

pub fn websocket_ping() -> Vec<u8> {
    frame_bytes(Frame::ping(Vec::new()))
}

/// The status, content type and body that refuse a stream. A temporary error is an empty stream that says when to
/// come back, because any status but 200 closes an `EventSource` for good.
pub fn refused_stream(refusal: &Refusal) -> (u16, &'static str, String) {
    if refusal.cause.is_temporary() {
        (200, EVENT_STREAM, format!(": {}\n{}", refusal.message.replace(['\r', '\n'], " "), jittered_retry()))
    } else {
        (refusal.cause.status(), "application/json", json::write(refusal))
    }
}

/// Spreads out the return of clients that were all sent away together.
fn jittered_retry() -> String {
    encoder::retry(rand::random_range(500..3000))
}

fn block(id: Option<&EventId>, name: Option<&str>, data: &str) -> String {
    let id = id.map(EventId::to_string);
    encoder::Event { id: id.as_deref(), name, data }.encode()
}

fn websocket_frame(message: &Message) -> Option<Frame> {
    match message {
        Message::Heartbeat(_) => None,
        Message::Close { code, reason } => {
            let reason = reason[..reason.floor_char_boundary(MAX_CLOSE_REASON_BYTES)].into();
            Some(Frame::close(Some(CloseFrame { code: (*code).into(), reason })))
        }
        _ => Some(Frame::message(json::write(&pusher::on_websocket(message)), OpCode::Data(Data::Text), true)),
    }
}

fn frame_bytes(frame: Frame) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(frame.len());
    frame.format(&mut bytes).expect("a Vec takes any write");
    bytes
}

/// A message as JSON.
#[derive(Default, Serialize)]
struct Envelope<'a> {
    event: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    channel: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Payload<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    user_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Payload<'a> {
    Text(Cow<'a, str>),
    Object(Value),
}

impl Payload<'_> {
    fn text(&self) -> &str {
        match self {
            Self::Text(text) => text,
            Self::Object(_) => "",
        }
    }
}

impl<'a> Envelope<'a> {
    fn of_event(event: &'a Event) -> Self {
        Self {
            event: &event.name,
            channel: Some(&event.channel),
            data: Some(Payload::Text(Cow::Borrowed(&event.data))),
            user_id: event.user_id.as_deref(),
            ..Self::default()
        }
    }

    /// Its data is a string that holds JSON.
    fn with_text(event: &'a str, channel: Option<&'a str>, data: &impl Serialize) -> Self {
        Self { event, channel, data: Some(Payload::Text(json::write(data).into())), ..Self::default() }
    }

    fn with_object(event: &'a str, channel: Option<&'a str>, data: Value) -> Self {
        Self { event, channel, data: Some(Payload::Object(data)), ..Self::default() }
    }

    fn with_cursor_of(self, message: &Message) -> Self {
        let id = match message {
            Message::Event { id, .. } | Message::Subscribed { start: id, .. } => id.as_ref(),
            Message::Heartbeat(id) => Some(id),
            _ => None,
        };
        Self { cursor: id.map(EventId::to_string), ..self }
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
