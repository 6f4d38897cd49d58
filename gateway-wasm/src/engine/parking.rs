//! Ends a stream's response, but keeps the stream on its upstream until the page asks again.
//!
//! `keepalive` does that to cause an event in Firefox. WebKit needs it for a *roll call*: it never reports a request
//! that was cancelled before its answer, and reads the response for ever. So an answer that is late, or that its
//! page has asked for again, starts with a redirect, which only a page that still wants it follows. Other answers do not,
//! because after about one redirect in 500 WebKit reports no later cancel either. The page script needs no roll call: it
//! reports an early close itself.

use super::stream::Stream;
use super::{Engine, Join, MAX_BUFFER, Millis, StreamId};
use crate::mark::Mark;
use crate::request::Cursor;

/// How long a parked stream's bytes are kept.
const PARKING_LIMIT: Millis = 10_000;

/// An answer that takes this long is late.
pub const ROLL_CALL_AFTER: Millis = 1000;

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

/// WebKit must follow the redirect straight back to the worker. Across origins it may send a preflight instead.
pub fn may_need_roll_call(Join { request, last_event_id, mark, .. }: &Join) -> bool {
    let is_simple = last_event_id.is_none() && request.headers.iter().all(|(name, _)| name.starts_with("accept"));
    mark.is_none() && request.can_redirect() && (request.same_origin || is_simple)
}

impl Engine {
    /// Recognises the return of a parked stream.
    pub(super) fn unpark(&mut self, join: &Join) -> Option<StreamId> {
        let stream = self.streams.iter_mut().find(|stream| is_return_of(stream, join))?;
        stream.unpark();
        Some(stream.id)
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
