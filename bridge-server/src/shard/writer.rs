//! Writes a few of a shard's sockets at a time, and moves their replays on.

use std::time::Instant;

use tabwire_protocol::cursor::Cursor;

use super::{
    Connections, Errand, Slot, Task,
    schedule::{Next, Priority, STRIDE},
};
use crate::hub::Rules;

/// A turn writes no further replay after this many bytes, so that a storm leaves gaps for other apps.
const REPLAY_BYTES: usize = 64 << 10;

struct Writer<'a> {
    connections: &'a mut Connections,
    rules: &'a Rules,
    head: Option<Cursor>,
}

/// Says when to call it again.
pub fn write_some(
    connections: &mut Connections,
    rules: &Rules,
    head: Option<Cursor>,
    clock: impl Fn() -> Instant,
) -> Next {
    let mut writer = Writer { connections, rules, head };
    writer.schedule_ready_sockets();
    writer.write_replays(clock());
    let started = clock();
    for slot in writer.connections.schedule.stride(started) {
        writer.write(slot, started);
    }
    connections.schedule.finish_stride(started, clock())
}

impl Writer<'_> {
    fn schedule_ready_sockets(&mut self) {
        for slot in self.connections.wakeups.take() {
            let Some(entry) = self.connections.entries.get_mut(slot) else { continue };
            entry.wire.mark_ready();
            let priority = if entry.connection.is_catching_up() { Priority::Replay } else { Priority::Bulk };
            self.connections.flush(slot, priority);
        }
    }

    fn write_replays(&mut self, now: Instant) {
        let mut bytes = 0;
        for _ in 0..STRIDE {
            let Some(slot) = self.connections.schedule.next_replay() else { return };
            let entry = self.connections.entries.get(slot);
            bytes += entry.map_or(0, |entry| entry.connection.outlet.output.queued_bytes());
            self.write(slot, now);
            if bytes >= REPLAY_BYTES {
                return;
            }
        }
    }

    fn write(&mut self, slot: Slot, now: Instant) {
        let Some(entry) = self.connections.entries.get_mut(slot).filter(|entry| entry.priority.is_some()) else {
            return;
        };
        entry.priority = None;
        self.connections.counts += entry.connection.outlet.take_counts();
        let output = &mut entry.connection.outlet.output;
        if entry.wire.flush(output, now).is_err() {
            return self.connections.close(slot);
        }
        if output.queued_bytes() > self.rules.limits.backlog_bytes {
            return self.connections.close_slow_reader(slot);
        }
        self.advance_replay(slot);
        self.connections.entries[slot].wire.wake_waiters();
    }

    /// A replay goes at its reader's pace: the next page is fetched when the last has nearly gone.
    fn advance_replay(&mut self, slot: Slot) {
        let entry = &mut self.connections.entries[slot];
        let page_bytes = self.rules.page_bytes();
        let has_room = entry.connection.outlet.output.queued_bytes() <= page_bytes / 2;
        let is_due = has_room && entry.connection.can_replay() && !entry.is_fetching;
        let Some(head) = self.head.filter(|_| is_due) else { return };
        match entry.connection.next_step(page_bytes, head) {
            Some(step) => {
                entry.is_fetching = true;
                let task = Task::Fetch { epoch: head.epoch, step };
                self.connections.errands.push(Errand { slot, serial: entry.serial, task });
            }
            None => self.connections.flush(slot, Priority::Bulk),
        }
    }
}
