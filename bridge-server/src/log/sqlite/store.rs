//! One app's history in one SQLite file. Blocking, and told the time.

use std::{path::Path, time::Duration};

use anyhow::{bail, ensure};
use rusqlite::{Connection, OptionalExtension, Result, Row};
use tabwire_protocol::{channel::ChannelName, cursor::Cursor};

use super::write::Writer;
use crate::{
    config::Retention,
    log::{CACHE_TIME, Cached, Range, page::Slice},
    model::{Event, Stored},
};

const FORMAT: u32 = 1;

pub struct Store {
    db: Connection,
    retention: Retention,
}

impl Store {
    /// `boot` names this run of the machine. A commit is written but not flushed, so it survives the process and
    /// perhaps not the machine: a file left open under another `boot` gets a new epoch, and resumers get a gap.
    pub fn open(path: &Path, retention: Retention, boot: &str) -> anyhow::Result<(Self, Cursor)> {
        let mut db = Connection::open(path)?;
        let format: u32 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if format > FORMAT {
            bail!("it has history format {format}, from a newer tabwire; this one reads format {FORMAT}");
        }
        db.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
        let setup = db.transaction()?;
        let new_epoch: u32 = rand::random();
        if format == 0 {
            setup.execute_batch(include_str!("schema.sql"))?;
            setup.execute("INSERT INTO state VALUES (?1, 0, 0, 0, 0, NULL)", [new_epoch])?;
            setup.pragma_update(None, "user_version", FORMAT)?;
        }
        if setup.execute("UPDATE state SET epoch = ?1 WHERE boot != ?2", (new_epoch, boot))? > 0 {
            tracing::warn!(file = %path.display(), "the machine stopped with this history open; resumers get a gap");
        }
        ensure!(setup.execute("UPDATE state SET boot = ?1", [boot])? == 1, "it is damaged: it has no state");
        let head = setup.query_one("SELECT epoch, seq FROM state", [], |row| {
            Ok(Cursor { epoch: row.get(0)?, seq: seq_at(row, 1)? })
        })?;
        setup.commit()?;
        db.pragma_update(None, "synchronous", "NORMAL")?;
        db.set_prepared_statement_cache_capacity(32);
        Ok((Self { db, retention }, head))
    }

    /// Stores the batch in one transaction, and returns the seq of its first.
    pub fn append<'a>(&mut self, batch: impl Iterator<Item = &'a Stored>, now: Duration) -> Result<u64> {
        let mut writer = Writer::begin(&mut self.db, self.retention, now)?;
        let first = writer.next_seq();
        for stored in batch {
            writer.append(stored)?;
        }
        writer.commit().map(|()| first)
    }

    /// Drops what has grown too old.
    pub fn expire(&mut self, now: Duration) -> Result<()> {
        let mut writer = Writer::begin(&mut self.db, self.retention, now)?;
        writer.expire()?;
        writer.commit()
    }

    pub fn read(&self, range: &Range) -> Result<Vec<Slice>> {
        let mut trimmed = self
            .db
            .prepare_cached("SELECT coalesce((SELECT trimmed FROM channels WHERE name = ?1), floor) FROM state")?;
        let mut events = self.db.prepare_cached(
            "SELECT seq, name, data FROM events WHERE channel = ?1 AND seq > ?2 AND seq <= ?3 ORDER BY seq",
        )?;
        let slice = |channel: &ChannelName| {
            let rows =
                events.query_map((&**channel, range.after as i64, range.until as i64), |row| event(channel, row))?;
            let events = rows.take(range.count()).collect::<Result<_>>()?;
            Ok(Slice { trimmed: trimmed.query_one([&**channel], |row| seq_at(row, 0))?, events })
        };
        range.channels.iter().map(slice).collect()
    }

    pub fn cached(&self, channel: &ChannelName, now: Duration) -> Result<Option<Cached>> {
        let mut select = self.db.prepare_cached("SELECT seq, name, data, at FROM cache WHERE channel = ?1")?;
        let found =
            select.query_one([&**channel], |row| Ok((event(channel, row)?, row.get::<_, i64>(3)?))).optional()?;
        Ok(found.and_then(|((seq, event), at)| {
            let time_left = (Duration::from_millis(at as u64) + CACHE_TIME).checked_sub(now)?;
            Some(Cached { seq, event, time_left })
        }))
    }

    pub fn close(self) -> Result<()> {
        self.db.execute("UPDATE state SET boot = NULL", [])?;
        self.db.close().map_err(|(_, error)| error)
    }
}

fn seq_at(row: &Row, index: usize) -> Result<u64> {
    row.get(index).map(i64::cast_unsigned)
}

fn event(channel: &ChannelName, row: &Row) -> Result<(u64, Event)> {
    Ok((seq_at(row, 0)?, Event::new(channel.clone(), row.get::<_, std::sync::Arc<str>>(1)?, row.get::<_, String>(2)?)))
}
