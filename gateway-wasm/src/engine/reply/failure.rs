//! How a stream ends when its request fails or its reader is slow: so that its client acts as it would natively.

use tabwire_protocol::sse::decoder::MAX_EVENT_BYTES;

use super::{Reply, Route, find};
use crate::engine::context::Context;
use crate::engine::io::{Failure, Finish, MAX_BUFFER, PAUSE_AT, StreamId};
use crate::engine::timers::Millis;

/// The most that is kept for a slow stream with no cursor, which would lose events if it were ended.
const MAX_BUFFER_WITHOUT_CURSOR: usize = 64 << 20;

pub fn fail(cx: &Context, reply: &mut Reply, failure: Failure) {
    // A worker's error is retried even where CORS would be final, or else never. The browser's own is judged rightly.
    let browser_must_judge = failure == Failure::Forbidden || !cx.quirks.retries_errors;
    match failure {
        _ if is_outage(reply, failure) && (cx.quirks.retries_errors || !reply.ask.reconnects) => {
            reply.finish(Finish::Error)
        }
        _ if is_outage(reply, failure) => reply.end_for_retry(),
        // The shell has the answer only for this moment, so the page's next request fetches its own.
        Failure::Answered(_) if reply.parked_since().is_some() => reply.interrupt(cx.clock.now),
        Failure::Answered(_) => reply.finish(Finish::Relay),
        Failure::CursorForbidden => reply.leave_to_browser(),
        _ if browser_must_judge && reply.ask.reconnects && reply.ask.request.can_redirect() => reply.leave_to_browser(),
        _ => reply.finish(Finish::Error),
    }
}

/// Whether an `EventSource` or a polyfill should outlast this failure, because it comes from a bridge that is
/// restarting. A balancer's error page has no CORS headers, so across origins it shows as a failed request.
fn is_outage(reply: &Reply, failure: Failure) -> bool {
    let is_temporary = match failure {
        Failure::Answered(status) => matches!(status, 502..=504),
        Failure::Unreachable | Failure::Forbidden => reply.can_resume(),
        Failure::CursorForbidden => false,
    };
    is_temporary && reply.ask.request.like_event_source && reply.key.bridge.is_some()
}

/// Ends a stream whose reader is too far behind, unless its upstream can wait for it.
pub fn fall_behind(now: Millis, replies: &mut [Reply], id: StreamId, bytes: usize) {
    let Some(index) = find(replies, id) else { return };
    replies[index].is_behind = bytes > PAUSE_AT;
    let route = &replies[index].route;
    let can_pause =
        matches!(route, Route::Upstream(_)) && replies.iter().all(|reply| reply.route != *route || reply.is_behind);
    let reply = &mut replies[index];
    let buffer = if reply.can_resume() { MAX_BUFFER } else { MAX_BUFFER_WITHOUT_CURSOR };
    // A stream may finish a large event, or it would meet the same one after each reconnect.
    let limit = buffer + if reply.body.is_between_events() { 0 } else { MAX_EVENT_BYTES };
    if bytes > limit && !can_pause {
        reply.interrupt(now);
    }
}
