//! The idempotency keys of an app's recent publishes. No IO and no clock.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use crate::log::{EventDigest, IDEMPOTENCY_KEYS, IDEMPOTENCY_WINDOW, IdempotencyKey};

/// Where an event stands in the log.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    pub seq: u64,
    pub stamp: u64,
}

/// The item that first had a key.
#[derive(Clone, Copy)]
pub struct First {
    pub place: Place,
    pub digest: EventDigest,
}

#[derive(Default)]
pub struct Keys {
    firsts: HashMap<IdempotencyKey, First>,
    /// Oldest first, each with its seq and the time when it is forgotten.
    queue: VecDeque<(IdempotencyKey, u64, Duration)>,
    /// The newest seq whose key is forgotten here and still in the file.
    pub dropped_through: Option<u64>,
}

impl Keys {
    pub fn get(&self, key: &IdempotencyKey) -> Option<First> {
        self.firsts.get(key).copied()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (IdempotencyKey, First)> {
        self.firsts.iter().map(|(key, first)| (*key, *first))
    }

    pub fn insert(&mut self, key: IdempotencyKey, first: First, now: Duration) {
        self.firsts.insert(key, first);
        self.queue.push_back((key, first.place.seq, now + IDEMPOTENCY_WINDOW));
        if self.queue.len() > IDEMPOTENCY_KEYS {
            self.forget_oldest();
        }
    }

    pub fn expire(&mut self, now: Duration) {
        while self.next_expiry().is_some_and(|at| at <= now) {
            self.forget_oldest();
        }
        if self.queue.len() * 8 < self.queue.capacity() {
            self.queue.shrink_to_fit();
            self.firsts.shrink_to_fit();
        }
    }

    pub fn next_expiry(&self) -> Option<Duration> {
        self.queue.front().map(|(_, _, at)| *at)
    }

    fn forget_oldest(&mut self) {
        let Some((key, seq, _)) = self.queue.pop_front() else { return };
        // A file may hold a key twice: once from before its window ran out, and once from after.
        if self.get(&key).is_some_and(|first| first.place.seq == seq) {
            self.firsts.remove(&key);
        }
        self.dropped_through = Some(seq);
    }
}
