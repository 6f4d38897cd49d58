//! Devices in SQLite. `redis/devices.lua` follows the same rules.

use std::ops::Range;

use rusqlite::params;

use super::sql::Sql;
use crate::{
    error::Result,
    queue::devices::{Change, Changed, Part},
};

/// Both ends of `ids` are left out.
pub fn members(sql: Sql, audience: &str, ids: &Range<String>, limit: usize) -> Result<Vec<String>> {
    let rows: Vec<(String,)> = sql.all(
        "SELECT device FROM members WHERE audience = ? AND device > ? AND device < ? ORDER BY device LIMIT ?",
        params![audience, ids.start, ids.end, limit as i64],
    )?;
    Ok(rows.into_iter().map(|(id,)| id).collect())
}

pub fn vapid_key(sql: Sql, candidate: &str) -> Result<String> {
    sql.run("INSERT OR IGNORE INTO settings VALUES ('vapid_key', ?)", [candidate])?;
    Ok(sql.row::<(String,)>("SELECT value FROM settings WHERE name = 'vapid_key'", [])?.0)
}

pub fn read(sql: Sql, id: &str, part: Part) -> Result<Option<String>> {
    let select = match part {
        Part::Definition => "SELECT definition FROM devices WHERE id = ?",
        Part::Interests => "SELECT interests FROM devices WHERE id = ?",
    };
    Ok(sql.one(select, [id])?.map(|(text,)| text))
}

pub fn tally(sql: Sql, name: &str) -> Result<i64> {
    Ok(sql.one("SELECT count FROM tallies WHERE name = ?", [name])?.map_or(0, |(count,)| count))
}

pub fn apply(sql: Sql, change: &Change) -> Result<Changed> {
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
