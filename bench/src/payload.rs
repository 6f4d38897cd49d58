//! Payloads that say which event they are, so that a subscriber can check one without looking anything up.

use std::sync::LazyLock;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

const FIELD: usize = 10;
const ALPHABET: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/// The size of a payload with no filler.
pub const SMALLEST: usize = 4 * FIELD;

/// Microseconds on the clock that publishers and subscribers share.
pub fn now() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_micros() as u64
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    pub channel: usize,
    pub publisher: usize,
    /// The event's number within its channel.
    pub number: usize,
    pub sent: u64,
}

/// Writes and reads payloads of one size: a stamp in decimal, then letters that depend on it.
pub struct Payloads {
    letters: String,
    filler: usize,
}

impl Payloads {
    pub fn new(bytes: usize) -> Result<Self> {
        let filler =
            bytes.checked_sub(SMALLEST).with_context(|| format!("a payload takes {SMALLEST} bytes or more"))?;
        Ok(Self { letters: ALPHABET.repeat(filler / ALPHABET.len() + 2), filler })
    }

    pub fn write(&self, stamp: Stamp) -> String {
        let Stamp { channel, publisher, number, sent } = stamp;
        format!("{channel:0FIELD$}{publisher:0FIELD$}{number:0FIELD$}{sent:0FIELD$}{}", self.filler(stamp))
    }

    pub fn read(&self, payload: &[u8]) -> Result<Stamp> {
        let size = SMALLEST + self.filler;
        ensure!(payload.len() == size, "a payload has {} bytes, not {size}", payload.len());
        let field = |index: usize| decimal(&payload[index * FIELD..][..FIELD]).context("a payload's stamp is damaged");
        let [channel, publisher, number] = [field(0)?, field(1)?, field(2)?].map(|value| value as usize);
        let stamp = Stamp { channel, publisher, number, sent: field(3)? };
        ensure!(&payload[SMALLEST..] == self.filler(stamp).as_bytes(), "the payload of {stamp:?} is damaged");
        Ok(stamp)
    }

    fn filler(&self, stamp: Stamp) -> &str {
        &self.letters[(stamp.channel + stamp.number) % ALPHABET.len()..][..self.filler]
    }
}

fn decimal(digits: &[u8]) -> Option<u64> {
    digits.iter().try_fold(0, |value, digit| digit.is_ascii_digit().then(|| value * 10 + u64::from(digit - b'0')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_changed_or_missing_byte_reads_as_the_original() {
        let payloads = Payloads::new(200).unwrap();
        let stamp = Stamp { channel: 7, publisher: 3, number: 51, sent: 123_456 };
        let payload = payloads.write(stamp).into_bytes();
        assert_eq!(payloads.read(&payload).unwrap(), stamp);
        for index in 0..payload.len() {
            let mut damaged = payload.clone();
            damaged[index] ^= 1;
            assert_ne!(payloads.read(&damaged).ok(), Some(stamp), "byte {index}");
            assert!(payloads.read(&payload[..index]).is_err());
        }
    }
}
