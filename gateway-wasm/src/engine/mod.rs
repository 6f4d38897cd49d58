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

use std::rc::Rc;

pub use self::io::{
    Action, Counters, Decision, Failure, Finish, Head, Input, Join, MAX_BUFFER, PAUSE_AT, PostId, PostResult, Presence,
    Resume, StreamId, UpstreamId,
};
pub use self::quirks::{Browser, Quirks};
pub use self::status::{KeyStatus, Status};
pub use self::timers::Millis;

use self::arrival::{Arrivals, Entry, Purpose, State};
use self::context::Context;
use self::pages::Pages;
use self::reply::{Ask, Reply, Route, failure, keepalive, readers};
use self::source::bridge::Bridges;
use self::source::direct::Reason;
use self::source::room::{self, Room};
use self::source::shared::Shared;
use self::source::slots::{Slots, Usage};
use self::status::Survey;
use self::timers::{Clock, Timer};
use crate::config::Mode;
use crate::request::redact;

#[derive(Default)]
pub struct Engine {
    cx: Context,
    arrivals: Arrivals,
    /// In order of id, which is the order of age.
    replies: Vec<Reply>,
    shared: Shared,
    bridges: Bridges,
    slots: Slots,
    pages: Pages,
    /// When the worker last had an event.
    active_at: Millis,
}

impl Engine {
    /// `seed` is a random number, which keeps this engine's marks apart from those of others.
    pub fn new(browser: Browser, seed: u32) -> Self {
        let cx = Context { quirks: browser.quirks(), ..Context::default() };
        Self { cx, arrivals: Arrivals::new(seed), ..Self::default() }
    }

    /// Decides about a page's request at once, as a worker must.
    pub fn join(&mut self, now: Millis, join: Join) -> Decision {
        self.cx.clock = Clock::at(now);
        self.active_at = now;
        self.pages.forget_absence(&join.client);
        self.slots.note_request(&join.request);
        let decision = self.arrivals.decide(&mut self.cx, join);
        self.settle();
        decision
    }

    /// Inputs about a stream, an upstream or a POST that the engine is done with are ignored.
    pub fn handle(&mut self, now: Millis, input: Input) {
        // Every page is looked up again and again, and most are as they were.
        if matches!(input, Input::Page(client, presence) if self.pages.since(client, presence).is_some()) {
            return;
        }
        self.cx.clock = Clock::at(now);
        match input {
            Input::Enabled(true) => self.arrivals.state = State::On,
            Input::Enabled(false) => {
                self.arrivals.state = State::Disabled;
                self.end_all(|reply| if reply.has_head() { reply.interrupt(now) } else { reply.hand_back() });
            }
            Input::StepAside(reason) => self.step_aside(reason),
            Input::EarlyPage(client) => self.arrivals.early_pages.put(client.into()),
            Input::Loaded(id, stored) => self.arrivals.on_loaded(&mut self.cx, id, stored),
            Input::Left(id) => self.on_left(id),
            Input::ClosedEarly(mark) => self.on_closed_early(mark),
            Input::Behind(id, bytes) => {
                if let Some(index) = self.reply_to(id) {
                    failure::fall_behind(now, &mut self.replies, index, bytes);
                }
            }
            Input::Page(client, presence) => self.pages.note(now, client, presence),
            Input::Sent(text) => self.shared.in_question().for_each(|group| group.greetings.note_request(text)),
            Input::Stalled => self.slots.on_stalled(now, self.home_usage()),
            Input::Opened(id, head) => {
                if self.bridges.on_opened(now, &mut self.replies, id, &head) {
                    self.shared.release(id);
                }
                self.shared.on_opened(now, &mut self.replies, id, head);
            }
            Input::Chunk(id, chunk) => {
                self.bridges.on_chunk(now, &mut self.replies, id, chunk);
                self.shared.on_chunk(now, id, chunk);
            }
            Input::Over(id, finish) => {
                self.bridges.on_over(now, &mut self.replies, id, &finish);
                self.shared.on_over(&self.cx, &mut self.replies, id, &finish);
            }
            Input::Failed(id, failure) => self.on_failed(id, failure),
            Input::Posted(id, result) => self.bridges.on_posted(now, &mut self.replies, id, &result),
            Input::Reset => self.end_all(|reply| reply.interrupt(now)),
            Input::Drain => {
                self.arrivals.drained_at = Some(now);
                self.end_all(Reply::end_for_update);
            }
            Input::Timeout => {}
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
        self.shared.in_question().next().is_some()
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
        let Self { arrivals, replies, shared, bridges, slots, .. } = self;
        Survey { now, arrivals, replies, shared, bridges, slots }.status(self.cx.counters)
    }

    fn settle(&mut self) {
        for entry in self.arrivals.take_entries(&mut self.cx) {
            self.enter(entry);
        }
        self.end_absent_streams();
        self.room().prune();
        self.shared.advance(&mut self.cx, &mut self.replies);
        self.room().prune();
        let is_short_of_room = self.room().admit();
        self.bridges.post_changes(&mut self.cx, &mut self.replies);
        let before = self.replies.len();
        self.flush();
        if self.replies.len() < before {
            return self.settle();
        }
        keepalive::cause_event(&mut self.cx, &mut self.replies, self.active_at);
        let home = self.home_usage();
        self.slots.sound(&mut self.cx, home);
        self.shared.regulate(&mut self.cx, &mut self.replies);
        self.pages.look(&mut self.cx, &self.replies, if is_short_of_room { Timer::CloseLook } else { Timer::Look });
    }

    fn room(&mut self) -> Room<'_> {
        let Self { cx, replies, shared, bridges, pages, slots, .. } = self;
        Room { cx, replies, shared, bridges, pages, slots }
    }

    fn home_usage(&self) -> Usage {
        let home = &self.slots.home;
        room::usage(&self.shared, &self.bridges, home, self.slots.of(&self.cx.clock, home))
    }

    fn enter(&mut self, Entry { id, join, resume, purpose }: Entry) {
        let now = self.cx.clock.now;
        let key = join.request.key(&join.rule);
        let known = self.replies.iter().map(|reply| &reply.key).find(|known| ***known == key);
        let key = known.cloned().unwrap_or_else(|| Rc::new(key));
        let mode = join.rule.mode.unwrap_or_default();
        let client = join.client.clone();
        let ask = Ask::new(id, join, resume, self.cx.quirks);

        let is_sibling = |reply: &&mut Reply| reply.client == client && Rc::ptr_eq(&reply.key, &key);
        let parked = self.replies.iter_mut().filter(is_sibling).find(|reply| reply.awaits(&ask));
        if let Some(parked) = parked.filter(|_| purpose == Purpose::Serve) {
            return parked.unpark(now, ask);
        }
        self.replies.iter_mut().filter(is_sibling).for_each(|earlier| earlier.ask.has_twin = true);
        let mut reply = Reply::new(now, ask, key, mode, client);
        match purpose {
            Purpose::Serve => {}
            Purpose::Prime => reply.end_for_retry(),
            Purpose::Defer => reply.end_for_update(),
            Purpose::End => reply.finish(Finish::Error),
        }
        self.replies.insert(self.replies.partition_point(|other| other.id < id), reply);
    }

    fn flush(&mut self) {
        self.replies.retain_mut(|reply| {
            let goes_on = reply.flush(&mut self.cx);
            let is_refused = matches!(reply.route, Route::Over(Finish::Relay | Finish::Answer { status: 201.., .. }));
            if let Some(mark) = reply.ask.mark_id().filter(|_| is_refused) {
                self.arrivals.refused.put(mark.into());
            }
            goes_on
        });
    }

    fn reply_to(&self, request: StreamId) -> Option<usize> {
        self.replies.iter().position(|reply| reply.ask.id == request && reply.parked_since().is_none())
    }

    fn on_left(&mut self, id: StreamId) {
        let Some(index) = self.reply_to(id) else { return };
        let reply = self.replies.remove(index);
        if let Some(mark) = reply.ask.mark_id() {
            self.arrivals.seen.put(mark.into());
        }
        self.shared.on_left(reply);
    }

    /// Other browsers cancel the response themselves, but only once it has started.
    fn on_closed_early(&mut self, mark: &str) {
        self.arrivals.closed.put(mark.into());
        for reply in self.replies.iter_mut().filter(|reply| reply.ask.mark_id() == Some(mark)) {
            reply.finish(Finish::Error);
        }
    }

    fn on_failed(&mut self, id: UpstreamId, failure: Failure) {
        let Some(request) = self.shared.release(id) else { return };
        if failure == Failure::CursorForbidden {
            self.arrivals.direct.note(&mut self.cx, &request, Reason::Preflight);
            self.cx.act(Action::Warn(format!(
                "{} resumes on connections of its own, because its server refuses the preflight for Last-Event-ID. \
                 List that header in Access-Control-Allow-Headers to keep it shared.",
                redact(&request.url)
            )));
        }
        readers(&mut self.replies, id).for_each(|reply| failure::fail(&self.cx, reply, failure));
    }

    fn step_aside(&mut self, reason: String) {
        if !matches!(self.arrivals.state, State::Unavailable(_)) {
            self.cx.counters.step_asides += 1;
            self.cx.act(Action::Warn(format!("{reason}. Streams use the browser's own connections.")));
        }
        self.arrivals.state = State::Unavailable(reason);
    }

    fn end_all(&mut self, end: impl FnMut(&mut Reply)) {
        self.replies.retain(|reply| reply.parked_since().is_none());
        self.replies.iter_mut().for_each(end);
    }

    /// Chromium does not cancel the streams of a page that is in the back/forward cache, which may yet return. One that
    /// can resume, or has no connection, is ended at once. Any other reads on, as a native one does.
    fn end_absent_streams(&mut self) {
        for reply in self.replies.iter_mut().filter(|reply| !reply.is_over()) {
            let Some(since) = self.pages.since(&reply.client, Presence::Absent) else { continue };
            let loses_nothing = reply.can_resume() || reply.key.bridge.is_some() || reply.is_waiting();
            if loses_nothing || self.cx.clock.has_run(Timer::Absence, since) {
                reply.finish(Finish::Error);
            }
        }
    }
}
