//! When the tabs of an older connection can move to a newer one, and from which byte to which.
//!
//! The two connections carry the same events, but either may lag, the newer one may begin with a greeting or a backlog,
//! and events need be neither numbered nor distinct. `tests/engine/simulation.rs` shows simpler rules failing.

use std::collections::VecDeque;

use super::Millis;
use super::tape::{Position, Print, Sighting, Tape};

/// The most that one connection is trusted to lag the other.
pub const SKEW: Millis = 2000;

/// Connections that are not level after this long are merged anyway.
pub const PATIENCE: Millis = 10_000;

/// A forced merge looks for a pause this long, so that it does not fall between the two copies of one event...
const LULL: Millis = 50;

/// ...but looks no longer than this.
const LULL_SEARCH: Millis = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Wait,
    /// Deliver the old connection up to here and no further, so that the new one can catch up.
    Hold(Position),
    /// The older tabs read the old connection up to `leave` and the new one from `join`.
    Move {
        leave: Position,
        join: Position,
        basis: Basis,
    },
    /// The old connection is stuck inside an event, so its tabs can only reconnect.
    Abandon,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    SameEvent,
    Quiet,
    Forced,
}

/// Two open connections with one key.
pub struct Pair<'a> {
    pub old: &'a Tape,
    pub new: &'a Tape,
    /// Events that some connection of the key has delivered twice. They cannot say where in the stream a reader is.
    pub repeats: &'a VecDeque<Print>,
    /// Whether to hold tabs without evidence that the new connection is about to catch up.
    pub hopeful: bool,
    pub patience: Millis,
}

impl Pair<'_> {
    pub fn judge(&self, now: Millis) -> Verdict {
        let deadline = self.old.opened_at.max(self.new.opened_at) + self.patience;
        let silence = now - self.old.last_heard().max(self.new.last_heard());
        let is_overdue = now >= deadline + if silence >= LULL { 0 } else { LULL_SEARCH };
        self.at_same_event()
            .or_else(|| self.at_present(Basis::Quiet).filter(|_| silence >= SKEW))
            .or_else(|| self.at_present(Basis::Forced).filter(|_| is_overdue))
            .or_else(|| (now >= deadline + PATIENCE).then_some(Verdict::Abandon))
            .or_else(|| self.hold())
            .unwrap_or(Verdict::Wait)
    }

    fn at_same_event(&self) -> Option<Verdict> {
        self.anchors().find_map(|anchor| {
            let twin = self.new.find(anchor.print).filter(|twin| self.is_same_event(anchor, twin))?;
            let leave = anchor.end.max(self.old.delivered);
            let is_joinable = twin.end <= self.new.delivered && self.new.is_boundary(twin.end);
            is_joinable.then_some(Verdict::Move { leave, join: twin.end, basis: Basis::SameEvent })
        })
    }

    /// Without an id, equal bytes may be a look-alike that the old connection has yet to deliver. That is assumed if
    /// the old copy predates the new request. On a stream that is known to repeat, it is also assumed unless both
    /// copies follow the same event, and that is no greeting.
    fn is_same_event(&self, old: &Sighting, new: &Sighting) -> bool {
        let has_same_past = old.follows == new.follows && old.ordinal > 1;
        old.has_id || old.at >= self.new.sent_at && (self.repeats.is_empty() || has_same_past)
    }

    fn at_present(&self, basis: Basis) -> Option<Verdict> {
        let leave = self.old.boundary_before(self.old.end()).filter(|leave| *leave >= self.old.delivered)?;
        Some(Verdict::Move { leave, join: self.new.boundary_before(self.new.delivered)?, basis })
    }

    fn hold(&self) -> Option<Verdict> {
        let anchor = self.anchors().next().filter(|anchor| anchor.at >= self.new.sent_at)?;
        (self.hopeful || self.is_trailing()).then_some(Verdict::Hold(anchor.end.max(self.old.delivered)))
    }

    /// Whether the new connection's latest event came on the old one shortly before.
    fn is_trailing(&self) -> bool {
        let latest = self.new.events.back();
        latest.is_some_and(|latest| self.old.find(latest.print).is_some_and(|twin| twin.at + SKEW > latest.at))
    }

    /// The distinctive events at which the older tabs are now, or could be brought to; the latest first. A connection's
    /// first event is not one: it is likely to be a greeting, which says nothing about the time.
    fn anchors(&self) -> impl Iterator<Item = &Sighting> {
        let old = self.old;
        let unread = old.events.iter().rev().take_while(|event| event.end > old.delivered).count();
        let reachable = unread + usize::from(old.is_boundary(old.delivered));
        old.events
            .iter()
            .rev()
            .take(reachable)
            .filter(|event| event.ordinal > 0 && !self.repeats.contains(&event.print))
    }
}
