//! One queue of the SQLite outbox, inside a transaction. `redis/queue.lua` follows the same rules.

use rusqlite::params;
use tabwire_common::{clock::Time, json};

use super::sql::Sql;
use crate::{
    error::Result,
    health::Health,
    outbox::{
        Attempt, BATCH_BYTES, BATCH_EVENTS, BATCH_WINDOW, CHUNK, DEPARTURE_WAIT, Delivery, Due, Entry, Movement,
        PUSH_LOG, Redelivery, Retention, Source, Status, Work, is_push_queue,
    },
};

/// Gives the queue of each entry that a full backlog refused.
pub fn enqueue(sql: Sql, entries: &[Entry], max_backlog: u32, now: Time) -> Result<Vec<String>> {
    let mut refused = Vec::new();
    for run in entries.chunk_by(|a, b| a.queue == b.queue) {
        Queue::change(sql, &run[0].queue, max_backlog, |queue| {
            for entry in run {
                if !queue.take(entry, now)? {
                    refused.push(entry.queue.clone());
                }
            }
            Ok(())
        })?;
    }
    Ok(refused)
}

pub struct Queue<'a> {
    sql: Sql<'a>,
    id: &'a str,
    max_backlog: i64,
    state: State,
}

/// The columns of `queues` that change with its traffic.
#[derive(Clone, Default, PartialEq)]
struct State {
    backlog: i64,
    published: i64,
    dropped: i64,
    open_batch: Option<String>,
    health: Option<String>,
}

impl<'a> Queue<'a> {
    /// Runs `work` and stores the state that it leaves. `None` if there is no such queue.
    pub fn change<T>(
        sql: Sql<'a>,
        id: &'a str,
        max_backlog: u32,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        let select = "SELECT backlog, published, dropped, open_batch, health FROM queues WHERE id = ?";
        let before = match sql.one(select, [id])? {
            Some((backlog, published, dropped, open_batch, health)) => {
                State { backlog, published, dropped, open_batch, health }
            }
            None if is_push_queue(id) => {
                sql.run("INSERT INTO queues (id) VALUES (?)", [id])?;
                State::default()
            }
            None => return Ok(None),
        };
        let mut queue = Self { sql, id, max_backlog: max_backlog.into(), state: before.clone() };
        let value = work(&mut queue)?;
        if queue.state != before {
            let State { backlog, published, dropped, open_batch, health } = queue.state;
            sql.run(
                "UPDATE queues SET backlog = ?, published = ?, dropped = ?, open_batch = ?, health = ? WHERE id = ?",
                params![backlog, published, dropped, open_batch, health, id],
            )?;
        }
        Ok(Some(value))
    }

    fn is_push(&self) -> bool {
        is_push_queue(self.id)
    }

    fn log_name(&self) -> &str {
        if self.is_push() { PUSH_LOG } else { self.id }
    }

    pub fn work(&self) -> Result<Work> {
        Ok(Work { backlog: self.state.backlog, next: self.next_after(Time(i64::MIN))? })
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
        let health = self.state.health.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default();
        Ok(Status { backlog: self.state.backlog, failed, dropped: self.state.dropped, health })
    }

    /// False if a full backlog refuses the entry.
    fn take(&mut self, entry: &Entry, now: Time) -> Result<bool> {
        match &entry.movement {
            Some(Movement::Departure(subject)) => return self.depart(subject, entry, now),
            Some(Movement::Arrival(subject)) if self.returns(subject, now)? => return Ok(true),
            _ => {}
        }
        let Some(event) = &entry.event else { return Ok(true) };
        let admitted = self.admit(entry.source);
        if admitted && entry.source == Source::Published {
            self.insert_published(&entry.id, event, now)?;
        } else if admitted {
            self.append(&entry.id, entry.batched, event, now)?;
        }
        Ok(admitted)
    }

    fn admit(&mut self, source: Source) -> bool {
        let observed = self.state.backlog - self.state.published;
        let has_room = match source {
            Source::Published => self.state.published < self.max_backlog,
            Source::Authorized => observed < 2 * self.max_backlog,
            Source::Anonymous => observed < self.max_backlog,
        };
        if has_room {
            self.state.backlog += 1;
        } else {
            self.state.dropped += 1;
        }
        has_room
    }

    fn insert_published(&mut self, id: &str, event: &str, now: Time) -> Result<()> {
        self.state.published += 1;
        let insert = "INSERT INTO deliveries VALUES (?, ?, 'pending', ?, 0, 1, 1, ?)";
        self.sql.run(insert, params![self.id, id, now.0, event]).map(drop)
    }

    pub fn replace(&mut self, delivery: &str, entries: &[Entry], now: Time) -> Result<()> {
        if !self.discard(delivery)? {
            return Ok(());
        }
        for entry in entries {
            self.state.backlog += 1;
            self.insert_published(&entry.id, entry.event.as_deref().unwrap_or_default(), now)?;
        }
        Ok(())
    }

    /// Deletes a delivery of a push queue. False if there was none.
    fn discard(&mut self, id: &str) -> Result<bool> {
        let deleted = self.sql.run("DELETE FROM deliveries WHERE queue = ? AND id = ?", [self.id, id])? as i64;
        self.state.backlog -= deleted;
        self.state.published -= deleted;
        Ok(deleted == 1)
    }

    fn append(&mut self, id: &str, batched: bool, event: &str, now: Time) -> Result<()> {
        if batched && let Some(batch) = self.state.open_batch.clone() {
            let joined: Option<(u32,)> = self.sql.one(
                "UPDATE deliveries SET events = events || char(10) || ?3, size = size + 1
                 WHERE queue = ?1 AND id = ?2 AND octet_length(events) + octet_length(?3) < ?4 RETURNING size",
                params![self.id, batch, event, BATCH_BYTES],
            )?;
            if joined.is_none_or(|(size,)| size == BATCH_EVENTS) {
                self.state.open_batch = None;
                self.hasten(&batch, now)?;
            }
            if joined.is_some() {
                return Ok(());
            }
        }
        let due = if batched { now + BATCH_WINDOW } else { now };
        let insert = "INSERT INTO deliveries VALUES (?, ?, 'pending', ?, 0, 1, 0, ?)";
        self.sql.run(insert, params![self.id, id, due.0, event])?;
        self.state.open_batch = batched.then(|| id.to_owned());
        Ok(())
    }

    fn hasten(&self, id: &str, now: Time) -> Result<()> {
        let update = "UPDATE deliveries SET time = min(time, ?) WHERE queue = ? AND id = ?";
        self.sql.run(update, params![now.0, self.id, id]).map(drop)
    }

    fn depart(&mut self, subject: &str, entry: &Entry, now: Time) -> Result<bool> {
        if self.departure_time(subject)?.is_some() {
            return Ok(true);
        }
        let admitted = entry.event.is_none() || self.admit(entry.source);
        let (due, event) = (now + DEPARTURE_WAIT, entry.event.as_ref().filter(|_| admitted));
        self.sql.run(
            "REPLACE INTO occupants VALUES (?, ?, ?, ?, ?, ?)",
            params![self.id, subject, due.0, entry.id, entry.batched, event],
        )?;
        Ok(admitted)
    }

    /// Notes an arrival. True if it came in time to cancel a departure.
    fn returns(&mut self, subject: &str, now: Time) -> Result<bool> {
        let departure = self.departure_time(subject)?;
        let in_time = departure.is_some_and(|due| now < due);
        if departure.is_some() {
            self.end_wait(subject, !in_time, now)?;
        }
        self.sql.run("REPLACE INTO occupants (queue, subject) VALUES (?, ?)", [self.id, subject])?;
        Ok(in_time)
    }

    fn departure_time(&self, subject: &str) -> Result<Option<Time>> {
        let select = "SELECT due FROM occupants WHERE queue = ? AND subject = ? AND due IS NOT NULL";
        Ok(self.sql.one(select, [self.id, subject])?.map(|(due,)| Time(due)))
    }

    /// Sends a departure on its way, or cancels it.
    fn end_wait(&mut self, subject: &str, send: bool, now: Time) -> Result<()> {
        let delete = "DELETE FROM occupants WHERE queue = ? AND subject = ? RETURNING id, batched, event";
        match self.sql.one::<(String, bool, Option<String>)>(delete, [self.id, subject])? {
            Some((id, batched, Some(event))) if send => self.append(&id, batched, &event, now)?,
            Some((_, _, Some(_))) => self.state.backlog -= 1,
            _ => {}
        }
        Ok(())
    }

    /// `busy` is a JSON array of ids.
    pub fn due(&mut self, now: Time, limit: usize, busy: &str) -> Result<Due> {
        let departed = "SELECT subject FROM occupants WHERE queue = ? AND due <= ? ORDER BY due, subject LIMIT ?";
        for (subject,) in self.sql.all::<(String,)>(departed, params![self.id, now.0, CHUNK])? {
            self.end_wait(&subject, true, now)?;
        }
        let rows: Vec<(String, u32, String)> = self.sql.all(
            "SELECT id, attempts, events FROM deliveries
             WHERE queue = ? AND state = 'pending' AND time <= ? AND id NOT IN (SELECT value FROM json_each(?))
             ORDER BY time, id LIMIT ?",
            params![self.id, now.0, busy, limit as i64],
        )?;
        self.state.open_batch.take_if(|batch| rows.iter().any(|(id, ..)| id == batch));
        let deliveries = rows.into_iter().map(|(id, attempts, lines)| Delivery::decode(id, attempts, &lines));
        Ok(Due { deliveries: deliveries.collect::<Result<_>>()?, next: self.next_after(now)? })
    }

    pub fn settle(&mut self, attempts: &[Attempt], health: Option<Health>) -> Result<()> {
        let logged = self.last_position()?;
        for (position, attempt) in (logged + 1..).zip(attempts) {
            if self.is_push() && attempt.next_attempt_at.is_none() {
                self.discard(&attempt.id)?;
            } else {
                self.update(attempt)?;
            }
            let row = params![self.log_name(), position, attempt.time.0, json::write(attempt)];
            self.sql.run("INSERT INTO attempts VALUES (?, ?, ?, ?)", row)?;
        }
        if let Some(health) = health {
            self.state.health = Some(json::write(&health));
        }
        Ok(())
    }

    fn update(&mut self, attempt: &Attempt) -> Result<()> {
        let (state, time) = attempt.aftermath();
        let settled: Option<(i64, i64)> = self.sql.one(
            "UPDATE deliveries SET state = ?, time = ?, attempts = ?
             WHERE queue = ? AND id = ? AND state = 'pending' RETURNING size, published",
            params![state, time.0, attempt.attempt, self.id, attempt.id],
        )?;
        if let (Some((size, published)), None) = (settled, attempt.next_attempt_at) {
            self.state.backlog -= size;
            self.state.published -= published;
        }
        Ok(())
    }

    fn last_position(&self) -> Result<i64> {
        let select = "SELECT coalesce(max(position), 0) FROM attempts WHERE log = ?";
        Ok(self.sql.row::<(i64,)>(select, [self.log_name()])?.0)
    }

    pub fn archive(&mut self, delivery: &Delivery, attempt: &Attempt) -> Result<()> {
        let size = delivery.events.len() as i64;
        self.sql.run(
            "INSERT INTO deliveries VALUES (?, ?, 'delivered', ?, ?, ?, 0, ?)",
            params![self.id, delivery.id, attempt.time.0, attempt.attempt, size, delivery.lines()],
        )?;
        self.settle(std::slice::from_ref(attempt), None)
    }

    pub fn log(&self, before: Option<i64>, limit: usize) -> Result<Vec<(i64, Attempt)>> {
        let rows: Vec<(i64, String)> = self.sql.all(
            "SELECT position, attempt FROM attempts WHERE log = ? AND position < ? ORDER BY position DESC LIMIT ?",
            params![self.log_name(), before.unwrap_or(i64::MAX), limit as i64],
        )?;
        rows.into_iter().map(|(position, attempt)| Ok((position, serde_json::from_str(&attempt)?))).collect()
    }

    pub fn redeliver(&mut self, id: &str, now: Time) -> Result<Redelivery> {
        let select = "SELECT state = 'pending', size FROM deliveries WHERE queue = ? AND id = ?";
        match self.sql.one::<(bool, i64)>(select, [self.id, id])? {
            None => return Ok(Redelivery::Unknown),
            Some((true, _)) => self.hasten(id, now)?,
            Some((false, size)) if self.state.backlog + size > self.max_backlog => return Ok(Redelivery::BacklogFull),
            Some((false, size)) => {
                self.state.backlog += size;
                self.sql.run(
                    "UPDATE deliveries SET state = 'pending', time = ?, attempts = 0, published = 0
                     WHERE queue = ? AND id = ?",
                    params![now.0, self.id, id],
                )?;
            }
        }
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

    pub fn prune(&self, retention: Retention) -> Result<bool> {
        let since = retention.since.0;
        let mut deleted = self.sql.run(
            "DELETE FROM attempts WHERE log = ?1 AND position IN (
                 SELECT position FROM (SELECT position, time FROM attempts WHERE log = ?1 ORDER BY position LIMIT ?4)
                 WHERE position <= ?2 OR time < ?3)",
            params![self.log_name(), self.last_position()? - i64::from(retention.entries), since, CHUNK],
        )?;
        for (state, keep) in [("delivered", retention.entries), ("failed", retention.failed)] {
            deleted += self.sql.run(
                "DELETE FROM deliveries WHERE rowid IN (
                     SELECT rowid FROM deliveries WHERE queue = ?1 AND state = ?2 ORDER BY time, id
                     LIMIT (SELECT min(?5, max(count(*) - ?3, count(*) FILTER (WHERE time < ?4)))
                            FROM deliveries WHERE queue = ?1 AND state = ?2))",
                params![self.id, state, keep, since, CHUNK],
            )?;
        }
        Ok(deleted >= CHUNK as usize || self.sql.shrink()?)
    }
}
