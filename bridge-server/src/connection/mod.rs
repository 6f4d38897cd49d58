//! A connection is the unit that is subscribed, limited and closed. It owns its streams, one queue of output, one
//! catch-up, and its budgets, whether it carries one stream or a link's thousands. Nothing here does IO.

mod budget;
mod catch_up;
mod command;
mod link;
mod outlet;
mod rate;
mod request;
mod stream;

use std::{mem, sync::Arc};

pub use budget::{Budget, Joins, SharedBudgets};
use catch_up::CatchUp;
pub use catch_up::Ids;
pub use command::{Command, Publish, SignIn, Subscribe};
pub use link::Link;
pub use outlet::{Counts, Outlet};
use rate::Rate;
pub use request::{Resume, Start, StreamRequest};
pub use stream::{Stream, Subscription};
use tabwire_protocol::{
    channel::ChannelName,
    cursor::Cursor,
    link::{Frame, StreamId, Streams, VERSION},
};

use crate::{
    config::Limits,
    hub::{SharedPage, Step},
    model::{Message, Sealer, Token},
    refusal::{Cause, Result},
    transport::{Batch, Packet, Transport},
};

pub struct Connection {
    pub transport: Transport,
    pub outlet: Outlet,
    pub budget: Budget,
    link: Option<Box<Link>>,
    catch_up: Option<Box<CatchUp>>,
    /// What it last told its budget that it holds for a reader who has stopped.
    unread_bytes: usize,
}

impl Connection {
    /// For one event stream, or a WebSocket.
    pub fn direct(transport: Transport, budget: Budget, sealer: Sealer) -> Self {
        let outlet = Outlet::new(transport == Transport::Link, sealer);
        Self { transport, outlet, budget, link: None, catch_up: None, unread_bytes: 0 }
    }

    pub fn link(token: Token, budget: Budget, sealer: Sealer) -> Self {
        let mut connection = Self::direct(Transport::Link, budget, sealer);
        connection.link = Some(Box::new(Link::new(token)));
        connection.outlet.output.push(Frame::Hello { version: VERSION, secret: token.expose() }.encode().into());
        connection
    }

    pub fn as_link(&mut self) -> Option<&mut Link> {
        self.link.as_deref_mut()
    }

    /// What it holds for a reader that has not taken it yet.
    pub fn backlog_bytes(&self) -> usize {
        self.outlet.output.queued_bytes() + self.catch_up.as_ref().map_or(0, |catch_up| catch_up.held_bytes())
    }

    /// Counts its backlog as unread, or no longer. Returns what is unread on all the connections of its budget.
    pub fn report_unread(&mut self, is_unread: bool) -> usize {
        let bytes = if is_unread { self.backlog_bytes() } else { 0 };
        match mem::replace(&mut self.unread_bytes, bytes) {
            0 if bytes == 0 => 0,
            before => self.budget.replace_unread(before, bytes),
        }
    }

    /// Takes a stream's number on a link, for as long as the stream is being authorised.
    pub fn reserve(&mut self, id: StreamId, channels: usize, limits: &Limits) -> Result<()> {
        let link = self.link.as_mut().expect("only a link is attached to");
        if self.outlet.stream(id).is_some() || link.is_attaching(id) {
            return Err(Cause::BadRequest.because(format!("stream {id} is already attached")));
        }
        self.budget.check_streams(link.attaching_streams() + 1, limits)?;
        self.budget.check_subscriptions(link.attaching_channels() + channels, limits)?;
        link.begin_attach(id, channels);
        Ok(())
    }

    pub fn add_stream(&mut self, stream: Stream) {
        self.budget.add_stream();
        self.outlet.add_stream(stream);
    }

    pub fn remove_stream(&mut self, id: StreamId) -> Option<Stream> {
        let stream = self.outlet.remove_stream(id)?;
        self.budget.remove_streams(1);
        if let Some(catch_up) = self.catch_up.as_mut().filter(|_| stream.is_behind) {
            catch_up.forget_stream(&stream);
        }
        Some(stream)
    }

    /// Takes every stream of a connection that is closing.
    pub fn remove_streams(&mut self) -> Vec<Stream> {
        self.catch_up = None;
        let streams = self.outlet.remove_streams();
        self.budget.remove_streams(streams.len());
        streams
    }

    /// Sends a stream its last message, and ends it as its transport does. The caller then removes it.
    pub fn end_stream(&mut self, id: StreamId, code: u16, reason: &str) {
        self.outlet.send(id, Message::Close { code, reason: reason.into() });
        match self.transport {
            Transport::Link => self.outlet.output.push(Frame::End(Streams::one(id)).encode().into()),
            Transport::Sse | Transport::WebSocket => self.outlet.output.end(),
        }
    }

    /// Gives live messages to those of `ids` that want them. Whoever wants the first of a batch wants them all.
    pub fn deliver(&mut self, batch: &Batch, ids: &[StreamId]) {
        if self.outlet.write_joined(batch) {
            return;
        }
        let packets = batch.packets();
        let streams = ids.iter().filter_map(|id| self.outlet.stream(*id));
        let mut live = Vec::new();
        let mut behind = Vec::new();
        for stream in streams.filter(|stream| stream.wants(&packets[0].message)) {
            if stream.is_behind { &mut behind } else { &mut live }.push(stream.id);
        }
        if let Some(catch_up) = self.catch_up.as_mut().filter(|_| !behind.is_empty()) {
            catch_up.hold(packets, &behind);
        }
        self.outlet.write_all(packets, &live);
    }

    /// Tells each stream that is not catching up how far it has read.
    pub fn heartbeat(&mut self, heartbeat: &Arc<Packet>) {
        let live = self.outlet.streams().iter().filter(|stream| !stream.is_behind);
        let live: Vec<_> = live.map(|stream| stream.id).collect();
        self.outlet.write(heartbeat, &live);
        if self.link.is_some() {
            self.outlet.output.push(Frame::Heartbeat.encode().into());
        }
    }

    pub fn is_catching_up(&self) -> bool {
        self.catch_up.is_some()
    }

    /// Whether it has a replay, and no more streams are about to share it.
    pub fn can_replay(&self) -> bool {
        self.is_catching_up() && self.link.as_ref().is_none_or(|link| link.gathering == 0)
    }

    pub fn is_behind(&self, id: StreamId) -> bool {
        self.outlet.stream(id).is_some_and(|stream| stream.is_behind)
    }

    /// How far a stream has been sent one of its channels.
    pub fn position(&self, id: StreamId, channel: &ChannelName, head: Cursor) -> Cursor {
        let replayed = self.catch_up.as_ref().and_then(|catch_up| catch_up.position(id, channel));
        Cursor { seq: replayed.unwrap_or(head.seq), ..head }
    }

    /// Plans what a stream must be sent for channels that it has just joined at `head`.
    pub fn plan(&mut self, id: StreamId, joined: &[(ChannelName, Start)], ids: Ids, head: Cursor) {
        let lost = joined.iter().filter(|(_, start)| *start == Start::Lost);
        let lost: Vec<_> = lost.map(|(channel, _)| channel.clone()).collect();
        if !lost.is_empty() {
            // The greeting may have moved the client's cursor to the head, so the gap leaves in the same write.
            self.outlet.send(id, Message::Gap(lost));
        }
        let Some(stream) = self.outlet.stream_mut(id) else { return };
        let has_channel_cursors = stream.format.has_channel_cursors();
        let is_resuming = joined.iter().any(|(_, start)| *start != Start::Fresh);
        // The id that the client holds has no seal for a channel that it has joined since.
        let needs_seal = ids == Ids::Omit && !has_channel_cursors && joined.iter().any(|(name, _)| !name.is_public());
        let has_work = joined.iter().any(|(name, start)| start.position(head) < head.seq || start.needs_cached(name));
        if !has_work && !stream.is_behind {
            if needs_seal || (has_channel_cursors && is_resuming) {
                self.outlet.send(id, Message::Heartbeat(head.into()));
            }
            return;
        }
        stream.needs_heartbeat |= needs_seal || has_channel_cursors || (ids == Ids::Omit && is_resuming);
        let ids = if has_channel_cursors { Ids::Keep } else { ids };
        self.catch_up.get_or_insert_default().add(stream, joined, ids, head);
    }

    /// Has every stream replay the events after `old_head` that this node did not see, up to `head`.
    pub fn plan_missed(&mut self, old_head: Cursor, head: Cursor) {
        for stream in self.outlet.streams_mut().iter_mut().filter(|stream| !stream.subscriptions.is_empty()) {
            self.catch_up.get_or_insert_default().add(stream, &[], Ids::Keep, old_head);
        }
        if let Some(catch_up) = &mut self.catch_up {
            catch_up.extend_to(head.seq);
        }
    }

    /// Tells every stream that the history is a new one, and that it is at `head` of that.
    pub fn lose_history(&mut self, head: Cursor) {
        let mut gaps = Vec::new();
        for stream in self.outlet.streams_mut() {
            stream.enter_epoch();
            gaps.push((stream.id, stream.channels().cloned().collect::<Vec<_>>()));
        }
        for (id, channels) in gaps.into_iter().filter(|(_, channels)| !channels.is_empty()) {
            self.outlet.send(id, Message::Gap(channels));
        }
        if let Some(catch_up) = &mut self.catch_up {
            catch_up.extend_to(head.seq);
        }
        self.go_live(head);
    }

    /// Drops what was still to come for a channel that the stream has left.
    pub fn unplan(&mut self, id: StreamId, channel: &ChannelName) {
        if let Some(catch_up) = &mut self.catch_up {
            catch_up.forget_channel(id, channel);
        }
    }

    /// Keeps what is held within half of `backlog`, so that it fits in the output when it is let go. Returns false if
    /// too much of it is nowhere else.
    pub fn limit_held(&mut self, backlog: usize, head: u64) -> bool {
        let Some(catch_up) = self.catch_up.as_mut().filter(|catch_up| catch_up.held_bytes() > backlog / 2) else {
            return true;
        };
        catch_up.extend_to(head);
        catch_up.held_bytes() <= backlog / 4
    }

    /// With no step left, it sends the held messages and the connection is live.
    pub fn next_step(&mut self, page_bytes: usize, head: Cursor) -> Option<Step> {
        let step = self.catch_up.as_mut()?.next_step(page_bytes);
        if step.is_none() {
            self.go_live(head);
        }
        step
    }

    /// Takes the answer to the last step.
    pub fn take_page(&mut self, step: &Step, page: &SharedPage) {
        if let Some(catch_up) = &mut self.catch_up {
            catch_up.take_page(step, page, &mut self.outlet);
        }
    }

    fn go_live(&mut self, head: Cursor) {
        if let Some(catch_up) = self.catch_up.take() {
            catch_up.release(&mut self.outlet);
        }
        let mut outdated = Vec::new();
        for stream in self.outlet.streams_mut() {
            stream.is_behind = false;
            if mem::take(&mut stream.needs_heartbeat) {
                outdated.push(stream.id);
            }
        }
        self.outlet.write(&Packet::new(Message::Heartbeat(head.into())), &outdated);
    }
}
