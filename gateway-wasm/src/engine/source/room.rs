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

use super::bridge::{Bridges, Link, Need};
use super::shared::Shared;
use super::slots::{Slots, Usage};
use super::{Connection, Protocol};
use crate::engine::context::Context;
use crate::engine::io::{Action, Finish, Presence, UpstreamId};
use crate::engine::pages::Pages;
use crate::engine::reply::{Reply, Route, readers};
use crate::engine::timers::{Millis, Timer};
use crate::request::redact;

/// How soon a stream that has given up its connection asks again, to wait for its next turn.
const TURN_RETRY: u32 = 1000;

pub struct Room<'a> {
    pub cx: &'a mut Context,
    pub replies: &'a mut [Reply],
    pub shared: &'a mut Shared,
    pub bridges: &'a mut Bridges,
    pub pages: &'a Pages,
    pub slots: &'a Slots,
}

/// What a waiting stream may ask of hidden tabs.
#[derive(Clone, Copy, PartialEq)]
enum Claim {
    /// It is hidden itself, and will miss nothing by waiting.
    None,
    /// It is hidden, and either its turn has come or it has no cursor to wait at.
    Turn,
    /// It is in view, or its reader would not come back.
    Now,
}

pub fn usage(shared: &Shared, bridges: &Bridges, origin: &str, slots: usize) -> Usage {
    let of_origin = || connections(shared, bridges).filter(|connection| connection.origin == origin);
    let known = of_origin().map(|connection| connection.protocol).find(|protocol| *protocol != Protocol::Unknown);
    Usage { protocol: known.unwrap_or(Protocol::Unknown), count: of_origin().count(), slots }
}

fn connections<'a>(shared: &'a Shared, bridges: &'a Bridges) -> impl Iterator<Item = Connection<'a>> {
    shared.connections().chain(bridges.links.iter().map(Link::connection))
}

impl Room<'_> {
    /// Serves those in view first, then those that have waited longest. Returns whether some origin is short of room.
    pub fn admit(&mut self) -> bool {
        let mut queue: Vec<((bool, Millis), usize)> = Vec::new();
        for (index, reply) in self.replies.iter().enumerate() {
            if let (Route::Waiting { since }, None) = (&reply.route, reply.parked_since()) {
                let rank = (self.pages.since(&reply.client, Presence::Hidden).is_some(), *since);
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
        let now = self.cx.clock.now;
        if !self.replies[index].is_waiting() {
            return true;
        }
        let need = self.bridges.place(&self.cx.clock, &mut self.replies[index]);
        if need == Need::Nothing
            || self.shared.group_of(now, &self.replies[index]).absorb(&self.cx.clock, self.replies, index)
        {
            return true;
        }
        let key = self.replies[index].key.clone();
        let origin = key.origin();
        if self.is_full_for(index) {
            let must_wait = self.make_room(origin, index, since);
            self.prune();
            if !self.replies[index].is_waiting() || must_wait && self.is_full_for(index) {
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
        self.shared.group_of(now, &self.replies[index]).send(self.cx, self.replies, index, need == Need::Probe);
        self.bridges.note_request(now, &self.replies[index], need);
        true
    }

    /// Takes a step towards a connection for a waiting stream. Returns false if there is none to take or wait for.
    fn make_room(&mut self, origin: &str, index: usize, since: Millis) -> bool {
        if self.usage(origin).protocol == Protocol::Unknown {
            // A head may yet say that there is no limit.
            return !self.cx.clock.has_run(Timer::Lag, since);
        }
        if self.end_absent_streams(origin) || self.shared.make_room(self.cx, self.replies, origin) {
            return true;
        }
        let reply = &self.replies[index];
        let claim = match self.pages.presence(&reply.client) {
            None => return true,
            Some((Presence::Visible, _)) => Claim::Now,
            Some(_) if !reply.is_sure_to_reconnect() => Claim::Now,
            Some(_) if !reply.can_resume() || self.cx.clock.has_run(Timer::CatchUp, since) => Claim::Turn,
            Some(_) => Claim::None,
        };
        let now = self.cx.clock.now;
        self.end_turn(origin, claim, true)
            || self.shared.group_of(now, &self.replies[index]).restart_for(self.cx, self.replies, index)
            || claim != Claim::Now
            || self.end_turn(origin, claim, false)
            // The browser may not yet have been asked about a tab that has just been hidden.
            || !self.cx.clock.has_run(Timer::Tenure, since)
    }

    /// Frees the sixth connection of each origin that has come to hold it. Returns whether there is such an origin.
    fn relieve(&mut self) -> bool {
        let mut origins: Vec<String> = Vec::new();
        for connection in connections(self.shared, self.bridges).filter(|one| one.protocol == Protocol::Limited) {
            if !origins.iter().any(|origin| origin == connection.origin) {
                origins.push(connection.origin.into());
            }
        }
        origins.retain(|origin| self.usage(origin).count > self.usage(origin).slots);
        for origin in &origins {
            let _ = self.end_absent_streams(origin)
                || self.shared.make_room(self.cx, self.replies, origin)
                || self.end_turn(origin, Claim::Now, true)
                || self.end_turn(origin, Claim::Now, false);
            self.prune();
        }
        !origins.is_empty()
    }

    fn end_absent_streams(&mut self, origin: &str) -> bool {
        let mut has_ended = false;
        for reply in self.replies.iter_mut().filter(|reply| reply.connection().is_some()) {
            if self.pages.since(&reply.client, Presence::Absent).is_some() && reply.key.origin() == origin {
                reply.finish(Finish::Error);
                has_ended = true;
            }
        }
        has_ended
    }

    /// Disconnects the hidden tabs that read one connection. Returns whether it has, or will once they have had their
    /// time. With `must_resume`, only streams that will miss nothing are chosen.
    fn end_turn(&mut self, origin: &str, claim: Claim, must_resume: bool) -> bool {
        let mut has_candidate = false;
        let mut chosen: Option<(Millis, UpstreamId)> = None;
        for connection in connections(self.shared, self.bridges).filter(|one| one.origin == origin) {
            let hidden_since = self.hidden_since(connection.id, must_resume);
            let Some(hidden_since) = hidden_since.filter(|_| claim != Claim::None && !connection.is_one_shot) else {
                continue;
            };
            has_candidate = true;
            let (tenure, rank) =
                if claim == Claim::Now { (Timer::Tenure, hidden_since) } else { (Timer::Turn, connection.since) };
            if self.cx.clock.has_run(tenure, connection.since) && chosen.is_none_or(|(best, _)| rank < best) {
                chosen = Some((rank, connection.id));
            }
        }
        let Some((_, connection)) = chosen else { return has_candidate };
        readers(self.replies, connection).for_each(|reply| reply.rewind(self.cx, TURN_RETRY));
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
        self.replies.iter().filter(|reply| reply.reads(connection)).try_fold(0, |latest: Millis, reply| {
            let since = self.pages.since(&reply.client, Presence::Hidden)?;
            let misses_nothing = reply.can_resume() && !reply.has_session();
            (reply.is_sure_to_reconnect() && (misses_nothing || !must_resume)).then_some(latest.max(since))
        })
    }

    fn is_full_for(&self, index: usize) -> bool {
        let reply = &self.replies[index];
        let origin = reply.key.origin();
        let reserved = self.shared.groups.iter().filter(|one| one.reserves_from(reply) && one.key.origin() == origin);
        let usage = self.usage(origin);
        Usage { count: usage.count + reserved.count(), ..usage }.is_full()
    }

    fn usage(&self, origin: &str) -> Usage {
        usage(self.shared, self.bridges, origin, self.slots.of(&self.cx.clock, origin))
    }

    /// Closes the connections that no stream reads.
    pub fn prune(&mut self) {
        self.bridges.prune(self.cx, self.replies);
        self.shared.prune(self.cx, self.replies);
    }
}
