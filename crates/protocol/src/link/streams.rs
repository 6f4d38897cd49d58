//! The set of streams that a frame addresses.

use std::fmt;

/// A stream's number on its link. The gateway chooses it.
pub type StreamId = u32;

/// Written as ascending ranges, such as `1-3,7`. Ranges stay ranges, so a short text never makes a large set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Streams(Vec<(StreamId, StreamId)>);

impl Streams {
    pub fn one(id: StreamId) -> Self {
        Self(vec![(id, id)])
    }

    pub fn contains(&self, id: StreamId) -> bool {
        let at = self.0.partition_point(|(_, last)| *last < id);
        self.0.get(at).is_some_and(|(first, _)| *first <= id)
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut ranges: Vec<(StreamId, StreamId)> = Vec::new();
        for range in text.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let first = first.parse().ok()?;
            let last = last.parse().ok()?;
            if first > last || ranges.last().is_some_and(|(_, before)| *before >= first) {
                return None;
            }
            ranges.push((first, last));
        }
        Some(Self(ranges))
    }
}

impl FromIterator<StreamId> for Streams {
    fn from_iter<I: IntoIterator<Item = StreamId>>(ids: I) -> Self {
        let mut ranges: Vec<_> = ids.into_iter().map(|id| (id, id)).collect();
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let touches = next.0 - kept.1 <= 1;
            if touches {
                kept.1 = next.1;
            }
            touches
        });
        Self(ranges)
    }
}

impl fmt::Display for Streams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (first, last)) in self.0.iter().enumerate() {
            let comma = if index == 0 { "" } else { "," };
            write!(f, "{comma}{first}")?;
            if last > first {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_become_ranges() {
        let streams: Streams = [7, 2, 1, 3, 3, u32::MAX].into_iter().collect();
        assert_eq!(streams.to_string(), "1-3,7,4294967295");
        assert_eq!((0..9).filter(|id| streams.contains(*id)).collect::<Vec<_>>(), [1, 2, 3, 7]);
    }

    #[test]
    fn ranges_must_ascend() {
        for text in ["", "3-1", "2,1", "1-3,3", "1,", "a", "4294967296"] {
            assert_eq!(Streams::parse(text), None, "{text}");
        }
    }
}
