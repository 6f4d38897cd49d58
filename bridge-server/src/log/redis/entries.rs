//! Turns what Redis holds back into records. Whatever this version cannot read is skipped, so that a later version
//! can add kinds of record while this one is still running.

use std::sync::atomic::{AtomicU64, Ordering};

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::model::{Entry, Record, Signal};

/// Whether it is of the census stream, its first stamp, its first seq (0 for signals), and its JSON: one record, or an
/// array of claims or of stored records.
pub type StreamEntry = (bool, u64, u64, Vec<u8>);

pub fn records((is_census, stamp, seq, json): &StreamEntry) -> Vec<Record> {
    let items = if json.starts_with(b"[") {
        let items: Vec<&RawValue> = parse(json).unwrap_or_default();
        items.into_iter().map(|item| item.get().as_bytes()).collect()
    } else {
        vec![json.as_slice()]
    };
    let record = |(json, offset): (&[u8], u64)| {
        let entry = match (is_census, seq) {
            (true, _) => Entry::Signal(Signal::Claim(parse(json)?)),
            (false, 0) => Entry::Signal(parse(json)?),
            (false, _) => Entry::Stored(seq + offset, parse(json)?),
        };
        Some(Record { stamp: stamp + offset, entry })
    };
    items.into_iter().zip(0..).filter_map(record).collect()
}

pub fn signal(stamp: u64, json: &[u8]) -> Option<Record> {
    Some(Record { stamp, entry: Entry::Signal(parse(json)?) })
}

pub fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Option<T> {
    static SKIPPED: AtomicU64 = AtomicU64::new(0);
    let parsed = serde_json::from_slice(json).ok();
    if parsed.is_none() {
        let skipped = SKIPPED.fetch_add(1, Ordering::Relaxed) + 1;
        if skipped.is_power_of_two() {
            tracing::warn!(skipped, "skipped a record in Redis that this version cannot read");
        }
    }
    parsed
}
