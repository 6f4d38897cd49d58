//! The newest part of the history, in memory, as the same packets that went out live.
//!
//! It answers only when it has every event of a range. It keeps nothing that retention may have dropped, so storage
//! alone decides what is a gap.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap, VecDeque},
    sync::Arc,
};

use tabwire_protocol::channel::ChannelName;

use super::Rules;
use crate::{
    log::Range,
    transport::{Packet, memory},
};

/// Enough for the streams of a cut network or a restarted proxy, which come back within seconds.
const MAX_SECONDS: u32 = 120;
const MAX_BYTES: u64 = 8 << 20;
/// About what each record and each channel costs beside the events' own bytes. For small events that is most of it.
const OVERHEAD: u64 = 256;

/// A page of the history whose events any number of connections can queue.
#[derive(Default)]
pub struct SharedPage {
    /// The channels that may have lost an event after the page's start, each with the last seq that it lost.
    pub gaps: Vec<(ChannelName, u64)>,
    pub events: Vec<(u64, Arc<Packet>)>,
    /// The page has every retained event up to this seq.
    pub through: u64,
}

#[derive(Default)]
pub struct Recent {
    /// Nothing is known of this seq, or of those before it.
    forgotten: u64,
    seconds: u32,
    bytes: u64,
    /// Oldest first.
    records: VecDeque<Kept>,
    channels: HashMap<ChannelName, Channel>,
}

struct Kept {
    seq: u64,
    channel: ChannelName,
    size: u32,
    second: u32,
}

#[derive(Default)]
struct Channel {
    events: VecDeque<(u64, Arc<Packet>)>,
    /// It has every event after this seq.
    complete_after: u64,
    last: u64,
}

impl Recent {
    pub fn starting_after(seq: u64) -> Self {
        Self { forgotten: seq, ..Self::default() }
    }

    /// Takes a stored event or gap.
    pub fn push(&mut self, seq: u64, name: ChannelName, packet: &Arc<Packet>, rules: &Rules) {
        let size = packet.message.size() as u32;
        self.records.push_back(Kept { seq, channel: name.clone(), size, second: self.seconds });
        self.bytes += u64::from(size);
        let channel = self.channels.entry(name).or_default();
        channel.last = seq;
        if packet.message.is_stored_event() {
            channel.events.push_back((seq, packet.clone()));
        } else {
            channel.complete_after = seq;
        }
        let surplus = channel.events.len().saturating_sub(rules.retention.events as usize);
        for (dropped, _) in channel.events.drain(..surplus) {
            channel.complete_after = channel.complete_after.max(dropped);
        }

        // When the node is short of memory, a new event only takes the place of old ones.
        if memory::used() > rules.limits.buffer_bytes / 4 {
            self.keep_at_most(self.bytes - u64::from(size));
        }
        self.keep_at_most(rules.retention.bytes);
        while self.bytes + OVERHEAD * (self.records.len() + self.channels.len()) as u64 > MAX_BYTES {
            self.forget_oldest();
        }
    }

    /// To be called once a second.
    pub fn tick(&mut self, rules: &Rules) {
        self.seconds += 1;
        // Its packets grow as replays encode them in more formats, and must not keep other replays waiting.
        if memory::used() > rules.replay_bytes() {
            self.keep_at_most(self.bytes / 2);
        }
        let lifetime = rules.retention.seconds.min(MAX_SECONDS);
        while self.records.front().is_some_and(|oldest| self.seconds - oldest.second >= lifetime) {
            self.forget_oldest();
        }
        if self.records.len() < self.records.capacity() / 4 {
            self.records.shrink_to_fit();
            self.channels.shrink_to_fit();
        }
    }

    pub fn read(&self, range: &Range) -> Option<SharedPage> {
        let channels: Vec<&Channel> = range.channels.iter().filter_map(|name| self.channels.get(name)).collect();
        if range.after < self.forgotten || channels.iter().any(|channel| range.after < channel.complete_after) {
            return None;
        }
        let place = |index: usize, at: usize| {
            let (seq, _) = channels[index].events.get(at).filter(|(seq, _)| *seq <= range.until)?;
            Some(Reverse((*seq, index, at)))
        };
        let first = |index: usize| place(index, channels[index].events.partition_point(|(seq, _)| *seq <= range.after));
        let mut next: BinaryHeap<_> = (0..channels.len()).filter_map(first).collect();
        let mut page = SharedPage { through: range.until, ..SharedPage::default() };
        let mut bytes = 0;
        while let Some(Reverse((seq, index, at))) = next.pop() {
            let (_, packet) = &channels[index].events[at];
            page.events.push((seq, packet.clone()));
            bytes += packet.message.size();
            if bytes >= range.bytes {
                page.through = seq;
                break;
            }
            next.extend(place(index, at + 1));
        }
        Some(page)
    }

    fn keep_at_most(&mut self, bytes: u64) {
        while self.bytes > bytes {
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        let Some(Kept { seq, channel: name, size, .. }) = self.records.pop_front() else { return };
        self.forgotten = seq;
        self.bytes -= u64::from(size);
        let channel = self.channels.get_mut(&name).expect("a channel stays while it has records");
        if channel.last == seq {
            self.channels.remove(&name);
            return;
        }
        channel.events.pop_front_if(|(first, _)| *first == seq);
        if channel.events.len() < channel.events.capacity() / 4 {
            channel.events.shrink_to(2 * channel.events.len());
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
    use tabwire_protocol::cursor::Cursor;

    use super::*;
    use crate::model::{Event, Message};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn it_answers_with_every_event_of_a_range_or_not_at_all(steps in vec((0..12u8, "[abc]"), 1..60)) {
            let mut rules = Rules::default();
            rules.retention.events = 4;
            rules.retention.seconds = 3;
            rules.retention.bytes = 1000;
            let wanted: Vec<ChannelName> = vec!["a".parse().unwrap(), "b".parse().unwrap()];
            let mut recent = Recent::default();
            // The seqs of the wanted channels' events, and of their last gap.
            let mut events = Vec::new();
            let mut gap = 0;
            let until = steps.len() as u64;
            for (seq, (step, name)) in (1..).zip(steps) {
                let channel: ChannelName = name.parse().unwrap();
                if step == 0 {
                    recent.tick(&rules);
                }
                let message = if step == 1 {
                    gap = if wanted.contains(&channel) { seq } else { gap };
                    Message::Gap(vec![channel.clone()])
                } else {
                    events.extend(wanted.contains(&channel).then_some(seq));
                    Message::Event { event: Event::new(channel.clone(), "e", ""), id: Some(Cursor { epoch: 1, seq }.into()) }
                };
                recent.push(seq, channel, &Packet::new(message), &rules);
            }
            for after in 0..until {
                let Some(page) = recent.read(&Range { channels: wanted.clone(), after, until, bytes: 200 }) else {
                    prop_assert!(after < until - 1 || gap == until, "the newest event is always kept");
                    continue;
                };
                let expected = events.iter().filter(|seq| (after + 1..=page.through).contains(seq));
                prop_assert!(after >= gap && page.through > after);
                prop_assert!(page.events.iter().map(|(seq, _)| seq).eq(expected));
            }
        }
    }
}
