//! What goes into an outbox and what comes out.

use serde::{Deserialize, Serialize};

use super::to_json;
use crate::{
    endpoint::{Endpoint, Format},
    error::Result,
    event::{self, Event},
    health::Health,
    time::Time,
};

/// One event on its way to one endpoint.
#[derive(Clone, Debug, Serialize)]
pub struct Entry {
    pub endpoint: String,
    /// The id of its delivery, unless it joins a batch.
    pub id: String,
    pub batched: bool,
    /// The event as one line of JSON. `None` if it is not to be sent and matters only as a `movement`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<String>,
    #[serde(flatten)]
    pub movement: Option<Movement>,
    /// Set if several nodes of a cluster may report this event.
    #[serde(flatten)]
    pub identity: Option<Identity>,
}

/// An arrival or a departure, with its subject. A departure waits, and an arrival in that time cancels both.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Movement {
    Arrival(String),
    Departure(String),
}

/// A shared outbox takes an entry only if its sequence is at least `spacing` above the last one taken under its key.
#[derive(Clone, Debug, Serialize)]
pub struct Identity {
    key: String,
    /// Text, because Lua would print a number this large in rounded form.
    sequence: String,
    spacing: u64,
}

impl Identity {
    fn of(event: &Event) -> Option<Self> {
        let (name, channel, sequence) = (event.name.as_str(), event.channel.as_deref()?, event.sequence);
        let (key, spacing) = match name {
            event::CACHE_MISS => (format!("{name} {channel}"), event::CACHE_MISS_SPACING),
            event::CLIENT_EVENT | event::SUBSCRIPTION_COUNT => (format!("{name} {channel} {sequence}"), 1),
            _ => (event.subject()?, 1),
        };
        Some(Self { key, sequence: sequence.to_string(), spacing })
    }
}

impl Entry {
    pub fn new(endpoint: &Endpoint, event: &Event) -> Self {
        Self {
            endpoint: endpoint.id.clone(),
            id: event.delivery_id(),
            batched: endpoint.format == Format::Pusher,
            event: endpoint.wants(&event.name, event.channel.as_deref()).then(|| to_json(event)),
            movement: event.subject().map(if event.is_departure() { Movement::Departure } else { Movement::Arrival }),
            identity: Identity::of(event),
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Occupant {
    pub endpoint: String,
    pub subject: String,
}

/// One request's worth of events.
#[derive(Clone, Debug, PartialEq)]
pub struct Delivery {
    pub id: String,
    /// How many attempts have been made.
    pub attempts: u32,
    /// Never empty.
    pub events: Vec<Event>,
}

impl Delivery {
    /// Reads events stored one to a line.
    pub fn decode(id: String, attempts: u32, lines: &str) -> Result<Self> {
        let events = lines.split('\n').map(serde_json::from_str).collect::<Result<_, _>>()?;
        Ok(Self { id, attempts, events })
    }

    pub fn lines(&self) -> String {
        self.events.iter().map(to_json).collect::<Vec<_>>().join("\n")
    }

    pub fn first(&self) -> &Event {
        &self.events[0]
    }
}

#[derive(Debug, Default)]
pub struct Due {
    pub deliveries: Vec<Delivery>,
    /// When something that is not due yet will be.
    pub next: Option<Time>,
}

/// An entry of the delivery log, as it is stored and as the API shows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub id: String,
    pub r#type: String,
    pub events: usize,
    pub attempt: u32,
    pub time: Time,
    pub outcome: Outcome,
    pub status: Option<u16>,
    pub error: Option<String>,
    pub response: String,
    pub duration_ms: u64,
    pub next_attempt_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Delivered,
    Retrying,
    Failed,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Delivered => "delivered",
            Self::Retrying => "retrying",
            Self::Failed => "failed",
        }
    }
}

impl Attempt {
    /// The state that the attempt leaves its delivery in, and when that is due or finished.
    pub fn aftermath(&self) -> (&'static str, Time) {
        match self.next_attempt_at {
            Some(due) => ("pending", due),
            None => (self.outcome.name(), self.time),
        }
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Status {
    /// Events in pending deliveries and in departures that wait.
    pub backlog: i64,
    /// Deliveries that ran out of retries and are still kept.
    pub failed: i64,
    /// Events that a full backlog has refused.
    pub dropped: i64,
    pub health: Health,
}

#[derive(Debug, PartialEq)]
pub enum Redelivery {
    Queued,
    Unknown,
    BacklogFull,
}

#[derive(Clone, Copy)]
pub struct Retention {
    pub since: Time,
    /// How many attempts to keep, and how many successful deliveries.
    pub entries: u32,
    /// How many failed deliveries to keep. They have a bound of their own, so that successes cannot push them out.
    pub failed: u32,
}
