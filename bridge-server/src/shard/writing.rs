//! One turn of a shard's task: apply what is new, write a few sockets, and move their replays on.

use std::{mem, sync::Arc, time::Instant};

use super::{
    Locked, Priority, Shard, Slot,
    schedule::{Next, STRIDE},
};
use crate::{
    hub::{SharedPage, Step},
    refusal::Result,
};

/// A turn writes no further replay after this many bytes, so that a storm leaves gaps for other apps.
const REPLAY_BYTES: usize = 64 << 10;

/// Something that a connection needs from the history. It has one at a time.
pub struct Fetch {
    pub slot: Slot,
    pub serial: u64,
    pub epoch: u32,
    pub step: Step,
}

impl Locked<'_> {
    /// Takes the answer to a [`Fetch`].
    pub(super) fn finish_fetch(&mut self, step: &Step, fetched: Result<Arc<SharedPage>>) {
        self.priority = Priority::Replay;
        self.entry().is_fetching = false;
        match fetched {
            Ok(page) => self.connection().take_page(step, &page),
            Err(_) => self.shard.send_away(self.slot),
        }
    }
}

impl Shard {
    /// It takes the clock, and not the time, because it measures how long its writes take.
    pub(super) fn turn(&mut self, clock: impl Fn() -> Instant) -> Next {
        self.apply_updates(self.inbox.take(), clock());
        for slot in self.wakeups.take() {
            if let Some(entry) = self.entries.get_mut(slot) {
                entry.wire.mark_ready();
                let priority = if entry.connection.is_catching_up() { Priority::Replay } else { Priority::Bulk };
                self.schedule.add(slot, &mut entry.priority, priority);
            }
        }
        self.write_replays(clock());
        let started = clock();
        for slot in self.schedule.stride(started) {
            self.write(slot, started);
        }
        let next = self.schedule.finish_stride(started, clock());
        self.shed_memory(started);
        self.inbox.set_congested(self.schedule.is_congested());
        self.report_counts();
        next
    }

    /// Has a connection written, at the latest when its priority says.
    pub(super) fn flush(&mut self, slot: Slot, priority: Priority) {
        self.schedule.add(slot, &mut self.entries[slot].priority, priority);
    }

    fn write_replays(&mut self, now: Instant) {
        let mut bytes = 0;
        for _ in 0..STRIDE {
            let Some(slot) = self.schedule.next_replay() else { return };
            bytes += self.entries.get(slot).map_or(0, |entry| entry.connection.output.queued_bytes());
            self.write(slot, now);
            if bytes >= REPLAY_BYTES {
                return;
            }
        }
    }

    fn write(&mut self, slot: Slot, now: Instant) {
        let Some(entry) = self.entries.get_mut(slot).filter(|entry| entry.priority.is_some()) else { return };
        entry.priority = None;
        self.counts += entry.connection.take_counts();
        let output = &mut entry.connection.output;
        if entry.wire.flush(output, now).is_err() {
            return self.close(slot);
        }
        if output.queued_bytes() > self.rules.limits.backlog_bytes {
            return self.close_slow_reader(slot);
        }
        self.advance_replay(slot);
        self.entries[slot].wire.wake_waiters();
    }

    /// A replay goes at its reader's pace: the next page is fetched when the last has nearly gone.
    fn advance_replay(&mut self, slot: Slot) {
        let entry = &mut self.entries[slot];
        let page_bytes = self.rules.page_bytes();
        let is_ready = entry.connection.can_replay() && entry.connection.output.queued_bytes() <= page_bytes / 2;
        let Some(head) = self.head.filter(|_| is_ready && !entry.is_fetching) else { return };
        match entry.connection.next_step(page_bytes, head) {
            Some(step) => {
                entry.is_fetching = true;
                self.fetches.push(Fetch { slot, serial: entry.serial, epoch: head.epoch, step });
            }
            None => self.flush(slot, Priority::Bulk),
        }
    }

    fn report_counts(&mut self) {
        let counts = mem::take(&mut self.counts);
        if counts.events > 0 || counts.gaps > 0 {
            self.context.metrics.deliveries.inc_by(counts.events.into());
            self.context.metrics.gaps.inc_by(counts.gaps.into());
        }
    }
}
