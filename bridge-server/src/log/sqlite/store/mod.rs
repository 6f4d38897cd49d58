//! One app's history: an [`Index`] in memory, over rows in a SQLite file. Blocking, and told the time.
//!
//! A reader and the writer each have a connection, so neither waits for the other. Locks are taken in the order of
//! the fields: writer, reader, index.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap},
    path::PathBuf,
    time::Duration,
};

use parking_lot::Mutex;
use tabwire_protocol::{channel::ChannelName, cursor::Cursor};

use super::{
    error::{Error, Result},
    file::File,
    index::Index,
    keys::{Keys, Place},
    load::{Contents, load},
    witness::Witness,
};
use crate::{
    config::Retention,
    log::{Append, Cached, Page, Range, Receipt},
    model::{Event, Stored},
};

pub const UPKEEP_PERIOD: Duration = Duration::from_secs(1);
/// A file that nothing has used for this long is closed, so that an idle app holds no descriptor.
const IDLE_TIME: Duration = Duration::from_secs(60);
/// Dropped rows are deleted once a second, or as soon as there are this many or they are this large.
const SWEEP_ROWS: usize = 1000;
const SWEEP_BYTES: u64 = 1 << 20;
/// The least that must fit on a full disk before it counts as having room again.
const PROBE_BYTES: usize = 64 << 10;
/// A rewrite holds what is live in memory, so it waits until that is no more than this.
const MAX_REWRITE_BYTES: u64 = 64 << 20;
const MIN_REWRITE_GAIN: u64 = 128 << 10;
const KEY_BYTES: u64 = 40;

pub struct Store {
    path: PathBuf,
    boot: String,
    retention: Retention,
    epoch: u32,
    writer: Mutex<Writer>,
    reader: Mutex<Reader>,
    index: Mutex<Index>,
    failure: Mutex<Option<Failure>>,
}

struct Writer {
    open: Option<(File, Witness)>,
    used: Duration,
    keys: Keys,
}

#[derive(Default)]
struct Reader {
    open: Option<File>,
    used: Duration,
}

/// Why the last write failed, and how large it was.
struct Failure {
    reason: String,
    bytes: usize,
}

/// A page whose events are still in the file.
pub struct Plan {
    pub page: Page,
    pub seqs: Vec<u64>,
}

impl Store {
    /// `boot` names this run of the machine. `now` must never jump, here or in later calls.
    pub fn open(path: PathBuf, retention: Retention, boot: &str, now: Duration) -> Result<Self> {
        let Contents { epoch, index, keys, is_marked } = load(&path, retention, boot, now)?;
        let store = Self {
            path,
            boot: boot.into(),
            retention,
            epoch,
            writer: Mutex::new(Writer { open: None, used: now, keys }),
            reader: Mutex::default(),
            index: Mutex::new(index),
            failure: Mutex::default(),
        };
        if !is_marked {
            // On a full disk this fails, and the history can still be read.
            store.write(&mut store.writer.lock(), 0, now, |_, _| Ok(())).ok();
            store.close().ok();
        }
        Ok(store)
    }

    pub fn head(&self) -> Cursor {
        Cursor { epoch: self.epoch, seq: self.index.lock().head() }
    }

    /// Why publishes are failing, if they are.
    pub fn failure(&self) -> Option<String> {
        self.failure.lock().as_ref().map(|failure| failure.reason.clone())
    }

    /// Stores all that is not a repeat, in one transaction. The items' stamps count up from `first_stamp`.
    pub fn append(&self, batch: &[Append], first_stamp: u64, now: Duration) -> Result<Vec<Receipt>> {
        let mut writer = self.writer.lock();
        let receipts = self.number(&writer.keys, batch, first_stamp);
        let new = batch.iter().zip(&receipts).filter(|(_, receipt)| !receipt.is_repeat);
        let new: Vec<_> = new.map(|(item, r)| (Place { seq: r.cursor.seq, stamp: r.stamp }, item)).collect();
        let Some((last, _)) = new.last() else { return Ok(receipts) };

        let bytes = new.iter().map(|(_, item)| item.stored.size()).sum();
        self.write(&mut writer, bytes, now, |file, witness| {
            file.transaction(|| {
                new.iter().try_for_each(|(place, item)| {
                    file.insert_event(*place, &item.stored)?;
                    item.key.map_or(Ok(()), |key| file.insert_key(key, *place))
                })
            })?;
            // The events are stored, so this is too late to refuse them. The next commit writes the witness again.
            witness.write(Cursor { epoch: self.epoch, seq: last.seq }).ok();
            Ok(())
        })?;
        self.recovered();

        let mut index = self.index.lock();
        for (place, item) in new {
            index.append(place.seq, &item.stored, now);
            if let Some(key) = item.key {
                writer.keys.insert(key, place, now);
            }
        }
        index.limit_marks();
        let must_sweep = index.dropped().seqs.len() >= SWEEP_ROWS || index.dropped().bytes >= SWEEP_BYTES;
        drop(index);
        if must_sweep {
            // Upkeep tries a failed sweep again.
            self.sweep(&mut writer, now).ok();
        }
        Ok(receipts)
    }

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

    /// Expires, sweeps, mends and closes. Returns when to call it again, if nothing is read or written before.
    pub fn upkeep(&self, now: Duration) -> Option<Duration> {
        let mut writer = self.writer.lock();
        writer.keys.expire(now);
        self.index.lock().expire(now);
        let is_shrinking = self.sweep(&mut writer, now).unwrap_or(false);
        if self.failure.lock().is_some() {
            self.recover(&mut writer, now).ok();
        }
        if now >= writer.used.max(self.reader.lock().used) + IDLE_TIME {
            self.close_files(&mut writer).ok();
        }

        let is_open = writer.open.is_some() || self.reader.lock().open.is_some();
        let next_round = (is_open || self.failure.lock().is_some()).then_some(now + UPKEEP_PERIOD);
        let next_expiry = self.index.lock().next_expiry().into_iter().chain(writer.keys.next_expiry()).min();
        match next_expiry {
            _ if is_shrinking => Some(now),
            Some(overdue) if overdue <= now => Some(now),
            _ => next_round.or(next_expiry),
        }
    }

    /// Puts everything on the disk. A later write opens the file again.
    pub fn close(&self) -> Result<()> {
        self.close_files(&mut self.writer.lock())
    }

    fn close_files(&self, writer: &mut Writer) -> Result<()> {
        self.reader.lock().open = None;
        writer.open.take().map_or(Ok(()), |(file, _)| file.mark_closed())
    }

    /// Gives each item the next seq, or the place of the first that had its key.
    fn number(&self, keys: &Keys, batch: &[Append], first_stamp: u64) -> Vec<Receipt> {
        let mut head = self.index.lock().head();
        let mut new_keys = HashMap::new();
        let receipt = |(item, stamp): (&Append, u64)| {
            let earlier = item.key.and_then(|key| keys.get(&key).or_else(|| new_keys.get(&key).copied()));
            let Place { seq, stamp } = earlier.unwrap_or_else(|| {
                head += 1;
                let place = Place { seq: head, stamp };
                new_keys.extend(item.key.map(|key| (key, place)));
                place
            });
            Receipt { cursor: Cursor { epoch: self.epoch, seq }, stamp, is_repeat: earlier.is_some() }
        };
        batch.iter().zip(first_stamp..).map(receipt).collect()
    }

    /// Deletes the rows that the index has dropped, and stores the marks that they leave. Returns whether the file
    /// may have more room to give back.
    fn sweep(&self, writer: &mut Writer, now: Duration) -> Result<bool> {
        let keys_through = writer.keys.dropped_through;
        let index = self.index.lock();
        let mut seqs = index.dropped().seqs.clone();
        let mut marks: Vec<_> = index.dropped().marks.iter().map(|name| (name.clone(), index.mark(name))).collect();
        let (head, floor) = (index.head(), index.floor());
        drop(index);
        if seqs.is_empty() && marks.is_empty() && keys_through.is_none() {
            return writer.open.as_ref().map_or(Ok(false), |(file, _)| file.shrink());
        }
        seqs.sort_unstable();
        marks.sort_unstable();
        let swept = self.try_write(writer, now, |file, _| {
            file.transaction(|| {
                seqs.iter().try_for_each(|seq| file.delete_event(*seq))?;
                marks.iter().try_for_each(|(channel, mark)| file.set_mark(channel, *mark))?;
                keys_through.map_or(Ok(()), |seq| file.delete_keys_through(seq))?;
                file.set_position(head, floor)?;
                file.shrink()
            })
        });
        match &swept {
            Ok(_) => self.swept(writer),
            Err(Error::Damaged(damage)) => self.replace_damaged(writer, damage)?,
            Err(error) => self.failed(error, 0),
        }
        swept
    }

    fn swept(&self, writer: &mut Writer) {
        self.index.lock().swept();
        writer.keys.dropped_through = None;
    }

    /// Finds out whether the disk has room again, and makes some if it can.
    fn recover(&self, writer: &mut Writer, now: Duration) -> Result<()> {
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

    /// Runs `work` on the writer's connection: on a new file if the old one proves damaged.
    fn write(
        &self,
        writer: &mut Writer,
        bytes: usize,
        now: Duration,
        work: impl Fn(&File, &Witness) -> Result<()>,
    ) -> Result<()> {
        let mut result = self.try_write(writer, now, &work);
        if let Err(Error::Damaged(damage)) = &result {
            result = self.replace_damaged(writer, damage).and_then(|()| self.try_write(writer, now, &work));
        } else if result.is_err() && writer.open.as_ref().is_some_and(|(file, _)| file.checkpoint().is_ok()) {
            // The write-ahead log could not grow, but now it is empty.
            result = self.try_write(writer, now, &work);
        }
        result.inspect_err(|error| self.failed(error, bytes))
    }

    fn try_write<T>(
        &self,
        writer: &mut Writer,
        now: Duration,
        work: impl FnOnce(&File, &Witness) -> Result<T>,
    ) -> Result<T> {
        writer.used = now;
        let (file, witness) = match &writer.open {
            Some(open) => open,
            None => {
                let file = File::open(&self.path)?;
                file.mark_open(self.epoch, &self.boot)?;
                writer.open.insert((file, Witness::open(&self.path, self.head())?))
            }
        };
        work(file, witness)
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

    fn with_reader<T>(&self, now: Duration, work: impl FnOnce(&File) -> Result<T>) -> Result<T> {
        let mut reader = self.reader.lock();
        reader.used = now;
        match &reader.open {
            Some(file) => work(file),
            None => work(reader.open.insert(File::open(&self.path)?)),
        }
    }

    /// Gives up every stored event. The head is known, so the epoch stays and open streams notice nothing.
    fn replace_damaged(&self, writer: &mut Writer, damage: &str) -> Result<()> {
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
        let (head, floor) = (Cursor { epoch: self.epoch, seq: index.head() }, index.floor());
        drop(index);
        File::create(&self.path, head, floor, |file| {
            rows.iter().try_for_each(|(place, stored)| file.insert_event(*place, stored))?;
            marks.iter().try_for_each(|(channel, mark)| file.set_mark(channel, Some(*mark)))?;
            writer.keys.iter().try_for_each(|(key, place)| file.insert_key(key, place))
        })?;
        self.swept(writer);
        Ok(())
    }

    fn lose_events(&self) {
        let mut index = self.index.lock();
        *index = Index::new(self.retention, index.head(), index.head());
    }

    /// Logs the first failure of a run.
    fn failed(&self, error: &Error, bytes: usize) {
        let mut failure = self.failure.lock();
        if failure.is_none() {
            tracing::error!(file = %self.path.display(), %error, "cannot write the history; publishes are refused");
        }
        let bytes = failure.as_ref().map_or(bytes, |earlier| earlier.bytes.max(bytes));
        *failure = Some(Failure { reason: error.to_string(), bytes });
    }

    fn recovered(&self) {
        if self.failure.lock().take().is_some() {
            tracing::info!(file = %self.path.display(), "the history can be written again");
        }
    }
}

fn event(file: &File, seq: u64) -> Result<Event> {
    match file.event(seq)? {
        (_, Stored::Event(event)) => Ok(event),
        (_, Stored::Gap(_)) => Err(Error::Damaged(format!("event {seq} has become a gap"))),
    }
}
