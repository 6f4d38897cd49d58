//! What the gateway has learnt about the streams of one key. It lasts as long as any of them.

use std::cell::{Cell, RefCell};

use super::handover::SKEW;
use super::likeness::Likeness;
use super::recent::Recent;
use super::tape::{Digest, hash};
use super::{Join, Millis};
use crate::config::Mode;
use crate::request::{BridgeKey, Cursor, Key, Request};

/// Connections that have neither differed nor proved alike are still merged after this much silence.
const LONG_SILENCE: Millis = 30_000;

/// Events that some connection has delivered twice. They cannot say where in the stream a reader is.
pub type Repeats = Recent<Digest, 1024>;

pub struct Group {
    pub key: Key,
    pub mode: Mode,
    pub bridge: Option<BridgeKey>,
    /// Each stream belongs to its own connection.
    pub is_bound: Cell<bool>,
    pub likeness: Cell<Likeness>,
    /// Its responses have been seen to differ and soon end, so each is the answer to one request.
    pub is_one_shot: Cell<bool>,
    /// Two of its connections were merged on proof, so what sets a later one apart is a snapshot or a backlog.
    pub is_proven: Cell<bool>,
    /// Its origin ran out of connections, and it was chosen to give some up.
    pub is_crowded: Cell<bool>,
    /// Its connections, however old, get their time to come to a common event from here on.
    pub patient_since: Cell<Millis>,
    /// The console has been told that a merge may have lost or repeated events.
    pub was_warned: Cell<bool>,
    /// A hand-over ran out of patience.
    pub was_forced: Cell<bool>,
    pub guesses: Cell<u32>,
    pub repeats: RefCell<Repeats>,
    /// The cursors of streams that were ended to free their connection. They will come back with them.
    pub evicted_at: RefCell<Recent<Cursor, 64>>,
}

impl Group {
    pub fn new(key: Key, Join { request, rule, .. }: &Join) -> Self {
        Self {
            key,
            mode: rule.mode.filter(|_| request.is_get()).unwrap_or_default(),
            bridge: request.bridge(),
            is_bound: Cell::new(!request.is_get()),
            likeness: Cell::default(),
            is_one_shot: Cell::default(),
            is_proven: Cell::default(),
            is_crowded: Cell::default(),
            patient_since: Cell::default(),
            was_warned: Cell::default(),
            was_forced: Cell::default(),
            guesses: Cell::default(),
            repeats: RefCell::default(),
            evicted_at: RefCell::default(),
        }
    }

    pub fn origin(&self) -> &str {
        Request::origin_of(&self.key.url)
    }

    pub fn hash(&self) -> u64 {
        hash(&self.key)
    }

    /// Whether its streams may be put on one upstream without proof that they are the same.
    pub fn may_guess(&self) -> bool {
        self.mode != Mode::Auto || (self.is_crowded.get() && !self.is_one_shot.get())
    }

    /// How long two of its connections must both be silent to be merged without a common event, if that can do.
    pub fn silence_needed(&self) -> Option<Millis> {
        if self.may_guess() {
            return Some(SKEW);
        }
        let silence = if self.is_proven.get() { SKEW } else { LONG_SILENCE };
        (!self.likeness.get().has_differed()).then_some(silence)
    }

    /// Whether its streams may be put on one upstream at all.
    pub fn may_merge(&self) -> bool {
        !self.is_bound.get() && (self.may_guess() || !self.is_personal())
    }

    /// Whether each of its connections may get events of its own.
    pub fn is_personal(&self) -> bool {
        self.is_one_shot.get() || (self.likeness.get().has_differed() && !self.is_proven.get())
    }
}
