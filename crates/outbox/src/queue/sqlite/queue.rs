//! One queue in SQLite, inside a transaction. `redis/queue.lua` follows the same rules.

use rusqlite::params;
use serde::{Deserialize, Serialize};
use tabwire_common::{clock::Time, json};

use super::{
    events::{Events, NewEvent},
    sql::Sql,
};
use crate::{
    error::Result,
    queue::{
        delivery::{Attempt, Delivery},
        entry::{Entry, Handling, Movement, Route, Source},
        limits::{
            BATCH_BYTES, BATCH_EVENTS, BATCH_WINDOW, CHUNK, DEPARTURE_WAIT, DEPARTURES_PER_DEPARTURE, PLACE_BYTES,
            WAIT_FOR_ROOM, is_push_queue,
        },
        missed::{Loss, Missed},
        store::{Due, Redelivery, Retention, Status, Work},
    },
};

pub const PENDING: &str = "pending";
const DELIVERED: &str = "delivered";
const FAILED: &str = "failed";

pub struct Queue<'a> {
    events: &'a Events<'a>,
    sql: Sql<'a>,
    id: &'a str,
    state: State,
    stored: State,
}

/// Its JSON is a stored format.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct State {
    /// The events that wait and that the app published.
    published: Pile,
    /// The other events that wait.
    observed: Pile,
    delivered: Pile,
    failed: Pile,
    dropped: i64,
    /// The delivery that still takes events.
    open_batch: Option<String>,
    health: Option<String>,
    missed: Option<Missed>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Pile {
    events: i64,
    bytes: i64,
}

/// Some events' places in a queue: a delivery, or a departure that waits. Its JSON is how the latter is stored.
#[derive(Serialize, Deserialize)]
pub struct Parcel {
    pub id: String,
    pub published: bool,
    /// What it counts for in its queue: the whole of its events, though other queues may share them.
    pub bytes: i64,
    /// Their ids, with spaces between.
    pub events: String,
    pub note: Option<String>,
    pub batched: bool,
}

impl Parcel {
    /// Makes it a holder of the event.
    pub fn new(event: &mut NewEvent, route: &Route, source: Source) -> Self {
        event.holders += 1;
        Self {
            id: route.id.clone(),
            published: source == Source::Published,
            bytes: (event.text.len() + route.note.as_ref().map_or(0, String::len)) as i64 + PLACE_BYTES,
            events: event.id.to_string(),
            note: route.note.clone(),
            batched: route.handling == Handling::Batched,
        }
    }

    fn size(&self) -> i64 {
        self.events.split(' ').count() as i64
    }

    /// What it adds to the outbox, beside its events.
    fn own_bytes(&self) -> i64 {
        self.size() * PLACE_BYTES + self.note.as_ref().map_or(0, String::len) as i64
    }
}

impl<'a> Queue<'a> {
    /// `None` if there is no such queue.
    pub fn open(events: &'a Events<'a>, id: &'a str) -> Result<Option<Self>> {
        let state: State = match events.sql.one::<(String,)>("SELECT state FROM queues WHERE id = ?", [id])? {
            Some((state,)) => serde_json::from_str(&state)?,
            None if is_push_queue(id) => State::default(),
            None => return Ok(None),
        };
        Ok(Some(Self { events, sql: events.sql, id, stored: state.clone(), state }))
    }

    /// Stores the state that its changes have left.
    pub fn close(self) -> Result<()> {
        if self.state != self.stored {
            let upsert = "INSERT INTO queues (id, state) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET state = ?2";
            self.sql.run(upsert, [self.id, &json::write(&self.state)])?;
        }
        Ok(())
    }

    fn backlog(&self) -> i64 {
        self.state.published.events + self.state.observed.events
    }

    pub fn work(&self) -> Result<Work> {
        let State { health, missed, .. } = self.state.clone();
        Ok(Work { backlog: self.backlog(), next: self.next_after(Time(i64::MIN))?, health, missed })
    }

    /// When the first delivery after `time` is due, or the first departure if that is sooner.
    fn next_after(&self, time: Time) -> Result<Option<Time>> {
        let (next,): (Option<i64>,) = self.sql.row(
            "SELECT min(time) FROM (
                 SELECT min(time) AS time FROM deliveries WHERE queue = ?1 AND state = 'pending' AND time > ?2
                 UNION ALL SELECT min(due) FROM occupants WHERE queue = ?1 AND due IS NOT NULL)",
            params![self.id, time.0],
        )?;
        Ok(next.map(Time))
    }

    pub fn status(&self) -> Result<Status> {
        let count = "SELECT count(*) FROM deliveries WHERE queue = ? AND state = 'failed'";
        let (failed,) = self.sql.row(count, [self.id])?;
        Ok(Status { backlog: self.backlog(), failed, dropped: self.state.dropped, health: self.state.health.clone() })
    }

    fn pile(&mut self, state: &str, is_published: bool) -> &mut Pile {
        match state {
            DELIVERED => &mut self.state.delivered,
            FAILED => &mut self.state.failed,
            _ if is_published => &mut self.state.published,
            _ => &mut self.state.observed,
        }
    }

    /// Counts a parcel in with a `sign` of 1, or out with -1.
    pub fn count(&mut self, parcel: &Parcel, state: &str, sign: i64) {
        self.events.charge(sign * parcel.own_bytes());
        let pile = self.pile(state, parcel.published);
        pile.events += sign * parcel.size();
        pile.bytes += sign * parcel.bytes;
    }

    fn has_room(&self, source: Source) -> bool {
        let max_backlog = self.events.limits.max_backlog;
        let room = self.events.room();
        let State { published, observed, .. } = self.state;
        match source {
            Source::Published => published.events < max_backlog && published.bytes < room,
            Source::Authorized => observed.events < 2 * max_backlog && observed.bytes < room / 2,
            Source::Anonymous => observed.events < max_backlog && observed.bytes < room / 4,
        }
    }

    /// False if a full backlog refuses the event.
    pub fn take(&mut self, entry: &Entry, route: &Route, event: &mut NewEvent, now: Time) -> Result<bool> {
        let is_moot = match &entry.movement {
            Some(Movement::Arrival(subject)) => self.arrive(subject, now)?,
            Some(Movement::Departure(subject)) => self.departure_time(subject)?.is_some(),
            None => entry.identity.is_some() && self.find(&route.id)?.is_some(),
        };
        if is_moot {
            return Ok(true);
        }
        if let Some(Movement::Departure(_)) = entry.movement {
            self.send_departures(DEPARTURES_PER_DEPARTURE, now)?;
        }
        let loss = match route.handling {
            Handling::Withheld => Some(Loss::Disabled),
            Handling::Alone | Handling::Batched if !self.has_room(entry.source) => Some(Loss::BacklogFull),
            _ => None,
        };
        let is_sent = loss.is_none() && route.handling != Handling::Unwanted;
        let parcel = is_sent.then(|| Parcel::new(event, route, entry.source));
        if let Some(parcel) = &parcel {
            self.count(parcel, PENDING, 1);
        }
        match (&entry.movement, parcel) {
            (Some(Movement::Departure(subject)), parcel) => self.depart(subject, parcel, now + DEPARTURE_WAIT)?,
            (_, Some(parcel)) => self.append(&parcel, now)?,
            (_, None) => {}
        }
        if let Some(loss) = loss {
            self.miss(Missed::one(loss, entry.sequence));
        }
        let is_refused = loss == Some(Loss::BacklogFull);
        self.state.dropped += i64::from(is_refused);
        Ok(!is_refused)
    }

    pub fn has_missed(&self) -> bool {
        self.state.missed.is_some()
    }

    pub fn miss(&mut self, missed: Missed) {
        if !is_push_queue(self.id) {
            missed.add_to(&mut self.state.missed);
        }
    }

    /// Takes an entry whose routes all lead here, however full the queue is.
    fn force(&mut self, entry: &Entry, now: Time) -> Result<()> {
        self.events.add(&entry.event, |event| {
            let mut parcels = entry.routes.iter().map(|route| Parcel::new(event, route, entry.source));
            parcels.try_for_each(|parcel| {
                self.count(&parcel, PENDING, 1);
                self.append(&parcel, now)
            })
        })
    }

    pub fn tell_missed(&mut self, mut notice: Entry, now: Time) -> Result<()> {
        let Some(missed) = self.state.missed.take() else { return Ok(()) };
        notice.routes[0].note = Some(json::write(&missed));
        self.force(&notice, now)
    }

    pub fn replace(&mut self, delivery: &str, entries: &[Entry], now: Time) -> Result<()> {
        let Some((_, parcel)) = self.find(delivery)? else { return Ok(()) };
        if !entries.is_empty() && !self.has_room(Source::Authorized) {
            let postpone = "UPDATE deliveries SET time = ? WHERE queue = ? AND id = ?";
            return self.sql.run(postpone, params![(now + WAIT_FOR_ROOM).0, self.id, delivery]).map(drop);
        }
        self.delete(&parcel, PENDING)?;
        entries.iter().try_for_each(|entry| self.force(entry, now))
    }

    /// A delivery, and the state that it is in.
    fn find(&self, id: &str) -> Result<Option<(String, Parcel)>> {
        let select = "SELECT state, published, bytes, events, note FROM deliveries WHERE queue = ? AND id = ?";
        Ok(self.sql.one(select, [self.id, id])?.map(|(state, published, bytes, events, note)| {
            (state, Parcel { id: id.to_owned(), published, bytes, events, note, batched: false })
        }))
    }

    pub fn write(&self, parcel: &Parcel, state: &str, time: Time, attempts: u32) -> Result<()> {
        let Parcel { id, published, bytes, events, note, .. } = parcel;
        let row = params![self.id, id, state, time.0, attempts, published, bytes, events, note];
        self.sql.run("REPLACE INTO deliveries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row).map(drop)
    }

    fn delete(&mut self, parcel: &Parcel, state: &str) -> Result<()> {
        self.sql.run("DELETE FROM deliveries WHERE queue = ? AND id = ?", [self.id, &parcel.id])?;
        self.count(parcel, state, -1);
        self.events.release(&parcel.events)
    }

    /// Makes a delivery of a parcel that is counted already, or adds it to the open batch.
    fn append(&mut self, parcel: &Parcel, now: Time) -> Result<()> {
        if !parcel.batched {
            return self.write(parcel, PENDING, now, 0);
        }
        if let Some(id) = self.state.open_batch.take()
            && let Some((_, batch)) = self.find(&id)?
        {
            let size = batch.size() + 1;
            let bytes = batch.bytes + parcel.bytes;
            let fits = bytes - size * PLACE_BYTES < BATCH_BYTES;
            if fits {
                let join = "UPDATE deliveries SET events = events || ' ' || ?, bytes = ? WHERE queue = ? AND id = ?";
                self.sql.run(join, params![parcel.events, bytes, self.id, id])?;
            }
            if fits && size < BATCH_EVENTS {
                self.state.open_batch = Some(id);
            } else {
                self.hasten(&id, now)?;
            }
            if fits {
                return Ok(());
            }
        }
        self.state.open_batch = Some(parcel.id.clone());
        self.write(parcel, PENDING, now + BATCH_WINDOW, 0)
    }

    fn hasten(&self, id: &str, now: Time) -> Result<()> {
        let update = "UPDATE deliveries SET time = min(time, ?) WHERE queue = ? AND id = ?";
        self.sql.run(update, params![now.0, self.id, id]).map(drop)
    }

    /// Starts a departure's wait. With no parcel it can only silence a return.
    pub fn depart(&self, subject: &str, parcel: Option<Parcel>, due: Time) -> Result<()> {
        let row = params![self.id, subject, due.0, parcel.as_ref().map(json::write)];
        self.sql.run("REPLACE INTO occupants VALUES (?, ?, ?, ?)", row).map(drop)
    }

    /// True if the arrival came in time to cancel a departure.
    fn arrive(&mut self, subject: &str, now: Time) -> Result<bool> {
        let departure = self.departure_time(subject)?;
        let in_time = departure.is_some_and(|due| now < due);
        if departure.is_some() {
            self.end_wait(subject, (!in_time).then_some(now))?;
        }
        self.sql.run("REPLACE INTO occupants (queue, subject) VALUES (?, ?)", [self.id, subject])?;
        Ok(in_time)
    }

    fn departure_time(&self, subject: &str) -> Result<Option<Time>> {
        let select = "SELECT due FROM occupants WHERE queue = ? AND subject = ? AND due IS NOT NULL";
        Ok(self.sql.one(select, [self.id, subject])?.map(|(due,)| Time(due)))
    }

    /// Sends a departure on its way at a time, or with none cancels it.
    fn end_wait(&mut self, subject: &str, send_at: Option<Time>) -> Result<()> {
        let delete = "DELETE FROM occupants WHERE queue = ? AND subject = ? RETURNING departure";
        let Some((Some(departure),)) = self.sql.one::<(Option<String>,)>(delete, [self.id, subject])? else {
            return Ok(());
        };
        let parcel = serde_json::from_str(&departure)?;
        match send_at {
            Some(now) => self.append(&parcel, now),
            None => self.delete(&parcel, PENDING),
        }
    }

    /// Sends up to `limit` of the departures whose wait is over.
    fn send_departures(&mut self, limit: u32, now: Time) -> Result<()> {
        let departed = "SELECT subject FROM occupants WHERE queue = ? AND due <= ? ORDER BY due, subject LIMIT ?";
        for (subject,) in self.sql.all::<(String,)>(departed, params![self.id, now.0, limit])? {
            self.end_wait(&subject, Some(now))?;
        }
        Ok(())
    }

    /// `busy` is a JSON array of ids.
    pub fn due(&mut self, now: Time, limit: usize, busy: &str) -> Result<Due> {
        self.send_departures(CHUNK, now)?;
        let rows: Vec<(String, u32, String, Option<String>)> = self.sql.all(
            "SELECT id, attempts, events, note FROM deliveries INDEXED BY pending_and_finished
             WHERE queue = ? AND state = 'pending' AND time <= ? AND id NOT IN (SELECT value FROM json_each(?))
             ORDER BY time, id LIMIT ?",
            params![self.id, now.0, busy, limit as i64],
        )?;
        self.state.open_batch.take_if(|batch| rows.iter().any(|(id, ..)| id == batch));
        let mut deliveries = Vec::new();
        for (id, attempts, events, note) in rows {
            deliveries.push(Delivery { id, attempts, events: self.events.read(&events)?, note });
        }
        Ok(Due { deliveries, next: self.next_after(now)? })
    }

    pub fn settle(&mut self, attempts: &[Attempt], health: Option<String>) -> Result<()> {
        for attempt in attempts {
            let Some((_, parcel)) = self.find(&attempt.id)?.filter(|(state, _)| state == PENDING) else { continue };
            let (state, time) = attempt.aftermath();
            if state != PENDING && is_push_queue(self.id) {
                self.delete(&parcel, PENDING)?;
                continue;
            }
            self.count(&parcel, PENDING, -1);
            self.count(&parcel, state, 1);
            self.write(&parcel, state, time, attempt.attempt)?;
            if let Some(missed) = attempt.missed.clone() {
                self.miss(missed);
            }
        }
        if health.is_some() {
            self.state.health = health;
        }
        self.trim(DELIVERED, 0)?;
        self.trim(FAILED, 0).map(drop)
    }

    pub fn archive(&mut self, text: &str, attempt: &Attempt) -> Result<()> {
        let route = Route { queue: self.id.to_owned(), id: attempt.id.clone(), handling: Handling::Alone, note: None };
        let parcel = self.events.add(text, |event| Ok(Parcel::new(event, &route, Source::Authorized)))?;
        self.count(&parcel, DELIVERED, 1);
        self.write(&parcel, DELIVERED, attempt.time, attempt.attempt)
    }

    pub fn redeliver(&mut self, id: &str, now: Time) -> Result<Redelivery> {
        let Some((state, mut parcel)) = self.find(id)? else { return Ok(Redelivery::Unknown) };
        if state == PENDING {
            self.hasten(id, now)?;
            return Ok(Redelivery::Queued);
        }
        if self.backlog() + parcel.size() > self.events.limits.max_backlog {
            return Ok(Redelivery::BacklogFull);
        }
        self.count(&parcel, &state, -1);
        parcel.published = false;
        self.count(&parcel, PENDING, 1);
        self.write(&parcel, PENDING, now, 0)?;
        Ok(Redelivery::Queued)
    }

    pub fn redeliver_failed(&mut self, now: Time) -> Result<u32> {
        let failed: Vec<(String,)> = self.sql.all(
            "SELECT id FROM deliveries WHERE queue = ? AND state = 'failed' AND time <= ? ORDER BY time, id LIMIT ?",
            params![self.id, now.0, CHUNK],
        )?;
        let mut queued = 0;
        for (id,) in failed {
            if self.redeliver(&id, now)? != Redelivery::Queued {
                break;
            }
            queued += 1;
        }
        Ok(queued)
    }

    /// Gives how many deliveries it deleted.
    pub fn prune(&mut self, retention: Retention) -> Result<u32> {
        let mut deleted = 0;
        for (state, keep) in [(DELIVERED, retention.entries), (FAILED, retention.failed)] {
            let (excess,) = self.sql.row(
                "SELECT max(count(*) - ?, count(*) FILTER (WHERE time < ?)) FROM deliveries WHERE queue = ? AND state = ?",
                params![keep, retention.since.0, self.id, state],
            )?;
            deleted += self.trim(state, excess)?;
        }
        Ok(deleted)
    }

    /// Deletes the oldest deliveries of a finished state: `excess` of them, and more until the rest fit.
    fn trim(&mut self, state: &str, excess: u32) -> Result<u32> {
        const OLDEST: &str = "SELECT id FROM deliveries WHERE queue = ? AND state = ? ORDER BY time, id LIMIT 1";
        let share = self.events.history_share()?;
        let mut deleted = 0;
        while deleted < CHUNK
            && (deleted < excess || self.pile(state, false).bytes > share)
            && let Some((id,)) = self.sql.one::<(String,)>(OLDEST, [self.id, state])?
            && let Some((_, parcel)) = self.find(&id)?
        {
            self.delete(&parcel, state)?;
            deleted += 1;
        }
        Ok(deleted)
    }

    /// Deletes the queue with all that it holds.
    pub fn remove(mut self) -> Result<()> {
        let departing = "SELECT subject FROM occupants WHERE queue = ? AND departure IS NOT NULL";
        for (subject,) in self.sql.all::<(String,)>(departing, [self.id])? {
            self.end_wait(&subject, None)?;
        }
        for (id,) in self.sql.all::<(String,)>("SELECT id FROM deliveries WHERE queue = ?", [self.id])? {
            if let Some((state, parcel)) = self.find(&id)? {
                self.delete(&parcel, &state)?;
            }
        }
        self.sql.run("DELETE FROM occupants WHERE queue = ?", [self.id])?;
        self.sql.run("DELETE FROM queues WHERE id = ?", [self.id]).map(drop)
    }
}
