//! Merges the channels' slices into one run of events, a bounded page at a time.

use tabwire_protocol::channel::ChannelName;

use super::{History, Range, Slice};
use crate::{event::Event, refusal::Result};

const PAGE_EVENTS: usize = 256;

#[derive(Debug)]
pub struct Page {
    /// The channels that may have lost an event after the page's start, each with the last seq that it lost.
    pub gaps: Vec<(ChannelName, u64)>,
    pub events: Vec<(u64, Event)>,
    /// The page has every retained event up to this seq. The next one starts here.
    pub through: u64,
}

impl Page {
    pub async fn read(history: &dyn History, channels: &[ChannelName], after: u64, until: u64) -> Result<Self> {
        let range = Range { channels: channels.into(), after, until, count: (PAGE_EVENTS / channels.len()).max(8) };
        Ok(Self::merge(history.read(range.clone()).await?, range))
    }

    fn merge(slices: Vec<Slice>, range: Range) -> Self {
        // A full slice may have more behind it, so nothing later than its last event can be put in order yet.
        let full_ends = slices.iter().filter_map(|slice| slice.events.get(range.count - 1)).map(|(seq, _)| *seq);
        let through = full_ends.min().unwrap_or(range.until);
        let lossy = range.channels.into_iter().zip(&slices).filter(|(_, slice)| slice.trimmed > range.after);
        let gaps = lossy.map(|(channel, slice)| (channel, slice.trimmed)).collect();
        let mut events: Vec<_> = slices.into_iter().flat_map(|s| s.events).filter(|(seq, _)| *seq <= through).collect();
        events.sort_by_key(|(seq, _)| *seq);
        Self { gaps, events, through }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_stops_where_a_channel_may_have_more() {
        let channels: Vec<ChannelName> = ["a", "b"].map(|name| name.parse().unwrap()).into();
        let slice = |index: usize, trimmed, seqs: &[u64]| Slice {
            trimmed,
            events: seqs.iter().map(|seq| (*seq, Event::new(channels[index].clone(), "e", ""))).collect(),
        };
        let range = Range { channels: channels.clone(), after: 2, until: 20, count: 3 };
        let page = Page::merge(vec![slice(0, 2, &[5, 7, 8]), slice(1, 3, &[6, 12])], range);
        assert_eq!(page.events.iter().map(|(seq, _)| *seq).collect::<Vec<_>>(), [5, 6, 7, 8]);
        assert_eq!((page.through, page.gaps), (8, vec![(channels[1].clone(), 3)]));
    }
}
