//! A connection's streams and its queue of output. It turns a message for some streams into the fewest bytes.

use std::{mem, ops::AddAssign, sync::Arc};

use indexmap::IndexMap;
use tabwire_protocol::link::{Frame, StreamId};

use super::Stream;
use crate::{
    model::{Message, Scope, Sealer},
    transport::{Batch, Format, Output, Packet, Part},
};

#[derive(Default)]
pub struct Outlet {
    pub output: Output,
    pub sealer: Sealer,
    /// In the order of their ids.
    streams: Vec<Stream>,
    /// Each message needs the address of its streams.
    is_link: bool,
    counts: Counts,
}

/// What has been queued since the last [`Outlet::take_counts`], once for each stream.
#[derive(Default)]
pub struct Counts {
    pub events: u32,
    pub gaps: u32,
}

/// How a stream is written a message. Streams for which this is equal are written the same bytes.
#[derive(PartialEq, Eq, Hash)]
struct Rendering<'a> {
    format: Format,
    /// What the message's id must be sealed for, if that is not what it is sealed for already.
    scopes: Option<Vec<&'a Scope>>,
}

impl Outlet {
    pub(super) fn new(is_link: bool, sealer: Sealer) -> Self {
        Self { sealer, is_link, streams: Vec::with_capacity(1), ..Self::default() }
    }

    pub fn streams(&self) -> &[Stream] {
        &self.streams
    }

    pub(super) fn streams_mut(&mut self) -> &mut [Stream] {
        &mut self.streams
    }

    pub fn stream(&self, id: StreamId) -> Option<&Stream> {
        index_of(&self.streams, id).map(|index| &self.streams[index])
    }

    pub fn stream_mut(&mut self, id: StreamId) -> Option<&mut Stream> {
        index_of(&self.streams, id).map(|index| &mut self.streams[index])
    }

    pub(super) fn add_stream(&mut self, stream: Stream) {
        let index = self.streams.partition_point(|other| other.id < stream.id);
        self.streams.insert(index, stream);
    }

    pub(super) fn remove_stream(&mut self, id: StreamId) -> Option<Stream> {
        index_of(&self.streams, id).map(|index| self.streams.remove(index))
    }

    pub(super) fn remove_streams(&mut self) -> Vec<Stream> {
        mem::take(&mut self.streams)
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

    /// The way of a crowd: a live stream that is alone on its connection queues a whole batch as one shared part.
    /// Returns false, with nothing done, for any other.
    pub(super) fn write_joined(&mut self, batch: &Batch) -> bool {
        let message = &batch.packets()[0].message;
        let [stream] = &self.streams[..] else { return false };
        if self.is_link || stream.is_behind || Rendering::of(stream, message).scopes.is_some() {
            return false;
        }
        if stream.wants(message) {
            self.output.push(batch.encoded(stream.format).clone());
            self.counts.add(message, batch.packets().len());
        }
        true
    }

    pub(super) fn write(&mut self, packet: &Arc<Packet>, ids: &[StreamId]) {
        self.write_all(std::slice::from_ref(packet), ids);
    }

    /// Queues each packet once for each rendering among the streams, however many they are. The packets are alike.
    pub(super) fn write_all(&mut self, packets: &[Arc<Packet>], ids: &[StreamId]) {
        let mut groups: IndexMap<Rendering, Vec<StreamId>> = IndexMap::new();
        for index in ids.iter().filter_map(|id| index_of(&self.streams, *id)) {
            let stream = &self.streams[index];
            groups.entry(Rendering::of(stream, &packets[0].message)).or_default().push(stream.id);
        }
        let mut has_resealed = [false; Format::COUNT];
        for (Rendering { format, scopes }, group) in groups {
            let count = group.len();
            let address = self.is_link.then(|| Part::from(Frame::address(&group.into_iter().collect())));
            let is_repeat = scopes.is_some() && mem::replace(&mut has_resealed[format as usize], true);
            for packet in packets {
                if let Some(address) = &address {
                    self.output.push(address.clone());
                }
                match (&scopes, &packet.message) {
                    (Some(scopes), Message::Heartbeat(id)) => {
                        let id = self.sealer.id(id.cursor, scopes.iter().copied());
                        self.output.push(format.encode(&Message::Heartbeat(id)).into());
                    }
                    // Only the first line is this group's own.
                    (Some(scopes), Message::Event { id: Some(id), .. }) => {
                        let id = self.sealer.id(id.cursor, scopes.iter().copied());
                        self.output.push(format!("id: {id}\n").into());
                        let rest = packet.without_id().encoded(format).clone();
                        if is_repeat { self.output.push_repeat(rest) } else { self.output.push(rest) }
                    }
                    _ => self.output.push(packet.encoded(format).clone()),
                }
                self.counts.add(&packet.message, count);
            }
        }
    }
}

impl<'a> Rendering<'a> {
    /// An id that stands for a whole stream must resume all of that stream's channels.
    fn of(stream: &'a Stream, message: &Message) -> Self {
        let format = stream.format;
        let scopes = match message {
            Message::Heartbeat(id) if format != Format::WebSocket => {
                Some(stream.scopes_at(id.cursor.seq).collect::<Vec<_>>()).filter(|scopes| !scopes.is_empty())
            }
            Message::Event { event, id: Some(id) } if format.has_ids() => {
                let mut scopes = stream.scopes_at(id.cursor.seq);
                let is_sealed_right = match (scopes.next(), scopes.next()) {
                    (None, _) => event.channel.is_public(),
                    (Some(Scope::Channel(only)), None) => *only == event.channel,
                    _ => false,
                };
                (!is_sealed_right).then(|| stream.scopes_at(id.cursor.seq).collect())
            }
            _ => None,
        };
        Self { format, scopes }
    }
}

fn index_of(streams: &[Stream], id: StreamId) -> Option<usize> {
    streams.binary_search_by_key(&id, |stream| stream.id).ok()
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
