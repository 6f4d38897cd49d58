//! The life of an ordinary upstream: its head, its bytes, its hand-over and its end.

use std::rc::Rc;

use super::gate::{Backlog, Gate};
use super::group::Group;
use super::handover::{Basis, PATIENCE, Pair, SKEW, Verdict};
use super::tab::Route;
use super::tape::{Cutter, Position, Tape};
use super::{Action, Engine, Finish, Head, MAX_BUFFER, Millis, UpstreamId};
use crate::request::redact;

pub struct Upstream {
    pub id: UpstreamId,
    pub group: Rc<Group>,
    pub role: Role,
    pub head: Option<Rc<Head>>,
    pub tape: Tape,
    pub cutter: Cutter,
    pub hold: Hold,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Plain,
    /// Its request offers to take a link. If it is answered without one, the server has none.
    Probe,
    /// Sent because the server has no link. While it lasts, that is not asked again.
    Unlinked,
}

/// Whether an upstream's tabs are being kept at one event, for a newer connection to catch up.
#[derive(Clone, Copy)]
pub enum Hold {
    Untried,
    Since(Millis),
    FailedAt(Millis),
}

impl Upstream {
    /// Whether this upstream's tabs may one day move to `other`.
    pub fn precedes(&self, other: &Self) -> bool {
        self.id < other.id && Rc::ptr_eq(&self.group, &other.group) && !self.group.is_bound.get()
    }
}

impl Engine {
    pub(super) fn upstream_index(&self, id: UpstreamId) -> Option<usize> {
        self.upstreams.iter().position(|upstream| upstream.id == id)
    }

    pub(super) fn on_opened(&mut self, index: usize, head: Head) {
        let (upstream, head) = (&mut self.upstreams[index], Rc::new(head));
        upstream.tape.opened_at = self.now;
        self.tabs.iter_mut().filter(|tab| tab.reads(upstream.id)).for_each(|tab| tab.open(&head));
        upstream.head = Some(head);
    }

    /// Only records the chunk. [`Self::advance`] then decides how much of it the tabs may read.
    pub(super) fn on_chunk(&mut self, index: usize, chunk: &[u8]) {
        let upstream = &mut self.upstreams[index];
        for piece in upstream.cutter.cut(chunk) {
            if piece.binds {
                upstream.group.is_bound.set(true);
                // The tabs that came to share this request need one each. None has read the greeting's end.
                for tab in self.tabs.iter_mut().filter(|tab| tab.reads(upstream.id)).skip(1) {
                    tab.gate = Gate::Open;
                    tab.route = Route::Waiting { since: self.now };
                    if !tab.is_between_events() {
                        tab.interrupt(self.now);
                    }
                }
            }
            if let Some(print) = upstream.tape.record(self.now, piece) {
                upstream.group.note_repeat(print);
            }
        }
    }

    pub(super) fn on_over(&mut self, index: usize, finish: &Finish) {
        self.deliver(index, self.upstreams[index].tape.end());
        let id = self.upstreams.remove(index).id;
        self.tabs.iter_mut().filter(|tab| tab.reads(id)).for_each(|tab| tab.finish(finish.clone()));
    }

    /// Delivers what has arrived and makes the hand-overs that are due. The newest upstream goes first, so that the
    /// older ones are judged against what it has delivered.
    pub(super) fn advance(&mut self) {
        for index in (0..self.upstreams.len()).rev() {
            let (verdict, target) = self.verdict(index);
            match verdict {
                Verdict::Wait => self.hold(index, None),
                Verdict::Hold(position) => self.hold(index, Some(position)),
                Verdict::Move { leave, join, basis } => {
                    self.deliver(index, leave);
                    self.move_tabs(index, target, join, basis);
                }
                Verdict::Abandon => self.interrupt_readers(index),
            }
        }
        for index in 0..self.upstreams.len() {
            let is_awaited = self.upstreams.iter().any(|older| older.precedes(&self.upstreams[index]));
            self.upstreams[index].tape.trim(if is_awaited { MAX_BUFFER / 2 } else { 0 });
        }
    }

    /// The best verdict that any newer connection offers, and that connection's index.
    fn verdict(&self, index: usize) -> (Verdict, usize) {
        let old = &self.upstreams[index];
        let mut best = (Verdict::Wait, index);
        for (target, new) in self.upstreams.iter().enumerate().rev() {
            if !old.precedes(new) || old.head.is_none() || new.head.is_none() {
                continue;
            }
            let has_failed = matches!(old.hold, Hold::FailedAt(at) if at > new.tape.opened_at);
            let pair = Pair {
                old: &old.tape,
                new: &new.tape,
                repeats: &old.group.repeats.borrow(),
                hopeful: !has_failed && !old.group.was_forced.get(),
                patience: if self.is_starved(old.group.origin()) { SKEW } else { PATIENCE },
            };
            match pair.judge(self.now) {
                Verdict::Wait => {}
                hold @ Verdict::Hold(_) => best = (hold, target),
                verdict => return (verdict, target),
            }
        }
        best
    }

    /// Delivers up to `anchor` and holds the tabs there; or, with none or once a hold has failed, to the end.
    fn hold(&mut self, index: usize, anchor: Option<Position>) {
        let Upstream { hold, tape, .. } = &mut self.upstreams[index];
        let until = match (*hold, anchor) {
            (Hold::Since(since), Some(_)) if self.now < since + SKEW && !tape.is_full() => {
                // Comments pass until an event is waiting, as the tabs may have a watchdog.
                let is_clear = tape.events.back().is_some_and(|event| event.end <= tape.delivered);
                if is_clear && tape.is_boundary(tape.end()) { tape.end() } else { tape.delivered }
            }
            (Hold::Since(_), _) => {
                *hold = Hold::FailedAt(self.now);
                tape.end()
            }
            (_, Some(anchor)) => {
                *hold = Hold::Since(self.now);
                anchor
            }
            (_, None) => tape.end(),
        };
        self.deliver(index, until);
    }

    fn deliver(&mut self, index: usize, until: Position) {
        let Upstream { id, tape, .. } = &mut self.upstreams[index];
        if until == tape.delivered {
            return;
        }
        for tab in self.tabs.iter_mut().filter(|tab| tab.reads(*id)) {
            tape.between(tape.delivered, until).for_each(|piece| tab.deliver(self.now, piece));
        }
        tape.delivered = until;
    }

    fn move_tabs(&mut self, index: usize, target: usize, join: Position, basis: Basis) {
        let (old, new) = (self.upstreams.remove(index), &self.upstreams[target - 1]);
        self.actions.push(Action::Abort(old.id));
        let may_have_backlog = basis != Basis::SameEvent && !new.tape.resumed_from.is_empty();
        for tab in self.tabs.iter_mut().filter(|tab| tab.reads(old.id)) {
            tab.route = Route::Upstream(new.id);
            let may_replay = may_have_backlog && new.tape.cursor != tab.resume.cursor;
            if may_replay && !tab.resume.cursor.is_empty() && matches!(tab.gate, Gate::Open) {
                tab.gate = Gate::UntilCursor(Backlog::default());
            }
            new.tape.between(join, new.tape.delivered).for_each(|piece| tab.deliver(self.now, piece));
        }
        let ran_out = basis == Basis::Forced && self.now >= new.tape.opened_at + PATIENCE;
        if ran_out && !old.group.was_forced.replace(true) {
            self.actions.push(Action::Warn(format!(
                "two connections to {} never came level and were merged, so a tab may have missed or repeated an \
                 event. If each connection gets its own events, give this path a rule with mode \"direct\".",
                redact(&old.group.key.url)
            )));
        }
    }

    pub(super) fn interrupt_readers(&mut self, index: usize) {
        let id = self.upstreams.remove(index).id;
        self.actions.push(Action::Abort(id));
        self.tabs.iter_mut().filter(|tab| tab.reads(id)).for_each(|tab| tab.interrupt(self.now));
    }

    pub(super) fn close_unread_upstreams(&mut self) {
        self.upstreams.retain(|upstream| {
            let is_read = self.tabs.iter().any(|tab| tab.reads(upstream.id));
            self.actions.extend((!is_read).then_some(Action::Abort(upstream.id)));
            is_read
        });
    }
}
