//! Remembers which channels have been reauthorised. A signature never expires, so a stream that is older than that
//! could otherwise join with one that it had been keeping.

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
    /// Each channel's latest.
    newer: HashMap<ChannelName, Generation>,
    older: HashMap<ChannelName, Generation>,
    /// Any channel may have had one up to here.
    forgotten: Generation,
}

impl Revocations {
    pub fn generation(&self) -> Generation {
        self.generation
    }

    pub fn add(&mut self, channels: &[ChannelName]) {
        if self.newer.len() >= CHANNELS {
            let dropped = mem::replace(&mut self.older, mem::take(&mut self.newer));
            self.forgotten = dropped.into_values().max().unwrap_or(self.forgotten);
        }
        self.generation.0 += 1;
        self.newer.extend(channels.iter().map(|channel| (channel.clone(), self.generation)));
    }

    /// Counts as a reauthorisation of every channel.
    pub fn add_all(&mut self) {
        let generation = Generation(self.generation.0 + 1);
        *self = Self { generation, forgotten: generation, ..Self::default() };
    }

    /// Whether a signature that is as old as `generation` no longer counts for the channel.
    pub fn outdates(&self, generation: Generation, channel: &ChannelName) -> bool {
        let latest = self.newer.get(channel).or_else(|| self.older.get(channel)).unwrap_or(&self.forgotten);
        !channel.is_public() && generation < *latest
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
        revocations.add(&[channel(0)]);
        assert!(revocations.outdates(before, &channel(0)) && !revocations.outdates(before, &channel(1)));
        (1..=2 * CHANNELS).for_each(|number| revocations.add(&[channel(number)]));
        assert!(!revocations.newer.contains_key(&channel(0)) && !revocations.older.contains_key(&channel(0)));
        assert!(revocations.outdates(before, &channel(0)));
        assert!(!revocations.outdates(before, &"news".parse().unwrap()));
        assert!(!revocations.outdates(revocations.generation(), &channel(0)));
    }
}
