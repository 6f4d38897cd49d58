//! When the streams of an older connection can move to a newer one, and from which byte to which.
//!
//! The two connections carry the same events, but either may lag, the newer one may begin with a greeting or a backlog,
//! and events need be neither numbered nor distinct. `tests/engine/simulation.rs` shows simpler rules failing.

use super::Millis;
use super::group::Repeats;
use super::likeness::{explains, is_paced_by_request, is_simultaneous};
use super::tape::{Position, Sighting, Tape};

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
    /// The older streams read the old connection up to `leave` and the new one from `join`.
    Move {
        leave: Position,
        join: Position,
        basis: Basis,
    },
    /// The old connection is dead, or stuck inside an event, so its streams can only reconnect.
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
    pub repeats: &'a Repeats,
    /// Whether to hold streams without evidence that the new connection is about to catch up.
    pub hopeful: bool,
    pub is_proven: bool,
    pub silence_needed: Option<Millis>,
    /// How long to wait for proof before merging without it. With none, the streams are never forced to move.
    pub patience: Option<Millis>,
    pub patient_since: Millis,
}

impl Pair<'_> {
    pub fn judge(&self, now: Millis) -> Verdict {
        let silence = now - self.old.last_heard().max(self.new.last_heard());
        let is_quiet = self.silence_needed.is_some_and(|needed| silence >= needed);
        self.at_same_event()
            .or_else(|| self.at_present(Basis::Quiet).filter(|_| is_quiet))
            .or_else(|| self.out_of_patience(now, silence))
            .or_else(|| self.hold())
            .unwrap_or(Verdict::Wait)
    }

    fn out_of_patience(&self, now: Millis, silence: Millis) -> Option<Verdict> {
        let deadline = self.old.opened_at.max(self.new.opened_at).max(self.patient_since) + self.patience?;
        if now < deadline + if silence >= LULL { 0 } else { LULL_SEARCH } {
            return None;
        }
        // A move would skip what the old connection has missed, where a reconnect brings it back.
        let is_dead = self.old.last_heard() < self.new.sent_at && !self.old.cursor.is_empty();
        if is_dead && self.new.cursor != self.old.cursor {
            return Some(Verdict::Abandon);
        }
        self.at_present(Basis::Forced).or((now >= deadline + PATIENCE).then_some(Verdict::Abandon))
    }

    fn at_same_event(&self) -> Option<Verdict> {
        self.anchors().find_map(|anchor| {
            let twin = self.new.find(anchor.digest).filter(|twin| self.is_same_event(anchor, twin))?;
            if self.patience.is_none() && !self.is_proof(anchor, twin) {
                return None;
            }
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
        old.id.is_some() || old.at >= self.new.sent_at && (self.repeats.is_empty() || has_same_past)
    }

    /// Whether a common event also shows that the two connections will go on alike.
    fn is_proof(&self, anchor: &Sighting, twin: &Sighting) -> bool {
        let mut before = self.new.uncompared().take_while(|event| event.ordinal < twin.ordinal);
        // An old copy that predates the new request shows only that the server replays.
        anchor.at >= self.new.sent_at
            && is_simultaneous(self.old, anchor, self.new, twin)
            && (self.is_proven || before.all(|event| explains(self.old, self.new, event)))
    }

    /// A hold delays events, so without patience it needs signs of a broadcast whose common event is still to come.
    fn is_proof_near(&self) -> bool {
        let is_shared = |latest: &Sighting| {
            let copy = self.old.find(latest.digest);
            latest.ordinal > 0 && copy.is_some_and(|copy| !is_paced_by_request(self.old, copy, self.new, latest))
        };
        let is_awaited = self.anchors().last().is_some_and(|earliest| self.new.find(earliest.digest).is_none());
        is_awaited && self.is_trailing() && self.new.events.back().is_some_and(is_shared)
    }

    fn at_present(&self, basis: Basis) -> Option<Verdict> {
        let leave = self.old.boundary_before(self.old.end()).filter(|leave| *leave >= self.old.delivered)?;
        Some(Verdict::Move { leave, join: self.new.boundary_before(self.new.delivered)?, basis })
    }

    fn hold(&self) -> Option<Verdict> {
        let anchor = self.anchors().next().filter(|anchor| anchor.at >= self.new.sent_at)?;
        let is_worthwhile = match self.patience {
            Some(_) => self.hopeful || self.is_trailing(),
            None => self.is_proof_near(),
        };
        is_worthwhile.then_some(Verdict::Hold(anchor.end.max(self.old.delivered)))
    }

    /// Whether the new connection's latest event came on the old one shortly before.
    fn is_trailing(&self) -> bool {
        let latest = self.new.events.back();
        latest.is_some_and(|latest| self.old.find(latest.digest).is_some_and(|twin| twin.at + SKEW > latest.at))
    }

    /// The distinctive events at which the older streams are now, or could be brought to; the latest first. A connection's
    /// first event is not one: it is likely to be a greeting, which says nothing about the time.
    fn anchors(&self) -> impl Iterator<Item = &Sighting> {
        let old = self.old;
        let unread = old.events.iter().rev().take_while(|event| event.end > old.delivered).count();
        let reachable = unread + usize::from(old.is_boundary(old.delivered));
        old.events
            .iter()
            .rev()
            .take(reachable)
            .filter(|event| event.ordinal > 0 && !self.repeats.contains(&event.digest))
    }
}
