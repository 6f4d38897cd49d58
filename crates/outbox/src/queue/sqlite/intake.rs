//! Entries on their way to the queues. A publish appends one row to the journal whatever the number of endpoints, and
//! their deliveries are made later and in bulk.

use std::collections::{BTreeMap, BTreeSet, btree_map};

use tabwire_common::clock::Time;

use super::{events::Events, queue::Queue, sql::Sql};
use crate::{
    error::Result,
    queue::{
        entry::{Entry, Handling, Source},
        limits::REPEAT_WINDOW,
        store::Enqueued,
    },
};

/// About how many routes one transaction takes from the journal. The app's publishes wait for it.
const ROUTES_AT_ONCE: usize = 500;

pub fn enqueue(events: &Events, entries: &[Entry], now: Time) -> Result<Enqueued> {
    let mut queues = BTreeMap::new();
    let mut changed = BTreeSet::new();
    let mut refused = Vec::new();
    for entry in entries {
        if is_repeat(events.sql, entry)? {
            continue;
        }
        events.add(&entry.event, |event| {
            for route in &entry.routes {
                if let btree_map::Entry::Vacant(slot) = queues.entry(route.queue.as_str()) {
                    slot.insert(Queue::open(events, &route.queue)?);
                }
                let Some(Some(queue)) = queues.get_mut(route.queue.as_str()) else { continue };
                // A disabled endpoint's first miss is news, and its later ones are not.
                if route.handling != Handling::Withheld || !queue.has_missed() {
                    changed.insert(&route.queue);
                }
                if !queue.take(entry, route, event, now)? {
                    refused.push(route.queue.clone());
                }
            }
            Ok(())
        })?;
    }
    queues.into_values().flatten().try_for_each(Queue::close)?;
    Ok(Enqueued { changed: changed.into_iter().cloned().collect(), refused, from_journal: 0 })
}

/// With one node, only a publisher can repeat an event.
fn is_repeat(sql: Sql, entry: &Entry) -> Result<bool> {
    if entry.source != Source::Published || entry.identity.is_none() {
        return Ok(false);
    }
    let sequence = entry.sequence as i64;
    sql.run("DELETE FROM recorded WHERE sequence < ?", [sequence - REPEAT_WINDOW.as_micros() as i64])?;
    Ok(sql.run("INSERT OR IGNORE INTO recorded VALUES (?)", [sequence])? == 0)
}

/// `entries` is a JSON array.
pub fn journal(sql: Sql, entries: &str) -> Result<()> {
    sql.run("INSERT INTO journal (entries) VALUES (?)", [entries]).map(drop)
}

/// Deletes the journal's oldest rows. Gives their entries, and how many bytes they had.
pub fn take_oldest(sql: Sql) -> Result<(Vec<Entry>, u64)> {
    let mut select = sql.0.prepare_cached("SELECT position, entries FROM journal ORDER BY position")?;
    let mut rows = select.query([])?;
    let mut entries = Vec::new();
    let mut routes = 0;
    let mut bytes = 0;
    let mut last = 0_i64;
    while routes < ROUTES_AT_ONCE
        && let Some(row) = rows.next()?
    {
        last = row.get(0)?;
        let text: String = row.get(1)?;
        bytes += text.len() as u64;
        for entry in serde_json::from_str::<Vec<Entry>>(&text)? {
            routes += entry.routes.len();
            entries.push(entry);
        }
    }
    drop(rows);
    sql.run("DELETE FROM journal WHERE position <= ?", [last])?;
    Ok((entries, bytes))
}
