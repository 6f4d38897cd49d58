//! Reads a history's file at start, and decides whether its seqs can be trusted.

use std::{
    fs,
    path::Path,
    time::{Duration, UNIX_EPOCH},
};

use tabwire_common::clock::Time;
use tabwire_protocol::cursor::Cursor;

use super::{
    error::{Error, Result},
    file::{File, StateRow},
    index::Index,
    keys::{Keys, Place},
    witness::Witness,
};
use crate::{config::Retention, log::Loss};

/// How long a write may stay in the kernel's memory: twice Linux's default.
const WRITEBACK_TIME: Duration = Duration::from_secs(60);

pub struct Contents {
    pub epoch: u32,
    pub index: Index,
    pub keys: Keys,
    /// The file has this epoch, and is marked as closed.
    pub is_marked: bool,
    /// When the machine may have stopped with writes in its memory, to this file or the outbox's.
    pub power_cut: Option<Loss>,
}

/// A missing or damaged file is replaced by an empty one.
pub fn load(path: &Path, retention: Retention, boot: &str, now: Duration) -> Result<Contents> {
    match read(path, retention, boot, now) {
        Err(Error::Damaged(damage)) => {
            if path.exists() || Witness::read(path).is_some() {
                let file = path.display();
                tracing::error!(%file, damage, "the history is damaged and starts afresh; clients that resume get a gap");
            }
            // The file can no longer say whether the machine stopped, which is the likeliest cause of its damage.
            let power_cut = last_write(path).map(|at| loss_since(at, now));
            File::set_aside(path)?;
            let head = Cursor { epoch: rand::random(), seq: 0 };
            let is_marked = File::create(path, head, 0, |_| Ok(())).is_ok() && Witness::open(path, head).is_ok();
            let index = Index::new(retention, 0, 0);
            Ok(Contents { epoch: head.epoch, index, keys: Keys::default(), is_marked, power_cut })
        }
        result => result,
    }
}

fn read(path: &Path, retention: Retention, boot: &str, now: Duration) -> Result<Contents> {
    let mut file = File::open(path)?;
    file.migrate(boot)?;
    let state = file.state()?;
    // A clock that was ahead when an event was stored does not keep it for longer than from now.
    let time = |place: Place| Duration::from_micros(place.stamp).min(now);
    let mut index = Index::new(retention, state.head.seq, state.floor);
    file.each_mark(|channel, trimmed| index.restore_mark(channel, trimmed, now))?;
    let mut last_event = Duration::ZERO;
    file.each_event(|place, stored| {
        last_event = time(place);
        index.append(place.seq, &stored, last_event)
    })?;
    while index.next_expiry().is_some_and(|at| at <= now) {
        index.expire(now);
    }
    let mut keys = Keys::default();
    file.each_key(|key, first| keys.insert(key, first, time(first.place)))?;
    keys.expire(now);

    let Some(reason) = doubt(&state, index.head(), Witness::read(path), boot) else {
        return Ok(Contents { epoch: state.head.epoch, index, keys, is_marked: state.boot.is_none(), power_cut: None });
    };
    tracing::error!(file = %path.display(), reason, "the history may have lost events; clients that resume get a gap");
    let power_cut = has_lost_power(&state, boot).then(|| loss_since(last_event, now));
    Ok(Contents { epoch: rand::random(), index, keys, is_marked: false, power_cut })
}

fn last_write(path: &Path) -> Option<Duration> {
    fs::metadata(path).ok()?.modified().ok()?.duration_since(UNIX_EPOCH).ok()
}

fn loss_since(last_write: Duration, now: Duration) -> Loss {
    Loss { from: Time(0) + last_write.min(now).saturating_sub(WRITEBACK_TIME), until: Time(0) + now }
}

/// Without `history.sync` a commit is written but not flushed, so it survives the process and perhaps not the machine.
fn has_lost_power(state: &StateRow, boot: &str) -> bool {
    !state.is_synced && state.boot.as_deref().is_some_and(|opened_on| opened_on != boot)
}

/// Why seqs after `head` may have been given out.
fn doubt(state: &StateRow, head: u64, witness: Option<Cursor>, boot: &str) -> Option<&'static str> {
    match (state.boot.as_deref(), witness) {
        _ if has_lost_power(state, boot) => Some("the machine stopped while it was open"),
        (Some(_), None) => Some("it was left open, and its .head file is missing or damaged"),
        (_, Some(last)) if last.epoch != state.head.epoch || last.seq > head => {
            Some("it ends before the last event that was acknowledged")
        }
        _ => None,
    }
}
