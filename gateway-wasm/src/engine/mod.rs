//! The gateway as a state machine. It has no IO and no clock: [`Input`]s and the time go in, [`Action`]s come out.
//!
//! A *stream* is what a page reads, and an *upstream* is one request to a server. Streams whose requests have equal
//! *keys* may come to read one upstream.
//!
//! | Job | Module |
//! |---|---|
//! | Taking a request or leaving it to the browser, and finding its cursor | `arrival` |
//! | Answering it | `reply` |
//! | Getting its bytes: from a bridge's link, or from an upstream that others may share | `source` |
//! | Knowing which tabs are hidden | `pages` |
//! | Every time limit, and every browser's quirks | `timers`, `quirks` |
//!
//! [`Engine`] only hands each input to the part that it names. `settle` then has every part draw the consequences from
//! its state, so the order of inputs needs no special cases.

mod arrival;
mod context;
mod io;
mod pages;
mod piece;
mod quirks;
mod recent;
mod reply;
mod source;
mod status;
mod timers;

pub use self::io::{
    Action, Counters, Decision, Failure, Finish, Head, Input, Join, MAX_BUFFER, PAUSE_AT, PostId, PostResult, Presence,
    Resume, StreamId, UpstreamId,
};
pub use self::quirks::{Browser, Quirks};
pub use self::status::{KeyStatus, Status};
pub use self::timers::Millis;

use self::arrival::{Arrivals, State};
use self::context::Context;
use self::reply::{Reply, Route, failure, keepalive, readers};
use self::source::Sources;
use self::timers::{Clock, Timer};
use crate::config::Mode;

#[derive(Default)]
pub struct Engine {
    cx: Context,
    arrivals: Arrivals,
    /// In order of id, which is the order of age.
    replies: Vec<Reply>,
    sources: Sources,
    /// When the worker last had an event.
    active_at: Millis,
    /// When the browser was last asked about the pages.
    looked_at: Millis,
}

impl Engine {
    pub fn new(browser: Browser) -> Self {
        Self { cx: Context { quirks: browser.quirks(), ..Context::default() }, ..Self::default() }
    }

    /// Decides about a page's request at once, as a worker must.
    pub fn join(&mut self, now: Millis, join: Join) -> Decision {
        self.cx.clock = Clock::at(now);
        self.active_at = now;
        self.sources.slots.note_request(&join.request);
        let decision = self.arrivals.decide(&mut self.cx, join);
        self.settle();
        decision
    }

    /// Inputs about a stream, an upstream or a POST that the engine is done with are ignored.
    pub fn handle(&mut self, now: Millis, input: Input) {
        // Every page is looked up again and again, and most are as they were.
        if matches!(input, Input::Page(client, presence) if !pages::note(now, &mut self.replies, client, presence)) {
            return;
        }
        self.cx.clock = Clock::at(now);
        let Self { cx, arrivals, replies, sources, .. } = self;
        match input {
            Input::Enabled(true) => arrivals.state = State::On,
            Input::Enabled(false) => {
                arrivals.state = State::Disabled;
                self.end_all(|reply| if reply.has_head() { reply.interrupt(now) } else { reply.hand_back() });
            }
            Input::StepAside(reason) => arrivals.step_aside(cx, reason),
            Input::EarlyPage(client) => arrivals.early_pages.put(client.into()),
            Input::Loaded(id, stored) => arrivals.on_loaded(cx, id, stored),
            Input::Left(id) => {
                if let Some(index) = reply::find(replies, id) {
                    let reply = replies.remove(index);
                    arrivals.note_mark(reply.ask.mark_id());
                    sources.shared.on_left(reply);
                }
            }
            Input::ClosedEarly(mark) => {
                arrivals.closed.put(mark.into());
                let closed = replies.iter_mut().filter(|reply| reply.ask.mark_id() == Some(mark));
                closed.for_each(|reply| reply.finish(Finish::Error));
            }
            Input::Behind(id, bytes) => failure::fall_behind(now, replies, id, bytes),
            Input::Sent(text) => sources.shared.in_question().for_each(|group| group.greetings.note_request(text)),
            Input::Stalled => sources.slots.on_stalled(now, sources.usage(&cx.clock, &sources.slots.home)),
            Input::Opened(id, head) => sources.on_opened(now, replies, id, head),
            Input::Chunk(id, chunk) => match sources.bridges.link(id) {
                Some(link) => link.on_chunk(now, replies, chunk),
                None => sources.shared.on_chunk(now, id, chunk),
            },
            Input::Over(id, finish) => match sources.bridges.link(id) {
                Some(link) => link.break_off(now, replies, &finish),
                None => sources.shared.on_over(&cx.clock, replies, id, &finish),
            },
            Input::Failed(id, failure) => {
                // It must not be aborted, since pages may yet read its answer.
                if let Some((group, index)) = sources.shared.find(id) {
                    group.upstreams.remove(index);
                }
                if let Some(reply) = readers(replies, id).next().filter(|_| failure == Failure::CursorForbidden) {
                    arrivals.note_refused_preflight(cx, &reply.ask.request);
                }
                readers(replies, id).for_each(|reply| failure::fail(cx, reply, failure));
            }
            Input::Posted(id, result) => {
                sources.bridges.links.iter_mut().for_each(|link| link.on_posted(now, replies, id, &result));
            }
            Input::Reset => self.end_all(|reply| reply.interrupt(now)),
            Input::Drain => {
                arrivals.drained_at = Some(now);
                self.end_all(Reply::end_for_update);
            }
            Input::Page(..) | Input::Timeout => {}
        }
        self.settle();
    }

    /// The worker had an event, which restarts the browser's idle timer.
    pub fn note_activity(&mut self, now: Millis) {
        self.active_at = now;
    }

    pub fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.cx.actions)
    }

    /// When the engine wants an [`Input::Timeout`].
    pub fn deadline(&self) -> Option<Millis> {
        self.cx.clock.deadline().filter(|_| !self.replies.is_empty())
    }

    /// Whether the engine wants pages' other requests, as [`Input::Sent`].
    pub fn wants_requests(&mut self) -> bool {
        self.sources.shared.in_question().next().is_some()
    }

    /// Whether the gateway would serve an `EventSource` that it has not refused, if it were opened again.
    pub fn would_serve(&self, mode: Option<Mode>, mark: &str) -> bool {
        self.arrivals.would_serve(mode, mark)
    }

    /// A stream that closed with a mark that this run has not seen was lost along with an earlier one.
    pub fn has_seen(&self, mark: &str) -> bool {
        self.arrivals.seen.contains(&mark.into())
    }

    pub fn status(&self, now: Millis) -> Status {
        status::survey(self, now)
    }

    fn settle(&mut self) {
        let Self { cx, arrivals, replies, sources, .. } = self;
        arrivals.take_replies(cx).into_iter().for_each(|reply| reply::enter(replies, reply));
        pages::end_absent(cx, replies, |_| false);
        let is_short_of_room = sources.advance(cx, replies);
        let before = replies.len();
        replies.retain_mut(|reply| {
            let is_refused = matches!(&reply.route, Route::Over(finish) if finish.is_refusal());
            if let Some(mark) = reply.ask.mark_id().filter(|_| is_refused) {
                arrivals.refused.put(mark.into());
            }
            reply.flush(cx)
        });
        if replies.len() < before {
            return self.settle();
        }
        keepalive::cause_event(cx, replies, self.active_at, |reply| sources.shared.has_session(reply));
        pages::look(cx, replies, if is_short_of_room { Timer::CloseLook } else { Timer::Look }, &mut self.looked_at);
    }

    /// What is kept for a parked stream is dropped, since its reader has seen none of it.
    fn end_all(&mut self, end: impl FnMut(&mut Reply)) {
        self.replies.retain(|reply| reply.parked_since().is_none() || !reply.has_head());
        self.replies.iter_mut().for_each(end);
    }
}
