//! The seam between the history and live delivery.
//!
//! A stream that needs the history is subscribed at once, at the head, and its live messages are held. The connection
//! says what to read next, always from its lowest position, so streams that want the same events come level and are
//! then sent them together. When nothing is left to read, the held messages follow.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    sync::Arc,
};

use tabwire_protocol::{channel::ChannelName, cursor::Cursor, link::StreamId};

use super::{Outlet, Start, Stream};
use crate::{
    hub::{SharedPage, Step},
    log::Range,
    model::Message,
    transport::{Packet, memory::Charge},
};

/// What a held message costs for each of its streams, counting the stream's place in a frame's address.
const BYTES_PER_RECIPIENT: usize = 12;

/// Whether replayed events carry an SSE `id`. On a stream that is already open it would move the cursor backwards.
#[derive(Clone, Copy, PartialEq)]
pub enum Ids {
    Keep,
    Omit,
}

#[derive(Default)]
pub struct CatchUp {
    /// Every subscription of every stream that is behind.
    replays: HashMap<ChannelName, Vec<Replay>>,
    held: Vec<(Arc<Packet>, Vec<StreamId>)>,
    held_bytes: usize,
    charge: Charge,
}

#[derive(Clone, Copy)]
struct Replay {
    stream: StreamId,
    /// The channel's place among those that the stream asked for, which is the order of its gaps and cached events.
    rank: usize,
    /// It has been sent every event up to `position`, and those after `until` are being held.
    position: u64,
    until: u64,
    /// The last lost seq that it has been told of.
    announced: u64,
    ids: Ids,
    /// It is on a cache channel, and may lack the latest event.
    needs_cached: bool,
    /// The step that is under way is for it.
    is_in_step: bool,
}

impl Replay {
    fn level(stream: StreamId, head: u64) -> Self {
        Self {
            stream,
            rank: 0,
            position: head,
            until: head,
            announced: 0,
            ids: Ids::Keep,
            needs_cached: false,
            is_in_step: false,
        }
    }

    fn has_events_left(&self) -> bool {
        self.position < self.until
    }

    fn is_due_cached(&self) -> bool {
        self.needs_cached && !self.has_events_left()
    }
}

impl CatchUp {
    /// From now on the stream's live messages are held. Its channels, but for those just `joined`, are at `head`.
    pub fn add(&mut self, stream: &mut Stream, joined: &[(ChannelName, Start)], ids: Ids, head: Cursor) {
        let level = Replay::level(stream.id, head.seq);
        if !mem::replace(&mut stream.is_behind, true) {
            for channel in stream.channels().filter(|channel| joined.iter().all(|(new, _)| new != *channel)) {
                self.replays.entry(channel.clone()).or_default().push(level);
            }
        }
        for (rank, (channel, start)) in joined.iter().enumerate() {
            let needs_cached = start.needs_cached(channel);
            let replay = Replay { rank, position: start.position(head), ids, needs_cached, ..level };
            self.replays.entry(channel.clone()).or_default().push(replay);
        }
    }

    /// None for a stream that is not behind.
    pub fn position(&self, id: StreamId, channel: &ChannelName) -> Option<u64> {
        self.replays.get(channel)?.iter().find(|replay| replay.stream == id).map(|replay| replay.position)
    }

    pub fn hold(&mut self, packets: &[Arc<Packet>], streams: &[StreamId]) {
        for packet in packets {
            self.held_bytes += held_size(packet, streams);
            self.held.push((packet.clone(), streams.to_vec()));
        }
        self.charge.set(self.held_bytes);
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub fn forget_stream(&mut self, stream: &Stream) {
        stream.channels().for_each(|channel| self.forget_replay(stream.id, channel));
        self.held.iter_mut().for_each(|(_, streams)| streams.retain(|id| *id != stream.id));
    }

    /// Drops what was still to come for a channel that the stream has left.
    pub fn forget_channel(&mut self, id: StreamId, channel: &ChannelName) {
        self.forget_replay(id, channel);
        for (_, streams) in self.held.iter_mut().filter(|(packet, _)| packet.message.channel() == Some(channel)) {
            streams.retain(|other| *other != id);
        }
    }

    fn forget_replay(&mut self, id: StreamId, channel: &ChannelName) {
        let Some(replays) = self.replays.get_mut(channel) else { return };
        replays.retain(|replay| replay.stream != id);
        if replays.is_empty() {
            self.replays.remove(channel);
        }
    }

    /// Lets go of the held events that the history has, and replays up to `head` in their place.
    pub fn extend_to(&mut self, head: u64) {
        for replay in self.replays.values_mut().flatten() {
            replay.until = head;
            // The page on its way leaves out the channels that had finished, and would overtake them.
            replay.is_in_step = false;
        }
        self.held.retain(|(packet, streams)| !packet.message.is_stored_event() && !streams.is_empty());
        self.held_bytes = self.held.iter().map(|(packet, streams)| held_size(packet, streams)).sum();
        self.charge.set(self.held_bytes);
    }

    pub fn next_step(&mut self, page_bytes: usize) -> Option<Step> {
        self.next_cached().or_else(|| self.next_read(page_bytes))
    }

    /// Takes the answer to the last step.
    pub fn take_page(&mut self, step: &Step, page: &SharedPage, outlet: &mut Outlet) {
        match step {
            Step::Read(range) => self.replay(range, page, outlet),
            Step::Cached(channel) => self.replay_cached(channel, page, outlet),
        }
    }

    /// Sends the held messages.
    pub fn release(self, outlet: &mut Outlet) {
        for (packet, streams) in self.held {
            outlet.write(&packet, &streams);
        }
    }

    fn next_cached(&mut self) -> Option<Step> {
        let all =
            self.replays.iter().flat_map(|(channel, replays)| replays.iter().map(move |replay| (replay, channel)));
        let (first, channel) =
            all.filter(|(replay, _)| replay.is_due_cached()).min_by_key(|(replay, _)| replay.rank)?;
        let rank = first.rank;
        let channel = channel.clone();
        for replay in self.replays.get_mut(&channel)? {
            replay.is_in_step = replay.is_due_cached() && replay.rank == rank;
        }
        Some(Step::Cached(channel))
    }

    fn next_read(&mut self, page_bytes: usize) -> Option<Step> {
        let unfinished = || self.replays.values().flatten().filter(|replay| replay.has_events_left());
        let after = unfinished().map(|replay| replay.position).min()?;
        let end = unfinished().filter(|replay| replay.position == after).map(|replay| replay.until).max()?;
        // The read stops where the next replay starts, which then joins in.
        let next = unfinished().map(|replay| replay.position).filter(|position| *position > after).min();
        let mut channels = Vec::new();
        for (channel, replays) in &mut self.replays {
            for replay in replays.iter_mut() {
                replay.is_in_step = replay.position == after && replay.has_events_left();
            }
            if replays.iter().any(|replay| replay.is_in_step) {
                channels.push(channel.clone());
            }
        }
        // Equal reads are shared, so equal sets must look alike.
        channels.sort();
        Some(Step::Read(Range { channels, after, until: end.min(next.unwrap_or(end)), bytes: page_bytes }))
    }

    fn replay(&mut self, range: &Range, page: &SharedPage, outlet: &mut Outlet) {
        self.announce_gaps(page, outlet);
        let mut through = page.through.min(range.until);
        // On a link the addresses can be far larger than the events.
        let most_bytes = outlet.output.queued_bytes() + 2 * range.bytes;
        for (seq, packet) in page.events.iter().take_while(|(seq, _)| *seq <= range.until) {
            self.replay_event(*seq, packet, outlet);
            if outlet.output.queued_bytes() > most_bytes {
                through = *seq;
                break;
            }
        }
        for channel in &range.channels {
            for replay in self.in_step(channel) {
                replay.position = through.min(replay.until);
                replay.is_in_step = false;
            }
        }
    }

    fn replay_cached(&mut self, channel: &ChannelName, page: &SharedPage, outlet: &mut Outlet) {
        let [(seq, packet)] = &page.events[..] else { return };
        let mut streams = Vec::new();
        for replay in self.in_step(channel) {
            replay.needs_cached = false;
            replay.is_in_step = false;
            // A later one is being held.
            if *seq <= replay.until {
                streams.push(replay.stream);
            }
        }
        outlet.write(packet, &streams);
    }

    /// Retention can overtake a slow replay, and each new loss is a new gap.
    fn announce_gaps(&mut self, page: &SharedPage, outlet: &mut Outlet) {
        let mut gaps: BTreeMap<StreamId, BTreeSet<(usize, ChannelName)>> = BTreeMap::new();
        for (channel, lost) in &page.gaps {
            for replay in self.in_step(channel).filter(|replay| replay.announced != *lost) {
                replay.announced = *lost;
                replay.needs_cached = channel.is_cached();
                gaps.entry(replay.stream).or_default().insert((replay.rank, channel.clone()));
            }
        }
        for (id, channels) in gaps {
            outlet.send(id, Message::Gap(channels.into_iter().map(|(_, channel)| channel).collect()));
        }
    }

    fn replay_event(&mut self, seq: u64, packet: &Arc<Packet>, outlet: &mut Outlet) {
        let Message::Event { event, .. } = &packet.message else { return };
        let mut with_id = Vec::new();
        let mut without_id = Vec::new();
        for replay in self.in_step(&event.channel).filter(|replay| seq <= replay.until) {
            replay.needs_cached = false;
            if outlet.stream(replay.stream).is_some_and(|stream| stream.wants(&packet.message)) {
                if replay.ids == Ids::Keep { &mut with_id } else { &mut without_id }.push(replay.stream);
            }
        }
        outlet.write(packet, &with_id);
        if !without_id.is_empty() {
            outlet.write(packet.without_id(), &without_id);
        }
    }

    fn in_step(&mut self, channel: &ChannelName) -> impl Iterator<Item = &mut Replay> {
        self.replays.get_mut(channel).into_iter().flatten().filter(|replay| replay.is_in_step)
    }
}

fn held_size(packet: &Packet, streams: &[StreamId]) -> usize {
    packet.message.size() + BYTES_PER_RECIPIENT * streams.len()
}
