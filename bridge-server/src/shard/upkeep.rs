//! What a shard does by the clock: heartbeats, and closing the connections that hold on to too much for too long.

use std::{
    cmp::Reverse,
    time::{Duration, Instant},
};

use super::{Entry, Priority, Shard};
use crate::{
    model::Message,
    transport::{Packet, memory},
};

/// How long a peer has to read what is left and hang up. Hanging up first could reset away our last words.
const LINGER_SECONDS: u8 = 2;
/// How long a replay or a request waits for a reader that takes nothing.
const STALL_SECONDS: u8 = 30;
/// The same, while other replays are waiting for memory.
const SHORT_STALL_SECONDS: u8 = 3;
/// Shedding looks at every connection, and finds none to close when the memory is another shard's.
const SHED_INTERVAL: Duration = Duration::from_millis(50);

impl Shard {
    /// To be called once a second.
    pub(super) fn tick(&mut self, now: Instant) {
        self.apply_updates(self.inbox.take(), now);
        self.seconds += 1;
        if u64::from(self.seconds).is_multiple_of(self.rules.heartbeat_seconds) {
            self.heartbeat();
        }
        self.close_stalled();
        self.shed_memory(now);
        self.channels.shrink();
        self.watchers.shrink();
        if self.entries.len() < self.entries.capacity() / 4 {
            self.entries.shrink_to_fit();
        }
        if !self.entries.is_empty() || self.counts.events > 0 {
            self.inbox.has_work.notify_one();
        }
    }

    /// Closes the readers that are furthest behind, until the node is within `limits.buffer_bytes`. A reader that has
    /// no more than an equal share of it is never closed, so one app's readers do not pay for another's.
    pub(super) fn shed_memory(&mut self, now: Instant) {
        let limit = self.rules.limits.buffer_bytes;
        if memory::used() <= limit || self.shed_at.is_some_and(|at| now < at + SHED_INTERVAL) {
            return;
        }
        self.shed_at = Some(now);
        let share = self.equal_share();
        let behind = self.entries.iter().filter(|(_, entry)| entry.connection.output.is_blocked());
        let sizes = behind.map(|(slot, entry)| (Reverse(entry.connection.backlog_bytes()), slot));
        let mut largest: Vec<_> = sizes.filter(|(Reverse(bytes), _)| *bytes > share).collect();
        largest.sort_unstable();
        for (_, slot) in largest {
            if memory::used() <= limit / 8 * 7 {
                break;
            }
            self.close_slow_reader(slot);
        }
    }

    fn equal_share(&self) -> usize {
        self.rules.limits.buffer_bytes / 2 / self.context.capacity.open().max(1)
    }

    fn heartbeat(&mut self) {
        let Some(head) = self.head else { return };
        let heartbeat = Packet::new(Message::Heartbeat(head));
        for (slot, entry) in &mut self.entries {
            entry.connection.heartbeat(&heartbeat);
            self.schedule.add(slot, &mut entry.priority, Priority::Bulk);
        }
    }

    fn close_stalled(&mut self) {
        let is_short = memory::used() > self.rules.replay_bytes();
        let share = self.equal_share();
        let is_stalled = |entry: &Entry, seconds: u8| {
            let is_awaited = entry.connection.is_catching_up() || entry.wire.has_waiters();
            let is_in_the_way = is_short && entry.connection.backlog_bytes() > share;
            (is_awaited && seconds > STALL_SECONDS) || (is_in_the_way && seconds > SHORT_STALL_SECONDS)
        };
        let mut lingering = Vec::new();
        let mut stalled = Vec::new();
        for (slot, entry) in &mut self.entries {
            let seconds = entry.connection.output.count_second();
            if !entry.connection.output.is_open() {
                lingering.extend((seconds > LINGER_SECONDS).then_some(slot));
            } else if is_stalled(entry, seconds) {
                stalled.push(slot);
            }
        }
        lingering.into_iter().for_each(|slot| self.close(slot));
        stalled.into_iter().for_each(|slot| self.close_slow_reader(slot));
    }
}
