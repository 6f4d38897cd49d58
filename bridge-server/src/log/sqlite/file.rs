//! A connection to one app's SQLite file, and every statement that runs on it.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use rusqlite::{Connection, OpenFlags, Params};
use tabwire_protocol::{channel::ChannelName, cursor::Cursor};

use super::{
    error::{Error, Result},
    keys::{First, Place},
    migrate, row,
};
use crate::{
    log::{EventDigest, IdempotencyKey},
    model::Stored,
};

pub const FORMAT: u32 = 3;
pub const SCHEMA: &str = include_str!("schema.sql");
/// Locks the file for this process once, so that a reader can run beside the writer and no commit takes a lock.
const VFS: &str = "unix-excl";
/// The length of the write-ahead log at which it is moved into the database.
const CHECKPOINT_PAGES: i64 = 2000;
/// Free pages are reused by the next publishes. Past this many, and half of the file, they go back to the disk.
const SPARE_PAGES: u32 = 256;
/// The most pages that one sweep gives back.
const SHRINK_PAGES: u32 = 4096;

pub struct File(Connection);

/// The row of the `state` table.
pub struct StateRow {
    pub head: Cursor,
    pub floor: u64,
    pub boot: Option<String>,
    pub is_synced: bool,
}

impl File {
    /// Opens a file that exists.
    pub fn open(path: &Path) -> Result<Self> {
        if !path.try_exists()? {
            return Err(Error::Damaged("the file is gone".into()));
        }
        let file = Self::connect(path, OpenFlags::empty())?;
        // The page cache is small, because the system's is behind it and a node may have a thousand of these.
        file.0.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA cache_size = -512")?;
        // A checkpoint flushes the disk, so it must not come by surprise.
        file.0.execute_batch("PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = 16777216")?;
        Ok(file)
    }

    /// Writes a new file, straight into place. Its format is set last, so a half-written one is seen as damaged.
    pub fn create(path: &Path, head: Cursor, floor: u64, fill: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let write = || {
            let file = Self::connect(path, OpenFlags::SQLITE_OPEN_CREATE)?;
            file.0.execute_batch("PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF")?;
            file.0.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
            file.transaction(|| {
                file.0.execute_batch(SCHEMA)?;
                let state = (head.epoch, head.seq.cast_signed(), floor.cast_signed());
                file.execute("INSERT INTO state VALUES (?, ?, ?, NULL, NULL, 0)", state)?;
                fill(&file)
            })?;
            file.0.pragma_update(None, "journal_mode", "WAL")?;
            Ok(file.0.pragma_update(None, "user_version", FORMAT)?)
        };
        // An old write-ahead log would be applied to the new file.
        Self::remove(path)?;
        write().inspect_err(|_| drop(Self::remove(path)))
    }

    /// Keeps the last damaged file, for whoever wants to know what happened.
    pub fn set_aside(path: &Path) -> Result<()> {
        Ok(ignore_missing(fs::rename(path, with_suffix(path, ".damaged")))?)
    }

    /// With its write-ahead log.
    pub fn size(path: &Path) -> u64 {
        ["", "-wal"].iter().filter_map(|suffix| fs::metadata(with_suffix(path, suffix)).ok()).map(|m| m.len()).sum()
    }

    /// Brings an earlier format up to date.
    pub fn migrate(&mut self, boot: &str) -> Result<()> {
        match self.pragma("user_version")? {
            0 => Err(Error::Damaged("it has no format".into())),
            1 => migrate::from_format_1(&mut self.0, boot),
            2 => migrate::from_format_2(&mut self.0),
            FORMAT => Ok(()),
            newer => Err(Error::Newer(newer)),
        }
    }

    /// Runs `work` on one snapshot, and keeps all that it writes or nothing.
    pub fn transaction<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.execute("BEGIN", [])?;
        let result = work().and_then(|value| self.execute("COMMIT", []).map(|()| value));
        if !self.0.is_autocommit() {
            self.execute("ROLLBACK", [])?;
        }
        result
    }

    pub fn state(&self) -> Result<StateRow> {
        let mut select = self.0.prepare_cached("SELECT epoch, seq, floor, boot, synced FROM state")?;
        Ok(select.query_one([], |row| {
            let head = Cursor { epoch: row.get(0)?, seq: row::number(row, 1)? };
            Ok(StateRow { head, floor: row::number(row, 2)?, boot: row.get(3)?, is_synced: row.get(4)? })
        })?)
    }

    /// Says who has the file open, in the database itself and on the disk: the write-ahead log may not survive.
    /// With `sync`, each commit on this connection waits for the disk.
    pub fn mark_open(&self, epoch: u32, boot: &str, sync: bool) -> Result<()> {
        if sync {
            // On macOS a plain fsync leaves the data in the drive's cache.
            self.0.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")?;
        }
        self.execute("UPDATE state SET epoch = ?, boot = ?, synced = ?", (epoch, boot, sync))?;
        self.checkpoint()
    }

    pub fn mark_closed(&self) -> Result<()> {
        self.execute("UPDATE state SET boot = NULL", [])
    }

    pub fn set_position(&self, head: u64, floor: u64) -> Result<()> {
        self.execute("UPDATE state SET seq = ?, floor = ?", (head.cast_signed(), floor.cast_signed()))
    }

    /// Moves the write-ahead log into the database, so that the next commit reuses its room.
    pub fn checkpoint(&self) -> Result<()> {
        Ok(self.0.execute_batch("PRAGMA wal_checkpoint(RESTART)")?)
    }

    /// A checkpoint that waits for no reader, once the write-ahead log is long.
    pub fn checkpoint_if_long(&self) -> Result<()> {
        let pages: i64 = self.0.query_one("PRAGMA wal_checkpoint(NOOP)", [], |row| row.get(1))?;
        if pages >= CHECKPOINT_PAGES {
            self.0.execute_batch("PRAGMA wal_checkpoint(PASSIVE)")?;
        }
        Ok(())
    }

    /// Succeeds if there is room for a commit of this size.
    pub fn probe(&self, bytes: usize) -> Result<()> {
        self.execute("UPDATE state SET probe = zeroblob(?)", [bytes as i64])?;
        self.execute("UPDATE state SET probe = NULL", [])?;
        self.checkpoint()
    }

    /// Gives free pages back to the disk. Returns whether there were too many.
    pub fn shrink(&self) -> Result<bool> {
        let is_sparse = self.pragma("freelist_count")? > SPARE_PAGES.max(self.pragma("page_count")? / 2);
        if !is_sparse || self.pragma("auto_vacuum")? == 0 {
            return Ok(false);
        }
        self.each(&format!("PRAGMA incremental_vacuum({SHRINK_PAGES})"), |_| Ok(()))?;
        Ok(true)
    }

    pub fn insert_event(&self, place: Place, stored: &Stored) -> Result<()> {
        row::insert(&self.0, place, stored)
    }

    pub fn event(&self, seq: u64) -> Result<(Place, Stored)> {
        let mut select = self.0.prepare_cached("SELECT * FROM events WHERE seq = ?")?;
        let mut rows = select.query([seq.cast_signed()])?;
        row::read(rows.next()?.ok_or_else(|| Error::Damaged(format!("event {seq} is missing")))?)
    }

    /// Oldest first.
    pub fn each_event(&self, mut take: impl FnMut(Place, Stored)) -> Result<()> {
        self.each("SELECT * FROM events ORDER BY seq", |row| row::read(row).map(|(place, stored)| take(place, stored)))
    }

    /// `seqs` must be sorted. Most come in runs, and a run costs one statement.
    pub fn delete_events(&self, seqs: &[u64]) -> Result<()> {
        seqs.chunk_by(|seq, next| seq + 1 == *next).try_for_each(|run| {
            let ends = (run[0].cast_signed(), run[run.len() - 1].cast_signed());
            self.execute("DELETE FROM events WHERE seq BETWEEN ? AND ?", ends)
        })
    }

    pub fn set_mark(&self, channel: &str, trimmed: Option<u64>) -> Result<()> {
        match trimmed {
            Some(seq) => self.execute(
                "INSERT INTO marks VALUES (?1, ?2) ON CONFLICT DO UPDATE SET trimmed = ?2",
                (channel, seq.cast_signed()),
            ),
            None => self.execute("DELETE FROM marks WHERE channel = ?", [channel]),
        }
    }

    /// Lowest first.
    pub fn each_mark(&self, mut take: impl FnMut(ChannelName, u64)) -> Result<()> {
        self.each("SELECT channel, trimmed FROM marks ORDER BY trimmed", |row| {
            let channel = row.get::<_, String>(0)?.parse();
            take(channel.map_err(|_| Error::Damaged("a trim mark has no channel".into()))?, row::number(row, 1)?);
            Ok(())
        })
    }

    pub fn insert_key(&self, key: IdempotencyKey, First { place, digest }: First) -> Result<()> {
        let values = (place.seq.cast_signed(), place.stamp.cast_signed(), key.0, digest.0);
        self.execute("INSERT INTO idempotency_keys VALUES (?, ?, ?, ?)", values)
    }

    /// Oldest first.
    pub fn each_key(&self, mut take: impl FnMut(IdempotencyKey, First)) -> Result<()> {
        self.each("SELECT seq, stamp, key, digest FROM idempotency_keys ORDER BY seq", |row| {
            take(IdempotencyKey(row.get(2)?), First { place: row::place(row)?, digest: EventDigest(row.get(3)?) });
            Ok(())
        })
    }

    pub fn delete_keys_through(&self, seq: u64) -> Result<()> {
        self.execute("DELETE FROM idempotency_keys WHERE seq <= ?", [seq.cast_signed()])
    }

    fn connect(path: &Path, extra: OpenFlags) -> Result<Self> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX | extra;
        Ok(Self(Connection::open_with_flags_and_vfs(path, flags, VFS)?))
    }

    fn remove(path: &Path) -> io::Result<()> {
        ["", "-wal"].iter().try_for_each(|suffix| ignore_missing(fs::remove_file(with_suffix(path, suffix))))
    }

    fn pragma(&self, name: &str) -> Result<u32> {
        Ok(self.0.pragma_query_value(None, name, |row| row.get(0))?)
    }

    fn each(&self, sql: &str, mut take: impl FnMut(&rusqlite::Row) -> Result<()>) -> Result<()> {
        let mut statement = self.0.prepare(sql)?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            take(row)?;
        }
        Ok(())
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        self.0.prepare_cached(sql)?.execute(params)?;
        Ok(())
    }
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn ignore_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_synced_file_flushes_each_commit() {
        const NORMAL: u32 = 1;
        const FULL: u32 = 2;
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("history.sqlite");
        File::create(&path, Cursor::default(), 0, |_| Ok(())).unwrap();
        for (sync, expected) in [(true, FULL), (false, NORMAL)] {
            let file = File::open(&path).unwrap();
            file.mark_open(1, "boot", sync).unwrap();
            assert_eq!((file.pragma("synchronous").unwrap(), file.state().unwrap().is_synced), (expected, sync));
        }
    }
}
