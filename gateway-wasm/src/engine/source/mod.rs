//! Where a stream's bytes come from.
//!
//! | Source | For |
//! |---|---|
//! | [`direct`] | What only the browser can send, or what a rule leaves to it |
//! | [`bridge`] | A bridge's streams, which ride its link |
//! | [`shared`] | All others. This is the only code that can put two streams on one request |
//!
//! [`room`] deals out the connections that the last two need, of which [`slots`] knows the number.

pub mod bridge;
pub mod direct;
mod room;
pub mod shared;
mod slots;

use self::bridge::{Bridges, Link, is_link};
use self::room::Room;
use self::shared::Shared;
use self::slots::{Slots, Usage};
use super::context::Context;
use super::io::{Head, UpstreamId};
use super::reply::Reply;
use super::timers::{Clock, Millis};
use crate::request::Request;

#[derive(Default)]
pub struct Sources {
    pub shared: Shared,
    pub bridges: Bridges,
    pub slots: Slots,
}

impl Sources {
    pub fn on_opened(&mut self, now: Millis, replies: &mut [Reply], id: UpstreamId, head: Head) {
        let Some((group, index)) = self.shared.find(id) else { return };
        let Some(reader) = replies.iter().find(|reply| reply.reads(id)) else { return };
        let protocol = Protocol::of(&reader.ask.request, &head);
        match group.key.bridge.clone().filter(|_| group.upstreams[index].is_probe && is_link(&head)) {
            Some(bridge) => {
                group.upstreams.remove(index);
                self.bridges.links.push(Link::new(now, replies, id, bridge, protocol, head));
            }
            None => group.upstreams[index].open(now, replies, protocol, head),
        }
    }

    /// Draws the consequences of whatever has happened. Returns whether some origin is short of room.
    pub fn advance(&mut self, cx: &mut Context, replies: &mut [Reply]) -> bool {
        self.prune(cx, replies);
        self.shared.advance(cx, replies);
        let is_short_of_room = Room { cx, replies, sources: self }.admit();
        for upstream in self.shared.groups.iter_mut().flat_map(|group| &mut group.upstreams) {
            upstream.send_if_ready(cx, replies);
            upstream.regulate(cx, replies);
        }
        self.bridges.links.iter_mut().for_each(|link| link.post_changes(cx, replies));
        self.slots.sound(cx, self.usage(&cx.clock, &self.slots.home));
        is_short_of_room
    }

    /// Closes the connections that no stream reads.
    fn prune(&mut self, cx: &mut Context, replies: &mut [Reply]) {
        self.bridges.prune(cx, &self.shared, replies);
        self.shared.prune(cx, replies);
    }

    pub fn connections(&self) -> impl Iterator<Item = Connection<'_>> {
        let upstreams = self.shared.upstreams().map(|(key, upstream)| upstream.connection(key));
        upstreams.chain(self.bridges.links.iter().map(Link::connection))
    }

    pub fn usage(&self, clock: &Clock, origin: &str) -> Usage {
        let protocols = || self.connections().filter(|one| one.origin == origin).map(|one| one.protocol);
        let protocol = protocols().find(|protocol| *protocol != Protocol::Unknown).unwrap_or(Protocol::Unknown);
        Usage { protocol, count: protocols().count(), slots: self.slots.of(clock, origin) }
    }
}

/// An upstream or a link, as something that takes up room.
pub struct Connection<'a> {
    pub id: UpstreamId,
    pub origin: &'a str,
    pub protocol: Protocol,
    /// When it was answered, or else sent.
    pub since: Millis,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    /// HTTP/1.1: each stream takes a connection.
    Limited,
    /// HTTP/2 or 3.
    Multiplexed,
    /// It is HTTPS, and no response has come yet.
    Unknown,
}

impl Protocol {
    /// Script is told a response's protocol only once it has ended, so this goes by what HTTP/2 abolished: the headers
    /// about the connection, and the reason phrase. CORS hides the first, and some servers leave out the second.
    pub fn of(request: &Request, head: &Head) -> Self {
        let is_limited = if request.same_origin {
            ["connection", "keep-alive", "transfer-encoding"].iter().any(|name| head.header(name).is_some())
        } else {
            !head.status_text.is_empty() && !head.status_text.starts_with("HTTP/")
        };
        if is_limited || request.url.starts_with("http:") { Self::Limited } else { Self::Multiplexed }
    }
}
