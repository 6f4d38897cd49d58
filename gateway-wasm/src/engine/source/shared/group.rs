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
use crate::engine::io::{Action, MAX_BUFFER, StreamId};
use crate::engine::reply::{QUICK_RETRY, Reply, Route, readers};
use crate::engine::timers::{Clock, Millis, Timer};
use crate::request::{Cursor, Key, redact};

/// A greeting is a connection's first event, and up to three more that come with it.
const GREETING_EVENTS: u64 = 4;

pub struct Group {
    pub key: Rc<Key>,
    pub mode: Mode,
    /// The oldest first.
    pub upstreams: Vec<Upstream>,
    pub kind: Kind,
    pub findings: Findings,
    pub greetings: Greetings,
    pub guesses: u32,
    /// Since when it is to keep to one upstream: by its mode, or because its origin ran out of connections.
    crowded_at: Option<Millis>,
    restart: Option<Restart>,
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

/// Streams that were disconnected to read one new response. The first to come back with `cursor` asks for it.
struct Restart {
    streams: Vec<StreamId>,
    cursor: Cursor,
}

impl Group {
    pub fn new(now: Millis, reply: &Reply, kind: Kind) -> Self {
        Self {
            key: reply.key.clone(),
            mode: reply.mode,
            upstreams: Vec::new(),
            kind,
            findings: Findings::default(),
            greetings: Greetings::default(),
            guesses: 0,
            crowded_at: (reply.mode != Mode::Auto).then_some(now),
            restart: None,
            has_restarted: false,
        }
    }

    pub fn holds(&self, reply: &Reply) -> bool {
        Rc::ptr_eq(&self.key, &reply.key)
    }

    pub fn is_crowded(&self) -> bool {
        self.crowded_at.is_some() && self.kind == Kind::Shareable
    }

    /// Whether a connection is to be kept free, from this stream, for others that are on their way back to restart.
    pub fn reserves_from(&self, reply: &Reply) -> bool {
        self.restart.as_ref().is_some_and(|restart| !restart.streams.contains(&reply.id))
    }

    /// Whether the stream needs no request of its own: it has joined a `live` upstream, or waits for a restart.
    pub fn absorb(&self, clock: &Clock, replies: &mut [Reply], index: usize) -> bool {
        let reply = &replies[index];
        if let Some(Restart { streams, cursor }) = self.restart.as_ref().filter(|one| one.streams.contains(&reply.id)) {
            let leads = |other: &Reply| streams.contains(&other.id) && other.is_waiting() && other.cursor() == cursor;
            return !leads(reply) && replies.iter().any(leads);
        }
        let may_tune_in = self.mode == Mode::Live && self.is_crowded() && !reply.can_resume();
        let upstream = self.upstreams.last().filter(|newest| may_tune_in && !newest.may_be_dead(clock, reply));
        upstream.inspect(|upstream| upstream.tune_in(clock.now, &mut replies[index])).is_some()
    }

    /// Sends the stream's request. In a crowd it serves every waiting stream that would have sent the same.
    pub fn send(&mut self, cx: &mut Context, replies: &mut [Reply], index: usize, offer_link: bool) {
        let upstream = Upstream::send(cx, &mut replies[index], offer_link);
        replies[index].is_bound = self.kind == Kind::Bound;
        let restart = self.restart.take_if(|restart| restart.streams.contains(&upstream.owner));
        for other in replies.iter_mut().filter(|other| other.is_waiting()) {
            let is_restarted = restart.as_ref().is_some_and(|restart| restart.streams.contains(&other.id));
            if self.is_crowded() && self.holds(other) && (is_restarted || *other.cursor() == upstream.tape.cursor) {
                other.route = Route::Upstream(upstream.id);
                self.note_guess(cx);
            }
        }
        self.upstreams.push(upstream);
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
                self.greetings.learn(upstream.id, piece.name.as_deref(), &data);
                self.greetings.learn(
                    upstream.id,
                    None,
                    &String::from_utf8_lossy(piece.id.as_deref().unwrap_or_default()),
                );
            }
            if let Some(digest) = tape.record(now, piece) {
                self.findings.repeats.put(digest);
            }
        }
    }

    /// Delivers what has arrived, and merges what is due. The newest upstream goes first, so that the older ones are
    /// judged against what it has delivered.
    pub fn advance(&mut self, cx: &mut Context, replies: &mut [Reply]) {
        self.restart
            .take_if(|restart| !replies.iter().any(|one| one.is_waiting() && restart.streams.contains(&one.id)));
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
            let is_proven = comparison.is_proven(&self.findings);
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
        self.restart = None;
        for upstream in &self.upstreams {
            for reply in readers(replies, upstream.id) {
                reply.is_bound = true;
                if reply.id == upstream.owner {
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
        let movable = || self.upstreams.iter().filter(|upstream| upstream.can_rewind(replies));
        let place = movable().filter_map(|upstream| upstream.tape.place()).next_back();
        let is_level = movable().filter_map(|upstream| upstream.tape.place()).all(|other| Some(other) == place);
        if !is_level && !self.findings.has_own_ids() {
            // One request would skip or repeat events for some. A connection that is behind because it died catches
            // up by its own cursor, unless it has just been asked for that.
            let is_dead =
                |one: &Upstream, clock: &Clock| one.tape.count() > 1 && clock.has_run(Timer::Silence, one.heard_at);
            return !self.rewind(cx, replies, is_dead).is_empty();
        }
        let any_cursor = || movable().map(|upstream| &upstream.tape.cursor).find(|cursor| !cursor.is_empty());
        let cursor = place.or_else(any_cursor).cloned().unwrap_or_default();
        let fits = |upstream: &Upstream, clock: &Clock| upstream.tape.cursor == cursor || upstream.has_begun(clock);
        if movable().filter(|upstream| fits(upstream, &cx.clock)).count() < 2 {
            return false;
        }
        let mut streams = self.rewind(cx, replies, fits);
        if !is_level {
            // Each connection has ids of its own, so a waiting stream's cursor is no reason to leave it out.
            let is_resuming = |reply: &&Reply| self.holds(reply) && reply.is_waiting() && reply.can_resume();
            streams.extend(replies.iter().filter(is_resuming).map(|reply| reply.id));
        }
        self.restart = Some(Restart { streams, cursor });
        true
    }

    /// The newest response will do for the older streams if it is just what they would now ask for, and they have
    /// read nothing since it was asked for. Then no event falls between the two.
    fn restart_on_newest(&mut self, cx: &mut Context, replies: &mut [Reply]) -> bool {
        let Some(newest) = self.upstreams.pop() else { return false };
        let tape = &newest.tape;
        let is_fresh = tape.is_boundary(0) && (tape.count() <= 1 || !cx.clock.has_run(Timer::Silence, tape.sent_at));
        let fits = |old: &Upstream, _: &Clock| {
            let is_silent = old.tape.events.back().is_none_or(|event| event.at < tape.sent_at + Timer::Jitter.length());
            is_fresh && old.tape.cursor == tape.resumed_from && is_silent
        };
        let streams = self.rewind(cx, replies, fits);
        for reply in replies.iter_mut().filter(|reply| streams.contains(&reply.id)) {
            newest.adopt(cx.clock.now, reply, 0);
            self.note_guess(cx);
        }
        self.upstreams.push(newest);
        !streams.is_empty()
    }

    /// Lets a waiting stream take the place of the key's only upstream, whose streams restart with it, if they would
    /// ask for the same.
    pub fn restart_for(&mut self, cx: &mut Context, replies: &mut [Reply], index: usize) -> bool {
        let ([upstream], Kind::Shareable) = (&self.upstreams[..], self.kind) else { return false };
        let cursor = replies[index].cursor().clone();
        if !upstream.can_rewind(replies) || upstream.tape.cursor != cursor {
            return false;
        }
        if cx.clock.has_run(Timer::Tenure, upstream.tape.opened_at) {
            self.crowded_at.get_or_insert(cx.clock.now);
            let mut streams = self.rewind(cx, replies, |_, _| true);
            streams.push(replies[index].id);
            self.restart = Some(Restart { streams, cursor });
        }
        true
    }

    /// Closes the chosen upstreams, of those whose streams can all be rewound, and gives those streams.
    fn rewind(
        &mut self,
        cx: &mut Context,
        replies: &mut [Reply],
        is_chosen: impl Fn(&Upstream, &Clock) -> bool,
    ) -> Vec<StreamId> {
        let mut streams = Vec::new();
        self.upstreams.retain_mut(|upstream| {
            if !upstream.can_rewind(replies) || !is_chosen(upstream, &cx.clock) {
                return true;
            }
            upstream.deliver(cx.clock.now, replies, upstream.tape.end());
            for reply in readers(replies, upstream.id) {
                streams.push(reply.id);
                reply.rewind(cx, QUICK_RETRY);
            }
            cx.act(Action::Abort(upstream.id));
            false
        });
        if !streams.is_empty() {
            cx.counters.restarts += 1;
            self.warn_of_restart(cx);
        }
        streams
    }

    fn warn_of_restart(&mut self, cx: &mut Context) {
        if self.findings.has_differed && !self.has_restarted {
            cx.act(Action::Warn(format!(
                "the connections to {} differ, so its tabs reconnect to read one response together. `tabwire proxy` \
                 gives each tab its own, as does a rule with mode \"direct\".",
                redact(&self.key.url)
            )));
        }
        self.has_restarted |= self.findings.has_differed;
    }

    fn note_guess(&mut self, cx: &mut Context) {
        cx.counters.guesses += 1;
        self.guesses += 1;
    }
}
