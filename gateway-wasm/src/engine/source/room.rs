//! Finds each waiting stream a source, within the six connections that HTTP/1.1 allows an origin.
//!
//! When they run out, the least harmful step is taken:
//!
//! 1. The streams of pages in the back/forward cache end.
//! 2. A key that has several upstreams goes down to one.
//! 3. A hidden tab's stream that can resume and has no session gives up its connection, and waits its turn.
//! 4. The waiting stream takes the place of its own key's upstream, whose streams restart with it.
//! 5. Any other hidden tab's `EventSource` gives up its connection.
//! 6. The stream takes the sixth connection, as it would natively.

use super::bridge::Need;
use super::shared::Kind;
use super::slots::Usage;
use super::{Protocol, Sources};
use crate::engine::context::Context;
use crate::engine::io::{Action, Presence, UpstreamId};
use crate::engine::pages;
use crate::engine::reply::{Reply, Route, readers};
use crate::engine::timers::{Millis, Timer};
use crate::request::redact;

/// How soon a stream that has given up its connection asks again, to wait for its next turn.
const TURN_RETRY: u32 = 1000;

pub struct Room<'a> {
    pub cx: &'a mut Context,
    pub replies: &'a mut [Reply],
    pub sources: &'a mut Sources,
}

impl Room<'_> {
    /// Serves those in view first, then those that have waited longest. Returns whether some origin is short of room.
    pub fn admit(&mut self) -> bool {
        let mut queue: Vec<((bool, Millis), usize)> = Vec::new();
        for (index, reply) in self.replies.iter().enumerate() {
            if let (Route::Waiting { since }, None) = (&reply.route, reply.parked_since()) {
                let rank = (reply.since(Presence::Hidden).is_some(), *since);
                queue.insert(queue.partition_point(|(other, _)| *other <= rank), (rank, index));
            }
        }
        let mut is_short = false;
        for ((_, since), index) in queue {
            is_short |= !self.place(index, since);
        }
        self.relieve() || is_short
    }

    /// Returns false if the stream has to wait for room.
    fn place(&mut self, index: usize, since: Millis) -> bool {
        let need = self.sources.bridges.place(&self.cx.clock, &self.sources.shared, &mut self.replies[index]);
        if need == Need::Nothing || self.absorb(index) {
            return true;
        }
        let key = self.replies[index].key.clone();
        let origin = key.origin();
        if self.usage(origin).is_full() {
            let must_wait = self.make_room(origin, index, since);
            self.sources.prune(self.cx, self.replies);
            if self.absorb(index) || must_wait && self.usage(origin).is_full() {
                return false;
            }
        }
        let usage = self.usage(origin);
        if usage.protocol == Protocol::Limited && usage.count == usage.slots {
            self.cx.counters.stalls += 1;
            self.cx.act(Action::Warn(format!(
                "{} is its origin's sixth stream that can neither share nor wait, so other requests to that origin \
                 now stall. `tabwire proxy` carries any number of streams on one connection, as does HTTP/2.",
                redact(&key.url)
            )));
        }
        let reply = &mut self.replies[index];
        self.sources.shared.group_of(self.cx, reply).add_upstream(self.cx, reply, need == Need::Probe);
        true
    }

    fn absorb(&mut self, index: usize) -> bool {
        let reply = &mut self.replies[index];
        self.sources.shared.group_of(self.cx, reply).absorb(self.cx, reply)
    }

    /// Takes a step towards a connection for a waiting stream. Returns false if there is none to take or wait for.
    fn make_room(&mut self, origin: &str, index: usize, since: Millis) -> bool {
        if self.usage(origin).protocol == Protocol::Unknown {
            // A head may yet say that there is no limit.
            return !self.cx.clock.has_run(Timer::Lag, since);
        }
        // The browser is first asked about the stream's page.
        if self.replies[index].presence.is_none() || self.free_without_turns(origin) {
            return true;
        }
        let reply = &self.replies[index];
        let cannot_wait = reply.since(Presence::Visible).is_some() || !reply.ask.reconnects;
        let is_due = cannot_wait || !reply.can_resume() || self.cx.clock.has_run(Timer::CatchUp, since);
        (is_due && self.end_turn(origin, true))
            || self.sources.shared.group_of(self.cx, &self.replies[index]).restart_for(self.cx, self.replies, index)
            || !cannot_wait
            || self.end_turn(origin, false)
            // The browser may not yet have been asked about a tab that has just been hidden.
            || !self.cx.clock.has_run(Timer::Tenure, since)
    }

    /// Frees the sixth connection of each origin that has come to hold it. Returns whether there is such an origin.
    fn relieve(&mut self) -> bool {
        let mut origins: Vec<String> = Vec::new();
        for connection in self.sources.connections().filter(|one| one.protocol == Protocol::Limited) {
            if !origins.iter().any(|origin| origin == connection.origin) {
                origins.push(connection.origin.into());
            }
        }
        origins.retain(|origin| self.usage(origin).count > self.usage(origin).slots);
        for origin in &origins {
            let _ = self.free_without_turns(origin) || self.end_turn(origin, true) || self.end_turn(origin, false);
            self.sources.prune(self.cx, self.replies);
        }
        !origins.is_empty()
    }

    /// The first two steps. Returns whether one has freed a connection, or soon may.
    fn free_without_turns(&mut self, origin: &str) -> bool {
        pages::end_absent(self.cx, self.replies, |reply| reply.key.origin() == origin)
            || self.sources.shared.make_room(self.cx, self.replies, origin)
    }

    /// Disconnects the tabs that have had one connection for longest while hidden. Returns whether it has, or will
    /// once they have had their time. With `must_resume`, only streams that will miss nothing are chosen.
    fn end_turn(&mut self, origin: &str, must_resume: bool) -> bool {
        let of_origin = self.sources.connections().filter(|one| one.origin == origin);
        let candidates =
            of_origin.filter_map(|one| Some((self.hidden_since(one.id, must_resume)?.max(one.since), one)));
        let Some((_, connection)) = candidates.min_by_key(|(since, _)| *since) else { return false };
        if !self.cx.clock.has_run(Timer::Tenure, connection.since) {
            return true;
        }
        readers(self.replies, connection.id).for_each(|reply| reply.rewind(self.cx, TURN_RETRY));
        self.cx.counters.turns += 1;
        if self.cx.counters.turns == 1 {
            self.cx.act(Action::Warn(format!(
                "{origin} has more streams than connections, so hidden tabs take turns. `tabwire proxy` keeps all of \
                 them live, as does HTTP/2."
            )));
        }
        true
    }

    /// Since when all the readers of a connection have been hidden, if they all would come back after a turn.
    fn hidden_since(&self, connection: UpstreamId, must_resume: bool) -> Option<Millis> {
        let shared = &self.sources.shared;
        self.replies.iter().filter(|reply| reply.reads(connection)).try_fold(0, |latest: Millis, reply| {
            let since = reply.since(Presence::Hidden)?;
            let comes_back = reply.ask.reconnects && !shared.is_kind(reply, Kind::OneShot);
            let misses_nothing = reply.can_resume() && !shared.has_session(reply);
            (comes_back && (misses_nothing || !must_resume)).then_some(latest.max(since))
        })
    }

    fn usage(&self, origin: &str) -> Usage {
        self.sources.usage(&self.cx.clock, origin)
    }
}
