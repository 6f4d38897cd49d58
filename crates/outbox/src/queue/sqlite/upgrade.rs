//! From format 2, in which each delivery has its own copy of its events, to format 3.

use std::collections::HashMap;

use rusqlite::params;
use sha2::{Digest, Sha256};
use tabwire_common::clock::Time;

use super::{
    events::Events,
    log::Log,
    queue::{PENDING, Parcel, Queue},
    sql::Sql,
};
use crate::{
    config::Config,
    error::Result,
    queue::limits::{Limits, PLACE_BYTES, RECORD_BYTES},
};

/// Runs inside a transaction.
pub fn from_format_2(sql: Sql) -> Result<()> {
    for table in ["journal", "queues", "deliveries", "occupants"] {
        sql.0.execute_batch(&format!("ALTER TABLE {table} RENAME TO old_{table}"))?;
    }
    sql.0.execute_batch(include_str!("schema.sql"))?;
    sql.0.execute_batch(include_str!("upgrade.sql"))?;
    Events::change(sql, Limits::on_disk(&Config::default()), |events| {
        let mut copier = Copier { events, stored: HashMap::new() };
        for (id,) in sql.all::<(String,)>("SELECT id FROM queues", [])? {
            let Some(mut queue) = Queue::open(events, &id)? else { continue };
            copier.copy_deliveries(&id, &mut queue)?;
            copier.copy_departures(&id, &mut queue)?;
            queue.close()?;
        }
        let logs = "SELECT log, sum(octet_length(attempt) + ?) FROM attempts GROUP BY log";
        for (log, bytes) in sql.all::<(String, i64)>(logs, [RECORD_BYTES])? {
            Log::of(&log, events).charge(bytes)?;
        }
        Ok(())
    })?;
    Ok(sql.0.execute_batch(
        "DROP TABLE old_journal; DROP TABLE old_deliveries; DROP TABLE old_occupants; DROP TABLE old_queues;",
    )?)
}

struct Copier<'a> {
    events: &'a Events<'a>,
    /// The id of each event so far, by the hash of its text.
    stored: HashMap<[u8; 32], i64>,
}

impl Copier<'_> {
    fn copy_deliveries(&mut self, name: &str, queue: &mut Queue) -> Result<()> {
        // A push message was an event whose data had the content and the target. The target is now the note.
        let mut select = self.events.sql.0.prepare(
            "SELECT id, state, time, attempts, published,
                    iif(queue LIKE 'push%', events -> '$.data.content', events),
                    iif(queue LIKE 'push%', events -> '$.data.target', NULL)
             FROM old_deliveries WHERE queue = ?",
        )?;
        let mut rows = select.query([name])?;
        while let Some(row) = rows.next()? {
            let (id, state, time, attempts, published, lines, note): (_, String, _, _, _, String, _) =
                row.try_into()?;
            let parcel = Parcel { published, ..self.parcel(id, &lines, note)? };
            queue.count(&parcel, &state, 1);
            queue.write(&parcel, &state, Time(time), attempts)?;
        }
        Ok(())
    }

    fn copy_departures(&mut self, name: &str, queue: &mut Queue) -> Result<()> {
        let select = "SELECT subject, due, id, batched, event FROM old_occupants WHERE queue = ? AND event NOT NULL";
        for (subject, due, id, batched, event) in self.events.sql.all::<(String, _, _, _, String)>(select, [name])? {
            let parcel = Parcel { batched, ..self.parcel(id, &event, None)? };
            queue.count(&parcel, PENDING, 1);
            queue.depart(&subject, Some(parcel), Time(due))?;
        }
        Ok(())
    }

    /// `lines` has one event on each.
    fn parcel(&mut self, id: String, lines: &str, note: Option<String>) -> Result<Parcel> {
        let mut bytes = note.as_ref().map_or(0, String::len) as i64;
        let mut ids = Vec::new();
        for text in lines.split('\n') {
            bytes += text.len() as i64 + PLACE_BYTES;
            ids.push(self.hold(text)?.to_string());
        }
        Ok(Parcel { id, published: false, bytes, events: ids.join(" "), note, batched: false })
    }

    fn hold(&mut self, text: &str) -> Result<i64> {
        let hash: [u8; 32] = Sha256::digest(text).into();
        if let Some(&id) = self.stored.get(&hash) {
            self.events.sql.run("UPDATE events SET holders = holders + 1 WHERE id = ?", params![id])?;
            return Ok(id);
        }
        let id = self.events.add(text, |event| {
            event.holders = 1;
            Ok(event.id)
        })?;
        self.stored.insert(hash, id);
        Ok(id)
    }
}
