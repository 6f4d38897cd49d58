//! Whether each stream's page is in view, hidden, or gone. A worker is not told, and has to ask.

use super::context::Context;
use super::io::{Action, Finish, Presence};
use super::reply::Reply;
use super::timers::{Millis, Timer};

/// Asks the browser about every page, if `timer` has run since the last time.
pub fn look(cx: &mut Context, replies: &[Reply], timer: Timer, looked_at: &mut Millis) {
    if replies.is_empty() || !cx.clock.has_run(timer, *looked_at) {
        return;
    }
    let mut clients = Vec::new();
    for reply in replies {
        if !clients.contains(&reply.client) {
            clients.push(reply.client.clone());
        }
    }
    *looked_at = cx.clock.start(timer);
    cx.act(Action::LookUp(clients));
}

/// Takes the browser's answer. Returns whether it is news.
pub fn note(now: Millis, replies: &mut [Reply], client: &str, presence: Presence) -> bool {
    let mut is_news = false;
    for reply in replies.iter_mut().filter(|reply| reply.client == client && reply.since(presence).is_none()) {
        reply.presence = Some((presence, now));
        is_news = true;
    }
    is_news
}

/// Chromium does not cancel the streams of a page that is in the back/forward cache, which may yet return. One that
/// can resume, or has no connection, is ended at once. Any other reads on, as a native one does, unless it
/// `is_in_the_way`. Returns whether any was ended.
pub fn end_absent(cx: &Context, replies: &mut [Reply], is_in_the_way: impl Fn(&Reply) -> bool) -> bool {
    let mut has_ended = false;
    for reply in replies.iter_mut().filter(|reply| !reply.is_over()) {
        let Some(since) = reply.since(Presence::Absent) else { continue };
        let loses_nothing = reply.can_resume() || reply.key.bridge.is_some() || reply.is_waiting();
        if loses_nothing || is_in_the_way(reply) || cx.clock.has_run(Timer::Absence, since) {
            reply.finish(Finish::Error);
            has_ended = true;
        }
    }
    has_ended
}
