//! What goes into the queues.

use std::sync::{
    LazyLock,
    atomic::{AtomicU64, Ordering},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// An event, and the queues that it is for. Its JSON is a stored format: that of SQLite's journal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Stored once, however many queues take it.
    pub event: String,
    /// When it happened, in Unix microseconds.
    pub sequence: u64,
    pub source: Source,
    pub routes: Vec<Route>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub movement: Option<Movement>,
    /// Set if the same event may be entered again, by another node or by a publisher who retries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<Identity>,
}

/// An event's way into one queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Route {
    pub queue: String,
    /// The id of its delivery, unless it joins a batch.
    pub id: String,
    pub handling: Handling,
    /// What this delivery needs beside the event, such as the device that a push message is for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Handling {
    /// In a delivery of its own.
    Alone,
    Batched,
    /// The receiver is disabled, so the event is only counted as missed.
    Withheld,
    /// The receiver did not ask for it, so it matters only as a [`Movement`].
    Unwanted,
}

/// Who can cause an event. It decides how much of a backlog the event may use, so that nobody can crowd out the
/// events of someone more trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// The app's server. These events are counted apart from the others.
    Published,
    /// A client that the app let in.
    Authorized,
    /// Anyone.
    Anonymous,
}

/// An arrival or a departure, with its subject. A departure waits, and an arrival in that time cancels both.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Movement {
    Arrival(String),
    Departure(String),
}

/// An entry is a repeat unless its sequence is at least `spacing` above the last one taken under its key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    pub key: String,
    pub spacing: u64,
}

impl Entry {
    pub fn new(event: String, sequence: u64, source: Source, routes: Vec<Route>) -> Self {
        Self { event, sequence, source, routes, movement: None, identity: None }
    }
}

impl Route {
    pub fn new(queue: &str, sequence: u64, handling: Handling) -> Self {
        Self { queue: queue.to_owned(), id: delivery_id(sequence), handling, note: None }
    }
}

/// A fresh id. Ids sort as their events do, so deliveries that fall due together leave in order.
pub fn delivery_id(sequence: u64) -> String {
    static COUNTER: LazyLock<AtomicU64> = LazyLock::new(|| AtomicU64::new(rand::random::<u64>() >> 1));
    format!("msg_{sequence:014x}{:016x}", COUNTER.fetch_add(1, Ordering::Relaxed))
}

/// The same id each time, so that the receiver can tell a repeat even if the store has forgotten the first.
pub fn repeatable_delivery_id(sequence: u64, queue: &str) -> String {
    format!("msg_{sequence:014x}{}", hex::encode(&Sha256::digest(queue)[..8]))
}
