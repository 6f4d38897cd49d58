//! Pages of the history, and cached events.

use std::{cmp::Reverse, collections::BinaryHeap, time::Duration};

use tabwire_protocol::channel::ChannelName;

use super::{Error, File, Result, Store};
use crate::{
    log::{Cached, Page, Range},
    model::{Event, Stored},
};

/// A page whose events are still in the file.
pub struct Plan {
    pub page: Page,
    pub seqs: Vec<u64>,
}

impl Store {
    /// Finds a page in the index alone.
    pub fn plan(&self, range: &Range) -> Plan {
        let index = self.index.lock();
        let marks = range.channels.iter().map(|channel| (channel, index.trimmed(channel)));
        let gaps = marks.filter(|(_, mark)| *mark > range.after).map(|(channel, mark)| (channel.clone(), mark));
        let mut page = Page { gaps: gaps.collect(), events: Vec::new(), through: range.until };

        let mut runs: Vec<_> = range.channels.iter().map(|channel| index.events_after(channel, range.after)).collect();
        let firsts = runs.iter_mut().enumerate().filter_map(|(run, seqs)| Some(Reverse((seqs.next()?, run))));
        let mut oldest: BinaryHeap<_> = firsts.collect();
        let mut seqs = Vec::new();
        let mut bytes = 0;
        while let Some(Reverse((seq, run))) = oldest.pop().filter(|Reverse((seq, _))| *seq <= range.until) {
            seqs.push(seq);
            bytes += index.size_of(seq);
            if bytes >= range.bytes as u64 {
                page.through = seq;
                break;
            }
            oldest.extend(runs[run].next().map(|next| Reverse((next, run))));
        }
        Plan { page, seqs }
    }

    /// `range.until` must not be past the head.
    pub fn read(&self, range: &Range, now: Duration) -> Result<Page> {
        self.read_file(now, |file| {
            let Plan { page, seqs } = self.plan(range);
            let events = seqs.into_iter().map(|seq| Ok((seq, event(file, seq)?))).collect::<Result<_>>()?;
            Ok(Page { events, ..page })
        })
    }

    pub fn has_cached(&self, channel: &ChannelName, now: Duration) -> bool {
        self.index.lock().cached(channel, now).is_some()
    }

    /// Holds the writer back, since a snapshot could be older than the event that the index names.
    pub fn cached(&self, channel: &ChannelName, now: Duration) -> Result<Option<Cached>> {
        let mut writer = self.writer.lock();
        let Some((seq, time_left)) = self.index.lock().cached(channel, now) else { return Ok(None) };
        match self.with_reader(now, |file| event(file, seq)) {
            Err(Error::Damaged(damage)) => self.replace_damaged(&mut writer, &damage).map(|()| None),
            result => result.map(|event| Some(Cached { seq, event, time_left })),
        }
    }

    /// Runs `work` on a snapshot that has every row that the index names, up to its head at the time of the call.
    fn read_file<T>(&self, now: Duration, work: impl Fn(&File) -> Result<T>) -> Result<T> {
        let read = || self.with_reader(now, |file| file.transaction(|| file.state().and_then(|_| work(file))));
        let first = read();
        if !matches!(first, Err(Error::Damaged(_))) {
            return first;
        }
        // The writer may have been replacing the file, so the verdict is reached with it held back.
        let mut writer = self.writer.lock();
        match read() {
            Err(Error::Damaged(damage)) => self.replace_damaged(&mut writer, &damage).and_then(|()| read()),
            result => result,
        }
    }
}

fn event(file: &File, seq: u64) -> Result<Event> {
    match file.event(seq)? {
        (_, Stored::Event(event)) => Ok(event),
        (_, Stored::Gap(_)) => Err(Error::Damaged(format!("event {seq} has become a gap"))),
    }
}
