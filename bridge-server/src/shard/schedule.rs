//! The order in which a shard writes its connections. It reads no clock.
//!
//! A write costs the kernel about the same for one event as for fifty, so the way to go fast is to write seldom. The
//! subscribers of a channel that is in a burst are written in rounds, with a rest after each in which events pile up.
//! No other connection waits for that rest.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use super::Slot;

/// Other tasks, publishes among them, get a turn after this many writes.
pub const STRIDE: usize = 32;
/// As many as one commit can have events, or publishes to single users would outrun their deliveries.
const PROMPT_STRIDE: usize = 256;
/// For up to two shards. A rest of 8 ms saves a fifth of the cost, and doubles the p99. More shards have shorter rounds,
/// and rest longer in proportion.
const MAX_REST: Duration = Duration::from_millis(3);
/// A channel is in a burst if its next event comes this soon after a write.
pub const BURST_GAP: Duration = Duration::from_millis(30);
/// The timer cannot wait for less.
const MIN_REST: Duration = Duration::from_millis(1);

/// From the most urgent to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// One of a few connections that have something new.
    Prompt,
    /// It is catching up, a page at a time.
    Replay,
    /// One of many.
    Bulk,
    /// One of many, and written only a moment ago.
    Burst,
}

#[derive(Debug, PartialEq)]
pub enum Next {
    Now,
    At(Instant),
    Idle,
}

pub struct Schedule {
    prompt: VecDeque<Slot>,
    replay: VecDeque<Slot>,
    bulk: VecDeque<Slot>,
    burst: Vec<Slot>,
    /// How many of the first in `bulk` are to be written before this round is over.
    round_left: usize,
    round_cost: Duration,
    rest_until: Option<Instant>,
    /// A rest lasts this many times the cost of the round before it.
    rest_factor: u32,
    max_rest: Duration,
    is_congested: bool,
}

impl Schedule {
    /// Writes take a quarter of one core in a burst, however many shards share the work, until rests are at their longest.
    pub fn new(shards: usize) -> Self {
        Self {
            prompt: VecDeque::new(),
            replay: VecDeque::new(),
            bulk: VecDeque::new(),
            burst: Vec::new(),
            round_left: 0,
            round_cost: Duration::ZERO,
            rest_until: None,
            rest_factor: 4 * shards as u32 - 1,
            max_rest: MAX_REST * shards.div_ceil(2) as u32,
            is_congested: false,
        }
    }

    /// `current` is the connection's own note of the list that it is on.
    pub fn add(&mut self, slot: Slot, current: &mut Option<Priority>, priority: Priority) {
        if current.is_some_and(|current| current <= priority) {
            return;
        }
        *current = Some(priority);
        match priority {
            Priority::Prompt => self.prompt.push_back(slot),
            Priority::Replay => self.replay.push_back(slot),
            Priority::Bulk => self.bulk.push_back(slot),
            Priority::Burst => self.burst.push(slot),
        }
    }

    /// A queue is long although its socket would take more. There is no rest until everything has been written.
    pub fn report_congestion(&mut self) {
        self.is_congested = true;
    }

    pub fn is_congested(&self) -> bool {
        self.is_congested
    }

    /// The connections to write now. One that was moved to a more urgent list is given from both.
    pub fn stride(&mut self, now: Instant) -> Vec<Slot> {
        let is_resting = !self.is_congested && self.rest_until.is_some_and(|until| now < until);
        if self.round_left == 0 && !self.burst.is_empty() && !is_resting {
            self.bulk.extend(self.burst.drain(..));
            self.round_left = self.bulk.len();
            self.round_cost = Duration::ZERO;
        }
        let prompt = self.prompt.drain(..PROMPT_STRIDE.min(self.prompt.len()));
        prompt.chain(self.bulk.drain(..STRIDE.min(self.bulk.len()))).collect()
    }

    /// A replay's write may be a hundred times the size of another, so the caller takes these one by one.
    pub fn next_replay(&mut self) -> Option<Slot> {
        self.replay.pop_front()
    }

    /// Takes the times between which the last stride was written, and says when the next is due.
    pub fn finish_stride(&mut self, started: Instant, now: Instant) -> Next {
        if self.round_left > 0 {
            self.round_left = self.round_left.saturating_sub(STRIDE);
            self.round_cost += now - started;
            let rest = (self.round_cost * self.rest_factor).min(self.max_rest);
            self.rest_until = (rest >= MIN_REST).then(|| now + rest);
        }
        if !self.prompt.is_empty() || !self.replay.is_empty() || !self.bulk.is_empty() {
            return Next::Now;
        }
        if self.burst.is_empty() {
            self.is_congested = false;
            return Next::Idle;
        }
        self.rest_until.filter(|_| !self.is_congested).map_or(Next::Now, Next::At)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// A schedule that has just spent 2 ms on a round, and has the same connection waiting for the next.
    fn resting(start: Instant) -> Schedule {
        let mut schedule = Schedule::new(1);
        schedule.add(1, &mut None, Priority::Burst);
        assert_eq!(schedule.stride(start), [1]);
        schedule.add(1, &mut None, Priority::Burst);
        assert_eq!(schedule.finish_stride(start, start + 2 * MS), Next::At(start + 5 * MS));
        schedule
    }

    #[test]
    fn only_the_burst_waits_for_the_rest() {
        let start = Instant::now();
        let mut schedule = resting(start);
        schedule.add(2, &mut None, Priority::Bulk);
        schedule.add(3, &mut None, Priority::Prompt);
        assert_eq!(schedule.stride(start + 3 * MS), [3, 2]);
        assert_eq!(schedule.finish_stride(start + 3 * MS, start + 4 * MS), Next::At(start + 5 * MS));
        assert_eq!(schedule.stride(start + 5 * MS), [1]);
    }

    #[test]
    fn congestion_ends_the_rest_and_lasts_until_everything_is_written() {
        let start = Instant::now();
        let mut schedule = resting(start);
        schedule.report_congestion();
        assert_eq!(schedule.stride(start + 3 * MS), [1]);
        assert!(schedule.is_congested());
        assert_eq!(schedule.finish_stride(start + 3 * MS, start + 4 * MS), Next::Idle);
        assert!(!schedule.is_congested());
    }

    #[test]
    fn replays_wait_apart_and_keep_the_shard_awake() {
        let now = Instant::now();
        let mut schedule = Schedule::new(1);
        schedule.add(1, &mut None, Priority::Replay);
        schedule.add(2, &mut None, Priority::Bulk);
        assert_eq!(schedule.stride(now), [2]);
        assert_eq!(schedule.finish_stride(now, now), Next::Now);
        assert_eq!(schedule.next_replay(), Some(1));
        assert_eq!(schedule.finish_stride(now, now), Next::Idle);
    }

    #[test]
    fn a_prompt_connection_overtakes_a_crowd() {
        let mut schedule = Schedule::new(1);
        for slot in 0..1000 {
            schedule.add(slot, &mut None, Priority::Bulk);
        }
        schedule.add(1000, &mut None, Priority::Prompt);
        assert_eq!(schedule.stride(Instant::now())[0], 1000);
    }
}
