//! A row of the `events` table.

use rusqlite::Connection;

use super::{
    error::{Error, Result},
    keys::Place,
};
use crate::model::{Event, Stored};

/// Writes an event or a gap, with its checksum.
pub fn insert(db: &Connection, place: Place, stored: &Stored) -> Result<()> {
    let socket;
    let texts @ [channel, name, data, excluded] = match stored {
        Stored::Event(event) => {
            socket = event.except.map(String::from).unwrap_or_default();
            [&*event.channel, &event.name, &event.data, &socket]
        }
        Stored::Gap(channel) => [&**channel, "", "", ""],
    };
    let mut insert = db.prepare_cached("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)")?;
    insert.execute((
        place.seq.cast_signed(),
        place.stamp.cast_signed(),
        channel,
        name,
        data,
        excluded,
        checksum(place, texts),
    ))?;
    Ok(())
}

/// Reads a row of `SELECT * FROM events`. SQLite checks the structure of its pages, but not what they hold.
pub fn read(row: &rusqlite::Row) -> Result<(Place, Stored)> {
    let place = place(row)?;
    let damaged = || Error::Damaged(format!("event {} does not match its checksum", place.seq));
    let text = |column| row.get_ref(column)?.as_str().map_err(|_| damaged());
    let texts @ [channel, name, data, excluded] = [text(2)?, text(3)?, text(4)?, text(5)?];
    if row.get::<_, u32>(6)? != checksum(place, texts) {
        return Err(damaged());
    }
    let channel = channel.parse().map_err(|_| damaged())?;
    let stored = match name {
        "" => Stored::Gap(channel),
        _ => Stored::Event(Event { except: excluded.to_owned().try_into().ok(), ..Event::new(channel, name, data) }),
    };
    Ok((place, stored))
}

/// Reads a row that begins with a seq and a stamp.
pub fn place(row: &rusqlite::Row) -> Result<Place> {
    Ok(Place { seq: number(row, 0)?, stamp: number(row, 1)? })
}

pub fn number(row: &rusqlite::Row, column: usize) -> rusqlite::Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}

fn checksum(place: Place, texts: [&str; 4]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&place.seq.to_le_bytes());
    hasher.update(&place.stamp.to_le_bytes());
    for text in texts {
        hasher.update(&(text.len() as u32).to_le_bytes());
        hasher.update(text.as_bytes());
    }
    hasher.finalize()
}
