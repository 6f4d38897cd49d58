//! Ends a stream's response, but keeps the stream on its upstream until the page asks again.
//!
//! `keepalive` does that to cause an event in Firefox. WebKit needs it for a *roll call*: it never reports a request
//! that was cancelled before its answer, and reads the response for ever. So the first answer is a redirect. A page
//! that still wants the stream follows it, and is then answered at once. That leaves only an instant for an unseen
//! cancel, and the page script reports those.

use super::stream::Stream;
use super::{Browser, Engine, Finish, Join, MAX_BUFFER, Millis, StreamId};
use crate::mark::Mark;
use crate::request::Cursor;

/// How long a parked stream's bytes are kept.
const PARKING_LIMIT: Millis = 10_000;

pub struct Parked {
    pub since: Millis,
    pub ticket: Ticket,
}

/// What the page's next request is known by.
pub enum Ticket {
    /// It is a reconnect with the stream's key and this cursor.
    Cursor(Cursor),
    /// It follows a roll call's redirect to this mark.
    Mark(Mark),
}

/// Whether WebKit would follow a redirect straight back to the worker. Across origins it may send a preflight instead.
pub fn can_answer_roll_call(Join { request, last_event_id, .. }: &Join) -> bool {
    let is_simple = last_event_id.is_none() && request.headers.iter().all(|(name, _)| name.starts_with("accept"));
    request.can_redirect() && (request.same_origin || is_simple)
}

impl Engine {
    /// Recognises the return of a parked stream.
    pub(super) fn unpark(&mut self, join: &Join) -> Option<StreamId> {
        let stream = self.streams.iter_mut().find(|stream| is_return_of(stream, join))?;
        stream.unpark();
        Some(stream.id)
    }

    pub(super) fn on_closed_early(&mut self, mark: &str) {
        let is_unseen = |stream: &&mut Stream| self.browser == Browser::WebKit && stream.mark.as_deref() == Some(mark);
        for stream in self.streams.iter_mut().filter(is_unseen) {
            stream.parked = None;
            stream.finish(Finish::Error);
        }
    }

    pub(super) fn drop_overdue_parked_streams(&mut self) {
        self.streams.retain(|stream| {
            let Some(parked) = &stream.parked else { return true };
            self.now < parked.since + PARKING_LIMIT && stream.unsent_bytes() <= MAX_BUFFER
        });
    }
}

fn is_return_of(stream: &Stream, join: &Join) -> bool {
    match stream.parked.as_ref().filter(|_| stream.client == join.client).map(|parked| &parked.ticket) {
        Some(Ticket::Mark(mark)) => join.mark.as_ref() == Some(mark),
        Some(Ticket::Cursor(cursor)) => {
            let asked = join.last_event_id.clone().unwrap_or_else(|| join.request.query_cursor(&join.rule));
            *cursor == asked && stream.group.key == join.request.key(&join.rule)
        }
        None => false,
    }
}
