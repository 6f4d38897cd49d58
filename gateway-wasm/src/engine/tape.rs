//! What one upstream has delivered: its recent bytes, cut at event boundaries, and a digest of each recent event.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use tabwire_protocol::sse::decoder::{BOM, Decoder, Event};

use super::{MAX_BUFFER, Millis};
use crate::request::Cursor;

/// Events are told apart by this much of their data. The rest passes through without being kept.
const DIGESTED_BYTES: usize = 1 << 20;

/// Enough for two seconds of skew at 2,000 events a second.
const REMEMBERED_EVENTS: usize = 4096;

/// A hash of an event's own id, its type and its data.
pub type Digest = u64;

/// A count of pieces from the start of a stream.
pub type Position = u64;

/// A run of bytes that goes no further than the end of one block.
#[derive(Default)]
pub struct Piece {
    pub bytes: Vec<u8>,
    /// Part of a leading byte order mark, which would corrupt a stream that has already begun.
    pub is_bom: bool,
    pub ends_between_events: bool,
    /// The id that the block set, if this piece completes one.
    pub id: Option<Cursor>,
    pub retry: Option<u32>,
    pub event: Option<Digest>,
    /// The type of that event, unless it is `message`.
    pub name: Option<String>,
    /// The piece completes a first event that shows the stream to belong to its connection.
    pub binds: bool,
}

/// Cuts a stream into pieces as it arrives, holding nothing back.
pub struct Cutter {
    decoder: Decoder,
    unseen_bom: &'static [u8],
    had_event: bool,
}

impl Default for Cutter {
    fn default() -> Self {
        Self { decoder: Decoder::with_limit(DIGESTED_BYTES), unseen_bom: BOM, had_event: false }
    }
}

impl Cutter {
    pub fn cut(&mut self, mut chunk: &[u8]) -> Vec<Rc<Piece>> {
        let mut pieces = Vec::new();
        while !chunk.is_empty() {
            let bom = chunk.iter().zip(self.unseen_bom).take_while(|(byte, expected)| byte == expected).count();
            self.unseen_bom = if bom > 0 { &self.unseen_bom[bom..] } else { &[] };
            let retry = self.decoder.retry();
            let (read, block) = self.decoder.step(if bom > 0 { &chunk[..bom] } else { chunk });
            let block = block.unwrap_or_default();
            let is_event = block.event.is_some();
            pieces.push(Rc::new(Piece {
                bytes: chunk[..read].into(),
                is_bom: bom > 0,
                ends_between_events: bom > 0 || self.decoder.is_between_events(),
                retry: self.decoder.retry().filter(|now| Some(*now) != retry),
                event: block.event.as_ref().map(|event| digest(block.id.as_deref(), event)),
                binds: !self.had_event && block.event.as_ref().is_some_and(is_binding),
                id: block.id.map(String::into_bytes),
                name: block.event.map(|event| event.name).filter(|name| name != "message"),
            }));
            self.had_event |= is_event;
            chunk = &chunk[read..];
        }
        pieces
    }

    pub fn retry(&self) -> Option<u32> {
        self.decoder.retry()
    }
}

/// The block's own id counts, not the inherited one, which depends on when the connection began.
fn digest(id: Option<&str>, event: &Event) -> Digest {
    hash((id, &event.name, &event.data))
}

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The greetings of MCP's SSE transport, of PocketBase, and of a bridge in both its formats.
fn is_binding(event: &Event) -> bool {
    matches!(&*event.name, "endpoint" | "PB_CONNECT" | "pusher:connection_established")
        || event.data.contains("\"pusher:connection_established\"")
}

/// An event, as one connection delivered it.
#[derive(Clone, Copy)]
pub struct Sighting {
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
    pub opened_at: Millis,
    /// The request's cursor. With one, the stream may begin with a backlog.
    pub resumed_from: Cursor,
    /// The latest id, or else the request's cursor.
    pub cursor: Cursor,
    pub events: VecDeque<Sighting>,
    /// The first event, which is kept because it is likely to be a greeting.
    pub first: Option<Digest>,
    /// How many events have been compared with those of other connections.
    pub compared: u64,
    /// How far the upstream's streams have read. It is short of the end only while they are held.
    pub delivered: Position,
    start: Position,
    starts_mid_event: bool,
    pieces: VecDeque<Rc<Piece>>,
    bytes: usize,
}

impl Tape {
    pub fn new(sent_at: Millis, cursor: Cursor) -> Self {
        Self { sent_at, resumed_from: cursor.clone(), cursor, ..Self::default() }
    }

    /// Appends a piece. Returns its event's digest if this connection has delivered the same event before.
    pub fn record(&mut self, now: Millis, piece: Rc<Piece>) -> Option<Digest> {
        let repeated = piece.event.filter(|digest| self.find(*digest).is_some());
        if let Some(digest) = piece.event {
            let (ordinal, follows) = self.events.back().map_or((0, 0), |last| (last.ordinal + 1, last.digest));
            let id = piece.id.as_ref().map(hash);
            self.first.get_or_insert(digest);
            if self.events.len() == REMEMBERED_EVENTS {
                self.events.pop_front();
            }
            self.events.push_back(Sighting { digest, at: now, end: self.end() + 1, id, ordinal, follows });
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

    pub fn find(&self, digest: Digest) -> Option<&Sighting> {
        self.events.iter().rev().find(|sighting| sighting.digest == digest)
    }

    pub fn before(&self, event: &Sighting) -> Option<&Sighting> {
        self.events.get(self.events.partition_point(|other| other.ordinal < event.ordinal).checked_sub(1)?)
    }

    /// The events that have yet to be compared with those of other connections.
    pub fn uncompared(&self) -> impl Iterator<Item = &Sighting> {
        self.events.range(self.events.partition_point(|event| event.ordinal < self.compared)..)
    }

    /// When the last event came, or else the response's head.
    pub fn last_heard(&self) -> Millis {
        self.events.back().map_or(self.opened_at, |sighting| sighting.at)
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

    pub fn between(&self, from: Position, to: Position) -> impl Iterator<Item = &Rc<Piece>> {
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
pub fn weight(piece: &Piece) -> usize {
    size_of::<Piece>() + piece.bytes.len()
}
