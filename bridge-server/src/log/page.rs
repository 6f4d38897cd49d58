//! Merges the channels' slices into one run of events, a bounded page at a time.

use super::{Page, Range};
use crate::model::Event;

const PAGE_EVENTS: usize = 256;

/// One channel's part of a range.
#[derive(Debug, Default)]
pub struct Slice {
    /// The channel has lost nothing after this seq.
    pub trimmed: u64,
    pub events: Vec<(u64, Event)>,
}

impl Range {
    /// The most events in a slice.
    pub(super) fn count(&self) -> usize {
        (PAGE_EVENTS / self.channels.len()).max(8)
    }
}

impl Page {
    pub(super) fn merge(slices: Vec<Slice>, range: Range) -> Self {
        // A full slice may have more behind it, so nothing later than its last event can be put in order yet.
        let full_ends = slices.iter().filter_map(|slice| slice.events.get(range.count() - 1)).map(|(seq, _)| *seq);
        let through = full_ends.min().unwrap_or(range.until);
        let lossy = range.channels.into_iter().zip(&slices).filter(|(_, slice)| slice.trimmed > range.after);
        let gaps = lossy.map(|(channel, slice)| (channel, slice.trimmed)).collect();
        let mut events: Vec<_> = slices.into_iter().flat_map(|s| s.events).filter(|(seq, _)| *seq <= through).collect();
        events.sort_by_key(|(seq, _)| *seq);
        let mut bytes = 0;
        let last = events.iter().position(|(_, event)| {
            bytes += event.size();
            bytes >= range.bytes
        });
        events.truncate(last.map_or(events.len(), |last| last + 1));
        Self { gaps, through: last.map_or(through, |last| events[last].0), events }
    }
}
