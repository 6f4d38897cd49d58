//! Gives the hub's updates to the connections that they concern.

use std::{mem, sync::Arc, time::Instant};

use tabwire_protocol::{channel::ChannelName, cursor::Cursor};

use super::{
    Connections, DIRECT,
    schedule::{BURST_GAP, Priority, STRIDE},
};
use crate::{
    connection::Stream,
    hub::{Rules, Update},
    model::{Event, Message, UserId, code},
    transport::{Batch, Packet},
};

const BATCH_BYTES: usize = 64 << 10;

pub struct FanOut<'a> {
    pub connections: &'a mut Connections,
    pub head: &'a mut Option<Cursor>,
    pub rules: &'a Rules,
    pub now: Instant,
}

/// Events in a row that go to the same streams.
#[derive(Default)]
struct Run {
    packets: Vec<Arc<Packet>>,
    bytes: usize,
    last_seq: Option<u64>,
}

impl Run {
    fn can_take(&self, packet: &Packet) -> bool {
        let is_for_all = |packet: &Packet| {
            matches!(packet.message, Message::Event { event: Event { except: None, .. }, id: Some(_) })
        };
        self.packets.first().is_none_or(|first| {
            let is_alike = is_for_all(first) && is_for_all(packet);
            is_alike && first.message.channel() == packet.message.channel() && self.bytes < BATCH_BYTES
        })
    }
}

impl FanOut<'_> {
    pub fn apply(mut self, updates: Vec<Update>) {
        let mut run = Run::default();
        for update in updates {
            if !matches!(&update, Update::Channel(packet, _) if run.can_take(packet)) {
                self.broadcast(mem::take(&mut run));
            }
            match update {
                Update::Channel(packet, seq) => {
                    run.bytes += packet.message.size();
                    run.packets.push(packet);
                    run.last_seq = seq;
                }
                Update::Watchers(user, packet) => self.deliver(Some(&user), &Batch::new(vec![packet])),
                Update::Terminate { user, with_members } => self.terminate(&user, with_members),
                Update::Reauthorize(channels) => self.reauthorize(&channels),
                Update::Reset(head) => self.reset(head),
            }
        }
        self.broadcast(run);
    }

    fn broadcast(&mut self, run: Run) {
        let Some(first) = run.packets.first().cloned() else { return };
        if let (Some(head), Some(seq)) = (self.head.as_mut(), run.last_seq) {
            head.seq = seq;
        }
        let batch = Batch::new(run.packets);
        self.deliver(None, &batch);
        let Message::Event { event, .. } = &first.message else { return };
        let Connections { entries, audiences, schedule, .. } = &mut *self.connections;
        for (slot, _) in audiences.taps.iter().filter(|(_, prefix)| event.channel.starts_with(prefix)) {
            let entry = &mut entries[*slot];
            entry.connection.deliver(&batch, &[DIRECT]);
            schedule.add(*slot, &mut entry.priority, Priority::Prompt);
        }
    }

    /// Gives a batch to those who watch a user or, with no user, to the subscribers of its channel.
    fn deliver(&mut self, watched: Option<&UserId>, batch: &Batch) {
        let Connections { entries, audiences, schedule, .. } = &mut *self.connections;
        let audience = match watched {
            Some(user) => audiences.watchers.audience(user),
            None => batch.packets()[0].message.channel().and_then(|channel| audiences.channels.audience(channel)),
        };
        let (Some(audience), Some(head)) = (audience, *self.head) else { return };
        let backlog = self.rules.limits.backlog_bytes;
        let mut too_slow = Vec::new();
        for (slot, streams) in audience {
            let entry = &mut entries[*slot];
            entry.connection.deliver(batch, streams);
            if !entry.connection.limit_held(backlog, head.seq) {
                too_slow.push(*slot);
            }
            let output = &entry.connection.outlet.output;
            if output.is_blocked() && output.queued_bytes() <= backlog {
                // Its socket will say when it can take more.
                continue;
            }
            if !output.is_blocked() && output.queued_bytes() > self.rules.long_queue() {
                schedule.report_congestion();
            }
            let priority = if audience.len() <= STRIDE {
                Priority::Prompt
            } else if entry.priority.is_some() || entry.wire.was_written_within(BURST_GAP, self.now) {
                Priority::Burst
            } else {
                Priority::Bulk
            };
            schedule.add(*slot, &mut entry.priority, priority);
        }
        for slot in too_slow {
            self.connections.close_slow_reader(slot);
        }
    }

    fn terminate(&mut self, user: &str, with_members: bool) {
        let is_theirs = |stream: &&Stream| stream.is_signed_in_as(user) || (with_members && stream.is_member_as(user));
        let mut ending = Vec::new();
        for (slot, entry) in &self.connections.entries {
            let streams = entry.connection.outlet.streams().iter().filter(is_theirs);
            ending.extend(streams.map(|stream| (slot, stream.id)));
        }
        for (slot, id) in ending {
            self.connections.refuse_stream(slot, id, code::UNAUTHORIZED, "the app ended this user's connections");
        }
    }

    fn reauthorize(&mut self, channels: &[ChannelName]) {
        let Some(head) = *self.head else { return };
        for channel in channels {
            let audience = self.connections.audiences.channels.audience(channel).cloned();
            for (slot, streams) in audience.into_iter().flatten() {
                streams.into_iter().for_each(|id| self.connections.reauthorize(slot, id, head, None));
            }
        }
    }

    /// This node has not seen some records. In the same epoch the history has their events, and in a new one nobody has.
    fn reset(&mut self, head: Cursor) {
        let Some(old) = self.head.replace(head).filter(|old| *old != head) else { return };
        let Connections { entries, schedule, .. } = &mut *self.connections;
        for (slot, entry) in entries {
            if old.epoch == head.epoch {
                entry.connection.plan_missed(old, head);
            } else {
                entry.connection.lose_history(head);
            }
            schedule.add(slot, &mut entry.priority, Priority::Bulk);
        }
    }
}
