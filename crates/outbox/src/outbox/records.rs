//! What goes into an outbox and what comes out.

use serde::{Deserialize, Serialize};
use tabwire_common::{clock::Time, json};

use crate::{
    endpoint::{Endpoint, Format},
    error::Result,
    event::{self, Event},
    health::Health,
};

/// One event on its way to one queue.
#[derive(Clone, Debug, Serialize)]
pub struct Entry {
    pub queue: String,
    /// The id of its delivery, unless it joins a batch.
    pub id: String,
    pub source: Source,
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

/// Who can cause an event. It decides how much of a backlog the event may use, so that nobody can crowd out the
/// events of someone more trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// The app's server. These have a `max_backlog` of their own.
    Published,
    /// A client that the app let in. Taken until the channel events fill `max_backlog` twice.
    Authorized,
    /// Anyone. Taken until the channel events fill `max_backlog`.
    Anonymous,
}

impl Source {
    pub fn of(event: &Event) -> Self {
        let is_public = |channel: &str| !["private-", "presence-", "#"].iter().any(|kind| channel.starts_with(kind));
        if !event::is_built_in(&event.name) {
            Self::Published
        } else if event.channel.as_deref().is_some_and(is_public) {
            Self::Anonymous
        } else {
            Self::Authorized
        }
    }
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
        let Event { name, sequence, .. } = event;
        let (key, spacing) = match (name.as_str(), &event.channel) {
            (event::CACHE_MISS, Some(channel)) => (format!("{name} {channel}"), event::CACHE_MISS_SPACING),
            (event::CLIENT_EVENT | event::SUBSCRIPTION_COUNT, Some(channel)) => {
                (format!("{name} {channel} {sequence}"), 1)
            }
            _ => (event.subject()?, 1),
        };
        Some(Self { key, sequence: sequence.to_string(), spacing })
    }
}

impl Entry {
    pub fn new(endpoint: &Endpoint, event: &Event) -> Self {
        Self {
            queue: endpoint.id.clone(),
            id: event.delivery_id(),
            source: Source::of(event),
            batched: endpoint.format == Format::Pusher,
            event: endpoint.wants(&event.name, event.channel.as_deref()).then(|| json::write(event)),
            movement: event.subject().map(if event.is_departure() { Movement::Departure } else { Movement::Arrival }),
            identity: Identity::of(event),
        }
    }

    pub fn push(queue: String, event: &Event) -> Self {
        Self {
            queue,
            id: event.delivery_id(),
            source: Source::Published,
            batched: false,
            event: Some(json::write(event)),
            movement: None,
            identity: None,
        }
    }

    /// The entries of each endpoint in turn, for the events that it follows.
    pub fn of_all(endpoints: &[Endpoint], events: &[Event]) -> Vec<Self> {
        let mut entries = Vec::new();
        for endpoint in endpoints {
            let followed = events.iter().filter(|event| {
                let about_itself = event.name == event::ENDPOINT_DISABLED && event.data["endpoint_id"] == *endpoint.id;
                !about_itself && endpoint.follows(&event.name, event.channel.as_deref())
            });
            entries.extend(followed.map(|event| Self::new(endpoint, event)));
        }
        entries
    }

    /// The queues of entries that are grouped by queue.
    pub fn queues(entries: &[Self]) -> Vec<String> {
        entries.chunk_by(|a, b| a.queue == b.queue).map(|run| run[0].queue.clone()).collect()
    }
}

/// What became of some of the journal's events.
pub struct Distribution {
    /// How many left the journal.
    pub taken: u64,
    /// The queues that they were for.
    pub receivers: Vec<String>,
    /// The queue of each entry that a full backlog refused.
    pub refused: Vec<String>,
}

pub enum News {
    /// Some node has changed these queues or their endpoints.
    Changed(Vec<String>),
    /// News may have been lost.
    Missed,
}

#[derive(Debug, Default, PartialEq)]
pub struct Work {
    pub backlog: i64,
    /// When its first delivery is or was due.
    pub next: Option<Time>,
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
        self.events.iter().map(json::write).collect::<Vec<_>>().join("\n")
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
    #[serde(flatten)]
    pub push: Option<PushDetails>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PushDetails {
    pub publish_id: String,
    pub device: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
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
    /// The delivery's next attempt, with no answer so far.
    pub fn failed(delivery: &Delivery, time: Time) -> Self {
        Self {
            id: delivery.id.clone(),
            r#type: delivery.first().name.clone(),
            events: delivery.events.len(),
            attempt: delivery.attempts + 1,
            time,
            outcome: Outcome::Failed,
            status: None,
            error: None,
            response: String::new(),
            duration_ms: 0,
            next_attempt_at: None,
            push: None,
        }
    }

    pub fn retry_at(&mut self, time: Time) {
        self.outcome = Outcome::Retrying;
        self.next_attempt_at = Some(time);
    }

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

#[derive(Debug, Default, PartialEq)]
pub enum Redelivery {
    Queued,
    #[default]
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
