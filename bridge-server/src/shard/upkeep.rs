//! What a shard does by the clock: heartbeats, and closing the connections that hold on to too much for too long.

use std::{
    cmp::Reverse,
    time::{Duration, Instant},
};

use tabwire_protocol::cursor::Cursor;

use super::{Capacity, Connections, Priority};
use crate::{
    hub::Rules,
    model::Message,
    transport::{Packet, memory},
};

/// How long a peer has to read what is left and hang up. Hanging up first could reset away our last words.
const LINGER_SECONDS: u8 = 2;
/// How long a replay or a request waits for a reader that takes nothing.
const STALL_SECONDS: u8 = 30;
/// The same, while others need the memory: other replays, or the other streams of its HTTP/2 connection.
const SHORT_STALL_SECONDS: u8 = 3;
/// Shedding looks at every connection, and finds none to close when the memory is another shard's.
const SHED_INTERVAL: Duration = Duration::from_millis(50);

pub struct Upkeep {
    capacity: Capacity,
    seconds: u32,
    shed_at: Option<Instant>,
}

impl Upkeep {
    pub fn new(capacity: Capacity) -> Self {
        Self { capacity, seconds: 0, shed_at: None }
    }

    /// How many ticks it has had.
    pub fn seconds(&self) -> u32 {
        self.seconds
    }

    /// To be called once a second.
    pub fn tick(&mut self, connections: &mut Connections, rules: &Rules, head: Option<Cursor>, now: Instant) {
        self.seconds += 1;
        if let Some(head) = head.filter(|_| u64::from(self.seconds).is_multiple_of(rules.heartbeat_seconds)) {
            heartbeat(connections, head);
        }
        self.close_stalled(connections, rules);
        self.shed_memory(connections, rules, now);
        connections.shrink();
    }

    /// Closes the readers that are furthest behind, until the node is within `limits.buffer_bytes`. A reader that has
    /// no more than an equal share of it is never closed, so one app's readers do not pay for another's.
    pub fn shed_memory(&mut self, connections: &mut Connections, rules: &Rules, now: Instant) {
        let limit = rules.limits.buffer_bytes;
        if memory::used() <= limit || self.shed_at.is_some_and(|at| now < at + SHED_INTERVAL) {
            return;
        }
        self.shed_at = Some(now);
        let share = self.equal_share(rules);
        let behind = connections.entries.iter().filter(|(_, entry)| entry.connection.outlet.output.is_blocked());
        let sizes = behind.map(|(slot, entry)| (Reverse(entry.connection.backlog_bytes()), slot));
        let mut largest: Vec<_> = sizes.filter(|(Reverse(bytes), _)| *bytes > share).collect();
        largest.sort_unstable();
        for (_, slot) in largest {
            if memory::used() <= limit / 8 * 7 {
                break;
            }
            connections.close_slow_reader(slot);
        }
    }

    fn equal_share(&self, rules: &Rules) -> usize {
        rules.limits.buffer_bytes / 2 / self.capacity.open().max(1)
    }

    fn close_stalled(&self, connections: &mut Connections, rules: &Rules) {
        let is_short = memory::used() > rules.replay_bytes();
        let share = self.equal_share(rules);
        let mut lingering = Vec::new();
        let mut stalled = Vec::new();
        for (slot, entry) in &mut connections.entries {
            let connection = &mut entry.connection;
            let seconds = connection.outlet.output.count_second();
            if !connection.outlet.output.is_open() {
                lingering.extend((seconds > LINGER_SECONDS).then_some(slot));
                continue;
            }
            let is_awaited = connection.is_catching_up() || entry.wire.has_waiters();
            let is_in_the_way = is_short && connection.backlog_bytes() > share;
            let has_stopped = seconds > SHORT_STALL_SECONDS;
            let is_over_budget = connection.report_unread(has_stopped) > rules.limits.backlog_bytes;
            if (is_awaited && seconds > STALL_SECONDS) || (has_stopped && (is_in_the_way || is_over_budget)) {
                connection.report_unread(false);
                stalled.push(slot);
            }
        }
        lingering.into_iter().for_each(|slot| connections.close(slot));
        stalled.into_iter().for_each(|slot| connections.close_slow_reader(slot));
    }
}

fn heartbeat(connections: &mut Connections, head: Cursor) {
    let heartbeat = Packet::new(Message::Heartbeat(head.into()));
    for (slot, entry) in &mut connections.entries {
        entry.connection.heartbeat(&heartbeat);
        connections.schedule.add(slot, &mut entry.priority, Priority::Bulk);
    }
}
