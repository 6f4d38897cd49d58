//! One delivery log in SQLite, inside a transaction. `redis/log.lua` follows the same rules.

use rusqlite::params;
use tabwire_common::json;

use super::events::Events;
use crate::{
    error::Result,
    queue::{
        delivery::Attempt,
        limits::{CHUNK, PUSH_LOG, RECORD_BYTES, is_push_queue},
        store::Retention,
    },
};

pub struct Log<'a> {
    events: &'a Events<'a>,
    name: &'a str,
}

impl<'a> Log<'a> {
    pub fn of(queue: &'a str, events: &'a Events<'a>) -> Self {
        Self { events, name: if is_push_queue(queue) { PUSH_LOG } else { queue } }
    }

    pub fn append(&self, attempts: &[Attempt]) -> Result<()> {
        let mut bytes = 0;
        for (position, attempt) in (self.last_position()? + 1..).zip(attempts) {
            let line = json::write(attempt);
            bytes += line.len() as i64 + RECORD_BYTES;
            let row = params![self.name, position, attempt.time.0, line];
            self.events.sql.run("INSERT INTO attempts VALUES (?, ?, ?, ?)", row)?;
        }
        self.charge(bytes)?;
        self.trim(0, i64::MIN).map(drop)
    }

    pub fn read(&self, before: Option<i64>, limit: usize) -> Result<Vec<(i64, Attempt)>> {
        let rows: Vec<(i64, String)> = self.events.sql.all(
            "SELECT position, attempt FROM attempts WHERE log = ? AND position < ? ORDER BY position DESC LIMIT ?",
            params![self.name, before.unwrap_or(i64::MAX), limit as i64],
        )?;
        rows.into_iter().map(|(position, attempt)| Ok((position, serde_json::from_str(&attempt)?))).collect()
    }

    /// Gives how many attempts it deleted.
    pub fn prune(&self, retention: Retention) -> Result<u32> {
        self.trim(self.last_position()? - i64::from(retention.entries), retention.since.0)
    }

    pub fn delete(&self) -> Result<()> {
        self.events.charge(-self.bytes()?);
        self.events.sql.run("DELETE FROM tallies WHERE name = 'log_bytes:' || ?", [self.name])?;
        self.events.sql.run("DELETE FROM attempts WHERE log = ?", [self.name]).map(drop)
    }

    /// Deletes the oldest attempts: up to the position `through`, up to the time `since`, and until the rest fit.
    fn trim(&self, through: i64, since: i64) -> Result<u32> {
        const OLDEST: &str =
            "SELECT position, time, octet_length(attempt) FROM attempts WHERE log = ? ORDER BY position LIMIT 1";
        let excess = self.bytes()? - self.events.history_share()?;
        let mut freed = 0;
        let mut deleted = 0;
        while deleted < CHUNK
            && let Some((position, time, length)) = self.events.sql.one::<(i64, i64, i64)>(OLDEST, [self.name])?
            && (position <= through || time < since || freed < excess)
        {
            self.events.sql.run("DELETE FROM attempts WHERE log = ? AND position = ?", params![self.name, position])?;
            freed += length + RECORD_BYTES;
            deleted += 1;
        }
        self.charge(-freed)?;
        Ok(deleted)
    }

    fn last_position(&self) -> Result<i64> {
        let select = "SELECT coalesce(max(position), 0) FROM attempts WHERE log = ?";
        Ok(self.events.sql.row::<(i64,)>(select, [self.name])?.0)
    }

    fn bytes(&self) -> Result<i64> {
        let select = "SELECT count FROM tallies WHERE name = 'log_bytes:' || ?";
        Ok(self.events.sql.one(select, [self.name])?.map_or(0, |(bytes,)| bytes))
    }

    pub fn charge(&self, bytes: i64) -> Result<()> {
        if bytes != 0 {
            self.events.charge(bytes);
            let add =
                "INSERT INTO tallies VALUES ('log_bytes:' || ?1, ?2) ON CONFLICT DO UPDATE SET count = count + ?2";
            self.events.sql.run(add, params![self.name, bytes])?;
        }
        Ok(())
    }
}
