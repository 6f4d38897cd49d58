//! The upstreams of one key, and how they become one.
//!
//! A stream moves unseen only where both connections have said the same. Anything else is a reconnect that its app sees.
//!
//! | The connections | With room | In a crowd |
//! |---|---|---|
//! | have never differed, and are proven to be a broadcast | merge at a common event | the same |
//! | are equal so far | stay apart | merge |
//! | have differed, but come to a common event | stay apart | merge there |
//! | do not come to one | stay apart | restart together |
//! | are bound, or one-shot answers | stay apart | stay apart |

use std::rc::Rc;

use super::comparison::{Comparison, Findings, Move, Pair};
use super::greetings::Greetings;
use super::upstream::Upstream;
use crate::config::Mode;
use crate::engine::context::Context;
use crate::engine::io::{Action, MAX_BUFFER, UpstreamId};
use crate::engine::reply::{QUICK_RETRY, Reply, Route, readers};
use crate::engine::timers::{Clock, Millis, Timer};
use crate::request::{Cursor, Key, redact};

/// A greeting is a connection's first event, and up to three more that come with it.
const GREETING_EVENTS: u64 = 4;

pub struct Group {
    pub key: Rc<Key>,
    /// The oldest first.
    pub upstreams: Vec<Upstream>,
    pub kind: Kind,
    pub findings: Findings,
    pub greetings: Greetings,
    pub guesses: u32,
    /// Since when it is to keep to one upstream: by its mode, or because its origin ran out of connections.
    crowded_at: Option<Millis>,
    has_restarted: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Shareable,
    /// Each page addresses its stream by something that its own connection said.
    Bound,
    /// Its responses have been seen to differ and soon end, so each is the answer to one request.
    OneShot,
}

impl Group {
    pub fn new(now: Millis, key: Rc<Key>, kind: Kind) -> Self {
        Self {
            crowded_at: (key.mode != Mode::Auto).then_some(now),
            key,
            upstreams: Vec::new(),
            kind,
            findings: Findings::default(),
            greetings: Greetings::default(),
            guesses: 0,
            has_restarted: false,
        }
    }

    pub fn holds(&self, reply: &Reply) -> bool {
        Rc::ptr_eq(&self.key, &reply.key)
    }

    pub fn is_crowded(&self) -> bool {
        self.crowded_at.is_some() && self.kind == Kind::Shareable
    }

    /// Whether the stream needs no request of its own: it has joined one that is yet to be sent, or a `live` upstream.
    pub fn absorb(&mut self, cx: &mut Context, reply: &mut Reply) -> bool {
        if !self.is_crowded() {
            return false;
        }
        let any_will_do = reply.can_resume() && self.findings.has_own_ids();
        let will_do =
            |upstream: &&Upstream| upstream.owner.is_none() && (any_will_do || upstream.tape.cursor == *reply.cursor());
        if let Some(upstream) = self.upstreams.iter().find(will_do) {
            reply.route = Route::Upstream(upstream.id);
            self.note_guess(cx);
            return true;
        }
        let may_tune_in = self.key.mode == Mode::Live && !reply.can_resume();
        let upstream = self.upstreams.last().filter(|newest| may_tune_in && !newest.may_be_dead(&cx.clock, reply));
        upstream.inspect(|upstream| upstream.tune_in(cx.clock.now, reply)).is_some()
    }

    /// Gives the stream a request of its own.
    pub fn add_upstream(&mut self, cx: &mut Context, reply: &mut Reply, is_probe: bool) {
        let mut upstream = Upstream::new(cx, &self.key, reply.cursor().clone());
        upstream.is_probe = is_probe;
        reply.route = Route::Upstream(upstream.id);
        self.upstreams.push(upstream);
    }

    /// Closes the upstreams that no stream reads.
    pub fn prune(&mut self, cx: &mut Context, replies: &[Reply]) {
        for unread in self.upstreams.extract_if(.., |upstream| !replies.iter().any(|reply| reply.reads(upstream.id))) {
            cx.act(Action::Abort(unread.id));
        }
    }

    /// Only records the chunk. [`Self::advance`] then decides how much of it the streams may read.
    pub fn record(&mut self, now: Millis, index: usize, mut chunk: &[u8]) {
        let upstream = &mut self.upstreams[index];
        upstream.heard_at = now;
        upstream.left_by = None;
        while let Some((piece, data)) = upstream.cutter.cut(&mut chunk) {
            let tape = &mut upstream.tape;
            let comes_with_first = tape.events.front().is_none_or(|first| now <= first.at + Timer::Jitter.length());
            if piece.event.is_some() && tape.count() < GREETING_EVENTS && comes_with_first {
                let id = String::from_utf8_lossy(piece.id.as_deref().unwrap_or_default());
                self.greetings.learn(upstream.id, piece.name.as_deref(), &data);
                self.greetings.learn(upstream.id, None, &id);
            }
            if piece.id.is_some() && tape.place().is_none() {
                self.findings.time_to_cursor = self.findings.time_to_cursor.max(Some(now - tape.opened_at));
            }
            if let Some(digest) = tape.record(now, piece) {
                self.findings.repeats.put(digest);
            }
        }
    }

    /// Delivers what has arrived, and merges what is due. The newest upstream goes first, so that the older ones are
    /// judged against what it has delivered.
    pub fn advance(&mut self, cx: &mut Context, replies: &mut [Reply]) {
        for index in 0..self.upstreams.len() {
            self.compare(&cx.clock, index);
        }
        if self.kind != Kind::Bound && self.greetings.bind(self.findings.has_differed) {
            self.bind(cx, replies);
        }
        for index in (0..self.upstreams.len()).rev() {
            self.advance_one(cx, replies, index);
        }
        self.restart_if_due(cx, replies, false);
        for (index, upstream) in self.upstreams.iter_mut().enumerate() {
            let is_awaited = index > 0 && self.kind == Kind::Shareable;
            upstream.tape.trim(if is_awaited { MAX_BUFFER / 4 } else { 0 });
        }
    }

    /// The next newer upstream that can be compared with this one.
    fn successor(&self, index: usize) -> Option<usize> {
        let is_comparable = self.kind != Kind::Bound && self.upstreams[index].is_flowing();
        (index + 1..self.upstreams.len()).find(|newer| is_comparable && self.upstreams[*newer].is_flowing())
    }

    fn compare(&mut self, clock: &Clock, index: usize) {
        let Some(newer) = self.successor(index) else { return };
        let (older, rest) = self.upstreams.split_at_mut(newer);
        let old = &mut older[index];
        let new = &rest[0];
        old.comparison.take_if(|comparison| comparison.newer != new.id);
        let comparison = old.comparison.get_or_insert_with(|| Comparison::new(new.id));
        comparison.update(clock, Pair { old: &old.tape, new: &new.tape }, &mut self.findings);
    }

    fn advance_one(&mut self, cx: &mut Context, replies: &mut [Reply], index: usize) {
        self.compare(&cx.clock, index);
        let old = &self.upstreams[index];
        let mut anchor = None;
        if let (Some(newer), Some(comparison), Kind::Shareable) = (self.successor(index), &old.comparison, self.kind) {
            let pair = Pair { old: &old.tape, new: &self.upstreams[newer].tape };
            let is_proven = comparison.is_proven(&cx.clock, &self.findings);
            if is_proven || self.is_crowded() {
                let equal = || pair.equal_so_far(&cx.clock).filter(|_| self.is_crowded());
                if let Some(step) = comparison.common_event(pair, &self.findings).or_else(equal) {
                    if is_proven {
                        cx.counters.proofs += 1
                    } else {
                        self.note_guess(cx)
                    }
                    return self.merge(cx, replies, index, newer, &step);
                }
                anchor = pair.meeting_point(&self.findings);
            }
        }
        self.upstreams[index].advance(&cx.clock, replies, anchor);
    }

    fn merge(&mut self, cx: &mut Context, replies: &mut [Reply], index: usize, newer: usize, step: &Move) {
        let mut old = self.upstreams.remove(index);
        old.deliver(cx.clock.now, replies, step.leave);
        readers(replies, old.id).for_each(|reply| self.upstreams[newer - 1].adopt(cx.clock.now, reply, step.join));
        cx.act(Action::Abort(old.id));
    }

    /// Every stream that is not on its own request needs one.
    fn bind(&mut self, cx: &mut Context, replies: &mut [Reply]) {
        self.kind = Kind::Bound;
        for upstream in &self.upstreams {
            for reply in readers(replies, upstream.id) {
                if Some(reply.id) == upstream.owner {
                    continue;
                }
                if reply.body.has_event || !reply.body.is_between_events() {
                    reply.interrupt(cx.clock.now);
                } else {
                    reply.route = Route::Waiting { since: cx.clock.now };
                }
            }
        }
    }

    /// Gives up connections for a stream that waits. Returns whether it has, or soon may.
    pub fn make_room(&mut self, cx: &mut Context, replies: &mut [Reply]) -> bool {
        let before = self.upstreams.len();
        if before < 2 || self.kind != Kind::Shareable {
            return false;
        }
        if self.crowded_at.is_none() {
            self.crowded_at = Some(cx.clock.now);
            self.advance(cx, replies);
        }
        self.upstreams.len() < before || self.restart_if_due(cx, replies, true)
    }

    /// Returns whether the upstreams have been restarted, or still have time to come to a common event.
    fn restart_if_due(&mut self, cx: &mut Context, replies: &mut [Reply], is_urgent: bool) -> bool {
        let ([oldest, .., newest], Some(crowded_at)) = (&self.upstreams[..], self.crowded_at) else { return false };
        if self.kind != Kind::Shareable {
            return false;
        }
        let clock = &cx.clock;
        let may_yet_agree = self.findings.has_agreed || !self.findings.has_differed;
        let since = newest.tape.opened_at.max(if may_yet_agree { crowded_at } else { 0 });
        let is_quiet = || self.upstreams.iter().all(|upstream| clock.has_run(Timer::Lag, upstream.tape.last_heard()));
        // A request that has no answer may yet be refused, and then the older streams are better left alone.
        let is_due = if is_urgent {
            clock.has_run(Timer::Hurry, since) || is_quiet()
        } else {
            newest.head.is_some() && clock.has_run(Timer::Patience, since)
        };
        let may_be_one_shot =
            !may_yet_agree && !self.has_restarted && !clock.has_run(Timer::Patience, oldest.tape.sent_at);
        !is_due || may_be_one_shot || self.upstreams.iter().any(Upstream::is_holding) || self.restart(cx, replies)
    }

    /// Has the streams of all the upstreams that can be given up read one response. Returns whether any was given up.
    fn restart(&mut self, cx: &mut Context, replies: &mut [Reply]) -> bool {
        if self.restart_on_newest(cx, replies) {
            return true;
        }
        let clock = &cx.clock;
        let movable = || self.upstreams.iter().filter(|upstream| upstream.can_rewind(replies));
        let place = movable().filter_map(|upstream| upstream.tape.place()).next_back();
        let is_level = movable().filter_map(|upstream| upstream.tape.place()).all(|other| Some(other) == place);
        if !is_level && !self.findings.has_own_ids() {
            // One request would skip or repeat events for some. A connection that is behind because it died catches
            // up by its own cursor, unless it has just been asked for that.
            let dead = movable().filter(|one| one.tape.count() > 1 && clock.has_run(Timer::Silence, one.heard_at));
            let dead: Vec<_> = dead.map(|upstream| upstream.id).collect();
            return self.rewind(cx, replies, &dead, None);
        }
        let any_cursor = || movable().map(|upstream| &upstream.tape.cursor).find(|cursor| !cursor.is_empty());
        let cursor = place.or_else(any_cursor).cloned().unwrap_or_default();
        let fitting: Vec<_> = movable()
            .filter(|one| one.tape.cursor == cursor || one.has_begun(clock, self.findings.time_to_cursor))
            .map(|one| one.id)
            .collect();
        fitting.len() > 1 && self.restart_at(cx, replies, &fitting, cursor)
    }

    /// The newest response will do for the older streams if it is just what they would now ask for, and they have
    /// read nothing since it was asked for. Then no event falls between the two.
    fn restart_on_newest(&mut self, cx: &mut Context, replies: &mut [Reply]) -> bool {
        let Some((Upstream { tape, .. }, older)) = self.upstreams.split_last() else { return false };
        let is_fresh = tape.is_boundary(0) && (tape.count() <= 1 || !cx.clock.has_run(Timer::Silence, tape.sent_at));
        let fits = |old: &&Upstream| {
            let is_silent = old.tape.events.back().is_none_or(|event| event.at < tape.sent_at + Timer::Jitter.length());
            is_fresh && old.tape.cursor == tape.resumed_from && is_silent && old.can_rewind(replies)
        };
        let fitting: Vec<_> = older.iter().filter(fits).map(|upstream| upstream.id).collect();
        self.rewind(cx, replies, &fitting, Some(older.len()))
    }

    /// Makes way for a waiting stream in the place of the key's only upstream, whose streams restart with it, if they
    /// would ask for the same.
    pub fn restart_for(&mut self, cx: &mut Context, replies: &mut [Reply], index: usize) -> bool {
        let ([upstream], Kind::Shareable) = (&self.upstreams[..], self.kind) else { return false };
        let cursor = replies[index].cursor().clone();
        if !upstream.can_rewind(replies) || upstream.tape.cursor != cursor {
            return false;
        }
        if cx.clock.has_run(Timer::Tenure, upstream.tape.opened_at) {
            self.crowded_at.get_or_insert(cx.clock.now);
            self.restart_at(cx, replies, &[upstream.id], cursor);
        }
        true
    }

    fn restart_at(&mut self, cx: &mut Context, replies: &mut [Reply], old: &[UpstreamId], cursor: Cursor) -> bool {
        self.upstreams.push(Upstream::new(cx, &self.key, cursor));
        self.rewind(cx, replies, old, Some(self.upstreams.len() - 1))
    }

    /// Closes the `old` upstreams, if there are any. Their streams reconnect, to read the one at `target` from its
    /// first byte, or else to send requests of their own.
    fn rewind(&mut self, cx: &mut Context, replies: &mut [Reply], old: &[UpstreamId], target: Option<usize>) -> bool {
        if old.is_empty() {
            return false;
        }
        for upstream in self.upstreams.iter_mut().filter(|upstream| old.contains(&upstream.id)) {
            upstream.deliver(cx.clock.now, replies, upstream.tape.end());
        }
        for reply in replies.iter_mut().filter(|reply| old.iter().any(|id| reply.reads(*id))) {
            reply.rewind(cx, QUICK_RETRY);
            if let Some(target) = target {
                self.upstreams[target].adopt(cx.clock.now, reply, 0);
                self.note_guess(cx);
            }
        }
        self.prune(cx, replies);
        cx.counters.restarts += 1;
        if self.findings.has_differed && !self.has_restarted {
            self.has_restarted = true;
            cx.act(Action::Warn(format!(
                "the connections to {} differ, so its tabs reconnect to read one response together. `tabwire proxy` \
                 gives each tab its own, as does a rule with mode \"direct\".",
                redact(&self.key.url)
            )));
        }
        true
    }

    fn note_guess(&mut self, cx: &mut Context) {
        cx.counters.guesses += 1;
        self.guesses += 1;
    }
}
