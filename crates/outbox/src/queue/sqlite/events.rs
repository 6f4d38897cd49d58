//! The events that queues hold, and the count of all bytes in the outbox. It lives for one transaction.

use std::cell::Cell;

use rusqlite::params;

use super::sql::Sql;
use crate::{
    error::Result,
    queue::limits::{Limits, RECORD_BYTES},
};

pub struct Events<'a> {
    pub sql: Sql<'a>,
    pub limits: Limits,
    used: Cell<i64>,
}

/// An event on its way in. It is written once every queue has had its say, if any holds it.
pub struct NewEvent<'a> {
    pub id: i64,
    pub text: &'a str,
    pub holders: i64,
}

impl<'a> Events<'a> {
    /// Runs `work`, and stores the count of bytes that it leaves.
    pub fn change<T>(sql: Sql<'a>, limits: Limits, work: impl FnOnce(&Events) -> Result<T>) -> Result<T> {
        let before = sql.one("SELECT count FROM tallies WHERE name = 'outbox_bytes'", [])?.map_or(0, |(used,)| used);
        let events = Self { sql, limits, used: Cell::new(before) };
        let value = work(&events)?;
        if events.used() != before {
            sql.run("REPLACE INTO tallies VALUES ('outbox_bytes', ?)", [events.used()])?;
        }
        Ok(value)
    }

    pub fn used(&self) -> i64 {
        self.used.get()
    }

    /// `bytes` is negative for what is freed.
    pub fn charge(&self, bytes: i64) {
        self.used.set(self.used() + bytes);
    }

    /// How much one queue may hold now.
    pub fn room(&self) -> i64 {
        (self.limits.max_bytes - self.used()).max(self.limits.least_room)
    }

    /// How much one log may hold, and one endpoint's successful deliveries, and its failed ones.
    pub fn history_share(&self) -> Result<i64> {
        let (endpoints,): (i64,) = self.sql.row("SELECT count(revision) FROM queues", [])?;
        Ok(self.limits.history_bytes / (endpoints + 1))
    }

    /// Offers an event to the queues that `offer` chooses.
    pub fn add<T>(&self, text: &str, offer: impl FnOnce(&mut NewEvent) -> Result<T>) -> Result<T> {
        let (id,) = self.sql.row("SELECT coalesce(max(id), 0) + 1 FROM events", [])?;
        let mut event = NewEvent { id, text, holders: 0 };
        let value = offer(&mut event)?;
        if event.holders > 0 {
            let bytes = text.len() as i64 + RECORD_BYTES;
            self.sql.run("INSERT INTO events VALUES (?, ?, ?)", [id, bytes, event.holders])?;
            self.sql.run("INSERT INTO texts VALUES (?, ?)", params![id, text])?;
            self.charge(bytes);
        }
        Ok(value)
    }

    /// `ids` has spaces between them, as in a delivery.
    pub fn read(&self, ids: &str) -> Result<Vec<String>> {
        ids.split(' ').map(|id| Ok(self.sql.row::<(String,)>("SELECT text FROM texts WHERE id = ?", [id])?.0)).collect()
    }

    /// Takes one holder from each event, and deletes those that have none left.
    pub fn release(&self, ids: &str) -> Result<()> {
        for id in ids.split(' ') {
            let (bytes, holders): (i64, i64) = self.sql.row("SELECT bytes, holders FROM events WHERE id = ?", [id])?;
            if holders > 1 {
                self.sql.run("UPDATE events SET holders = holders - 1 WHERE id = ?", [id])?;
            } else {
                self.sql.run("DELETE FROM events WHERE id = ?", [id])?;
                self.sql.run("DELETE FROM texts WHERE id = ?", [id])?;
                self.charge(-bytes);
            }
        }
        Ok(())
    }
}
