//! One transaction: appending, and the retention rules. `cluster/lua/history.lua` keeps the same rules.

use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, Params, Result, Row, Transaction};

use crate::{
    config::Retention,
    log::CACHE_TIME,
    model::{Event, Stored},
};

/// The most rows of each kind that one transaction expires, so that a publish never waits long behind it.
const EXPIRY_BATCH: usize = 20_000;

#[derive(Clone, Copy, PartialEq)]
struct State {
    seq: i64,
    floor: i64,
    bytes: i64,
    cache_bytes: i64,
}

pub struct Writer<'db> {
    db: Transaction<'db>,
    retention: Retention,
    now: i64,
    state: State,
    before: State,
}

impl<'db> Writer<'db> {
    pub fn begin(db: &'db mut Connection, retention: Retention, now: Duration) -> Result<Self> {
        let db = db.transaction()?;
        let state = db.prepare_cached("SELECT seq, floor, bytes, cache_bytes FROM state")?.query_one([], |row| {
            Ok(State { seq: row.get(0)?, floor: row.get(1)?, bytes: row.get(2)?, cache_bytes: row.get(3)? })
        })?;
        Ok(Self { db, retention, now: now.as_millis() as i64, state, before: state })
    }

    pub fn next_seq(&self) -> u64 {
        self.state.seq as u64 + 1
    }

    pub fn append(&mut self, stored: &Stored) -> Result<()> {
        self.state.seq += 1;
        match stored {
            Stored::Event(event) => self.append_event(event),
            Stored::Gap(channel) => {
                self.uncache(channel)?;
                let upsert = "INSERT INTO channels VALUES (?1, 0, ?2, ?3) ON CONFLICT DO UPDATE SET trimmed = ?2";
                self.execute(upsert, (&**channel, self.state.seq, self.now))
            }
        }
    }

    pub fn expire(&mut self) -> Result<()> {
        let too_old = self.now - i64::from(self.retention.seconds) * 1000;
        for _ in 0..EXPIRY_BATCH {
            let mut busy = false;
            if let Some((channel, _)) =
                self.oldest("SELECT channel, at FROM events ORDER BY seq")?.filter(|e| e.1 <= too_old)
            {
                self.trim(&channel)?;
                busy = true;
            }
            let stale = self.now - CACHE_TIME.as_millis() as i64;
            if let Some((channel, _)) =
                self.oldest("SELECT channel, at FROM cache ORDER BY seq")?.filter(|e| e.1 <= stale)
            {
                self.uncache(&channel)?;
                busy = true;
            }
            if !busy {
                break;
            }
        }
        // An empty channel keeps its own mark for as long again, so that the floor stays behind every live cursor.
        let mut fold = self.db.prepare_cached("DELETE FROM channels WHERE idle_since <= ?1 RETURNING trimmed")?;
        for trimmed in fold.query_map([too_old], |row| row.get(0))? {
            self.state.floor = self.state.floor.max(trimmed?);
        }
        Ok(())
    }

    pub fn commit(self) -> Result<()> {
        if self.state != self.before {
            let State { seq, floor, bytes, cache_bytes } = self.state;
            let update = "UPDATE state SET seq = ?1, floor = ?2, bytes = ?3, cache_bytes = ?4";
            self.execute(update, (seq, floor, bytes, cache_bytes))?;
        }
        self.db.commit()
    }

    fn append_event(&mut self, event: &Event) -> Result<()> {
        let (channel, size) = (&*event.channel, event.size() as i64);
        let row = (self.state.seq, channel, self.now, size, &*event.name, &*event.data);
        self.execute("INSERT INTO events VALUES (?1, ?2, ?3, ?4, ?5, ?6)", row)?;
        self.state.bytes += size;
        let count = "INSERT INTO channels VALUES (?1, 1, ?2, NULL)
                     ON CONFLICT DO UPDATE SET events = events + 1, idle_since = NULL RETURNING events";
        let events: u32 = self.one(count, (channel, self.state.floor), |row| row.get(0))?;
        for _ in self.retention.events..events {
            self.trim(channel)?;
        }
        while self.state.bytes > self.retention.bytes as i64
            && let Some((oldest, _)) = self.oldest("SELECT channel, at FROM events ORDER BY seq")?
        {
            self.trim(&oldest)?;
        }

        if event.channel.is_cached() {
            self.uncache(channel)?;
            self.execute("INSERT INTO cache VALUES (?1, ?2, ?3, ?4, ?5, ?6)", row)?;
            self.state.cache_bytes += size;
            while self.state.cache_bytes > self.retention.bytes as i64
                && let Some((oldest, _)) = self.oldest("SELECT channel, at FROM cache ORDER BY seq")?
            {
                self.uncache(&oldest)?;
            }
        }
        Ok(())
    }

    /// Drops a channel's oldest event.
    fn trim(&mut self, channel: &str) -> Result<()> {
        let oldest = "SELECT seq, size FROM events WHERE channel = ?1 ORDER BY seq LIMIT 1";
        let (seq, size): (i64, i64) = self.one(oldest, [channel], |row| row.try_into())?;
        self.execute("DELETE FROM events WHERE seq = ?1", [seq])?;
        self.state.bytes -= size;
        let mark = "UPDATE channels
                    SET events = events - 1, trimmed = max(trimmed, ?2), idle_since = iif(events = 1, ?3, NULL)
                    WHERE name = ?1";
        self.execute(mark, (channel, seq, self.now))
    }

    fn uncache(&mut self, channel: &str) -> Result<()> {
        let delete = "DELETE FROM cache WHERE channel = ?1 RETURNING size";
        self.state.cache_bytes -= self.one(delete, [channel], |row| row.get::<_, i64>(0)).optional()?.unwrap_or(0);
        Ok(())
    }

    /// The channel and time of the first row.
    fn oldest(&self, select: &str) -> Result<Option<(String, i64)>> {
        self.one(select, [], |row| row.try_into()).optional()
    }

    fn one<T>(&self, sql: &str, params: impl Params, read: impl FnOnce(&Row) -> Result<T>) -> Result<T> {
        self.db.prepare_cached(sql)?.query_row(params, read)
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        self.db.prepare_cached(sql)?.execute(params).map(drop)
    }
}
