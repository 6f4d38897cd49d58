//! From each earlier format to the present one. Each is one transaction, so a failure leaves the file as it was.

use rusqlite::Connection;

use super::{
    error::{Error, Result},
    file::{FORMAT, SCHEMA},
    row,
};
use crate::model::{Event, Stored};

/// A key of format 2 gets a digest that no event has.
pub fn from_format_2(db: &mut Connection) -> Result<()> {
    let migration = db.transaction()?;
    migration.execute_batch(
        "ALTER TABLE state ADD synced INTEGER NOT NULL DEFAULT 0;
         ALTER TABLE idempotency_keys ADD digest BLOB NOT NULL DEFAULT x'0000000000000000'",
    )?;
    migration.pragma_update(None, "user_version", FORMAT)?;
    Ok(migration.commit()?)
}

/// Format 1 kept its indexes in the file.
pub fn from_format_1(db: &mut Connection, boot: &str) -> Result<()> {
    let migration = db.transaction()?;
    migration.execute_batch("ALTER TABLE state RENAME TO state_1; ALTER TABLE events RENAME TO events_1")?;
    migration.execute_batch(SCHEMA)?;
    // A file left open on this boot has lost nothing, and format 1 has no witness that could say so.
    migration.execute("INSERT INTO state SELECT epoch, seq, floor, nullif(boot, ?), NULL, 0 FROM state_1", [boot])?;
    migration.execute("INSERT INTO marks SELECT name, trimmed FROM channels", [])?;
    copy_events(&migration)?;
    migration.execute_batch("DROP TABLE state_1; DROP TABLE events_1; DROP TABLE channels; DROP TABLE cache")?;
    migration.pragma_update(None, "user_version", FORMAT)?;
    migration.commit()?;
    // This only lets the file shrink, so a disk without room for it is no reason to stop.
    db.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; VACUUM").ok();
    Ok(())
}

/// Format 1 had no row for a gap. It only cleared the channel's cache, so that gap is written out here.
fn copy_events(db: &Connection) -> Result<()> {
    let mut select = db.prepare(
        "SELECT seq, at * 1000, channel, name, data FROM events_1
         UNION ALL SELECT seq, at * 1000, channel, name, data FROM cache WHERE seq NOT IN (SELECT seq FROM events_1)
         UNION ALL SELECT trimmed, (SELECT max(at) * 1000 FROM events_1 WHERE channel = channels.name), name, '', ''
             FROM channels WHERE trimmed > (SELECT max(seq) FROM events_1 WHERE channel = channels.name)",
    )?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let channel = row.get::<_, String>(2)?.parse().map_err(|_| Error::Damaged("a channel has no name".into()))?;
        let stored = match (row.get::<_, String>(3)?, row.get::<_, String>(4)?) {
            (name, _) if name.is_empty() => Stored::Gap(channel),
            (name, data) => Stored::Event(Event::new(channel, name, data)),
        };
        row::insert(db, row::place(row)?, &stored)?;
    }
    Ok(())
}
