//! What the gateway has learnt about the streams of one key. It lasts as long as any of them.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use super::tape::Print;
use crate::config::Mode;
use crate::request::{BridgeKey, Cursor, Key, Request};

const REMEMBERED_REPEATS: usize = 1024;
const REMEMBERED_EVICTIONS: usize = 64;

pub struct Group {
    pub key: Key,
    pub mode: Mode,
    pub bridge: Option<BridgeKey>,
    /// Each stream belongs to its own connection.
    pub is_bound: Cell<bool>,
    /// A hand-over ran out of patience.
    pub was_forced: Cell<bool>,
    pub repeats: RefCell<VecDeque<Print>>,
    evicted_at: RefCell<VecDeque<Cursor>>,
}

impl Group {
    pub fn new(key: Key, mode: Mode, bridge: Option<BridgeKey>) -> Self {
        Self {
            key,
            mode,
            bridge,
            is_bound: Cell::default(),
            was_forced: Cell::default(),
            repeats: RefCell::default(),
            evicted_at: RefCell::default(),
        }
    }

    pub fn origin(&self) -> &str {
        Request::origin_of(&self.key.url)
    }

    pub fn note_repeat(&self, print: Print) {
        remember(&mut self.repeats.borrow_mut(), print, REMEMBERED_REPEATS);
    }

    /// Notes the cursor of a tab that was ended to free its connection. It will come back with it.
    pub fn note_eviction(&self, cursor: &Cursor) {
        remember(&mut self.evicted_at.borrow_mut(), cursor.clone(), REMEMBERED_EVICTIONS);
    }

    pub fn was_evicted_at(&self, cursor: &Cursor) -> bool {
        self.evicted_at.borrow().contains(cursor)
    }
}

fn remember<T: PartialEq>(recent: &mut VecDeque<T>, item: T, capacity: usize) {
    if !recent.contains(&item) {
        recent.truncate(capacity - 1);
        recent.push_front(item);
    }
}
