//! One endpoint's part of the SQLite outbox, inside a transaction. `redis/queue.lua` follows the same rules.

use rusqlite::params;

use super::sql::Sql;
use crate::{
    error::Result,
    health::Health,
    outbox::{
        Attempt, BATCH_BYTES, BATCH_EVENTS, BATCH_WINDOW, CHUNK, DEPARTURE_WAIT, Delivery, Due, Entry, Movement,
        Redelivery, Retention, Status, to_json,
    },
    time::Time,
};

pub struct Queue<'a> {
    sql: Sql<'a>,
    endpoint: &'a str,
    max_backlog: i64,
    state: State,
}

/// The columns of `endpoints` that change with its traffic.
#[derive(Clone, PartialEq)]
struct State {
    backlog: i64,
    dropped: i64,
    logged: i64,
    open_batch: Option<String>,
    health: Option<String>,
}

impl<'a> Queue<'a> {
    /// Runs `work` and stores the state that it leaves. `None` if the app has no such endpoint.
    pub fn change<T>(
        sql: Sql<'a>,
        app: &str,
        endpoint: &'a str,
        max_backlog: u32,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        let select = "SELECT backlog, dropped, logged, open_batch, health FROM endpoints WHERE id = ? AND app = ?";
        let Some((backlog, dropped, logged, open_batch, health)) = sql.one(select, [endpoint, app])? else {
            return Ok(None);
        };
        let before = State { backlog, dropped, logged, open_batch, health };
        let mut queue = Self { sql, endpoint, max_backlog: max_backlog.into(), state: before.clone() };
        let value = work(&mut queue)?;
        if queue.state != before {
            let State { backlog, dropped, logged, open_batch, health } = queue.state;
            sql.run(
                "UPDATE endpoints SET backlog = ?, dropped = ?, logged = ?, open_batch = ?, health = ? WHERE id = ?",
                params![backlog, dropped, logged, open_batch, health, endpoint],
            )?;
        }
        Ok(Some(value))
    }

    pub fn status(&self) -> Result<Status> {
        let count = "SELECT count(*) FROM deliveries WHERE endpoint = ? AND state = 'failed'";
        let (failed,) = self.sql.one(count, [self.endpoint])?.unwrap_or_default();
        let health = self.state.health.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default();
        Ok(Status { backlog: self.state.backlog, failed, dropped: self.state.dropped, health })
    }

    /// False if a full backlog refuses the entry.
    pub fn take(&mut self, entry: &Entry, now: Time) -> Result<bool> {
        match &entry.movement {
            Some(Movement::Departure(subject)) => return self.depart(subject, entry, now),
            Some(Movement::Arrival(subject)) if self.returns(subject, now)? => return Ok(true),
            _ => {}
        }
        let Some(event) = &entry.event else { return Ok(true) };
        let admitted = self.admit();
        if admitted {
            self.append(&entry.id, entry.batched, event, now)?;
        }
        Ok(admitted)
    }

    fn admit(&mut self) -> bool {
        let has_room = self.state.backlog < self.max_backlog;
        *(if has_room { &mut self.state.backlog } else { &mut self.state.dropped }) += 1;
        has_room
    }

    fn append(&mut self, id: &str, batched: bool, event: &str, now: Time) -> Result<()> {
        if batched && let Some(batch) = self.state.open_batch.clone() {
            let joined: Option<(u32,)> = self.sql.one(
                "UPDATE deliveries SET events = events || char(10) || ?3, size = size + 1
                 WHERE endpoint = ?1 AND id = ?2 AND octet_length(events) + octet_length(?3) < ?4 RETURNING size",
                params![self.endpoint, batch, event, BATCH_BYTES],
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
        let insert = "INSERT INTO deliveries VALUES (?, ?, 'pending', ?, 0, 1, ?)";
        self.sql.run(insert, params![self.endpoint, id, due.0, event])?;
        self.state.open_batch = batched.then(|| id.to_owned());
        Ok(())
    }

    fn hasten(&self, id: &str, now: Time) -> Result<()> {
        let update = "UPDATE deliveries SET time = min(time, ?) WHERE endpoint = ? AND id = ?";
        self.sql.run(update, params![now.0, self.endpoint, id]).map(drop)
    }

    fn depart(&mut self, subject: &str, entry: &Entry, now: Time) -> Result<bool> {
        if self.departure_time(subject)?.is_some() {
            return Ok(true);
        }
        let admitted = entry.event.is_none() || self.admit();
        let (due, event) = (now + DEPARTURE_WAIT, entry.event.as_ref().filter(|_| admitted));
        self.sql.run(
            "REPLACE INTO occupants VALUES (?, ?, ?, ?, ?, ?)",
            params![self.endpoint, subject, due.0, entry.id, entry.batched, event],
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
        self.sql.run("REPLACE INTO occupants (endpoint, subject) VALUES (?, ?)", [self.endpoint, subject])?;
        Ok(in_time)
    }

    fn departure_time(&self, subject: &str) -> Result<Option<Time>> {
        let select = "SELECT due FROM occupants WHERE endpoint = ? AND subject = ? AND due IS NOT NULL";
        Ok(self.sql.one(select, [self.endpoint, subject])?.map(|(due,)| Time(due)))
    }

    /// Sends a departure on its way, or cancels it.
    fn end_wait(&mut self, subject: &str, send: bool, now: Time) -> Result<()> {
        let delete = "DELETE FROM occupants WHERE endpoint = ? AND subject = ? RETURNING id, batched, event";
        match self.sql.one::<(String, bool, Option<String>)>(delete, [self.endpoint, subject])? {
            Some((id, batched, Some(event))) if send => self.append(&id, batched, &event, now)?,
            Some((_, _, Some(_))) => self.state.backlog -= 1,
            _ => {}
        }
        Ok(())
    }

    /// `busy` is a JSON array of ids.
    pub fn due(&mut self, now: Time, limit: usize, busy: &str) -> Result<Due> {
        let departed = "SELECT subject FROM occupants WHERE endpoint = ? AND due <= ? ORDER BY due, subject LIMIT ?";
        for (subject,) in self.sql.all::<(String,)>(departed, params![self.endpoint, now.0, CHUNK])? {
            self.end_wait(&subject, true, now)?;
        }
        let rows: Vec<(String, u32, String)> = self.sql.all(
            "SELECT id, attempts, events FROM deliveries
             WHERE endpoint = ? AND state = 'pending' AND time <= ? AND id NOT IN (SELECT value FROM json_each(?))
             ORDER BY time, id LIMIT ?",
            params![self.endpoint, now.0, busy, limit as i64],
        )?;
        self.state.open_batch.take_if(|batch| rows.iter().any(|(id, ..)| id == batch));
        let next: Option<(Option<i64>,)> = self.sql.one(
            "SELECT min(time) FROM (
                 SELECT min(time) AS time FROM deliveries WHERE endpoint = ?1 AND state = 'pending' AND time > ?2
                 UNION ALL SELECT min(due) FROM occupants WHERE endpoint = ?1 AND due IS NOT NULL)",
            params![self.endpoint, now.0],
        )?;
        let deliveries = rows.into_iter().map(|(id, attempts, lines)| Delivery::decode(id, attempts, &lines));
        Ok(Due { deliveries: deliveries.collect::<Result<_>>()?, next: next.and_then(|(time,)| time).map(Time) })
    }

    pub fn settle(&mut self, attempts: &[Attempt], health: Option<Health>) -> Result<()> {
        for attempt in attempts {
            let (state, time) = attempt.aftermath();
            let settled: Option<(i64,)> = self.sql.one(
                "UPDATE deliveries SET state = ?, time = ?, attempts = ?
                 WHERE endpoint = ? AND id = ? AND state = 'pending' RETURNING size",
                params![state, time.0, attempt.attempt, self.endpoint, attempt.id],
            )?;
            if let (Some((size,)), None) = (settled, attempt.next_attempt_at) {
                self.state.backlog -= size;
            }
            self.state.logged += 1;
            let row = params![self.endpoint, self.state.logged, attempt.time.0, to_json(attempt)];
            self.sql.run("INSERT INTO attempts VALUES (?, ?, ?, ?)", row)?;
        }
        if let Some(health) = health {
            self.state.health = Some(to_json(&health));
        }
        Ok(())
    }

    pub fn archive(&mut self, delivery: &Delivery, attempt: &Attempt) -> Result<()> {
        let size = delivery.events.len() as i64;
        self.sql.run(
            "INSERT INTO deliveries VALUES (?, ?, 'delivered', ?, ?, ?, ?)",
            params![self.endpoint, delivery.id, attempt.time.0, attempt.attempt, size, delivery.lines()],
        )?;
        self.settle(std::slice::from_ref(attempt), None)
    }

    pub fn log(&self, before: Option<i64>, limit: usize) -> Result<Vec<(i64, Attempt)>> {
        let rows: Vec<(i64, String)> = self.sql.all(
            "SELECT position, attempt FROM attempts WHERE endpoint = ? AND position < ? ORDER BY position DESC LIMIT ?",
            params![self.endpoint, before.unwrap_or(i64::MAX), limit as i64],
        )?;
        rows.into_iter().map(|(position, attempt)| Ok((position, serde_json::from_str(&attempt)?))).collect()
    }

    pub fn redeliver(&mut self, id: &str, now: Time) -> Result<Redelivery> {
        let select = "SELECT state = 'pending', size FROM deliveries WHERE endpoint = ? AND id = ?";
        match self.sql.one::<(bool, i64)>(select, [self.endpoint, id])? {
            None => return Ok(Redelivery::Unknown),
            Some((true, _)) => self.hasten(id, now)?,
            Some((false, size)) if self.state.backlog + size > self.max_backlog => return Ok(Redelivery::BacklogFull),
            Some((false, size)) => {
                self.state.backlog += size;
                self.sql.run(
                    "UPDATE deliveries SET state = 'pending', time = ?, attempts = 0 WHERE endpoint = ? AND id = ?",
                    params![now.0, self.endpoint, id],
                )?;
            }
        }
        Ok(Redelivery::Queued)
    }

    pub fn redeliver_failed(&mut self, now: Time) -> Result<u32> {
        let failed: Vec<(String,)> = self.sql.all(
            "SELECT id FROM deliveries WHERE endpoint = ? AND state = 'failed' AND time <= ? ORDER BY time, id LIMIT ?",
            params![self.endpoint, now.0, CHUNK],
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
            "DELETE FROM attempts WHERE rowid IN (
                 SELECT rowid FROM attempts WHERE endpoint = ?1 AND position <= ?2
                 UNION ALL SELECT rowid FROM attempts WHERE endpoint = ?1 AND time < ?3 LIMIT ?4)",
            params![self.endpoint, self.state.logged - i64::from(retention.entries), since, CHUNK],
        )?;
        for (state, keep) in [("delivered", retention.entries), ("failed", retention.failed)] {
            deleted += self.sql.run(
                "DELETE FROM deliveries WHERE rowid IN (
                     SELECT rowid FROM deliveries WHERE endpoint = ?1 AND state = ?2 ORDER BY time, id
                     LIMIT (SELECT min(?5, max(count(*) - ?3, count(*) FILTER (WHERE time < ?4)))
                            FROM deliveries WHERE endpoint = ?1 AND state = ?2))",
                params![self.endpoint, state, keep, since, CHUNK],
            )?;
        }
        Ok(deleted >= CHUNK as usize)
    }
}
