//! What a history does about a full disk and a damaged file.

use std::time::Duration;

use tabwire_protocol::cursor::Cursor;

use super::{Error, Failure, File, Index, Result, Store, Writer};
use crate::{log::sqlite::keys::Place, model::Stored};

/// The least that must fit on a full disk before it counts as having room again.
const PROBE_BYTES: usize = 64 << 10;
/// A rewrite holds what is live in memory, so it waits until that is no more than this.
const MAX_REWRITE_BYTES: u64 = 64 << 20;
const MIN_REWRITE_GAIN: u64 = 128 << 10;
const KEY_BYTES: u64 = 48;

impl Store {
    /// Finds out whether the disk has room again, and makes some if it can.
    pub(super) fn recover(&self, writer: &mut Writer, now: Duration) -> Result<()> {
        let bytes = self.failure.lock().as_ref().map_or(0, |failure| failure.bytes).max(PROBE_BYTES);
        let probe = |writer: &mut Writer| {
            self.write(writer, bytes, now, |file, _| file.probe(bytes))?;
            self.sweep(writer, now)
        };
        if let Err(error) = probe(writer) {
            // SQLite needs room even to delete. So once most of the file has expired, the rest goes to a new one.
            let live = self.index.lock().live_bytes() + writer.keys.iter().len() as u64 * KEY_BYTES;
            if live > MAX_REWRITE_BYTES || File::size(&self.path) < 4 * live + MIN_REWRITE_GAIN {
                return Err(error);
            }
            let seqs = self.index.lock().live_seqs();
            let rows = self.with_reader(now, |file| seqs.iter().map(|seq| file.event(*seq)).collect())?;
            self.rewrite(writer, rows)?;
            probe(writer)?;
        }
        self.recovered();
        Ok(())
    }

    /// Gives up every stored event. The head is known, so the epoch stays and open streams notice nothing.
    pub(super) fn replace_damaged(&self, writer: &mut Writer, damage: &str) -> Result<()> {
        if self.index.lock().live_bytes() > 0 || self.path.exists() {
            let file = self.path.display();
            tracing::error!(%file, damage, "the history is damaged and starts afresh; clients that resume get a gap");
        }
        let mut reader = self.reader.lock();
        reader.open = None;
        writer.open = None;
        self.lose_events();
        File::set_aside(&self.path)?;
        drop(reader);
        self.rewrite(writer, Vec::new())
    }

    /// Replaces the file by one with these rows and all that is in memory.
    fn rewrite(&self, writer: &mut Writer, rows: Vec<(Place, Stored)>) -> Result<()> {
        let mut reader = self.reader.lock();
        reader.open = None;
        writer.open = None;
        let index = self.index.lock();
        let marks: Vec<_> = index.marks().map(|(channel, mark)| (channel.clone(), mark)).collect();
        let head = Cursor { epoch: self.epoch, seq: index.head() };
        let floor = index.floor();
        drop(index);
        File::create(&self.path, head, floor, |file| {
            rows.iter().try_for_each(|(place, stored)| file.insert_event(*place, stored))?;
            marks.iter().try_for_each(|(channel, mark)| file.set_mark(channel, Some(*mark)))?;
            writer.keys.iter().try_for_each(|(key, first)| file.insert_key(key, first))
        })?;
        self.swept(writer);
        Ok(())
    }

    fn lose_events(&self) {
        let mut index = self.index.lock();
        *index = Index::new(self.retention, index.head(), index.head());
    }

    /// Logs the first failure of a run.
    pub(super) fn failed(&self, error: &Error, bytes: usize) {
        let mut failure = self.failure.lock();
        if failure.is_none() {
            tracing::error!(file = %self.path.display(), %error, "cannot write the history; publishes are refused");
        }
        let bytes = failure.as_ref().map_or(bytes, |earlier| earlier.bytes.max(bytes));
        *failure = Some(Failure { reason: error.to_string(), bytes });
    }

    pub(super) fn recovered(&self) {
        if self.failure.lock().take().is_some() {
            tracing::info!(file = %self.path.display(), "the history can be written again");
        }
    }
}
