//! What goes into a log's history, and what comes back.

use std::time::Duration;

use sha2::{Digest, Sha256};
use tabwire_protocol::{channel::ChannelName, cursor::Cursor};

use crate::model::{Event, Stored};

/// How long a log remembers an idempotency key.
pub const IDEMPOTENCY_WINDOW: Duration = Duration::from_secs(10 * 60);
/// How many keys it remembers for one app. Beyond that the oldest is forgotten early.
pub const IDEMPOTENCY_KEYS: usize = 500_000;

#[derive(Clone, Debug)]
pub struct Append {
    pub stored: Stored,
    /// An item whose key the log remembers is neither stored nor delivered, whatever it holds.
    pub key: Option<IdempotencyKey>,
}

/// A digest of a channel and a publisher's `idempotency_key`. It is stored, so the recipe must never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IdempotencyKey(pub [u8; 16]);

/// A digest of what an item holds, which the log keeps with its key. It is stored, so the recipe must never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventDigest(pub [u8; 8]);

/// Where an item stands in the log. One that was not stored gets the seq and stamp of the first with its key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Receipt {
    pub cursor: Cursor,
    pub stamp: u64,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Stored,
    /// An item with this key and the same name and data was stored before.
    Repeat,
    /// Another item has taken this key.
    KeyTaken,
}

impl IdempotencyKey {
    pub fn new(channel: &ChannelName, key: &str) -> Self {
        let digest = Sha256::new().chain_update(&**channel).chain_update("\n").chain_update(key).finalize();
        Self(std::array::from_fn(|index| digest[index]))
    }
}

impl EventDigest {
    pub fn of(stored: &Stored) -> Self {
        let digest = match stored {
            Stored::Event(event) => {
                Sha256::new().chain_update(&*event.name).chain_update("\n").chain_update(&*event.data)
            }
            Stored::Gap(_) => Sha256::new(),
        };
        let digest = digest.finalize();
        Self(std::array::from_fn(|index| digest[index]))
    }
}

impl From<Stored> for Append {
    fn from(stored: Stored) -> Self {
        Self { stored, key: None }
    }
}

impl From<Event> for Append {
    fn from(event: Event) -> Self {
        Stored::Event(event).into()
    }
}
