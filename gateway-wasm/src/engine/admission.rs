//! Finds each waiting stream an upstream, or a place on a link.

use std::rc::Rc;

use super::gate::{Backlog, Gate};
use super::handover::SKEW;
use super::link::Attachment;
use super::room::{Protocol, Risk, SLOTS};
use super::stream::Route;
use super::upstream::{Role, Upstream};
use super::{Action, Engine, Millis, UpstreamId};
use crate::config::Mode;
use crate::request::redact;

/// With this many slots in use, equal requests go out no closer together than [`GATHERING`], each for all the streams that
/// have come since. The last slots then last until a quiet hand-over frees the first, and no stream waits that out.
const CROWDED: usize = 3;
const GATHERING: Millis = 700;

/// How long the siblings of a probe wait for its head, in case the server is one that sends none before an event.
const PROBE_HEAD_WAIT: Millis = 5000;

/// How long they wait after an ordinary head, which may be a bridge's "try again" rather than a stream.
const PROBE_BODY_WAIT: Millis = 1000;

/// An upstream gets this long for its greeting and backlog before its slot can be taken from it.
const TENURE: Millis = 500;

/// After this many links have failed a stream, it gets a plain stream.
pub const MAX_LINK_FAILURES: u8 = 2;

impl Engine {
    pub(super) fn admit(&mut self) {
        for index in 0..self.streams.len() {
            if let Route::Waiting { since } = self.streams[index].route {
                self.place(index, self.now - since);
            }
        }
    }

    fn place(&mut self, index: usize, waited: Millis) {
        let stream = &self.streams[index];
        let group = stream.group.clone();
        let mut role = Role::Plain;
        if let Some(bridge) = group.bridge.as_ref().filter(|_| stream.link_failures < MAX_LINK_FAILURES) {
            if let Some(link) = self.links.iter().find(|link| link.bridge == *bridge) {
                self.streams[index].route = Route::Link(link.id, Attachment::Queued);
                return;
            }
            let siblings = || self.upstreams.iter().filter(|upstream| upstream.group.bridge == group.bridge);
            if siblings().any(|upstream| self.is_probing(upstream)) {
                return;
            }
            role = if siblings().any(|upstream| upstream.role != Role::Plain) { Role::Unlinked } else { Role::Probe };
            group.is_bound.set(group.is_bound.get() || siblings().any(|upstream| upstream.group.is_bound.get()));
        }

        let own = self.upstreams.iter().rposition(|upstream| Rc::ptr_eq(&upstream.group, &group));
        let own = own.filter(|own| !group.is_bound.get() && !self.upstreams[*own].is_exact());
        let slots_in_use = if stream.is_carried { 0 } else { self.slots_in_use(group.origin()) };
        let can_tap = |upstream: &Upstream| stream.cursor().is_empty() && !upstream.may_be_dead(self.now, stream);
        let is_recent = |Upstream { tape, .. }: &Upstream| {
            tape.resumed_from == *stream.cursor() && self.now < tape.sent_at + GATHERING
        };
        match own {
            Some(own) if group.mode == Mode::Live && can_tap(&self.upstreams[own]) => self.join_live(index, own),
            Some(own) if group.may_guess() && slots_in_use >= CROWDED && is_recent(&self.upstreams[own]) => {}
            _ if slots_in_use < SLOTS => self.send(index, role),
            _ => self.place_in_full_origin(index, own, role, waited),
        }
    }

    /// Takes the least harmful step towards a slot. `own` is the newest upstream that the stream could share.
    fn place_in_full_origin(&mut self, index: usize, own: Option<usize>, role: Role, waited: Millis) {
        let group = self.streams[index].group.clone();
        let origin = group.origin();
        if self.has_hand_over(origin) {
            if waited >= SKEW {
                self.fold_unanswered(origin);
            }
            return;
        }
        if self.drop_absent_streams(origin) {
            return;
        }
        let replaceable = own.filter(|own| group.may_guess() && !self.upstreams[*own].is_carried);
        let safest = self.safest_key(origin, Some(&group));
        let safest = safest.filter(|(risk, _)| replaceable.is_none() || *risk <= Risk::MostlyAlike);
        let is_limited = self.protocol(origin) == Protocol::Limited;
        match (safest, replaceable) {
            (Some((risk, crowded)), _) if is_limited => self.crowd(risk, &crowded),
            (_, Some(own)) => self.take_slot(index, own, waited),
            // A head may yet say that there is no limit.
            _ if !is_limited && waited < SKEW => {}
            _ => {
                if is_limited && self.slots_in_use(origin) == SLOTS {
                    self.counters.stalls += 1;
                    self.actions.push(Action::Warn(format!(
                        "{} is its origin's sixth stream that cannot be shared, so other requests to that origin now \
                         stall. `tabwire proxy` carries any number of streams on one connection, as does HTTP/2.",
                        redact(&group.key.url)
                    )));
                }
                self.send(index, role);
            }
        }
    }

    fn is_probing(&self, Upstream { role, head, tape, .. }: &Upstream) -> bool {
        let deadline = if head.is_some() { tape.opened_at + PROBE_BODY_WAIT } else { tape.sent_at + PROBE_HEAD_WAIT };
        *role == Role::Probe && tape.events.is_empty() && self.now < deadline
    }

    /// Sends the stream's request; where that is allowed, also for every waiting stream that would have sent the same.
    fn send(&mut self, index: usize, role: Role) {
        let id = UpstreamId(self.next_id());
        let stream = &mut self.streams[index];
        stream.route = Route::Upstream(id);
        let upstream = Upstream::new(self.now, id, role, stream);
        let cursors = (stream.resume.cursor.clone(), stream.query_cursor.clone());
        self.actions.push(Action::Fetch {
            upstream: id,
            stream: stream.id,
            request: stream.request.clone(),
            cursor: stream.resume.cursor.clone(),
            offer_link: role == Role::Probe,
        });
        let group = &upstream.group;
        if role != Role::Probe && group.may_guess() && !group.is_bound.get() && !upstream.is_exact() {
            for other in self.streams.iter_mut().filter(|other| matches!(other.route, Route::Waiting { .. })) {
                let asks_the_same = other.resume.cursor == cursors.0 && other.query_cursor == cursors.1;
                if Rc::ptr_eq(&other.group, group) && asks_the_same {
                    other.route = Route::Upstream(id);
                    self.counters.note_guess(group);
                }
            }
        }
        self.upstreams.push(upstream);
    }

    fn join_live(&mut self, index: usize, own: usize) {
        let (stream, Upstream { id, head, tape, cutter, .. }) = (&mut self.streams[index], &self.upstreams[own]);
        stream.route = Route::Upstream(*id);
        let Some(head) = head else { return };
        stream.resume.retry = cutter.retry();
        stream.open(head);
        if tape.delivered > 0 {
            // Firefox fires `open` only at the first byte, and this stream has missed the server's.
            stream.interject(b":\n");
        }
        if !tape.is_boundary(tape.delivered) {
            stream.gate = Gate::UntilBoundary;
        }
    }

    /// A request with no answer yet can be neither handed over nor handed to, but its slot can be freed: its streams
    /// have read nothing, so they can wait for the next request.
    fn fold_unanswered(&mut self, origin: &str) {
        let is_paired = |one: &Upstream| self.upstreams.iter().any(|other| one.precedes(other) || other.precedes(one));
        let is_stuck = |one: &Upstream| one.head.is_none() && self.now >= one.tape.sent_at + SKEW;
        let found = self.connections(origin).find(|one| one.group.may_guess() && is_stuck(one) && is_paired(one));
        if let Some(index) = found.and_then(|one| self.upstream_index(one.id)) {
            self.interrupt_readers(index);
        }
    }

    /// Five different keys hold the slots, so the joiner's request has to replace its key's upstream.
    ///
    /// The older streams stay on if that request covers what they need. Otherwise they end, and resume by cursor. Their
    /// return does not end the joiner in turn, because their cursor is then known to be the older one.
    fn take_slot(&mut self, index: usize, own: usize, waited: Millis) {
        let old = &self.upstreams[own];
        let is_settled = if old.head.is_some() { self.now >= old.tape.opened_at + TENURE } else { waited >= SKEW };
        if !is_settled {
            return;
        }
        let old = self.upstreams.remove(own);
        self.actions.push(Action::Abort(old.id));
        self.counters.note_guess(&old.group);
        let cursor = self.streams[index].cursor().clone();
        self.send(index, if old.role == Role::Plain { Role::Plain } else { Role::Unlinked });
        let route = self.streams[index].route;
        for stream in self.streams.iter_mut().filter(|stream| stream.reads(old.id)) {
            let is_level = *stream.cursor() == cursor || stream.cursor().is_empty();
            let is_ahead = old.group.evicted_at.borrow().contains(&cursor) && matches!(stream.gate, Gate::Open);
            if stream.is_between_events() && (is_level || is_ahead) {
                stream.route = route;
                stream.gate = if is_level { Gate::Open } else { Gate::UntilCursor(Backlog::default()) };
            } else {
                if stream.can_resume() {
                    old.group.evicted_at.borrow_mut().put(stream.cursor().clone());
                }
                stream.interrupt(self.now);
            }
        }
    }
}
