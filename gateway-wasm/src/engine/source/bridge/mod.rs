//! Puts the streams of a bridge's app on its link.
//!
//! Only a server's answer can say that it is a bridge. So the first stream's request, the *probe*, offers to take a link,
//! and its siblings wait for the outcome.

mod link;

use std::rc::Rc;

pub use self::link::Link;
use self::link::MAX_LINK_FAILURES;
use crate::engine::context::Context;
use crate::engine::io::{Finish, Head, PostId, PostResult, UpstreamId};
use crate::engine::reply::{Attachment, Reply, Route, readers};
use crate::engine::timers::{Clock, Millis, Timer};
use crate::request::BridgeKey;

#[derive(Default)]
pub struct Bridges {
    pub links: Vec<Link>,
    trials: Vec<Trial>,
    /// When a link was last found to have died in silence.
    died_at: Option<Millis>,
}

/// An ordinary request to what may be a bridge. While one lasts, no other offers to take a link.
struct Trial {
    upstream: UpstreamId,
    bridge: BridgeKey,
    progress: Progress,
}

#[derive(Clone, Copy)]
enum Progress {
    Sent(Millis),
    Opened(Millis),
    /// The server has no link.
    Plain,
}

/// What a waiting stream needs.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// It has a place on a link, or waits for a probe.
    Nothing,
    Probe,
    /// An ordinary request to a server that has no link.
    Unlinked,
    Upstream,
}

impl Bridges {
    /// Gives the stream a place on its link, if there is one.
    pub fn place(&self, clock: &Clock, reply: &mut Reply) -> Need {
        let Some(bridge) = reply.key.bridge.as_ref().filter(|_| reply.link_failures < MAX_LINK_FAILURES) else {
            return Need::Upstream;
        };
        if let Some(link) = self.links.iter().find(|link| link.bridge == *bridge) {
            reply.route = Route::Link(link.id, Attachment::Queued);
            return Need::Nothing;
        }
        match self.trials.iter().find(|trial| trial.bridge == *bridge).map(|trial| trial.progress) {
            None => Need::Probe,
            Some(Progress::Sent(at)) if !clock.has_run(Timer::ProbeHead, at) => Need::Nothing,
            Some(Progress::Opened(at)) if !clock.has_run(Timer::ProbeBody, at) => Need::Nothing,
            Some(_) => Need::Unlinked,
        }
    }

    pub fn note_request(&mut self, now: Millis, reply: &Reply, need: Need) {
        if let (Some(upstream), Some(bridge)) = (reply.connection(), &reply.key.bridge)
            && need != Need::Upstream
        {
            let progress = if need == Need::Probe { Progress::Sent(now) } else { Progress::Plain };
            self.trials.push(Trial { upstream, bridge: bridge.clone(), progress });
        }
    }

    /// Returns whether a probe was answered with a link. Its stream is then attached like any other.
    pub fn on_opened(&mut self, now: Millis, replies: &mut [Reply], id: UpstreamId, head: &Head) -> bool {
        let is_probe = |trial: &Trial| trial.upstream == id && matches!(trial.progress, Progress::Sent(_));
        let Some(index) = self.trials.iter().position(is_probe) else { return false };
        let request = replies.iter().find(|reply| reply.reads(id)).map(|reply| Rc::clone(&reply.ask.request));
        let Some(request) = request.filter(|_| link::is_link(head)) else {
            self.trials[index].progress = Progress::Opened(now);
            return false;
        };
        self.links.push(Link::new(now, id, self.trials.remove(index).bridge, &request, head.clone()));
        readers(replies, id).for_each(|reply| reply.route = Route::Link(id, Attachment::Queued));
        true
    }

    pub fn on_chunk(&mut self, now: Millis, replies: &mut [Reply], id: UpstreamId, chunk: &[u8]) {
        if let Some(link) = self.links.iter_mut().find(|link| link.id == id) {
            link.on_chunk(now, replies, chunk);
        }
    }

    pub fn on_over(&mut self, now: Millis, replies: &mut [Reply], id: UpstreamId, finish: &Finish) {
        if let Some(link) = self.links.iter().find(|link| link.id == id) {
            link.break_off(now, replies, finish);
        }
    }

    pub fn on_posted(&mut self, now: Millis, replies: &mut [Reply], id: PostId, result: &PostResult) {
        self.links.iter_mut().for_each(|link| link.on_posted(now, replies, id, result));
    }

    /// Finds what is dead or overdue, and closes the links that no stream reads.
    pub fn prune(&mut self, cx: &mut Context, replies: &mut [Reply]) {
        let now = cx.clock.now;
        self.links.retain(|link| {
            if link.is_dead(&cx.clock) {
                self.died_at = Some(now);
            }
            link.check(cx, replies)
        });
        // What killed a link has probably killed the browser's idle connections too, and a probe may be sent on one.
        let is_doubted = self.died_at.is_some_and(|at| !cx.clock.has_run(Timer::Doubt, at));
        self.trials.retain_mut(|trial| {
            for reply in readers(replies, trial.upstream) {
                match trial.progress {
                    Progress::Sent(at) if is_doubted && cx.clock.has_run(Timer::DoubtedProbe, at) => {
                        reply.interrupt(now);
                    }
                    _ if reply.body.has_event => trial.progress = Progress::Plain,
                    _ => {}
                }
            }
            replies.iter().any(|reply| reply.reads(trial.upstream))
        });
    }

    pub fn post_changes(&mut self, cx: &mut Context, replies: &mut [Reply]) {
        self.links.iter_mut().for_each(|link| link.post_changes(cx, replies));
    }
}
