//! The gateway's reply to one stream of a page.
//!
//! A reply has two sides. Its [`Route`] says where its bytes come from, and its `State` what the page has been told:
//!
//! ```text
//!             a head                 its route is over
//!   Asked ─────────────▶ Open ────────────────────────▶ (gone)
//!    ▲ │ a redirect       │ the response is ended
//!    │ └──────▶ Parked ◀──┘
//!    └───────────┘ the page asks again
//! ```
//!
//! *Parking* ends the page's request but keeps the stream, with whatever comes for it meanwhile. A redirect does that
//! unseen. Ending a response shows as a reconnect.

mod ask;
mod body;
pub mod failure;
pub mod keepalive;
mod notices;

use std::mem::take;
use std::rc::Rc;

use self::ask::Ask;
use self::body::{Body, retry_line};
use super::context::Context;
use super::io::{Action, Finish, Head, Join, MAX_BUFFER, PAUSE_AT, PostId, Presence, Resume, StreamId, UpstreamId};
use super::timers::{Millis, Timer};
use crate::mark::Mark;
use crate::request::{Cursor, Key};

/// A reconnect that races the change of worker can close an `EventSource` for good, so it is made to wait this long.
const UPDATE_RETRY: u32 = 1500;

/// The reconnection time for a stream that is wanted back at once.
pub const QUICK_RETRY: u32 = 100;

/// Browsers follow twenty redirects of one request, and a few are kept for marks and roll calls.
const MAX_REDIRECTS: u8 = 16;

pub struct Reply {
    /// The id of the stream's first request. On a link it is also the stream's number.
    pub id: StreamId,
    /// Replies with equal keys share one allocation.
    pub key: Rc<Key>,
    pub client: String,
    /// What was last seen of that page, and since when.
    pub presence: Option<(Presence, Millis)>,
    pub joined_at: Millis,
    /// The page's latest request.
    pub ask: Ask,
    pub route: Route,
    pub body: Body,
    pub is_behind: bool,
    /// How many links have failed to attach it.
    pub link_failures: u8,
    state: State,
    head: Option<Rc<Head>>,
    redirects: u8,
    /// The gateway has shortened its reader's reconnection time, and has yet to put the server's back.
    has_short_retry: bool,
    /// What the shell was last told to store.
    remembered: Option<Resume>,
}

/// Where a stream's bytes come from.
#[derive(Clone, PartialEq)]
pub enum Route {
    Waiting {
        since: Millis,
    },
    Upstream(UpstreamId),
    Link(UpstreamId, Attachment),
    /// Nothing more will come.
    Over(Finish),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Attachment {
    Queued,
    Posted(PostId),
    Attached { at: Millis },
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Asked { since: Millis },
    Open,
    Parked { since: Millis, by: Parking },
}

#[derive(Clone, Copy, PartialEq)]
enum Parking {
    /// The next request is known by its mark.
    Redirect,
    /// It is known by its key and its cursor.
    Reconnect,
}

impl Reply {
    /// `resume` is what the reader itself has, if anything.
    pub fn new(cx: &Context, id: StreamId, join: Join, resume: Option<Resume>) -> Self {
        let now = cx.clock.now;
        let key = Rc::new(join.request.key(&join.rule));
        let client = join.client.clone();
        let ask = Ask::new(id, join, resume, cx.quirks);
        Self {
            id,
            key,
            client,
            presence: None,
            joined_at: now,
            body: Body::new(ask.resume.clone(), ask.has_page_script()),
            ask,
            route: Route::Waiting { since: now },
            is_behind: false,
            link_failures: 0,
            state: State::Asked { since: now },
            head: None,
            redirects: 0,
            has_short_retry: false,
            remembered: None,
        }
    }

    /// Where in the server's events it is: at its latest id, or else where its request asked to start.
    pub fn cursor(&self) -> &Cursor {
        if self.body.resume.cursor.is_empty() { &self.ask.query_cursor } else { &self.body.resume.cursor }
    }

    pub fn can_resume(&self) -> bool {
        !self.cursor().is_empty()
    }

    /// Since when its page has been like this, if it is.
    pub fn since(&self, wanted: Presence) -> Option<Millis> {
        self.presence.filter(|(presence, _)| *presence == wanted).map(|(_, since)| since)
    }

    /// Whether it could be made to read another response, at the cursor of its present one.
    pub fn can_rewind(&self) -> bool {
        let has_unread_events = self.parked_since().is_some() && self.cursor() != self.ask.cursor();
        !self.has_head() || self.ask.reconnects && !has_unread_events
    }

    /// The upstream or link that it reads.
    pub fn connection(&self) -> Option<UpstreamId> {
        match self.route {
            Route::Upstream(id) | Route::Link(id, _) => Some(id),
            _ => None,
        }
    }

    pub fn reads(&self, connection: UpstreamId) -> bool {
        self.connection() == Some(connection)
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.route, Route::Waiting { .. })
    }

    pub fn is_over(&self) -> bool {
        matches!(self.route, Route::Over(_))
    }

    pub fn has_head(&self) -> bool {
        self.head.is_some()
    }

    pub fn parked_since(&self) -> Option<Millis> {
        match self.state {
            State::Parked { since, .. } => Some(since),
            _ => None,
        }
    }

    /// Whether a redirect can renew its request, which the page does not notice.
    pub fn can_redirect(&self) -> bool {
        matches!(self.state, State::Asked { .. }) && self.ask.can_return && self.redirects < MAX_REDIRECTS
    }

    /// Gives it its head, unless it has one.
    pub fn open(&mut self, head: &Rc<Head>) {
        if self.head.is_none() {
            self.head = Some(head.clone());
            self.body.begin();
        }
    }

    /// Ends the stream as its source ended. A response that has begun cannot show a refusal, so it reconnects.
    pub fn finish(&mut self, finish: Finish) {
        if self.has_short_retry && !finish.is_refusal() {
            // Only a response can put the server's reconnection time back.
            self.open(&Rc::new(Head::minimal()));
        }
        self.route = Route::Over(if self.has_head() && finish != Finish::Close { self.broken() } else { finish });
    }

    /// Ends the stream so that its reader reconnects. One that has not begun just waits for another connection.
    pub fn interrupt(&mut self, now: Millis) {
        if self.has_head() {
            self.finish(Finish::Error);
        } else if !self.is_over() {
            self.route = Route::Waiting { since: now };
        }
    }

    /// Gives an `EventSource` an empty stream, after which it asks again in any browser.
    pub fn end_for_retry(&mut self) {
        self.open(&Rc::new(Head::minimal()));
        self.finish(Finish::Error);
    }

    /// Ends the stream for a newer worker to serve it.
    pub fn end_for_update(&mut self) {
        if self.ask.reconnects {
            self.end_for_retry();
        }
        if self.has_head() && self.body.resume.retry.is_some_and(|retry| retry < UPDATE_RETRY) {
            self.body.end_with_retry(UPDATE_RETRY);
        }
        self.finish(Finish::Error);
    }

    /// Has the browser send the request itself. It can do so only with the cursor in hand, which may take a reconnect.
    pub fn leave_to_browser(&mut self) {
        if self.ask.reader_lacks_cursor {
            self.end_for_retry();
        } else {
            self.finish(Finish::Redirect(Mark::Native.on(&self.ask.request.url)));
        }
    }

    /// Sends a request that has had no answer round again, for the gateway to leave it alone.
    pub fn hand_back(&mut self) {
        if self.ask.can_return && !self.ask.reader_lacks_cursor {
            let url = self.ask.return_url();
            self.finish(Finish::Redirect(url));
        } else if self.ask.reconnects {
            self.end_for_retry();
        } else {
            self.finish(Finish::Forward);
        }
    }

    /// The end that makes its reader ask again.
    fn broken(&self) -> Finish {
        if self.ask.reconnects { Finish::Close } else { Finish::Error }
    }

    /// Takes the stream off its connection, to read another response from its first byte. If it had begun, its reader
    /// sees a reconnect, after `retry` milliseconds.
    pub fn rewind(&mut self, cx: &mut Context, retry: u32) {
        self.write(cx);
        if self.state == State::Open {
            self.park(cx, retry);
        }
        self.head = None;
        self.body = Body::new(self.ask.resume.clone(), self.ask.has_page_script());
        self.route = Route::Waiting { since: cx.clock.now };
    }

    /// Has the page send its request again, unseen if that can be done. The stream stays on its route.
    pub fn renew(&mut self, cx: &mut Context) {
        if self.can_redirect() {
            self.redirect(cx);
        } else if self.state == State::Open {
            self.park(cx, QUICK_RETRY);
            self.body.interject(&retry_line(self.body.resume.retry.unwrap_or_default()));
        } else if self.ask.reconnects {
            cx.act(Action::Open(self.ask.id, Rc::new(Head::minimal())));
            self.park(cx, QUICK_RETRY);
        } else {
            self.finish(Finish::Error);
        }
    }

    fn redirect(&mut self, cx: &mut Context) {
        self.redirects += 1;
        self.state = State::Parked { since: cx.clock.now, by: Parking::Redirect };
        cx.act(Action::Finish(self.ask.id, Finish::Redirect(self.ask.return_url())));
    }

    /// Ends a response that has started, and keeps the reconnection time to put back.
    fn park(&mut self, cx: &mut Context, retry: u32) {
        self.body.resume.retry.get_or_insert(cx.quirks.default_retry);
        self.body.end_with_retry(retry);
        self.write_body(cx);
        cx.act(Action::Finish(self.ask.id, self.broken()));
        self.ask.resume = self.body.resume.clone();
        self.redirects = 0;
        self.has_short_retry = true;
        self.state = State::Parked { since: cx.clock.now, by: Parking::Reconnect };
    }

    /// Whether this request, of the same page and key, is the one that the stream was parked for.
    fn awaits(&self, ask: &Ask) -> bool {
        match self.state {
            State::Parked { by: Parking::Redirect, .. } => ask.mark == self.ask.mark,
            // An app that opens a new `EventSource` after an error has no cursor.
            State::Parked { .. } => ask.cursor() == self.ask.cursor() || (!self.has_head() && ask.cursor().is_empty()),
            _ => false,
        }
    }

    fn unpark(&mut self, now: Millis, mut ask: Ask) {
        ask.resume.retry = self.ask.resume.retry;
        if !self.has_head() {
            self.body = Body::new(ask.resume.clone(), ask.has_page_script());
        }
        self.ask = ask;
        self.state = State::Asked { since: now };
        self.is_behind = false;
        self.remembered = None;
    }

    /// Turns what is due into actions. Returns whether the stream goes on.
    pub fn flush(&mut self, cx: &mut Context) -> bool {
        if let State::Asked { since } = self.state
            && !self.has_head()
            && !self.is_over()
            && cx.quirks.head_limit.is_some_and(|limit| cx.clock.has_run(Timer::Head(limit), since))
        {
            self.renew(cx);
        }
        self.write(cx);
        if let Some(since) = self.parked_since() {
            self.is_behind = self.body.unsent.len() > PAUSE_AT;
            return !cx.clock.has_run(Timer::Parking, since) && self.body.unsent.len() <= MAX_BUFFER;
        }
        let Route::Over(finish) = &self.route else { return true };
        cx.act(Action::Finish(self.ask.id, finish.clone()));
        false
    }

    fn write(&mut self, cx: &mut Context) {
        if let (State::Asked { since }, Some(head)) = (self.state, &self.head) {
            if self.needs_roll_call(cx, since) {
                self.redirect(cx);
            } else {
                cx.act(Action::Open(self.ask.id, head.clone()));
                self.state = State::Open;
                self.ask.reader_lacks_cursor = false;
                self.has_short_retry = false;
            }
        }
        if self.parked_since().is_none() {
            self.write_body(cx);
        }
    }

    fn write_body(&mut self, cx: &mut Context) {
        if !self.body.unsent.is_empty() {
            cx.act(Action::Write(self.ask.id, take(&mut self.body.unsent)));
        }
        let is_news = self.remembered.as_ref() != Some(&self.body.resume) && !self.ask.reader_lacks_cursor;
        if let Some(mark) = self.ask.mark_id().filter(|_| cx.quirks.hides_cursor && is_news) {
            cx.act(Action::Remember(self.ask.id, mark.into(), self.body.resume.clone()));
            self.remembered = Some(self.body.resume.clone());
        }
    }

    /// Where early cancels are hidden, an answer that is late, or that its page has asked for again, starts with a
    /// redirect: only a page that still wants it follows. Other answers do not, because after about one redirect in
    /// 500 WebKit reports no later cancel either. The page script reports an early close itself.
    fn needs_roll_call(&self, cx: &Context, asked_at: Millis) -> bool {
        let may_be_cancelled = || self.ask.has_twin || cx.clock.has_run(Timer::RollCall, asked_at);
        let can_ask = self.ask.can_return && !self.ask.has_page_script() && !self.is_over();
        cx.quirks.hides_early_cancels && can_ask && may_be_cancelled()
    }
}

/// Adds a new reply, unless its request is the one that a parked stream has been waiting for.
pub fn enter(replies: &mut Vec<Reply>, mut new: Reply) {
    if let Some(known) = replies.iter().find(|known| known.key == new.key) {
        new.key = known.key.clone();
    }
    let is_sibling = |reply: &&mut Reply| reply.client == new.client && Rc::ptr_eq(&reply.key, &new.key);
    if let Some(parked) = replies.iter_mut().filter(is_sibling).find(|one| !new.is_over() && one.awaits(&new.ask)) {
        return parked.unpark(new.joined_at, new.ask);
    }
    replies.iter_mut().filter(is_sibling).for_each(|earlier| earlier.ask.has_twin = true);
    replies.insert(replies.partition_point(|other| other.id < new.id), new);
}

/// The index of the reply that is answering this request.
pub fn find(replies: &[Reply], request: StreamId) -> Option<usize> {
    replies.iter().position(|reply| reply.ask.id == request && reply.parked_since().is_none())
}

/// The replies that read one upstream or link.
pub fn readers(replies: &mut [Reply], connection: UpstreamId) -> impl Iterator<Item = &mut Reply> {
    replies.iter_mut().filter(move |reply| reply.reads(connection))
}
