//! One request of a page, and its response: what it has read, and what it is about to.

use std::mem::take;
use std::rc::Rc;

use super::gate::Gate;
use super::group::Group;
use super::link::Attachment;
use super::notices::Notices;
use super::parking::{Parked, ROLL_CALL_AFTER, Ticket, may_need_roll_call};
use super::tape::Piece;
use super::{Action, Browser, Finish, Head, Join, Millis, Resume, StreamId, UpstreamId};
use crate::mark::Mark;
use crate::request::{Cursor, Request};

/// A reconnect that races the change of worker can close an `EventSource` for good, so it is made to wait this long.
const UPDATE_RETRY: u32 = 1500;

/// Where a stream's bytes come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Waiting {
        since: Millis,
    },
    Upstream(UpstreamId),
    Link(UpstreamId, Attachment),
    /// Nothing more will come.
    Over,
}

pub struct Stream {
    pub id: StreamId,
    pub request: Rc<Request>,
    pub group: Rc<Group>,
    pub client: String,
    /// The id of its mark.
    pub mark: Option<String>,
    /// The proxy was there to carry it when it arrived.
    pub is_carried: bool,
    pub joined_at: Millis,
    pub route: Route,
    pub gate: Gate,
    pub resume: Resume,
    pub query_cursor: Cursor,
    pub parked: Option<Parked>,
    /// Since when the browser has not listed its client.
    pub absent_since: Option<Millis>,
    pub is_behind: bool,
    /// How many links have failed to attach it.
    pub link_failures: u8,
    /// The cursor came from the page script, and the `EventSource` itself has yet to be given it.
    pub reader_lacks_cursor: bool,
    /// The mark to store the cursor under, until the shell has been told.
    untracked_mark: Option<String>,
    /// Its page has since asked for the same again, as it would after closing this one.
    pub has_twin: bool,
    /// The mark to redirect to before the response starts, if it may have been cancelled by then.
    roll_call: Option<Mark>,
    resume_is_unsent: bool,
    head: Option<Rc<Head>>,
    head_is_unsent: bool,
    unsent: Vec<u8>,
    finish: Option<Finish>,
    has_bytes: bool,
    between_events: bool,
    /// Present if the page script reads along.
    notices: Option<Notices>,
}

impl Stream {
    /// `resume` is what the reader itself has, if anything.
    pub fn new(
        now: Millis,
        id: StreamId,
        join: Join,
        resume: Option<Resume>,
        group: Rc<Group>,
        browser: Browser,
    ) -> Self {
        let mark = join.mark.as_ref().and_then(Mark::id).map(String::from);
        let marked_cursor = join.mark.as_ref().map(Mark::cursor).unwrap_or_default();
        let has_roll_call = browser == Browser::WebKit && may_need_roll_call(&join);
        Self {
            id,
            roll_call: has_roll_call.then(|| Mark::Worker { id: format!("{}-{}", join.date, id.0) }),
            query_cursor: join.request.query_cursor(&join.rule),
            request: Rc::new(join.request),
            group,
            client: join.client,
            untracked_mark: mark.clone().filter(|_| browser == Browser::Chromium),
            mark,
            is_carried: join.is_carried,
            joined_at: now,
            route: Route::Waiting { since: now },
            gate: Gate::Open,
            reader_lacks_cursor: resume.is_none() && !marked_cursor.is_empty(),
            resume: resume.unwrap_or(Resume { cursor: marked_cursor, retry: None }),
            resume_is_unsent: true,
            parked: None,
            absent_since: None,
            is_behind: false,
            link_failures: 0,
            has_twin: false,
            head: None,
            head_is_unsent: false,
            unsent: Vec::new(),
            finish: None,
            has_bytes: false,
            between_events: true,
            notices: matches!(join.mark, Some(Mark::Page { .. })).then(Notices::default),
        }
    }

    /// Where in the server's events it is: at its latest id, or else where its request asked to start.
    pub fn cursor(&self) -> &Cursor {
        if self.resume.cursor.is_empty() { &self.query_cursor } else { &self.resume.cursor }
    }

    pub fn can_resume(&self) -> bool {
        self.request.is_get() && !self.cursor().is_empty()
    }

    pub fn reads(&self, upstream: UpstreamId) -> bool {
        self.route == Route::Upstream(upstream)
    }

    pub fn is_open(&self) -> bool {
        self.head.is_some()
    }

    pub fn is_between_events(&self) -> bool {
        self.between_events
    }

    pub fn unsent_bytes(&self) -> usize {
        self.unsent.len()
    }

    /// Starts the response, unless it has started.
    pub fn open(&mut self, head: &Rc<Head>) {
        if self.is_open() {
            return;
        }
        self.head = Some(head.clone());
        self.head_is_unsent = true;
        if let Some(retry) = self.resume.retry {
            self.set_retry(retry);
        }
        if self.notices.is_some() {
            self.interject(&Notices::primer(&self.resume.cursor));
            self.reader_lacks_cursor = false;
        }
    }

    pub fn deliver(&mut self, now: Millis, piece: &Rc<Piece>) {
        if let Gate::Open = self.gate {
            return self.read(now, piece);
        }
        let cursor = self.cursor().clone();
        for piece in self.gate.pass(now, piece, &cursor) {
            self.read(now, &piece);
        }
    }

    pub fn open_gate(&mut self, now: Millis) {
        for piece in self.gate.give_up() {
            self.read(now, &piece);
        }
    }

    fn read(&mut self, now: Millis, piece: &Piece) {
        if piece.is_bom && self.has_bytes {
            return;
        }
        if self.between_events {
            self.announce_type(piece);
        }
        self.unsent.extend_from_slice(&piece.bytes);
        self.has_bytes |= !piece.is_bom;
        self.between_events = piece.ends_between_events;
        self.announce_type(piece);
        self.resume.retry = piece.retry.or(self.resume.retry);
        self.resume_is_unsent |= piece.id.is_some() || piece.retry.is_some();
        if let Some(id) = &piece.id {
            self.resume.cursor.clone_from(id);
            if let Some(notice) = self.notices.as_mut().and_then(|notices| notices.of_cursor(now)) {
                self.interject(notice);
            }
        }
    }

    fn announce_type(&mut self, piece: &Piece) {
        if let Some(notice) = self.notices.as_mut().and_then(|notices| notices.of_type(piece.name.as_ref()?)) {
            self.interject(notice.as_bytes());
        }
    }

    /// Writes bytes of the gateway's own, if they would not land inside an event.
    pub fn interject(&mut self, bytes: &[u8]) {
        if self.is_open() && self.between_events {
            self.unsent.extend_from_slice(bytes);
            self.has_bytes = true;
        }
    }

    /// Changes the reader's reconnection time, while `resume.retry` remembers the server's.
    pub fn set_retry(&mut self, milliseconds: u32) {
        self.interject(format!("retry: {milliseconds}\n").as_bytes());
    }

    /// Ends the stream as its upstream ended. An open response cannot show a refusal, so it reconnects to see it.
    pub fn finish(&mut self, finish: Finish) {
        self.route = Route::Over;
        self.finish = Some(if self.is_open() && finish != Finish::Close { self.broken() } else { finish });
    }

    /// Ends the stream so that its reader reconnects. A GET that has not begun just waits for another connection.
    pub fn interrupt(&mut self, now: Millis) {
        if self.is_open() || !self.request.is_get() {
            self.finish(Finish::Error);
        } else if self.route != Route::Over {
            self.route = Route::Waiting { since: now };
        }
    }

    /// Gives an `EventSource` an empty stream, after which it asks again in any browser.
    pub fn end_for_retry(&mut self) {
        self.open(&Rc::new(Head::minimal()));
        self.finish(Finish::Error);
    }

    /// Keeps a quick reconnect from racing the change of worker.
    pub fn delay_retry(&mut self) {
        if self.resume.retry.is_some_and(|retry| retry < UPDATE_RETRY) {
            self.set_retry(UPDATE_RETRY);
        }
    }

    /// Has the browser send the request itself. It can do so only with the cursor in hand, which may take a reconnect.
    pub fn leave_to_browser(&mut self) {
        if self.reader_lacks_cursor {
            self.end_for_retry();
        } else {
            self.finish(Finish::Redirect(Mark::Native.on(&self.request.url)));
        }
    }

    /// Through a worker, an error closes an `EventSource` for good, and a clean end stops other clients for good.
    fn broken(&self) -> Finish {
        if self.request.like_event_source { Finish::Close } else { Finish::Error }
    }

    /// Ends the response for the reader to reconnect at once, and stays on the upstream meanwhile.
    pub fn park(&mut self, now: Millis, actions: &mut Vec<Action>) {
        self.set_retry(1);
        self.flush(now, actions);
        actions.push(Action::Finish(self.id, self.broken()));
        self.parked = Some(Parked { since: now, ticket: Ticket::Cursor(self.cursor().clone()) });
        let default_retry = if self.request.like_event_source { 5000 } else { 1000 };
        self.set_retry(self.resume.retry.unwrap_or(default_retry));
    }

    pub fn unpark(&mut self) {
        self.parked = None;
        self.is_behind = false;
        self.head_is_unsent = true;
    }

    /// Turns what is due into actions. Returns whether the stream goes on.
    pub fn flush(&mut self, now: Millis, actions: &mut Vec<Action>) -> bool {
        let is_doubted = (self.has_twin || now >= self.joined_at + ROLL_CALL_AFTER) && self.finish.is_none();
        if let Some(mark) = self.roll_call.take_if(|_| self.head_is_unsent).filter(|_| is_doubted) {
            actions.push(Action::Finish(self.id, Finish::Redirect(mark.on(&self.request.url))));
            self.parked = Some(Parked { since: now, ticket: Ticket::Mark(mark) });
        }
        if self.parked.is_some() {
            return true;
        }
        if let Some(mark) = self.untracked_mark.take_if(|_| !self.reader_lacks_cursor) {
            actions.push(Action::Track(self.id, mark));
            self.resume_is_unsent = true;
        }
        if take(&mut self.head_is_unsent) {
            actions.extend(self.head.clone().map(|head| Action::Open(self.id, head)));
        }
        if !self.unsent.is_empty() {
            actions.push(Action::Write(self.id, take(&mut self.unsent)));
        }
        if take(&mut self.resume_is_unsent) {
            actions.push(Action::Progress(self.id, self.resume.clone()));
        }
        let Some(finish) = self.finish.take() else { return true };
        actions.push(Action::Finish(self.id, finish));
        false
    }
}
