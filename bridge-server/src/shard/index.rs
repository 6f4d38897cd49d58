//! Finds the streams that follow a channel, or that watch a user.

use std::{collections::HashMap, hash::Hash};

use indexmap::IndexMap;
use tabwire_protocol::link::StreamId;

use super::Slot;

/// The streams under one key, grouped by their connection.
pub type Audience = IndexMap<Slot, Vec<StreamId>>;

pub struct Index<K>(HashMap<K, Audience>);

impl<K> Default for Index<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Clone + Eq + Hash> Index<K> {
    pub fn audience(&self, key: &K) -> Option<&Audience> {
        self.0.get(key)
    }

    pub fn has(&self, key: &K, slot: Slot) -> bool {
        self.0.get(key).is_some_and(|audience| audience.contains_key(&slot))
    }

    /// The index's own copy of a key, which spares each subscriber one.
    pub fn shared(&self, key: K) -> K {
        self.0.get_key_value(&key).map_or(key, |(shared, _)| shared.clone())
    }

    /// Returns whether the stream is the first of its connection under this key.
    pub fn insert(&mut self, key: K, slot: Slot, id: StreamId) -> bool {
        let audience = self.0.entry(key).or_insert_with(|| Audience::with_capacity(1));
        let streams = audience.entry(slot).or_default();
        streams.push(id);
        streams.len() == 1
    }

    /// Returns whether the stream was the last of its connection under this key.
    pub fn remove(&mut self, key: &K, slot: Slot, id: StreamId) -> bool {
        let audience = self.0.get_mut(key).expect("only what was inserted is removed");
        let streams = &mut audience[&slot];
        streams.retain(|other| *other != id);
        if !streams.is_empty() {
            return false;
        }
        audience.swap_remove(&slot);
        if audience.is_empty() {
            self.0.remove(key);
        } else if audience.len() < audience.capacity() / 8 {
            audience.shrink_to_fit();
        }
        true
    }

    /// Gives back the memory that a crowd left behind.
    pub fn shrink(&mut self) {
        self.0.shrink_to(4 * self.0.len());
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
