//! A connection is the unit that is subscribed, limited and closed. It owns its streams, one queue of output, one
//! catch-up, and its budgets, whether it carries one stream or a link's thousands. Nothing here does IO.

mod budget;
mod catch_up;
mod command;
mod link;
mod rate;
mod request;
mod stream;

use std::{mem, ops::AddAssign, sync::Arc};

pub use budget::{Budget, Joins};
use catch_up::CatchUp;
pub use catch_up::Ids;
pub use command::{Command, Publish, SignIn, Subscribe};
pub use link::Link;
use rate::Rate;
pub use request::{Resume, StreamRequest};
pub use stream::{Stream, Subscription};
use tabwire_protocol::link::{Frame, StreamId, Streams, VERSION};

use crate::{
    model::{Message, Token},
    transport::{Batch, Format, Output, Packet, Part, Transport},
};

pub struct Connection {
    pub transport: Transport,
    pub output: Output,
    pub budget: Budget,
    /// In the order of their ids.
    streams: Vec<Stream>,
    link: Option<Box<Link>>,
    catch_up: Option<Box<CatchUp>>,
    counts: Counts,
}

/// What has been queued since the last [`Connection::take_counts`], once for each stream.
#[derive(Default)]
pub struct Counts {
    pub events: u32,
    pub gaps: u32,
}

impl Connection {
    /// For one event stream, or a WebSocket.
    pub fn direct(transport: Transport) -> Self {
        let (output, budget, counts) = Default::default();
        Self { transport, output, budget, streams: Vec::with_capacity(1), link: None, catch_up: None, counts }
    }

    pub fn link(token: Token) -> Self {
        let mut connection = Self { link: Some(Box::new(Link::new(token))), ..Self::direct(Transport::Link) };
        connection.output.push(Frame::Hello { version: VERSION, secret: token.expose() }.encode().into());
        connection
    }

    pub fn as_link(&mut self) -> Option<&mut Link> {
        self.link.as_deref_mut()
    }

    /// What it holds for a reader that has not taken it yet.
    pub fn backlog_bytes(&self) -> usize {
        self.output.queued_bytes() + self.catch_up.as_ref().map_or(0, |catch_up| catch_up.held_bytes())
    }

    pub fn streams(&self) -> &[Stream] {
        &self.streams
    }

    pub fn stream(&self, id: StreamId) -> Option<&Stream> {
        self.index_of(id).map(|index| &self.streams[index])
    }

    pub fn stream_mut(&mut self, id: StreamId) -> Option<&mut Stream> {
        self.index_of(id).map(|index| &mut self.streams[index])
    }

    pub fn add_stream(&mut self, stream: Stream) {
        let index = self.streams.partition_point(|other| other.id < stream.id);
        self.streams.insert(index, stream);
    }

    pub fn remove_stream(&mut self, id: StreamId) -> Option<Stream> {
        let stream = self.streams.remove(self.index_of(id)?);
        if let Some(catch_up) = self.catch_up.as_mut().filter(|_| stream.is_behind) {
            catch_up.forget_stream(&stream);
        }
        Some(stream)
    }

    /// Takes every stream of a connection that is closing.
    pub fn remove_streams(&mut self) -> Vec<Stream> {
        self.catch_up = None;
        mem::take(&mut self.streams)
    }

    /// Sends a stream its last message, and ends it as its transport does. The caller then removes it.
    pub fn end_stream(&mut self, id: StreamId, code: u16, reason: &str) {
        self.send(id, Message::Close { code, reason: reason.into() });
        match self.transport {
            Transport::Link => self.output.push(Frame::End(Streams::one(id)).encode().into()),
            Transport::Sse | Transport::WebSocket => self.output.end(),
        }
    }

    pub fn take_counts(&mut self) -> Counts {
        mem::take(&mut self.counts)
    }

    /// Sends a message at once, even to a stream that is catching up.
    pub fn send(&mut self, id: StreamId, message: Message) {
        // pusher-js gives an event to the handlers of the one channel that it names.
        if let Message::Gap(channels) = &message
            && channels.len() > 1
            && self.stream(id).is_some_and(|stream| stream.format == Format::Pusher)
        {
            for channel in channels {
                self.send(id, Message::Gap(vec![channel.clone()]));
            }
            return;
        }
        self.write(&Packet::new(message), &[id]);
    }

    /// Gives live messages to those of `ids` that want them. Whoever wants the first of a batch wants them all.
    pub fn deliver(&mut self, batch: &Batch, ids: &[StreamId]) {
        let packets = batch.packets();
        let message = &packets[0].message;
        if let (None, [stream]) = (&self.link, &self.streams[..])
            && !stream.is_behind
        {
            if stream.wants(message) {
                self.output.push(batch.encoded(stream.format).clone());
                self.counts.add(message, packets.len());
            }
            return;
        }
        let wanting = ids.iter().filter_map(|id| self.stream(*id)).filter(|stream| stream.wants(message));
        let (mut live, mut behind) = (Vec::new(), Vec::new());
        for stream in wanting {
            if stream.is_behind { &mut behind } else { &mut live }.push(stream.id);
        }
        if let Some(catch_up) = self.catch_up.as_mut().filter(|_| !behind.is_empty()) {
            catch_up.hold(packets, &behind);
        }
        self.write_all(packets, &live);
    }

    /// Tells each stream that is not catching up how far it has read.
    pub fn heartbeat(&mut self, heartbeat: &Arc<Packet>) {
        let live: Vec<_> = self.streams.iter().filter(|stream| !stream.is_behind).map(|stream| stream.id).collect();
        self.write(heartbeat, &live);
        if self.link.is_some() {
            self.output.push(Frame::Heartbeat.encode().into());
        }
    }

    fn write(&mut self, packet: &Arc<Packet>, ids: &[StreamId]) {
        self.write_all(std::slice::from_ref(packet), ids);
    }

    /// Queues each packet once for each format among the streams, however many they are.
    fn write_all(&mut self, packets: &[Arc<Packet>], ids: &[StreamId]) {
        let mut groups: Vec<(Format, Vec<StreamId>)> = Vec::new();
        for stream in ids.iter().filter_map(|id| self.stream(*id)) {
            match groups.iter_mut().find(|(format, _)| *format == stream.format) {
                Some((_, group)) => group.push(stream.id),
                None => groups.push((stream.format, vec![stream.id])),
            }
        }
        for (format, group) in groups {
            let count = group.len();
            let address = self.link.as_ref().map(|_| Frame::address(&group.into_iter().collect()).into());
            for packet in packets {
                if let Some(address) = &address {
                    self.output.push(Part::clone(address));
                }
                self.output.push(packet.encoded(format).clone());
                self.counts.add(&packet.message, count);
            }
        }
    }

    fn index_of(&self, id: StreamId) -> Option<usize> {
        self.streams.binary_search_by_key(&id, |stream| stream.id).ok()
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.events = self.events.saturating_add(other.events);
        self.gaps = self.gaps.saturating_add(other.gaps);
    }
}

impl Counts {
    fn add(&mut self, message: &Message, count: usize) {
        match message {
            Message::Event { .. } => self.events = self.events.saturating_add(count as u32),
            Message::Gap(_) => self.gaps = self.gaps.saturating_add(count as u32),
            _ => {}
        }
    }
}
