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
use super::{Connection, Protocol};
use crate::config::Mode;
use crate::engine::context::Context;
use crate::engine::io::{Action, Finish, Head, UpstreamId};
use crate::engine::piece::hash;
use crate::engine::recent::Recent;
use crate::engine::reply::{Reply, readers};
use crate::engine::timers::{Millis, Timer};
use crate::request::Request;

#[derive(Default)]
pub struct Shared {
    /// A group, with all that it has learnt, lasts as long as any stream has its key.
    pub groups: Vec<Group>,
    /// The hashes of one-shot keys, which have to be remembered for longer.
    one_shot_keys: Recent<u64, 256>,
}

impl Shared {
    pub fn group_of(&mut self, now: Millis, reply: &Reply) -> &mut Group {
        let index = self.groups.iter().position(|group| group.holds(reply)).unwrap_or_else(|| {
            let kind = if self.one_shot_keys.contains(&hash(&reply.key)) { Kind::OneShot } else { Kind::Shareable };
            self.groups.push(Group::new(now, reply, kind));
            self.groups.len() - 1
        });
        &mut self.groups[index]
    }

    pub fn connections(&self) -> impl Iterator<Item = Connection<'_>> {
        self.groups.iter().flat_map(|group| {
            group.upstreams.iter().map(|upstream| Connection {
                id: upstream.id,
                origin: group.key.origin(),
                protocol: upstream.protocol,
                since: upstream.tape.opened_at,
                is_one_shot: group.kind == Kind::OneShot,
            })
        })
    }

    fn find(groups: &mut [Group], id: UpstreamId) -> Option<(&mut Group, usize)> {
        groups.iter_mut().find_map(|group| {
            let index = group.upstreams.iter().position(|upstream| upstream.id == id)?;
            Some((group, index))
        })
    }

    pub fn on_opened(&mut self, now: Millis, replies: &mut [Reply], id: UpstreamId, head: Head) {
        if let Some((group, index)) = Self::find(&mut self.groups, id) {
            group.upstreams[index].open(now, replies, head);
        }
    }

    pub fn on_chunk(&mut self, now: Millis, id: UpstreamId, chunk: &[u8]) {
        if let Some((group, index)) = Self::find(&mut self.groups, id) {
            group.record(now, index, chunk);
        }
    }

    pub fn on_over(&mut self, cx: &Context, replies: &mut [Reply], id: UpstreamId, finish: &Finish) {
        let Some((group, index)) = Self::find(&mut self.groups, id) else { return };
        let mut upstream = group.upstreams.remove(index);
        upstream.deliver(cx.clock.now, replies, upstream.tape.end());
        readers(replies, id).for_each(|reply| reply.finish(finish.clone()));
        let is_own_answer = group.findings.has_differed && !group.findings.has_agreed && group.kind == Kind::Shareable;
        if is_own_answer && *finish == Finish::Close && !cx.clock.has_run(Timer::OneShot, upstream.tape.sent_at) {
            group.kind = Kind::OneShot;
            self.one_shot_keys.put(hash(&group.key));
        }
    }

    pub fn on_left(&mut self, reply: Reply) {
        if let Some((group, index)) = reply.connection().and_then(|id| Self::find(&mut self.groups, id)) {
            group.upstreams[index].left_by = Some(reply.client);
        }
    }

    /// Forgets an upstream that has failed, or has turned out to be a link. Gives its request.
    pub fn release(&mut self, id: UpstreamId) -> Option<Rc<Request>> {
        Self::find(&mut self.groups, id).map(|(group, index)| group.upstreams.remove(index).request)
    }

    /// The groups that might be merged although they differ, so that it matters whether they are bound.
    pub fn in_question(&mut self) -> impl Iterator<Item = &mut Group> {
        self.groups.iter_mut().filter(|group| {
            let is_limited = group.upstreams.iter().any(|upstream| upstream.protocol == Protocol::Limited);
            group.kind != Kind::Bound && (is_limited || group.mode != Mode::Auto) && group.greetings.are_in_question()
        })
    }

    /// Closes the upstreams that no stream reads.
    pub fn prune(&mut self, cx: &mut Context, replies: &[Reply]) {
        self.groups.retain_mut(|group| {
            group.upstreams.retain(|upstream| {
                let is_read = replies.iter().any(|reply| reply.reads(upstream.id));
                if !is_read {
                    cx.act(Action::Abort(upstream.id));
                }
                is_read
            });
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

    pub fn regulate(&mut self, cx: &mut Context, replies: &mut [Reply]) {
        for upstream in self.groups.iter_mut().flat_map(|group| &mut group.upstreams) {
            upstream.regulate(cx, replies);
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
