//! Keeps from a stream the part of an upstream that is not meant for it.

use std::rc::Rc;

use super::handover::{PATIENCE, SKEW};
use super::tape::{Piece, weight};
use super::{MAX_BUFFER, Millis};

#[derive(Default)]
pub enum Gate {
    #[default]
    Open,
    /// The stream joined in the middle of an event.
    UntilBoundary,
    /// The upstream resumed from an older cursor than the stream's, so it may replay what the stream has read.
    UntilCursor(Backlog),
}

/// What came before the stream's cursor. If the cursor never comes, the server does not replay, and all of it was news.
#[derive(Default)]
pub struct Backlog {
    pieces: Vec<Rc<Piece>>,
    bytes: usize,
    first_at: Millis,
    last_at: Millis,
}

impl Gate {
    /// Returns the pieces that the stream is to read now.
    pub fn pass(&mut self, now: Millis, piece: &Rc<Piece>, cursor: &[u8]) -> Vec<Rc<Piece>> {
        let has_content = piece.event.is_some() || piece.id.is_some() || !piece.ends_between_events;
        match self {
            Self::Open => return vec![piece.clone()],
            Self::UntilBoundary if piece.ends_between_events => *self = Self::Open,
            Self::UntilBoundary => {}
            Self::UntilCursor(_) if piece.id.as_deref() == Some(cursor) => *self = Self::Open,
            Self::UntilCursor(backlog) if backlog.pieces.is_empty() && !has_content => return vec![piece.clone()],
            Self::UntilCursor(backlog) => {
                if backlog.pieces.is_empty() {
                    backlog.first_at = now;
                }
                if has_content {
                    backlog.last_at = now;
                }
                backlog.bytes += weight(piece);
                backlog.pieces.push(piece.clone());
                if backlog.bytes > MAX_BUFFER || piece.id.as_deref().is_some_and(|id| counts_past(id, cursor)) {
                    return self.give_up();
                }
            }
        }
        Vec::new()
    }

    /// When [`Self::give_up`] is due.
    pub fn deadline(&self) -> Option<Millis> {
        match self {
            Self::UntilCursor(Backlog { pieces, first_at, last_at, .. }) if !pieces.is_empty() => {
                Some((last_at + SKEW).min(first_at + PATIENCE))
            }
            _ => None,
        }
    }

    /// Opens the gate, and returns what it held.
    pub fn give_up(&mut self) -> Vec<Rc<Piece>> {
        match std::mem::take(self) {
            Self::UntilCursor(backlog) => backlog.pieces,
            _ => Vec::new(),
        }
    }
}

/// Ids are opaque, but most are counters.
fn counts_past(id: &[u8], cursor: &[u8]) -> bool {
    id.iter().chain(cursor).all(u8::is_ascii_digit) && (id.len(), id) > (cursor.len(), cursor)
}
