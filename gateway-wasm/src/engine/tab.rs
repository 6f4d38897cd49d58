//! One stream of one tab: what it has read, and what it is about to.

use std::mem::take;
use std::rc::Rc;

use super::gate::Gate;
use super::group::Group;
use super::link::Attachment;
use super::tape::Piece;
use super::{Action, Finish, Head, Join, Millis, Resume, TabId, UpstreamId};
use crate::request::{Cursor, Request};

/// The page script hears only the events that its app listens to, so this one tells it of the ids in between.
const CURSOR_NOTICE: &[u8] = b"event: tabwire:cursor\ndata:\n\n";
const CURSOR_NOTICE_INTERVAL: Millis = 1000;

/// Where a tab's bytes come from.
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

/// A tab whose response was ended for it to reconnect, and whose bytes are kept until it does.
pub struct Parked {
    pub since: Millis,
    pub cursor: Cursor,
}

pub struct Tab {
    pub id: TabId,
    pub request: Rc<Request>,
    pub group: Rc<Group>,
    pub client: String,
    pub joined_at: Millis,
    pub route: Route,
    pub gate: Gate,
    pub resume: Resume,
    pub parked: Option<Parked>,
    /// How many links have failed to attach it.
    pub link_failures: u8,
    head: Option<Rc<Head>>,
    head_is_unsent: bool,
    unsent: Vec<u8>,
    finish: Option<Finish>,
    has_bytes: bool,
    between_events: bool,
    next_notice: Option<Millis>,
}

impl Tab {
    pub fn new(now: Millis, id: TabId, join: Join, group: Rc<Group>) -> Self {
        Self {
            id,
            request: Rc::new(join.request),
            group,
            client: join.client,
            joined_at: now,
            route: Route::Waiting { since: now },
            gate: Gate::Open,
            resume: join.resume,
            parked: None,
            link_failures: 0,
            head: None,
            head_is_unsent: false,
            unsent: Vec::new(),
            finish: None,
            has_bytes: false,
            between_events: true,
            next_notice: join.scripted.then_some(now),
        }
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
        if self.next_notice.is_some() {
            self.interject(&primer(&self.resume.cursor));
        }
    }

    pub fn deliver(&mut self, now: Millis, piece: &Rc<Piece>) {
        if let Gate::Open = self.gate {
            return self.read(now, piece);
        }
        for piece in self.gate.pass(now, piece, &self.resume.cursor) {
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
        self.unsent.extend_from_slice(&piece.bytes);
        self.has_bytes |= !piece.is_bom;
        self.between_events = piece.ends_between_events;
        self.resume.retry = piece.retry.or(self.resume.retry);
        if let Some(id) = &piece.id {
            self.resume.cursor.clone_from(id);
            if self.next_notice.is_some_and(|due| now >= due) {
                self.next_notice = Some(now + CURSOR_NOTICE_INTERVAL);
                self.interject(CURSOR_NOTICE);
            }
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

    /// Ends the stream so that its reader reconnects. One that has not begun just waits for another connection.
    pub fn interrupt(&mut self, now: Millis) {
        if self.is_open() { self.finish(Finish::Error) } else { self.route = Route::Waiting { since: now } }
    }

    /// Through a worker, an error closes an `EventSource` for good, and a clean end stops other clients for good.
    fn broken(&self) -> Finish {
        if self.request.like_event_source { Finish::Close } else { Finish::Error }
    }

    /// Ends the response for the reader to reconnect at once, and stays on the upstream meanwhile.
    pub fn park(&mut self, now: Millis, actions: &mut Vec<Action>) {
        self.set_retry(1);
        self.flush(actions);
        actions.push(Action::Finish(self.id, self.broken(), self.resume.clone()));
        self.parked = Some(Parked { since: now, cursor: self.resume.cursor.clone() });
        let default_retry = if self.request.like_event_source { 5000 } else { 1000 };
        self.set_retry(self.resume.retry.unwrap_or(default_retry));
    }

    pub fn unpark(&mut self) {
        self.parked = None;
        self.head_is_unsent = true;
    }

    /// Turns what is due into actions. Returns whether the stream goes on.
    pub fn flush(&mut self, actions: &mut Vec<Action>) -> bool {
        if self.parked.is_some() {
            return true;
        }
        if take(&mut self.head_is_unsent) {
            actions.extend(self.head.clone().map(|head| Action::Open(self.id, head)));
        }
        if !self.unsent.is_empty() {
            actions.push(Action::Write(self.id, take(&mut self.unsent)));
        }
        let Some(finish) = self.finish.take() else { return true };
        actions.push(Action::Finish(self.id, finish, take(&mut self.resume)));
        false
    }
}

/// The first bytes for the page script: they give its `EventSource` the cursor, and show that the gateway serves it.
pub fn primer(cursor: &[u8]) -> Vec<u8> {
    [b"id: ", cursor, b"\n", CURSOR_NOTICE].concat()
}
