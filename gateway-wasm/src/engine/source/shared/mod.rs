//! Ordinary upstreams, by key. This is the only code that can put two streams on one request.
//!
//! A new stream gets a request of its own, so that the server checks its cookies, greets it and replays for it. The
//! newest connection then wins: `group` has the rules by which older streams come to read it.

mod comparison;
mod greetings;
mod group;
mod tape;
mod upstream;

use std::rc::Rc;

pub use self::group::{Group, Kind};
use self::upstream::Upstream;
use super::Protocol;
use crate::config::Mode;
use crate::engine::context::Context;
use crate::engine::io::{Finish, UpstreamId};
use crate::engine::piece::hash;
use crate::engine::recent::Recent;
use crate::engine::reply::{Reply, readers};
use crate::engine::timers::{Clock, Millis, Timer};
use crate::request::Key;

#[derive(Default)]
pub struct Shared {
    /// A group, with all that it has learnt, lasts as long as any stream has its key.
    pub groups: Vec<Group>,
    /// The hashes of one-shot keys, which have to be remembered for longer.
    one_shot_keys: Recent<u64, 256>,
}

impl Shared {
    pub fn group_of(&mut self, cx: &Context, reply: &Reply) -> &mut Group {
        let index = self.groups.iter().position(|group| group.holds(reply)).unwrap_or_else(|| {
            let kind = if self.one_shot_keys.contains(&hash(&reply.key)) { Kind::OneShot } else { Kind::Shareable };
            self.groups.push(Group::new(cx.clock.now, reply.key.clone(), kind));
            self.groups.len() - 1
        });
        &mut self.groups[index]
    }

    pub fn upstreams(&self) -> impl Iterator<Item = (&Key, &Upstream)> {
        self.groups.iter().flat_map(|group| group.upstreams.iter().map(|upstream| (&*group.key, upstream)))
    }

    pub fn find(&mut self, id: UpstreamId) -> Option<(&mut Group, usize)> {
        self.groups.iter_mut().find_map(|group| {
            let index = group.upstreams.iter().position(|upstream| upstream.id == id)?;
            Some((group, index))
        })
    }

    pub fn is_kind(&self, reply: &Reply, kind: Kind) -> bool {
        self.groups.iter().any(|group| group.holds(reply) && group.kind == kind)
    }

    /// Whether the stream's server keeps something for its connection alone, such as a place in a presence channel.
    pub fn has_session(&self, reply: &Reply) -> bool {
        reply.key.bridge.is_some() || self.is_kind(reply, Kind::Bound)
    }

    pub fn on_chunk(&mut self, now: Millis, id: UpstreamId, chunk: &[u8]) {
        if let Some((group, index)) = self.find(id) {
            group.record(now, index, chunk);
        }
    }

    pub fn on_over(&mut self, clock: &Clock, replies: &mut [Reply], id: UpstreamId, finish: &Finish) {
        let Some((group, index)) = self.find(id) else { return };
        let mut upstream = group.upstreams.remove(index);
        upstream.deliver(clock.now, replies, upstream.tape.end());
        readers(replies, id).for_each(|reply| reply.finish(finish.clone()));
        let is_own_answer = group.findings.has_differed && !group.findings.has_agreed && group.kind == Kind::Shareable;
        if is_own_answer && *finish == Finish::Close && !clock.has_run(Timer::OneShot, upstream.tape.sent_at) {
            group.kind = Kind::OneShot;
            let key = hash(&group.key);
            self.one_shot_keys.put(key);
        }
    }

    pub fn on_left(&mut self, reply: Reply) {
        if let Some((group, index)) = reply.connection().and_then(|id| self.find(id)) {
            group.upstreams[index].left_by = Some(reply.client);
        }
    }

    /// The groups that might be merged although they differ, so that it matters whether they are bound.
    pub fn in_question(&mut self) -> impl Iterator<Item = &mut Group> {
        self.groups.iter_mut().filter(|group| {
            let is_limited = group.upstreams.iter().any(|upstream| upstream.protocol == Protocol::Limited);
            group.kind != Kind::Bound
                && (is_limited || group.key.mode != Mode::Auto)
                && group.greetings.are_in_question()
        })
    }

    /// Closes the upstreams that no stream reads.
    pub fn prune(&mut self, cx: &mut Context, replies: &[Reply]) {
        self.groups.retain_mut(|group| {
            group.prune(cx, replies);
            Rc::strong_count(&group.key) > 1
        });
    }

    pub fn advance(&mut self, cx: &mut Context, replies: &mut [Reply]) {
        for group in &mut self.groups {
            let has_lasted = |sent_at| cx.clock.has_run(Timer::OneShot, sent_at);
            if group.kind == Kind::OneShot && group.upstreams.iter().any(|one| has_lasted(one.tape.sent_at)) {
                group.kind = Kind::Shareable;
                self.one_shot_keys.take(|known| *known == hash(&group.key));
            }
            group.advance(cx, replies);
        }
    }

    /// Has one of the origin's keys give up connections, those that have not differed first. Returns whether one has,
    /// or soon may.
    pub fn make_room(&mut self, cx: &mut Context, replies: &mut [Reply], origin: &str) -> bool {
        [false, true].into_iter().any(|has_differed| {
            let is_next =
                |group: &&mut Group| group.findings.has_differed == has_differed && group.key.origin() == origin;
            self.groups.iter_mut().filter(is_next).any(|group| group.make_room(cx, replies))
        })
    }
}
