//! Keeps Firefox from stopping an idle worker, which would end every stream.
//!
//! Only a page can cause an event. The page script sends messages. Without it, the gateway renews one stream's request.

use super::Reply;
use crate::engine::context::Context;
use crate::engine::timers::{Millis, Timer};

pub fn cause_event(cx: &mut Context, replies: &mut [Reply], active_at: Millis, has_session: impl Fn(&Reply) -> bool) {
    if !cx.quirks.stops_idle_worker || replies.is_empty() || !cx.clock.has_run(Timer::Idle, active_at) {
        return;
    }
    if replies.iter().filter_map(Reply::parked_since).any(|since| !cx.clock.has_run(Timer::Return, since)) {
        return;
    }
    // Any other client may not reconnect at all, so it is ended only when the worker is about to take it down anyway.
    let is_last_resort = cx.clock.has_run(Timer::LastResort, active_at);
    let can_renew = |reply: &&mut Reply| {
        let comes_back = reply.can_redirect() || reply.ask.reconnects || (reply.has_head() && is_last_resort);
        comes_back && reply.parked_since().is_none() && reply.body.is_between_events()
    };
    // The app of a bound or linked stream takes a reconnect to mean a new session, so those come last.
    let harm =
        |reply: &&mut Reply| [!reply.can_redirect(), !reply.ask.reconnects, !reply.has_head(), has_session(reply)];
    if let Some(reply) = replies.iter_mut().filter(can_renew).min_by_key(harm) {
        reply.renew(cx);
        cx.clock.start(Timer::Return);
    }
}
