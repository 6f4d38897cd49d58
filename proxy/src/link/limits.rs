//! The `[proxy.limits]` table of the config file.

use std::time::Duration;

use serde::Deserialize;
use tabwire_common::config::in_range;

const MOST: usize = 10_000_000;

/// Added to each time that a cut may last: what a browser may take to reconnect once the network is back.
const RECONNECT_SECONDS: usize = 8;

/// However small the node's limit, an address may take this many of it.
const LEAST_SHARE: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub links: usize,
    pub streams: usize,
    pub link_streams: usize,
    pub address_links: usize,
    pub address_streams: usize,
    /// The tickets of one address that no link has claimed yet.
    pub address_tickets: usize,
    /// The unacknowledged bytes of one link.
    pub link_bytes: usize,
    /// The unacknowledged bytes of all links, beyond which each has only a small window.
    pub buffered_bytes: usize,
    /// The longest cut that the answer to a GET is sure to survive.
    pub resume_seconds: usize,
    /// The same for any other answer, which its page cannot ask for again.
    pub answer_seconds: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            links: 20_000,
            streams: 100_000,
            link_streams: 2_000,
            address_links: 1_000,
            address_streams: 4_000,
            address_tickets: 500,
            link_bytes: 8 << 20,
            buffered_bytes: 256 << 20,
            resume_seconds: 30,
            answer_seconds: 300,
        }
    }
}

impl Limits {
    pub fn check(&self) -> Result<(), String> {
        in_range("proxy.limits.links", self.links, 1..=MOST)?;
        in_range("proxy.limits.streams", self.streams, 1..=MOST)?;
        in_range("proxy.limits.link_streams", self.link_streams, 1..=2_000)?;
        in_range("proxy.limits.address_links", self.address_links, 1..=MOST)?;
        in_range("proxy.limits.address_streams", self.address_streams, 1..=MOST)?;
        in_range("proxy.limits.address_tickets", self.address_tickets, 1..=MOST)?;
        in_range("proxy.limits.link_bytes", self.link_bytes, 32 << 10..=64 << 20)?;
        in_range("proxy.limits.buffered_bytes", self.buffered_bytes, 1 << 20..=1 << 40)?;
        in_range("proxy.limits.resume_seconds", self.resume_seconds, 1..=300)?;
        in_range("proxy.limits.answer_seconds", self.answer_seconds, 1..=3_600)
    }

    /// How long a stream outlives its link's connection.
    pub(super) fn grace(&self, is_repeatable: bool) -> Duration {
        let seconds = if is_repeatable { self.resume_seconds } else { self.resume_seconds.max(self.answer_seconds) };
        Duration::from_secs((seconds + RECONNECT_SECONDS) as u64)
    }
}

/// No address gets more than a quarter of the node's limit, which may have been lowered to fit its open files.
pub fn share(of_address: usize, of_node: usize) -> usize {
    of_address.min((of_node / 4).max(LEAST_SHARE))
}
