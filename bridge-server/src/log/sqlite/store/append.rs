//! Commits. Most are quick: a few writes to the system's cache. The rest also open, flush, sweep or repair the file.

use std::{collections::HashMap, time::Duration};

use tabwire_protocol::cursor::Cursor;

use super::{File, Keys, Result, Store, Witness, Writer};
use crate::log::{
    Append, EventDigest, IdempotencyKey, Receipt, Verdict,
    sqlite::keys::{First, Place},
};

/// Dropped rows are deleted once a second, or as soon as there are this many or they are this large.
const SWEEP_ROWS: usize = 1000;
const SWEEP_BYTES: u64 = 1 << 20;
/// The largest quick commit, and how many may come in a row. Together they add at most 4 MiB to the write-ahead log.
const QUICK_BYTES: usize = 64 << 10;
const QUICK_COMMITS: u32 = 64;

impl Store {
    /// Stores all that is not a repeat, in one transaction. The items' stamps count up from `first_stamp`.
    pub fn append(&self, batch: &[Append], first_stamp: u64, now: Duration) -> Result<Vec<Receipt>> {
        let mut writer = self.writer.lock();
        let receipts = self.number(&writer.keys, batch, first_stamp);
        if receipts.iter().all(|receipt| receipt.verdict != Verdict::Stored) {
            return Ok(receipts);
        }
        self.write(&mut writer, size(batch), now, |file, witness| self.commit(file, witness, batch, &receipts))?;
        self.recovered();
        self.index_commit(&mut writer, batch, &receipts, now);
        writer.quick_commits_left = QUICK_COMMITS;
        if self.must_sweep() {
            // Upkeep tries a failed sweep again.
            self.sweep(&mut writer, now).ok();
        }
        Ok(receipts)
    }

    /// Does what [`Store::append`] does if that needs no wait for the disk or for a lock. Otherwise it stores nothing.
    pub fn append_quickly(&self, batch: &[Append], first_stamp: u64, now: Duration) -> Option<Vec<Receipt>> {
        let mut writer = self.writer.try_lock()?;
        if self.retention.sync || size(batch) > QUICK_BYTES || self.must_sweep() || self.failure.lock().is_some() {
            return None;
        }
        writer.quick_commits_left = writer.quick_commits_left.checked_sub(1)?;
        let (file, witness) = writer.open.as_ref()?;
        let receipts = self.number(&writer.keys, batch, first_stamp);
        self.commit(file, witness, batch, &receipts).ok()?;
        writer.used = now;
        self.index_commit(&mut writer, batch, &receipts, now);
        Some(receipts)
    }

    /// Gives each item the next seq, or the place of the first that had its key.
    fn number(&self, keys: &Keys, batch: &[Append], first_stamp: u64) -> Vec<Receipt> {
        let mut head = self.index.lock().head();
        let mut new_keys = HashMap::new();
        let receipt = |(item, stamp): (&Append, u64)| {
            let earlier = item.key.and_then(|key| keys.get(&key).or_else(|| new_keys.get(&key).copied()));
            let (place, verdict) = match earlier {
                Some(first) if first.digest == EventDigest::of(&item.stored) => (first.place, Verdict::Repeat),
                Some(first) => (first.place, Verdict::KeyTaken),
                None => {
                    head += 1;
                    let place = Place { seq: head, stamp };
                    new_keys.extend(key_of(item, place));
                    (place, Verdict::Stored)
                }
            };
            Receipt { cursor: Cursor { epoch: self.epoch, seq: place.seq }, stamp: place.stamp, verdict }
        };
        batch.iter().zip(first_stamp..).map(receipt).collect()
    }

    fn commit(&self, file: &File, witness: &Witness, batch: &[Append], receipts: &[Receipt]) -> Result<()> {
        let Some((last, _)) = new_items(batch, receipts).next_back() else { return Ok(()) };
        file.transaction(|| {
            new_items(batch, receipts).try_for_each(|(place, item)| {
                file.insert_event(place, &item.stored)?;
                key_of(item, place).map_or(Ok(()), |(key, first)| file.insert_key(key, first))
            })
        })?;
        // The events are stored, so this is too late to refuse them. The next commit writes the witness again.
        witness.write(Cursor { epoch: self.epoch, seq: last.seq }).ok();
        Ok(())
    }

    fn index_commit(&self, writer: &mut Writer, batch: &[Append], receipts: &[Receipt], now: Duration) {
        let mut index = self.index.lock();
        for (place, item) in new_items(batch, receipts) {
            index.append(place.seq, &item.stored, now);
            if let Some((key, first)) = key_of(item, place) {
                writer.keys.insert(key, first, now);
            }
        }
    }

    fn must_sweep(&self) -> bool {
        let index = self.index.lock();
        index.dropped().seqs.len() >= SWEEP_ROWS || index.dropped().bytes >= SWEEP_BYTES
    }
}

/// The items that are no repeats.
fn new_items<'a>(batch: &'a [Append], receipts: &[Receipt]) -> impl DoubleEndedIterator<Item = (Place, &'a Append)> {
    let new = receipts.iter().zip(batch).filter(|(receipt, _)| receipt.verdict == Verdict::Stored);
    new.map(|(receipt, item)| (Place { seq: receipt.cursor.seq, stamp: receipt.stamp }, item))
}

fn key_of(item: &Append, place: Place) -> Option<(IdempotencyKey, First)> {
    Some((item.key?, First { place, digest: EventDigest::of(&item.stored) }))
}

fn size(batch: &[Append]) -> usize {
    batch.iter().map(|item| item.stored.size()).sum()
}
