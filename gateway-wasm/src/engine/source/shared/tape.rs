//! What one upstream has delivered: its recent bytes, cut at event boundaries, and a digest of each recent event.

use std::collections::VecDeque;

use crate::engine::io::MAX_BUFFER;
use crate::engine::piece::{Digest, Piece, hash};
use crate::engine::timers::Millis;
use crate::request::Cursor;

/// Enough for two seconds of lag at 2,000 events a second.
const REMEMBERED_EVENTS: usize = 4096;

/// A count of pieces from the start of a response.
pub type Position = u64;

/// An event, as one connection delivered it.
#[derive(Clone, Copy)]
pub struct Event {
    pub digest: Digest,
    pub at: Millis,
    /// The position just after it.
    pub end: Position,
    /// A hash of the id that it set.
    pub id: Option<u64>,
    /// How many events came before it, and the last of them.
    pub ordinal: u64,
    pub follows: Digest,
}

#[derive(Default)]
pub struct Tape {
    pub sent_at: Millis,
    /// When the head came. Until then, when the request was sent.
    pub opened_at: Millis,
    /// The request's cursor. With one, the response may begin with a backlog.
    pub resumed_from: Cursor,
    /// The latest id, or else the request's cursor.
    pub cursor: Cursor,
    pub events: VecDeque<Event>,
    /// The first event, which is kept because it is likely to be a greeting.
    pub first: Option<Digest>,
    /// A hash of all its events, in their order.
    pub history: Digest,
    /// How far the upstream's streams have read. It is short of the end only while they are held.
    pub delivered: Position,
    start: Position,
    starts_mid_event: bool,
    pieces: VecDeque<Piece>,
    bytes: usize,
}

impl Tape {
    pub fn new(sent_at: Millis, cursor: Cursor) -> Self {
        Self { sent_at, opened_at: sent_at, resumed_from: cursor.clone(), cursor, ..Self::default() }
    }

    /// Appends a piece. Returns its event's digest if this connection has delivered the same event before.
    pub fn record(&mut self, now: Millis, piece: Piece) -> Option<Digest> {
        let repeated = piece.event.filter(|digest| self.find(*digest).is_some());
        if let Some(digest) = piece.event {
            let follows = self.events.back().map_or(0, |last| last.digest);
            let id = piece.id.as_ref().map(hash);
            let event = Event { digest, at: now, end: self.end() + 1, id, ordinal: self.count(), follows };
            self.first.get_or_insert(digest);
            self.history = hash((self.history, digest));
            if self.events.len() == REMEMBERED_EVENTS {
                self.events.pop_front();
            }
            self.events.push_back(event);
        }
        if let Some(id) = &piece.id {
            self.cursor.clone_from(id);
        }
        self.bytes += weight(&piece);
        self.pieces.push_back(piece);
        repeated
    }

    pub fn end(&self) -> Position {
        self.start + self.pieces.len() as Position
    }

    /// How many events it has delivered.
    pub fn count(&self) -> u64 {
        self.events.back().map_or(0, |last| last.ordinal + 1)
    }

    pub fn find(&self, digest: Digest) -> Option<&Event> {
        self.events.iter().rev().find(|event| event.digest == digest)
    }

    pub fn events_from(&self, ordinal: u64) -> impl Iterator<Item = &Event> {
        self.events.range(self.events.partition_point(|event| event.ordinal < ordinal)..)
    }

    /// When the last event came, or else the response's head.
    pub fn last_heard(&self) -> Millis {
        self.events.back().map_or(self.opened_at, |event| event.at)
    }

    /// Its cursor, if that is a place among the server's events. The id of a lone greeting may be anything.
    pub fn place(&self) -> Option<&Cursor> {
        Some(&self.cursor).filter(|cursor| !cursor.is_empty() && (self.count() > 1 || !self.resumed_from.is_empty()))
    }

    /// Whether a reader could leave or join here: it is between events, and what follows is still on the tape.
    pub fn is_boundary(&self, position: Position) -> bool {
        match position.checked_sub(self.start) {
            None => false,
            Some(0) => !self.starts_mid_event,
            Some(offset) => self.pieces.get(offset as usize - 1).is_some_and(|piece| piece.ends_between_events),
        }
    }

    /// The last boundary at or before `position`.
    pub fn boundary_before(&self, position: Position) -> Option<Position> {
        (self.start..=position).rev().find(|position| self.is_boundary(*position))
    }

    pub fn between(&self, from: Position, to: Position) -> impl Iterator<Item = &Piece> {
        self.pieces.range((from - self.start) as usize..(to - self.start) as usize)
    }

    pub fn is_full(&self) -> bool {
        self.bytes > MAX_BUFFER
    }

    /// Drops delivered pieces until at most `keep` bytes remain.
    pub fn trim(&mut self, keep: usize) {
        while self.start < self.delivered
            && self.bytes > keep
            && let Some(piece) = self.pieces.pop_front()
        {
            self.start += 1;
            self.starts_mid_event = !piece.ends_between_events;
            self.bytes -= weight(&piece);
        }
    }
}

/// The memory that a piece holds, so that a flood of tiny ones is bounded too.
fn weight(piece: &Piece) -> usize {
    size_of::<Piece>() + piece.bytes.len()
}
