//! Events of the gateway's own, which tell the page script what it cannot see through an `EventSource`.

use crate::engine::timers::Millis;

/// Shows the current id, which a block with no data may have set.
const CURSOR_NOTICE: &[u8] = b"event: tabwire:cursor\ndata:\n\n";
const CURSOR_INTERVAL: Millis = 1000;

/// The most types that are announced in one response, and the longest.
const MAX_TYPES: usize = 256;
const MAX_TYPE_BYTES: usize = 1024;

#[derive(Default)]
pub struct Notices {
    next_cursor_at: Millis,
    types: Vec<String>,
}

impl Notices {
    /// The first bytes of a response: they give the `EventSource` its cursor, and show that the gateway serves it.
    pub fn primer(cursor: &[u8]) -> Vec<u8> {
        [b"id: ", cursor, b"\n", CURSOR_NOTICE].concat()
    }

    pub fn of_cursor(&mut self, now: Millis) -> Option<&'static [u8]> {
        if now < self.next_cursor_at {
            return None;
        }
        self.next_cursor_at = now + CURSOR_INTERVAL;
        Some(CURSOR_NOTICE)
    }

    /// Names a type of event once, since script can listen only for types that it knows.
    pub fn of_type(&mut self, name: &String) -> Option<String> {
        if self.types.len() == MAX_TYPES || name.len() > MAX_TYPE_BYTES || self.types.contains(name) {
            return None;
        }
        self.types.push(name.clone());
        Some(format!("event: tabwire:type\ndata: {name}\n\n"))
    }
}
