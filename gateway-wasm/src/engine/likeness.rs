//! Whether the connections of a key carry the same events, which the `auto` mode wants to know before it merges them.
//!
//! One common event does not show that. A server that greets each connection with an id of its own will later address
//! it by that id. So a key whose connections differ before any proof is merged only for want of room.

use super::handover::SKEW;
use super::tape::{Sighting, Tape};
use super::upstream::Upstream;
use super::{Engine, Millis};
use crate::config::Mode;

/// After this many differences the verdict stands, and the comparison stops.
const ENOUGH: u32 = 64;

/// A response that ends within this time may be the answer to one request.
const ONE_SHOT_LIFE: Millis = 60_000;

/// Two requests that are sent closer together than this cannot be told apart by their timing.
const JITTER: Millis = 50;

/// Counts of the events that were compared with another connection's.
#[derive(Clone, Copy, Default)]
pub struct Likeness {
    /// The other delivered it too, at about the same time and after the same event.
    common: u32,
    /// The other should have delivered it, and did not.
    own: u32,
}

impl Likeness {
    pub fn has_differed(self) -> bool {
        self.own > 0
    }

    /// As for a broadcast that begins with a snapshot.
    pub fn is_mostly_common(self) -> bool {
        self.common > self.own
    }
}

/// Whether the older connection accounts for an event of the newer one.
pub fn explains(old: &Tape, new: &Tape, event: &Sighting) -> bool {
    let is_replayed = event.id.is_some() && !new.resumed_from.is_empty();
    // A first event that has the id of one of the older connection's is a snapshot of the stream up to there.
    let is_snapshot = || {
        let has_its_id = |other: &Sighting| other.id == event.id && other.ordinal > 0;
        event.ordinal == 0 && event.id.is_some() && old.events.iter().any(has_its_id)
    };
    is_replayed || old.first == Some(event.digest) || old.find(event.digest).is_some() || is_snapshot()
}

/// Whether two equal events keep time with their own requests rather than with each other, as the steps of a progress
/// bar do. Each request then gets a sequence of its own, which may end differently.
pub fn is_paced_by_request(old: &Tape, old_copy: &Sighting, new: &Tape, new_copy: &Sighting) -> bool {
    let head_start = new.opened_at.saturating_sub(old.opened_at);
    old_copy.ordinal == new_copy.ordinal && new_copy.at > old_copy.at + (head_start / 2).max(JITTER)
}

/// Whether two equal events look like one that was sent to both connections at once.
///
/// If each has the same number on its connection, only their timing can show that. A busy network or worker delivers
/// late events in a burst, which fakes it. So both connections must also have been waiting for this event, in step.
pub fn is_simultaneous(old: &Tape, old_copy: &Sighting, new: &Tape, new_copy: &Sighting) -> bool {
    if old_copy.ordinal != new_copy.ordinal {
        return true;
    }
    let (Some(old_before), Some(new_before)) = (old.before(old_copy), new.before(new_copy)) else { return false };
    let were_waiting = old_before.at.max(new_before.at) < old_copy.at.min(new_copy.at);
    let were_in_step = old_before.ordinal == 0 || !is_paced_by_request(old, old_before, new, new_before);
    were_waiting && were_in_step && !is_paced_by_request(old, old_copy, new, new_copy)
}

impl Engine {
    /// Compares each event with the connections just before and after its own, once they have had time to deliver it.
    pub(super) fn compare_upstreams(&mut self) {
        for index in 0..self.upstreams.len() {
            let Upstream { group, tape, .. } = &self.upstreams[index];
            let due = || tape.uncompared().take_while(|event| self.now >= event.at + SKEW);
            let Some(last) = due().last().map(|event| event.ordinal) else { continue };
            let mut likeness = group.likeness.get();
            if group.mode == Mode::Auto && likeness.own < ENOUGH {
                let (older, newer) = self.neighbours(index);
                due().for_each(|event| compare(&mut likeness, event, tape, older, newer));
                group.likeness.set(likeness);
            }
            self.upstreams[index].tape.compared = last + 1;
        }
    }

    /// Whether nothing so far, compared or not, says that this upstream differs from the one before it.
    pub(super) fn is_like_its_elder(&self, index: usize) -> bool {
        let new = &self.upstreams[index].tape;
        self.neighbours(index).0.is_none_or(|old| new.uncompared().all(|event| explains(old, new, event)))
    }

    fn neighbours(&self, index: usize) -> (Option<&Tape>, Option<&Tape>) {
        let upstream = &self.upstreams[index];
        let older = self.upstreams.iter().rfind(|other| other.is_flowing() && other.precedes(upstream));
        let newer = self.upstreams.iter().find(|other| other.is_flowing() && upstream.precedes(other));
        (older.map(|other| &other.tape), newer.map(|other| &other.tape))
    }

    /// Learns from a response that has ended cleanly whether its key is one for one-shot answers.
    pub(super) fn note_end(&mut self, Upstream { group, tape, .. }: &Upstream) {
        let likeness = group.likeness.get();
        if likeness.has_differed() && !likeness.is_mostly_common() && self.now < tape.sent_at + ONE_SHOT_LIFE {
            group.is_one_shot.set(true);
            self.one_shot_keys.put(group.hash());
        }
    }
}

fn compare(likeness: &mut Likeness, event: &Sighting, tape: &Tape, older: Option<&Tape>, newer: Option<&Tape>) {
    let is_missed_by = |new: &Tape| event.at >= new.opened_at + SKEW && new.find(event.digest).is_none();
    let is_shared_with = |old: &Tape| {
        old.find(event.digest).is_some_and(|copy| {
            let is_in_step = copy.at.abs_diff(event.at) < SKEW && !is_paced_by_request(old, copy, tape, event);
            is_in_step && event.ordinal > 0 && copy.follows == event.follows
        })
    };
    if older.is_some_and(|old| !explains(old, tape, event)) || newer.is_some_and(is_missed_by) {
        likeness.own += 1;
    } else if older.is_some_and(is_shared_with) {
        likeness.common = likeness.common.saturating_add(1);
    }
}
