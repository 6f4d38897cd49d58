//! Puts the streams of a bridge's app on its link.
//!
//! Only a server's answer can say that it is a bridge. So the first stream's request, the *probe*, is an ordinary
//! upstream that offers to take a link, and its siblings wait for the outcome.

mod link;

pub use self::link::{Link, is_link};
use super::shared::Shared;
use crate::engine::context::Context;
use crate::engine::io::UpstreamId;
use crate::engine::reply::{Attachment, Reply, Route, readers};
use crate::engine::timers::{Clock, Millis, Timer};

#[derive(Default)]
pub struct Bridges {
    pub links: Vec<Link>,
    /// When a link was last found to have died in silence.
    died_at: Option<Millis>,
}

/// What a waiting stream needs.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// It has a place on a link, or waits for a probe.
    Nothing,
    Probe,
    Upstream,
}

impl Bridges {
    pub fn link(&mut self, id: UpstreamId) -> Option<&mut Link> {
        self.links.iter_mut().find(|link| link.id == id)
    }

    /// Gives the stream a place on its link, if there is one.
    pub fn place(&self, clock: &Clock, shared: &Shared, reply: &mut Reply) -> Need {
        let Some(bridge) = reply.key.bridge.as_ref().filter(|_| reply.link_failures < link::MAX_LINK_FAILURES) else {
            return Need::Upstream;
        };
        if let Some(link) = self.links.iter().find(|link| link.bridge == *bridge) {
            reply.route = Route::Link(link.id, Attachment::Queued);
            return Need::Nothing;
        }
        let probe = shared.upstreams().find(|(key, upstream)| upstream.is_probe && key.bridge == reply.key.bridge);
        let Some((_, probe)) = probe else { return Need::Probe };
        let patience = if probe.head.is_some() { Timer::ProbeBody } else { Timer::ProbeHead };
        let is_plain = probe.tape.count() > 0 || clock.has_run(patience, probe.tape.opened_at);
        if is_plain { Need::Upstream } else { Need::Nothing }
    }

    /// Finds what is dead or overdue, and closes the links that no stream reads.
    pub fn prune(&mut self, cx: &mut Context, shared: &Shared, replies: &mut [Reply]) {
        if self.links.iter().any(|link| link.is_dead(&cx.clock)) {
            self.died_at = Some(cx.clock.now);
        }
        self.links.retain(|link| link.check(cx, replies));
        // What killed a link has probably killed the browser's idle connections too, and a probe may be sent on one.
        let is_doubted = self.died_at.is_some_and(|at| !cx.clock.has_run(Timer::Doubt, at));
        for (_, probe) in shared.upstreams().filter(|(_, one)| is_doubted && one.is_probe && one.head.is_none()) {
            if cx.clock.has_run(Timer::DoubtedProbe, probe.tape.sent_at) {
                readers(replies, probe.id).for_each(|reply| reply.interrupt(cx.clock.now));
            }
        }
    }
}
