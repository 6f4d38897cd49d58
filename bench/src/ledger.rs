//! Whether a subscriber got what was published: all of it, once, in order.

use anyhow::{Result, ensure};

use crate::payload::Stamp;

/// A set of one channel's events, by size and checksum.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub count: usize,
    sum: u64,
}

impl Tally {
    pub fn add(&mut self, stamp: Stamp) {
        self.count += 1;
        self.sum = self.sum.wrapping_add(mix(mix(stamp.number as u64) ^ stamp.sent));
    }
}

/// What one subscriber has received.
#[derive(Default)]
pub struct Ledger {
    pub channel: usize,
    pub tally: Tally,
    /// A hash of the order of arrival. Publishers race, but all of a channel's subscribers must see one outcome.
    order: u64,
    /// The number of the last event from each publisher that it has heard. A publisher waits for each answer.
    latest: Vec<(usize, usize)>,
}

impl Ledger {
    pub fn new(channel: usize) -> Self {
        Self { channel, ..Self::default() }
    }

    pub fn record(&mut self, stamp: Stamp) -> Result<()> {
        let Stamp { channel, publisher, number, .. } = stamp;
        ensure!(channel == self.channel, "an event of channel {channel} came on channel {}", self.channel);
        match self.latest.iter_mut().find(|(heard, _)| *heard == publisher) {
            Some((_, latest)) => {
                ensure!(number > *latest, "event {number} came after event {latest}");
                *latest = number;
            }
            None => self.latest.push((publisher, number)),
        }
        self.tally.add(stamp);
        self.order = mix(self.order ^ number as u64);
        Ok(())
    }

    /// Compares this with what the server acknowledged, and with another subscriber of the channel.
    pub fn audit(&self, published: Tally, peer: &Self) -> Result<()> {
        ensure!(self.tally.count == published.count, "{} of {} events came", self.tally.count, published.count);
        ensure!(self.tally == published, "the events that came are not those published");
        ensure!(self.order == peer.order, "two subscribers saw different orders");
        Ok(())
    }
}

fn mix(value: u64) -> u64 {
    value.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ledger(numbers: &[usize]) -> Result<Ledger> {
        let mut ledger = Ledger::new(0);
        numbers
            .iter()
            .try_for_each(|&number| ledger.record(Stamp { channel: 0, publisher: number % 4, number, sent: 9 }))?;
        Ok(ledger)
    }

    #[test]
    fn only_the_published_events_in_the_common_order_pass() {
        let published = ledger(&[0, 1, 2, 4]).unwrap().tally;
        let peer = ledger(&[1, 0, 4, 2]).unwrap();
        let verdict = |numbers| ledger(numbers)?.audit(published, &peer);
        let complaint = |numbers| verdict(numbers).unwrap_err().to_string();

        verdict(&[1, 0, 4, 2]).unwrap();
        assert_eq!(complaint(&[1, 0, 4]), "3 of 4 events came");
        assert_eq!(complaint(&[1, 0, 4, 4]), "event 4 came after event 4");
        assert_eq!(complaint(&[1, 4, 0, 2]), "event 0 came after event 4");
        assert_eq!(complaint(&[1, 0, 4, 3]), "the events that came are not those published");
        assert_eq!(complaint(&[0, 1, 4, 2]), "two subscribers saw different orders");
    }

    #[test]
    fn an_event_of_another_channel_is_refused() {
        assert!(Ledger::new(1).record(Stamp { channel: 2, publisher: 0, number: 0, sent: 0 }).is_err());
    }
}
