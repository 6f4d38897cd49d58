//! Remembers which channels have been reauthorised, and when. A signature never expires, so a stream that is older
//! than that could otherwise join with one that it had been keeping.

use std::{collections::HashMap, mem};

use tabwire_protocol::channel::ChannelName;

/// It remembers between one and two times this many channels.
const CHANNELS: usize = 50_000;

/// How many reauthorisations this node had seen at some moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation(u64);

#[derive(Default)]
pub struct Revocations {
    generation: Generation,
    /// Each channel's latest, with the second in which it came.
    newer: HashMap<ChannelName, (Generation, u64)>,
    older: HashMap<ChannelName, (Generation, u64)>,
    /// Any channel may have had one up to here.
    forgotten: Generation,
}

impl Revocations {
    pub fn generation(&self) -> Generation {
        self.generation
    }

    pub fn add(&mut self, channels: &[ChannelName], second: u64) {
        if self.newer.len() >= CHANNELS {
            let dropped = mem::replace(&mut self.older, mem::take(&mut self.newer));
            self.forgotten = dropped.into_values().map(|(generation, _)| generation).max().unwrap_or_default();
        }
        self.generation.0 += 1;
        self.newer.extend(channels.iter().map(|channel| (channel.clone(), (self.generation, second))));
    }

    /// Whether a signature that is as old as `generation` no longer counts for the channel.
    pub fn outdates(&self, generation: Generation, channel: &ChannelName) -> bool {
        !channel.is_public() && generation < self.latest(channel).map_or(self.forgotten, |(latest, _)| latest)
    }

    pub fn latest_second(&self, channel: &ChannelName) -> Option<u64> {
        self.latest(channel).map(|(_, second)| second)
    }

    fn latest(&self, channel: &ChannelName) -> Option<(Generation, u64)> {
        self.newer.get(channel).or_else(|| self.older.get(channel)).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_forgotten_outdates_more_and_never_less() {
        let channel = |number: usize| format!("private-{number}").parse::<ChannelName>().unwrap();
        let mut revocations = Revocations::default();
        let before = revocations.generation();
        revocations.add(&[channel(0)], 0);
        assert!(revocations.outdates(before, &channel(0)) && !revocations.outdates(before, &channel(1)));
        (1..=2 * CHANNELS).for_each(|number| revocations.add(&[channel(number)], 0));
        assert_eq!(revocations.latest_second(&channel(0)), None);
        assert!(revocations.outdates(before, &channel(0)));
        assert!(!revocations.outdates(before, &"news".parse().unwrap()));
        assert!(!revocations.outdates(revocations.generation(), &channel(0)));
    }
}
