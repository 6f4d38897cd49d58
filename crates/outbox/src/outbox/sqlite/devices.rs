//! Devices in SQLite. `redis/devices.lua` follows the same rules.

use rusqlite::params;

use super::{SqliteOutbox, sql::Sql};
use crate::{
    error::Result,
    outbox::{Change, Changed, Devices, Part, Reply},
};

impl Devices for SqliteOutbox {
    fn device(&self, id: &str, part: Part) -> Reply<'_, Option<String>> {
        let id = id.to_owned();
        self.create_and_transact(move |sql| read(sql, &id, part))
    }

    fn change_device(&self, change: Change) -> Reply<'_, Changed> {
        self.create_and_transact(move |sql| apply(sql, &change))
    }

    fn members(&self, audiences: &[String], after: &str, before: &str, limit: usize) -> Reply<'_, Vec<Vec<String>>> {
        let audiences = audiences.to_vec();
        let range = [after.to_owned(), before.to_owned()];
        self.create_and_transact(move |sql| {
            let members = |audience| {
                let rows: Vec<(String,)> = sql.all(
                    "SELECT device FROM members WHERE audience = ? AND device > ? AND device < ? ORDER BY device LIMIT ?",
                    params![audience, range[0], range[1], limit as i64],
                )?;
                Ok(rows.into_iter().map(|(id,)| id).collect())
            };
            audiences.iter().map(members).collect()
        })
    }

    fn tally(&self, name: &str) -> Reply<'_, i64> {
        let name = name.to_owned();
        self.create_and_transact(move |sql| tally(sql, &name))
    }

    fn vapid_key(&self, candidate: &str) -> Reply<'_, String> {
        let candidate = candidate.to_owned();
        self.create_and_transact(move |sql| {
            sql.run("INSERT OR IGNORE INTO settings VALUES ('vapid_key', ?)", [candidate])?;
            Ok(sql.row::<(String,)>("SELECT value FROM settings WHERE name = 'vapid_key'", [])?.0)
        })
    }
}

fn read(sql: Sql, id: &str, part: Part) -> Result<Option<String>> {
    let select = match part {
        Part::Definition => "SELECT definition FROM devices WHERE id = ?",
        Part::Interests => "SELECT interests FROM devices WHERE id = ?",
    };
    Ok(sql.one(select, [id])?.map(|(text,)| text))
}

fn tally(sql: Sql, name: &str) -> Result<i64> {
    Ok(sql.one("SELECT count FROM tallies WHERE name = ?", [name])?.map_or(0, |(count,)| count))
}

fn apply(sql: Sql, change: &Change) -> Result<Changed> {
    let id = &change.id;
    if read(sql, id, Part::Definition)? != change.expected {
        return Ok(Changed::Conflict);
    }
    let mut counts = Vec::new();
    for step in &change.tallies {
        let count = tally(sql, &step.name)? + step.step;
        if step.step > 0 && count > step.limit {
            return Ok(Changed::AtLimit(step.name.clone()));
        }
        counts.push((&step.name, count));
    }

    for (name, count) in counts {
        match count {
            0 => sql.run("DELETE FROM tallies WHERE name = ?", [name])?,
            _ => sql.run("REPLACE INTO tallies VALUES (?, ?)", params![name, count])?,
        };
    }
    match &change.parts {
        Some([definition, interests]) => {
            sql.run("REPLACE INTO devices VALUES (?, ?, ?)", [id, definition, interests])?
        }
        None => sql.run("DELETE FROM devices WHERE id = ?", [id])?,
    };
    for audience in &change.joins {
        sql.run("INSERT OR IGNORE INTO members VALUES (?, ?)", [audience, id])?;
    }
    for audience in &change.leaves {
        sql.run("DELETE FROM members WHERE audience = ? AND device = ?", [audience, id])?;
    }
    Ok(Changed::Done)
}
