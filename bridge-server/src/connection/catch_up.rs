//! The seam between the history and live delivery.
//!
//! A stream that needs the history is subscribed at once, at the head, and its live messages are held. The connection
//! says what to read next, always from its lowest position, so streams that want the same events come level and are
//! then sent them together. When nothing is left to read, the held messages follow.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use tabwire_protocol::{channel::ChannelName, cursor::Cursor, link::StreamId};

use super::{Connection, Resume, Stream};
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

    fn forget_replay(&mut self, id: StreamId, channel: &ChannelName) {
        let Some(replays) = self.replays.get_mut(channel) else { return };
        replays.retain(|replay| replay.stream != id);
        if replays.is_empty() {
            self.replays.remove(channel);
        }
    }

    /// Lets go of the held events that the history has, and replays up to `head` in their place.
    fn extend_to(&mut self, head: u64) {
        for replay in self.replays.values_mut().flatten() {
            replay.until = head;
            // The page on its way leaves out the channels that had finished, and would overtake them.
            replay.is_in_step = false;
        }
        self.held.retain(|(packet, streams)| !packet.message.is_stored_event() && !streams.is_empty());
        self.held_bytes = self.held.iter().map(|(packet, streams)| held_size(packet, streams)).sum();
        self.charge.set(self.held_bytes);
    }

    fn next_cached(&mut self) -> Option<Step> {
        let all =
            self.replays.iter().flat_map(|(channel, replays)| replays.iter().map(move |replay| (replay, channel)));
        let (first, channel) =
            all.filter(|(replay, _)| replay.is_due_cached()).min_by_key(|(replay, _)| replay.rank)?;
        let (rank, channel) = (first.rank, channel.clone());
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

    fn in_step(&mut self, channel: &ChannelName) -> impl Iterator<Item = &mut Replay> {
        self.replays.get_mut(channel).into_iter().flatten().filter(|replay| replay.is_in_step)
    }
}

impl Connection {
    pub fn is_catching_up(&self) -> bool {
        self.catch_up.is_some()
    }

    /// Whether it has a replay, and no more streams are about to share it.
    pub fn can_replay(&self) -> bool {
        self.is_catching_up() && self.link.as_ref().is_none_or(|link| link.gathering == 0)
    }

    pub fn is_behind(&self, id: StreamId) -> bool {
        self.stream(id).is_some_and(|stream| stream.is_behind)
    }

    /// Plans what a stream must be sent for channels that it has just joined at `head`.
    pub fn plan(&mut self, id: StreamId, joined: &[ChannelName], resume: Resume, ids: Ids, head: Cursor) {
        if resume == Resume::Lost && !joined.is_empty() {
            // The greeting has moved the client's cursor to the head, so the gap leaves in the same write.
            self.send(id, Message::Gap(joined.to_vec()));
        }
        let position = if let Resume::After(cursor) = resume { cursor.seq } else { head.seq };
        let needs_cached = |channel: &ChannelName| channel.is_cached() && !matches!(resume, Resume::After(_));
        let has_work = joined.iter().any(|channel| position < head.seq || needs_cached(channel));
        let Some(stream) = self.stream_mut(id) else { return };
        let has_channel_cursors = stream.format.has_channel_cursors();
        if !has_work && !stream.is_behind {
            if has_channel_cursors && resume != Resume::Fresh {
                self.send(id, Message::Heartbeat(head));
            }
            return;
        }
        stream.needs_heartbeat |= has_channel_cursors || (ids == Ids::Omit && resume != Resume::Fresh);
        let ids = if has_channel_cursors { Ids::Keep } else { ids };
        let catch_up = self.fall_behind(id, head.seq, joined);
        for (rank, channel) in joined.iter().enumerate() {
            let needs_cached = needs_cached(channel);
            let replay = Replay { rank, position, ids, needs_cached, ..Replay::level(id, head.seq) };
            catch_up.replays.entry(channel.clone()).or_default().push(replay);
        }
    }

    /// Has every stream replay the events after `old_head` that this node did not see, up to `head`.
    pub fn plan_missed(&mut self, old_head: u64, head: u64) {
        let subscribed = self.streams.iter().filter(|stream| !stream.subscriptions.is_empty());
        for id in subscribed.map(|stream| stream.id).collect::<Vec<_>>() {
            self.fall_behind(id, old_head, &[]);
        }
        if let Some(catch_up) = &mut self.catch_up {
            catch_up.extend_to(head);
        }
    }

    /// Tells every stream that the history is a new one, and that it is at `head` of that.
    pub fn lose_history(&mut self, head: Cursor) {
        let mut gaps = Vec::new();
        for stream in &mut self.streams {
            stream.needs_heartbeat = true;
            gaps.push((stream.id, stream.channels().cloned().collect::<Vec<_>>()));
        }
        for (id, channels) in gaps.into_iter().filter(|(_, channels)| !channels.is_empty()) {
            self.send(id, Message::Gap(channels));
        }
        if let Some(catch_up) = &mut self.catch_up {
            catch_up.held.retain(|(packet, _)| !packet.message.is_stored_event());
        }
        self.go_live(head);
    }

    /// Drops what was still to come for a channel that the stream has left.
    pub fn unplan(&mut self, id: StreamId, channel: &ChannelName) {
        let Some(catch_up) = &mut self.catch_up else { return };
        catch_up.forget_replay(id, channel);
        for (_, streams) in catch_up.held.iter_mut().filter(|(packet, _)| packet.message.channel() == Some(channel)) {
            streams.retain(|other| *other != id);
        }
    }

    /// Keeps what is held within half of `backlog`, so that it fits in the output when it is let go. Returns false if
    /// too much of it is nowhere else.
    pub fn limit_held(&mut self, backlog: usize, head: u64) -> bool {
        let Some(catch_up) = self.catch_up.as_mut().filter(|catch_up| catch_up.held_bytes > backlog / 2) else {
            return true;
        };
        catch_up.extend_to(head);
        catch_up.held_bytes <= backlog / 4
    }

    /// With no step left, it sends the held messages and the connection is live.
    pub fn next_step(&mut self, page_bytes: usize, head: Cursor) -> Option<Step> {
        let catch_up = self.catch_up.as_mut()?;
        let step = catch_up.next_cached().or_else(|| catch_up.next_read(page_bytes));
        if step.is_none() {
            self.go_live(head);
        }
        step
    }

    /// Takes the answer to the last step.
    pub fn take_page(&mut self, step: &Step, page: &SharedPage) {
        match step {
            Step::Read(range) => self.replay(range, page),
            Step::Cached(channel) => self.replay_cached(channel, page),
        }
    }

    fn replay(&mut self, range: &Range, page: &SharedPage) {
        let Some(mut catch_up) = self.catch_up.take() else { return };
        self.announce_gaps(&mut catch_up, page);
        let mut through = page.through.min(range.until);
        // On a link the addresses can be far larger than the events.
        let most_bytes = self.output.queued_bytes() + 2 * range.bytes;
        for (seq, packet) in page.events.iter().take_while(|(seq, _)| *seq <= range.until) {
            self.replay_event(&mut catch_up, *seq, packet);
            if self.output.queued_bytes() > most_bytes {
                through = *seq;
                break;
            }
        }
        for channel in &range.channels {
            for replay in catch_up.in_step(channel) {
                replay.position = through.min(replay.until);
                replay.is_in_step = false;
            }
        }
        self.catch_up = Some(catch_up);
    }

    fn replay_cached(&mut self, channel: &ChannelName, page: &SharedPage) {
        let (Some(catch_up), [(seq, packet)]) = (&mut self.catch_up, &page.events[..]) else { return };
        let mut streams = Vec::new();
        for replay in catch_up.in_step(channel) {
            replay.needs_cached = false;
            replay.is_in_step = false;
            // A later one is being held.
            if *seq <= replay.until {
                streams.push(replay.stream);
            }
        }
        self.write(packet, &streams);
    }

    /// From now on the stream's live messages are held. Its channels, but for those just `joined`, are at `head`.
    fn fall_behind(&mut self, id: StreamId, head: u64, joined: &[ChannelName]) -> &mut CatchUp {
        let index = self.index_of(id).expect("the caller has just seen the stream");
        let stream = &mut self.streams[index];
        let catch_up = self.catch_up.get_or_insert_default();
        if !std::mem::replace(&mut stream.is_behind, true) {
            for channel in stream.channels().filter(|channel| !joined.contains(channel)) {
                catch_up.replays.entry(channel.clone()).or_default().push(Replay::level(id, head));
            }
        }
        catch_up
    }

    /// Retention can overtake a slow replay, and each new loss is a new gap.
    fn announce_gaps(&mut self, catch_up: &mut CatchUp, page: &SharedPage) {
        let mut gaps: BTreeMap<StreamId, BTreeSet<(usize, ChannelName)>> = BTreeMap::new();
        for (channel, lost) in &page.gaps {
            for replay in catch_up.in_step(channel).filter(|replay| replay.announced != *lost) {
                replay.announced = *lost;
                replay.needs_cached = channel.is_cached();
                gaps.entry(replay.stream).or_default().insert((replay.rank, channel.clone()));
            }
        }
        for (id, channels) in gaps {
            self.send(id, Message::Gap(channels.into_iter().map(|(_, channel)| channel).collect()));
        }
    }

    fn replay_event(&mut self, catch_up: &mut CatchUp, seq: u64, packet: &Arc<Packet>) {
        let Message::Event { event, .. } = &packet.message else { return };
        let (mut with_id, mut without_id) = (Vec::new(), Vec::new());
        for replay in catch_up.in_step(&event.channel).filter(|replay| seq <= replay.until) {
            replay.needs_cached = false;
            if self.stream(replay.stream).is_some_and(|stream| stream.wants(&packet.message)) {
                if replay.ids == Ids::Keep { &mut with_id } else { &mut without_id }.push(replay.stream);
            }
        }
        self.write(packet, &with_id);
        if !without_id.is_empty() {
            self.write(&Packet::new(Message::Event { event: event.clone(), cursor: None }), &without_id);
        }
    }

    fn go_live(&mut self, head: Cursor) {
        for (packet, streams) in self.catch_up.take().into_iter().flat_map(|catch_up| catch_up.held) {
            self.write(&packet, &streams);
        }
        let mut outdated = Vec::new();
        for stream in &mut self.streams {
            stream.is_behind = false;
            if std::mem::take(&mut stream.needs_heartbeat) {
                outdated.push(stream.id);
            }
        }
        self.write(&Packet::new(Message::Heartbeat(head)), &outdated);
    }
}

fn held_size(packet: &Packet, streams: &[StreamId]) -> usize {
    packet.message.size() + BYTES_PER_RECIPIENT * streams.len()
}
