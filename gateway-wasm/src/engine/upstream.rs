//! The life of an ordinary upstream: its head, its bytes, its hand-over and its end.

use std::rc::Rc;

use super::gate::{Backlog, Gate};
use super::group::Group;
use super::handover::{Basis, PATIENCE, Pair, SKEW, Verdict};
use super::room::Protocol;
use super::stream::{Route, Stream};
use super::tape::{Cutter, Position, Tape};
use super::{Action, Engine, Head, MAX_BUFFER, Millis, UpstreamId};
use crate::config::Mode;
use crate::request::{Request, redact};

/// A connection that has been silent for this long may have died unnoticed, as they do when a laptop sleeps.
const SUSPECT_SILENCE: Millis = 30_000;

pub struct Upstream {
    pub id: UpstreamId,
    pub request: Rc<Request>,
    pub group: Rc<Group>,
    pub role: Role,
    /// The proxy carries it; or, until its head has come, is expected to.
    pub is_carried: bool,
    pub protocol: Protocol,
    pub head: Option<Rc<Head>>,
    pub tape: Tape,
    pub cutter: Cutter,
    pub hold: Hold,
    pub is_paused: bool,
    /// When its latest byte came.
    heard_at: Millis,
    /// The page that last closed one of its streams since then, as an app's watchdog would do.
    pub left_by: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Plain,
    /// Its request offers to take a link. If it is answered without one, the server has none.
    Probe,
    /// Sent because the server has no link. While it lasts, that is not asked again.
    Unlinked,
}

/// Whether an upstream's streams are being kept at one event, for a newer connection to catch up.
#[derive(Clone, Copy)]
pub enum Hold {
    Untried,
    Since(Millis),
    FailedAt(Millis),
}

impl Upstream {
    pub fn new(now: Millis, id: UpstreamId, role: Role, stream: &Stream) -> Self {
        Self {
            id,
            request: stream.request.clone(),
            group: stream.group.clone(),
            role,
            is_carried: stream.is_carried,
            protocol: Protocol::of(&stream.request, None),
            head: None,
            tape: Tape::new(now, stream.cursor().clone()),
            cutter: Cutter::default(),
            hold: Hold::Untried,
            is_paused: false,
            heard_at: now,
            left_by: None,
        }
    }

    /// Whether it costs no connection and no rule asks to share it, so that it belongs to one stream for good.
    pub fn is_exact(&self) -> bool {
        self.is_carried && self.group.mode == Mode::Auto
    }

    /// Whether this upstream's streams may one day move to `other`.
    pub fn precedes(&self, other: &Self) -> bool {
        let are_shareable = || !self.group.is_bound.get() && !self.is_exact() && !other.is_exact();
        self.id < other.id && Rc::ptr_eq(&self.group, &other.group) && are_shareable()
    }

    /// Whether it has delivered what its server has sent, as far as anyone can know.
    pub fn is_flowing(&self) -> bool {
        self.head.is_some() && !self.is_paused
    }

    pub fn may_be_dead(&self, now: Millis, joiner: &Stream) -> bool {
        let is_reopening = self.left_by.as_ref() == Some(&joiner.client);
        now >= self.heard_at + if is_reopening { SKEW } else { SUSPECT_SILENCE }
    }
}

impl Engine {
    pub(super) fn upstream_index(&self, id: UpstreamId) -> Option<usize> {
        self.upstreams.binary_search_by_key(&id, |upstream| upstream.id).ok()
    }

    pub(super) fn has_successor(&self, old: &Upstream) -> bool {
        !old.is_exact() && self.upstreams.iter().any(|new| old.precedes(new))
    }

    pub(super) fn on_opened(&mut self, index: usize, head: Head) {
        let upstream = &mut self.upstreams[index];
        let head = Rc::new(head);
        upstream.tape.opened_at = self.now;
        upstream.is_carried = head.is_carried;
        upstream.protocol = Protocol::of(&upstream.request, Some(&head));
        self.streams.iter_mut().filter(|stream| stream.reads(upstream.id)).for_each(|stream| stream.open(&head));
        upstream.head = Some(head);
    }

    /// An exact upstream concerns no other, so its chunks cost the same however many there are.
    pub(super) fn on_exact_chunk(&mut self, index: usize, chunk: &[u8]) {
        let upstream = &mut self.upstreams[index];
        let pieces = upstream.cutter.cut(chunk);
        if upstream.role == Role::Probe && pieces.iter().any(|piece| piece.event.is_some()) {
            upstream.role = Role::Unlinked;
        }
        for stream in self.streams.iter_mut().filter(|stream| stream.reads(upstream.id)) {
            pieces.iter().for_each(|piece| stream.deliver(self.now, piece));
            stream.flush(self.now, &mut self.actions);
        }
    }

    /// Only records the chunk. [`Self::advance`] then decides how much of it the streams may read.
    pub(super) fn on_chunk(&mut self, index: usize, chunk: &[u8]) {
        let upstream = &mut self.upstreams[index];
        upstream.heard_at = self.now;
        upstream.left_by = None;
        for piece in upstream.cutter.cut(chunk) {
            if piece.binds {
                upstream.group.is_bound.set(true);
                // The streams that came to share this request need one each. None has read the greeting's end.
                for stream in self.streams.iter_mut().filter(|stream| stream.reads(upstream.id)).skip(1) {
                    stream.gate = Gate::Open;
                    stream.route = Route::Waiting { since: self.now };
                    if !stream.is_between_events() {
                        stream.interrupt(self.now);
                    }
                }
            }
            if let Some(digest) = upstream.tape.record(self.now, piece) {
                upstream.group.repeats.borrow_mut().put(digest);
            }
        }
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
                    self.move_streams(index, target, join, basis);
                }
                Verdict::Abandon => self.interrupt_readers(index),
            }
        }
        for index in 0..self.upstreams.len() {
            let new = &self.upstreams[index];
            let is_awaited = new.group.may_merge() && self.upstreams.iter().any(|older| older.precedes(new));
            self.upstreams[index].tape.trim(if is_awaited { MAX_BUFFER / 2 } else { 0 });
        }
    }

    /// The best verdict that any newer connection offers, and that connection's index.
    fn verdict(&self, index: usize) -> (Verdict, usize) {
        let old = &self.upstreams[index];
        let mut best = (Verdict::Wait, index);
        if !old.group.may_merge() || old.is_exact() || !old.is_flowing() {
            return best;
        }
        for (target, new) in self.upstreams.iter().enumerate().rev() {
            if !old.precedes(new) || !new.is_flowing() {
                continue;
            }
            let patience = || if self.is_starved(old.group.origin()) { SKEW } else { PATIENCE };
            let has_failed = matches!(old.hold, Hold::FailedAt(at) if at > new.tape.opened_at);
            let pair = Pair {
                old: &old.tape,
                new: &new.tape,
                repeats: &old.group.repeats.borrow(),
                hopeful: !has_failed && !old.group.was_forced.get(),
                is_proven: old.group.is_proven.get(),
                silence_needed: old.group.silence_needed(),
                patience: old.group.may_guess().then(patience),
                patient_since: old.group.patient_since.get(),
            };
            match pair.judge(self.now) {
                Verdict::Wait => {}
                hold @ Verdict::Hold(_) => best = (hold, target),
                verdict => return (verdict, target),
            }
        }
        best
    }

    /// Delivers up to `anchor` and holds the streams there; or, with none or once a hold has failed, to the end.
    fn hold(&mut self, index: usize, anchor: Option<Position>) {
        let Upstream { hold, tape, .. } = &mut self.upstreams[index];
        let until = match (*hold, anchor) {
            (Hold::Since(since), Some(_)) if self.now < since + SKEW && !tape.is_full() => {
                // Comments pass until an event is waiting, as the streams may have a watchdog.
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

    pub(super) fn deliver(&mut self, index: usize, until: Position) {
        let Upstream { id, tape, .. } = &mut self.upstreams[index];
        if until == tape.delivered {
            return;
        }
        for stream in self.streams.iter_mut().filter(|stream| stream.reads(*id)) {
            tape.between(tape.delivered, until).for_each(|piece| stream.deliver(self.now, piece));
        }
        tape.delivered = until;
    }

    fn move_streams(&mut self, index: usize, target: usize, join: Position, basis: Basis) {
        let (old, new) = (self.upstreams.remove(index), &self.upstreams[target - 1]);
        self.actions.push(Action::Abort(old.id));
        let may_have_backlog = basis != Basis::SameEvent && !new.tape.resumed_from.is_empty();
        for stream in self.streams.iter_mut().filter(|stream| stream.reads(old.id)) {
            stream.route = Route::Upstream(new.id);
            let may_replay = may_have_backlog && new.tape.cursor != *stream.cursor();
            if may_replay && stream.can_resume() && matches!(stream.gate, Gate::Open) {
                stream.gate = Gate::UntilCursor(Backlog::default());
            }
            new.tape.between(join, new.tape.delivered).for_each(|piece| stream.deliver(self.now, piece));
        }
        if basis == Basis::SameEvent && !old.group.is_personal() {
            self.counters.proofs += 1;
            old.group.is_proven.set(true);
        } else {
            self.counters.note_guess(&old.group);
        }
        let ran_out = basis == Basis::Forced && self.now >= new.tape.opened_at + PATIENCE;
        old.group.was_forced.set(old.group.was_forced.get() || ran_out);
        if ran_out && !old.group.was_warned.replace(true) {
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
        self.streams.iter_mut().filter(|stream| stream.reads(id)).for_each(|stream| stream.interrupt(self.now));
    }

    pub(super) fn close_unread_upstreams(&mut self) {
        self.upstreams.retain(|upstream| {
            let is_read = self.streams.iter().any(|stream| stream.reads(upstream.id));
            self.actions.extend((!is_read).then_some(Action::Abort(upstream.id)));
            is_read
        });
    }
}
