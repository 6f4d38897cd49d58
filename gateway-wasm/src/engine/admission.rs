//! Finds each waiting tab a connection, while leaving the page one of the six that HTTP/1.1 allows an origin.

use std::rc::Rc;

use super::gate::{Backlog, Gate};
use super::handover::SKEW;
use super::link::Attachment;
use super::tab::{Route, Tab};
use super::tape::{Cutter, Tape};
use super::upstream::{Hold, Role, Upstream};
use super::{Action, Engine, Millis, UpstreamId};
use crate::config::Mode;
use crate::request::redact;

const SLOTS: usize = 5;

/// With this many slots in use, equal requests go out no closer together than [`GATHERING`], each for all the tabs that
/// have come since. The last slots then last until a quiet hand-over frees the first, and no tab waits that out.
const CROWDED: usize = 3;
const GATHERING: Millis = 700;

/// How long the siblings of a probe wait for its head, in case the server is one that sends none before an event.
const PROBE_HEAD_WAIT: Millis = 5000;

/// How long they wait after an ordinary head, which may be a bridge's "try again" rather than a stream.
const PROBE_BODY_WAIT: Millis = 1000;

/// An upstream gets this long for its greeting and backlog before its slot can be taken from it.
const TENURE: Millis = 500;

/// After this many links have failed a tab, it gets a plain stream.
pub const MAX_LINK_FAILURES: u8 = 2;

impl Engine {
    pub(super) fn admit(&mut self) {
        for index in 0..self.tabs.len() {
            if let Route::Waiting { since } = self.tabs[index].route {
                self.place(index, self.now - since);
            }
        }
    }

    /// Whether a tab has waited so long for one of this origin's slots that hand-overs must hurry.
    pub(super) fn is_starved(&self, origin: &str) -> bool {
        let is_overdue = |tab: &Tab| matches!(tab.route, Route::Waiting { since } if self.now >= since + SKEW);
        self.slots_in_use(origin) >= SLOTS
            && self.tabs.iter().any(|tab| is_overdue(tab) && tab.group.origin() == origin)
    }

    fn place(&mut self, index: usize, waited: Millis) {
        let tab = &self.tabs[index];
        let group = tab.group.clone();
        let mut role = Role::Plain;
        if let Some(bridge) = group.bridge.as_ref().filter(|_| tab.link_failures < MAX_LINK_FAILURES) {
            if let Some(link) = self.links.iter().find(|link| link.bridge == *bridge) {
                self.tabs[index].route = Route::Link(link.id, Attachment::Queued);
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
        let own = own.filter(|_| !group.is_bound.get());
        let slots_in_use = self.slots_in_use(group.origin());
        let is_recent = |Upstream { tape, .. }: &Upstream| {
            tape.resumed_from == tab.resume.cursor && self.now < tape.sent_at + GATHERING
        };
        match own {
            Some(own) if group.mode == Mode::Live && tab.resume.cursor.is_empty() => self.join_live(index, own),
            Some(own) if slots_in_use >= CROWDED && is_recent(&self.upstreams[own]) => {}
            _ if slots_in_use < SLOTS => self.send(index, role),
            _ if self.has_hand_over(group.origin()) => {
                if waited >= SKEW {
                    self.fold_unanswered(group.origin());
                }
            }
            Some(own) => self.take_slot(index, own, waited),
            None => {
                if slots_in_use == SLOTS {
                    self.actions.push(Action::Warn(format!(
                        "{} is its origin's sixth stream that cannot be shared. Over HTTP/1.1, other requests to \
                         that origin now stall. Use fewer URLs, a bridge, or HTTP/2.",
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

    fn slots_in_use(&self, origin: &str) -> usize {
        let upstreams = self.upstreams.iter().filter(|upstream| upstream.group.origin() == origin);
        upstreams.count() + self.links.iter().filter(|link| link.origin() == origin).count()
    }

    fn has_hand_over(&self, origin: &str) -> bool {
        let mut here = self.upstreams.iter().filter(|upstream| upstream.group.origin() == origin);
        here.any(|old| self.upstreams.iter().any(|new| old.precedes(new)))
    }

    /// Sends the tab's request, for it and for every waiting tab that would have sent the same.
    fn send(&mut self, index: usize, role: Role) {
        let is_probe = role == Role::Probe;
        let id = UpstreamId(self.next_id());
        let Tab { request, group, resume, .. } = &self.tabs[index];
        let (request, group, cursor) = (request.clone(), group.clone(), resume.cursor.clone());
        let is_shared = !is_probe && !group.is_bound.get();
        for tab in self.tabs.iter_mut().filter(|tab| is_shared && matches!(tab.route, Route::Waiting { .. })) {
            if Rc::ptr_eq(&tab.group, &group) && tab.resume.cursor == cursor {
                tab.route = Route::Upstream(id);
            }
        }
        self.tabs[index].route = Route::Upstream(id);
        let tape = Tape::new(self.now, cursor.clone());
        let (cutter, hold) = (Cutter::default(), Hold::Untried);
        self.upstreams.push(Upstream { id, group, role, head: None, tape, cutter, hold });
        self.actions.push(Action::Fetch { upstream: id, request, cursor, offer_link: is_probe });
    }

    fn join_live(&mut self, index: usize, own: usize) {
        let (tab, Upstream { id, head, tape, cutter, .. }) = (&mut self.tabs[index], &self.upstreams[own]);
        tab.route = Route::Upstream(*id);
        let Some(head) = head else { return };
        tab.resume.retry = cutter.retry();
        tab.open(head);
        if tape.delivered > 0 {
            // Firefox fires `open` only at the first byte, and this tab has missed the server's.
            tab.interject(b":\n");
        }
        if !tape.is_boundary(tape.delivered) {
            tab.gate = Gate::UntilBoundary;
        }
    }

    /// A request with no answer yet can be neither handed over nor handed to, but its slot can be freed: its tabs
    /// have read nothing, so they can wait for the next request.
    fn fold_unanswered(&mut self, origin: &str) {
        let is_paired = |one: &Upstream| self.upstreams.iter().any(|other| one.precedes(other) || other.precedes(one));
        let is_stuck = |one: &Upstream| one.head.is_none() && self.now >= one.tape.sent_at + SKEW;
        let found =
            self.upstreams.iter().position(|one| one.group.origin() == origin && is_stuck(one) && is_paired(one));
        if let Some(index) = found {
            self.interrupt_readers(index);
        }
    }

    /// Five different keys hold the slots, so the joiner's request has to replace its key's upstream.
    ///
    /// The older tabs stay on if that request covers what they need. Otherwise they end, and resume by cursor. Their
    /// return does not end the joiner in turn, because their cursor is then known to be the older one.
    fn take_slot(&mut self, index: usize, own: usize, waited: Millis) {
        let old = &self.upstreams[own];
        let is_settled = if old.head.is_some() { self.now >= old.tape.opened_at + TENURE } else { waited >= SKEW };
        if !is_settled {
            return;
        }
        let old = self.upstreams.remove(own);
        self.actions.push(Action::Abort(old.id));
        let cursor = self.tabs[index].resume.cursor.clone();
        self.send(index, if old.role == Role::Plain { Role::Plain } else { Role::Unlinked });
        let route = self.tabs[index].route;
        for tab in self.tabs.iter_mut().filter(|tab| tab.reads(old.id)) {
            let is_level = tab.resume.cursor == cursor || tab.resume.cursor.is_empty();
            let is_ahead = old.group.was_evicted_at(&cursor) && matches!(tab.gate, Gate::Open);
            if tab.is_between_events() && (is_level || is_ahead) {
                tab.route = route;
                tab.gate = if is_level { Gate::Open } else { Gate::UntilCursor(Backlog::default()) };
            } else {
                if !tab.resume.cursor.is_empty() {
                    old.group.note_eviction(&tab.resume.cursor);
                }
                tab.interrupt(self.now);
            }
        }
    }
}
