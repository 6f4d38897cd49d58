//! Published events on their way to the queues. A publish appends one row whatever the number of endpoints, and the
//! copies for the endpoints are made later and in bulk.

use rusqlite::params;
use tabwire_common::clock::Time;

use super::{queue, sql::Sql};
use crate::{
    endpoint::Endpoint,
    error::Result,
    notice::Published,
    outbox::{Distribution, Entry, ONCE_WINDOW},
};

/// About how many entries one transaction makes. The app's publishes wait for it.
const ENTRIES_AT_ONCE: usize = 500;

/// `events` is the JSON of `size` [`Published`] events.
pub fn append(sql: Sql, size: u64, events: &str) -> Result<()> {
    sql.run("INSERT INTO journal (size, events) VALUES (?, ?)", params![size as i64, events])?;
    Ok(())
}

pub fn distribute(sql: Sql, endpoints: &[Endpoint], max_backlog: u32, now: Time) -> Result<Distribution> {
    let oldest = take_oldest(sql, ENTRIES_AT_ONCE.div_ceil(endpoints.len().max(1)))?;
    let taken = oldest.len() as u64;
    if let Some(first) = oldest.first() {
        let forgotten = first.sequence as i64 - ONCE_WINDOW.as_micros() as i64;
        sql.run("DELETE FROM recorded WHERE sequence < ?", [forgotten])?;
    }
    let mut events = Vec::new();
    for published in oldest {
        if !published.once || sql.run("INSERT OR IGNORE INTO recorded VALUES (?)", [published.sequence as i64])? == 1 {
            events.push(published.into_event());
        }
    }
    let entries = Entry::of_all(endpoints, &events);
    let refused = queue::enqueue(sql, &entries, max_backlog, now)?;
    Ok(Distribution { taken, receivers: Entry::queues(&entries), refused })
}

/// Deletes whole rows until it has at least `count` events or the journal is empty.
fn take_oldest(sql: Sql, count: usize) -> Result<Vec<Published>> {
    let mut select = sql.0.prepare_cached("SELECT position, events FROM journal ORDER BY position")?;
    let mut rows = select.query([])?;
    let mut events = Vec::new();
    let mut last = 0_i64;
    while events.len() < count
        && let Some(row) = rows.next()?
    {
        last = row.get(0)?;
        events.extend(serde_json::from_str::<Vec<Published>>(&row.get::<_, String>(1)?)?);
    }
    drop(rows);
    sql.run("DELETE FROM journal WHERE position <= ?", [last])?;
    Ok(events)
}
