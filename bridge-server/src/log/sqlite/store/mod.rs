//! One app's history: an [`Index`] in memory, over rows in a SQLite file. Blocking, and told the time.
//!
//! A reader and the writer each have a connection, so neither waits for the other. Locks are taken in the order of
//! the fields: writer, reader, index.

mod append;
mod read;
mod repair;

use std::{path::PathBuf, time::Duration};

use parking_lot::Mutex;
use tabwire_protocol::cursor::Cursor;

use super::{
    error::{Error, Result},
    file::File,
    index::Index,
    keys::Keys,
    load::{Contents, load},
    witness::Witness,
};
use crate::{config::Retention, log::Loss};

pub const UPKEEP_PERIOD: Duration = Duration::from_secs(1);
/// A file that nothing has used for this long is closed, so that an idle app holds no descriptor.
const IDLE_TIME: Duration = Duration::from_secs(60);

pub struct Store {
    pub power_cut: Option<Loss>,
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
    /// How many more commits may leave out the look at the write-ahead log's length.
    quick_commits_left: u32,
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

impl Store {
    /// `boot` names this run of the machine. `now` must never jump, here or in later calls.
    pub fn open(path: PathBuf, retention: Retention, boot: &str, now: Duration) -> Result<Self> {
        let Contents { epoch, index, keys, is_marked, power_cut } = load(&path, retention, boot, now)?;
        let store = Self {
            power_cut,
            path,
            boot: boot.into(),
            retention,
            epoch,
            writer: Mutex::new(Writer { open: None, used: now, keys, quick_commits_left: 0 }),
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

    /// Deletes the rows that the index has dropped, and stores the marks that they leave. Returns whether the file
    /// may have more room to give back.
    fn sweep(&self, writer: &mut Writer, now: Duration) -> Result<bool> {
        let keys_through = writer.keys.dropped_through;
        let index = self.index.lock();
        let mut seqs = index.dropped().seqs.clone();
        let mut marks: Vec<_> = index.dropped().marks.iter().map(|name| (name.clone(), index.mark(name))).collect();
        let head = index.head();
        let floor = index.floor();
        drop(index);
        if seqs.is_empty() && marks.is_empty() && keys_through.is_none() {
            return writer.open.as_ref().map_or(Ok(false), |(file, _)| file.shrink());
        }
        seqs.sort_unstable();
        marks.sort_unstable();
        let swept = self.try_write(writer, now, |file, _| {
            file.transaction(|| {
                file.delete_events(&seqs)?;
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
                file.mark_open(self.epoch, &self.boot, self.retention.sync)?;
                let witness = Witness::open(&self.path, self.head())?;
                if self.retention.sync {
                    witness.flush(&self.path)?;
                }
                writer.open.insert((file, witness))
            }
        };
        // If this fails the log grows, and the write says what is wrong.
        file.checkpoint_if_long().ok();
        work(file, witness)
    }

    fn with_reader<T>(&self, now: Duration, work: impl FnOnce(&File) -> Result<T>) -> Result<T> {
        let mut reader = self.reader.lock();
        reader.used = now;
        match &reader.open {
            Some(file) => work(file),
            None => work(reader.open.insert(File::open(&self.path)?)),
        }
    }
}
