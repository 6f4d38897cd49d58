//! A position in an app's history. The `id` of an event on a bridge's stream starts with one.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// Written `epoch-seq`. Opaque to clients, and no grant of access.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// Names one history. It changes when storage is lost, so that an old `seq` is never mistaken for a new one.
    pub epoch: u32,
    /// How many events the history had taken, this one included.
    pub seq: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MalformedCursor;

impl FromStr for Cursor {
    type Err = MalformedCursor;

    /// Accepts only what `Display` writes.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (epoch, seq) = text.split_once('-')?;
            Some(Self { epoch: u32::from_str_radix(epoch, 16).ok()?, seq: seq.parse().ok()? })
        };
        parse().filter(|cursor| cursor.to_string() == text).ok_or(MalformedCursor)
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}-{}", self.epoch, self.seq)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_reads_back() {
        for cursor in [Cursor::default(), Cursor { epoch: u32::MAX, seq: u64::MAX }] {
            assert_eq!(cursor.to_string().parse(), Ok(cursor));
        }
    }

    #[test]
    fn anything_else_is_malformed() {
        for text in ["", "7", "0000000a-", "a-1", "0000000A-1", "0000000a-+1", "0000000a-18446744073709551616"] {
            assert_eq!(text.parse::<Cursor>(), Err(MalformedCursor), "{text}");
        }
    }
}
