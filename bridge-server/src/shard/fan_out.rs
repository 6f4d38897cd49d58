//! Gives the hub's updates to the connections that they concern.

use std::{mem, sync::Arc, time::Instant};

use tabwire_protocol::cursor::Cursor;

use super::{
    Priority, Shard,
    schedule::{BURST_GAP, STRIDE},
    streams::DIRECT,
};
use crate::{
    hub::Update,
    model::{Event, Message, UserId},
    transport::{Batch, Packet},
};

const BATCH_BYTES: usize = 64 << 10;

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
            matches!(packet.message, Message::Event { event: Event { except: None, .. }, cursor: Some(_) })
        };
        self.packets.first().is_none_or(|first| {
            let is_alike = is_for_all(first) && is_for_all(packet);
            is_alike && first.message.channel() == packet.message.channel() && self.bytes < BATCH_BYTES
        })
    }
}

impl Shard {
    pub(super) fn apply_updates(&mut self, updates: Vec<Update>, now: Instant) {
        let mut run = Run::default();
        for update in updates {
            if !matches!(&update, Update::Channel(packet, _) if run.can_take(packet)) {
                self.broadcast(mem::take(&mut run), now);
            }
            match update {
                Update::Channel(packet, seq) => {
                    run.bytes += packet.message.size();
                    run.packets.push(packet);
                    run.last_seq = seq;
                }
                Update::Watchers(user, packet) => self.deliver(Some(&user), &Batch::new(vec![packet]), now),
                Update::Terminate { user, with_members } => self.terminate(&user, with_members),
                Update::Reset(head) => self.reset(head),
            }
        }
        self.broadcast(run, now);
    }

    fn broadcast(&mut self, run: Run, now: Instant) {
        let Some(first) = run.packets.first().cloned() else { return };
        if let (Some(head), Some(seq)) = (&mut self.head, run.last_seq) {
            head.seq = seq;
        }
        let batch = Batch::new(run.packets);
        self.deliver(None, &batch, now);
        let Message::Event { event, .. } = &first.message else { return };
        for (slot, _) in self.taps.iter().filter(|(_, prefix)| event.channel.starts_with(prefix)) {
            let entry = &mut self.entries[*slot];
            entry.connection.deliver(&batch, &[DIRECT]);
            self.schedule.add(*slot, &mut entry.priority, Priority::Prompt);
        }
    }

    /// Gives a batch to those who watch a user or, with no user, to the subscribers of its channel.
    fn deliver(&mut self, watched: Option<&UserId>, batch: &Batch, now: Instant) {
        let audience = match watched {
            Some(user) => self.watchers.audience(user),
            None => batch.packets()[0].message.channel().and_then(|channel| self.channels.audience(channel)),
        };
        let (Some(audience), Some(head)) = (audience, self.head) else { return };
        let backlog = self.rules.limits.backlog_bytes;
        let mut too_slow = Vec::new();
        for (slot, streams) in audience {
            let entry = &mut self.entries[*slot];
            entry.connection.deliver(batch, streams);
            if !entry.connection.limit_held(backlog, head.seq) {
                too_slow.push(*slot);
            }
            let output = &entry.connection.output;
            if output.is_blocked() && output.queued_bytes() <= backlog {
                // Its socket will say when it can take more.
                continue;
            }
            if !output.is_blocked() && output.queued_bytes() > self.rules.long_queue() {
                self.schedule.report_congestion();
            }
            let priority = if audience.len() <= STRIDE {
                Priority::Prompt
            } else if entry.priority.is_some() || entry.wire.was_written_within(BURST_GAP, now) {
                Priority::Burst
            } else {
                Priority::Bulk
            };
            self.schedule.add(*slot, &mut entry.priority, priority);
        }
        for slot in too_slow {
            self.close_slow_reader(slot);
        }
    }

    /// This node has not seen some records. In the same epoch the history has their events, and in a new one nobody has.
    fn reset(&mut self, head: Cursor) {
        let Some(old) = self.head.replace(head).filter(|old| *old != head) else { return };
        for (slot, entry) in &mut self.entries {
            if old.epoch == head.epoch {
                entry.connection.plan_missed(old.seq, head.seq);
            } else {
                entry.connection.lose_history(head);
            }
            self.schedule.add(slot, &mut entry.priority, Priority::Bulk);
        }
    }
}
