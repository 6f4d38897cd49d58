//! Turns what Redis holds back into records. Whatever this version cannot read is skipped, so that a later version
//! can add kinds of record while this one is still running.

use std::sync::atomic::{AtomicU64, Ordering};

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::model::{Entry, Record, Signal};

/// Whether it is of the census stream, its first stamp, its seq (0 for a signal), and its JSON.
pub type StreamEntry = (bool, u64, u64, Vec<u8>);

pub fn records((is_census, stamp, seq, json): &StreamEntry) -> Vec<Record> {
    if *is_census {
        let claims: Vec<Box<RawValue>> = parse(json).unwrap_or_default();
        let record = |(claim, stamp): (&RawValue, u64)| {
            Some(Record { stamp, entry: Entry::Signal(Signal::Claim(parse(claim.get().as_bytes())?)) })
        };
        return claims.iter().map(Box::as_ref).zip(*stamp..).filter_map(record).collect();
    }
    let record = match seq {
        0 => signal(*stamp, json),
        _ => parse(json).map(|stored| Record { stamp: *stamp, entry: Entry::Stored(*seq, stored) }),
    };
    record.into_iter().collect()
}

pub fn signal(stamp: u64, json: &[u8]) -> Option<Record> {
    Some(Record { stamp, entry: Entry::Signal(parse(json)?) })
}

pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Option<T> {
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
