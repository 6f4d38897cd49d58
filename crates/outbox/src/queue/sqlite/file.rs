//! One app's SQLite file. It has no thread, and is open only while it is in use, so an idle app costs nothing.

use std::{
    fs::OpenOptions,
    path::{Path, PathBuf},
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use rusqlite::Connection;
use tabwire_common::disk::{InPlace, Threads};
use tokio::sync::Mutex;

use super::{sql::Sql, upgrade};
use crate::error::{Error, Result};

pub const FORMAT: u32 = 3;
/// A file is closed after one to two of these without use.
const IDLE_TIME: Duration = Duration::from_secs(30);
/// The length of the write-ahead log at which it is moved into the database.
const CHECKPOINT_PAGES: i64 = 1000;

/// What a commit outlasts.
#[derive(Clone)]
pub enum Durability {
    /// The process. It does not wait for the disk, so a small one can be made in place.
    Crash(InPlace),
    PowerCut,
}

pub struct File {
    path: PathBuf,
    slot: Arc<Mutex<Slot>>,
    threads: Threads,
    durability: Durability,
    /// The number of bytes in the journal.
    pub journaled: AtomicU64,
}

#[derive(Default)]
struct Slot {
    connection: Option<Connection>,
    was_used: bool,
    has_closer: bool,
}

impl File {
    pub fn new(path: PathBuf, threads: Threads, durability: Durability) -> Self {
        Self { path, slot: Arc::default(), threads, durability, journaled: AtomicU64::new(0) }
    }

    /// Runs `work` alone and off the runtime, once the file exists.
    pub async fn run<T: Send + 'static>(
        self: Arc<Self>,
        work: impl FnOnce(Sql) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.visit(true, work).await?.ok_or(Error::NoAnswer)
    }

    /// As [`File::run`], but gives `None` in place of creating the file, and does not leave it open for a mere read.
    pub async fn run_if_present<T: Send + 'static>(
        self: Arc<Self>,
        work: impl FnOnce(Sql) -> Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        self.visit(false, work).await
    }

    /// Makes a small write on the caller's thread, if the file is open and free. False if it was not made.
    pub fn try_write_in_place(&self, write: impl FnOnce(Sql) -> Result<()>) -> bool {
        let Durability::Crash(in_place) = &self.durability else { return false };
        let Ok(slot) = self.slot.try_lock() else { return false };
        in_place.try_run(Instant::now, || write(Sql(slot.connection.as_ref()?)).ok()).is_some()
    }

    /// Leaves everything in the database file itself. A later call opens it again.
    pub async fn close(&self) {
        let mut slot = self.slot.clone().lock_owned().await;
        self.threads.run(move || slot.connection = None).await;
    }

    async fn visit<T: Send + 'static>(
        self: Arc<Self>,
        create: bool,
        work: impl FnOnce(Sql) -> Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let mut slot = self.slot.clone().lock_owned().await;
        let threads = self.threads.clone();
        let visit = move || {
            let connection = match slot.connection.take() {
                Some(connection) => connection,
                None if create || self.path.try_exists().unwrap_or(true) => self.open()?,
                None => return Ok(None),
            };
            let changes_before = connection.total_changes();
            let result = work(Sql(&connection));
            // The work's outcome stands either way, and the next write tries again.
            if result.is_err() {
                checkpoint_from(&connection, 1).ok();
            } else if connection.total_changes() > changes_before {
                checkpoint_from(&connection, CHECKPOINT_PAGES).ok();
            }
            if create || connection.total_changes() > 0 {
                self.keep_open(&mut slot, connection);
            }
            result.map(Some)
        };
        threads.run(visit).await
    }

    fn open(&self) -> Result<Connection> {
        let connection = connect(&self.path).map_err(|error| error.opening(&self.path))?;
        if matches!(self.durability, Durability::PowerCut) {
            connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")?;
        }
        let select = "SELECT coalesce(sum(octet_length(entries)), 0) FROM journal";
        let (journaled,): (i64,) = Sql(&connection).row(select, [])?;
        self.journaled.store(journaled.unsigned_abs(), Ordering::Relaxed);
        Ok(connection)
    }

    fn keep_open(&self, slot: &mut Slot, connection: Connection) {
        slot.connection = Some(connection);
        slot.was_used = true;
        if !slot.has_closer {
            slot.has_closer = true;
            tokio::spawn(close_when_idle(Arc::downgrade(&self.slot), self.threads.clone()));
        }
    }
}

async fn close_when_idle(slot: Weak<Mutex<Slot>>, threads: Threads) {
    loop {
        tokio::time::sleep(IDLE_TIME).await;
        let Some(slot) = slot.upgrade() else { return };
        let mut slot = slot.lock_owned().await;
        if !std::mem::take(&mut slot.was_used) {
            // Closing writes a checkpoint.
            return threads.run(move || *slot = Slot::default()).await;
        }
    }
}

/// Empties the write-ahead log if it has at least this many pages. On a full disk, that lets writes use its room again.
fn checkpoint_from(connection: &Connection, pages: i64) -> Result<()> {
    let (_, length): (i64, i64) = Sql(connection).row("PRAGMA wal_checkpoint(NOOP)", [])?;
    if length >= pages {
        // The first write after a checkpoint flushes the disk too, so it is made here and not in place.
        connection.execute_batch(&format!("PRAGMA wal_checkpoint(PASSIVE); PRAGMA user_version = {FORMAT};"))?;
    }
    Ok(())
}

/// Opens an app's file, with the tables of this release's format.
fn connect(path: &Path) -> Result<Connection> {
    let (connection, format) = connect_as_it_is(path)?;
    if format < FORMAT {
        Sql(&connection).transaction(|sql| {
            match format {
                0 => sql.0.execute_batch(include_str!("schema.sql"))?,
                _ => upgrade::from_format_2(sql)?,
            }
            Ok(sql.0.pragma_update(None, "user_version", FORMAT)?)
        })?;
    }
    connection.set_prepared_statement_cache_capacity(96);
    Ok(connection)
}

/// Also gives the file's format.
pub fn connect_as_it_is(path: &Path) -> Result<(Connection, u32)> {
    let connection = open_private(path)?;
    // With no other process to share it with, the file needs no locking per commit and no shared-memory index.
    connection.execute_batch("PRAGMA main.locking_mode = EXCLUSIVE")?;
    let format = format_of(&connection, path)?;
    if format == 0 {
        connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
    }
    // A commit reaches the kernel before it returns, which outlasts the process, and the disk at the next checkpoint.
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = OFF;
         PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = 8388608; PRAGMA temp_store = MEMORY;",
    )?;
    Ok((connection, format))
}

/// The files hold signing secrets. SQLite gives a journal the permissions of its file.
pub fn open_private(path: &Path) -> Result<Connection> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let created = options.create(true).append(true).open(path);
    created.map_err(|error| Error::Open { path: path.to_owned(), cause: error.to_string() })?;
    Ok(Connection::open(path)?)
}

/// Zero for a new file.
pub fn format_of(connection: &Connection, path: &Path) -> Result<u32> {
    let found = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if found > FORMAT {
        return Err(Error::NewerFormat { place: path.display().to_string(), found, known: FORMAT });
    }
    Ok(found)
}
