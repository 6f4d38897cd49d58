//! The outbox of a single node: one SQLite file for each app that uses it, so that no app waits for another.

mod devices;
mod file;
mod folder;
mod journal;
mod queue;
mod sql;

use std::sync::{Arc, atomic::Ordering};

use futures::{StreamExt, TryFutureExt, future::BoxFuture, stream::BoxStream};
use rusqlite::params;
use tabwire_common::{clock::Time, json};

pub use self::folder::Folder;
use self::{file::File, queue::Queue, sql::Sql};
use super::{
    Attempt, Delivery, Distribution, Due, Entry, News, Occupant, Outbox, Redelivery, Reply, Retention, Status, Work,
};
use crate::{config::LiveConfig, endpoint::Endpoint, error::Result, health::Health, notice::Published};

/// A larger row of the journal is written off the runtime.
const MAX_IN_PLACE_BYTES: usize = 64 * 1024;

pub struct SqliteOutbox {
    file: Arc<File>,
    config: LiveConfig,
}

impl SqliteOutbox {
    /// Gives the default if the app has no file.
    fn transact<T>(&self, work: impl FnOnce(Sql) -> Result<T> + Send + 'static) -> Reply<'_, T>
    where
        T: Default + Send + 'static,
    {
        Box::pin(self.file.clone().run_if_present(|sql| sql.transaction(work)).map_ok(Option::unwrap_or_default))
    }

    fn create_and_transact<T>(&self, work: impl FnOnce(Sql) -> Result<T> + Send + 'static) -> Reply<'_, T>
    where
        T: Send + 'static,
    {
        Box::pin(self.file.clone().run(|sql| sql.transaction(work)))
    }

    /// Gives the default if there is no such queue.
    fn with_queue<T>(&self, id: &str, work: impl FnOnce(&mut Queue) -> Result<T> + Send + 'static) -> Reply<'_, T>
    where
        T: Default + Send + 'static,
    {
        let id = id.to_owned();
        let max_backlog = self.config.load().max_backlog;
        self.transact(move |sql| Ok(Queue::change(sql, &id, max_backlog, work)?.unwrap_or_default()))
    }
}

fn endpoints(sql: Sql) -> Result<Vec<Endpoint>> {
    let rows: Vec<(String,)> = sql.all("SELECT definition FROM queues WHERE definition IS NOT NULL", [])?;
    rows.iter().map(|(definition,)| Ok(serde_json::from_str(definition)?)).collect()
}

impl Outbox for SqliteOutbox {
    fn is_shared(&self) -> bool {
        false
    }

    fn news(&self) -> BoxStream<'static, News> {
        futures::stream::pending().boxed()
    }

    fn full(&self) -> BoxFuture<'_, ()> {
        Box::pin(std::future::pending())
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.file.close())
    }

    fn hold_lease(&self) -> Reply<'_, bool> {
        Box::pin(async { Ok(true) })
    }

    fn release_lease(&self) -> Reply<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    fn probe(&self) -> Reply<'_, ()> {
        self.transact(|sql| sql.run("REPLACE INTO settings VALUES ('probe', hex(randomblob(8)))", []).map(drop))
    }

    fn endpoints(&self) -> Reply<'_, Vec<Endpoint>> {
        self.transact(endpoints)
    }

    fn save(&self, endpoint: &Endpoint) -> Reply<'_, bool> {
        let max_endpoints = self.config.load().max_endpoints as i64;
        let Endpoint { id, revision, .. } = endpoint.clone();
        let definition = json::write(endpoint);
        self.create_and_transact(move |sql| {
            let saved = if revision == 1 {
                sql.run(
                    "INSERT OR IGNORE INTO queues (id, revision, definition)
                     SELECT ?1, 1, ?2 WHERE (SELECT count(definition) FROM queues) < ?3",
                    params![id, definition, max_endpoints],
                )?
            } else {
                sql.run(
                    "UPDATE queues SET definition = ?2, revision = ?3 WHERE id = ?1 AND revision = ?3 - 1",
                    params![id, definition, revision],
                )?
            };
            Ok(saved == 1)
        })
    }

    fn remove(&self, endpoint: &str) -> Reply<'_, bool> {
        let id = endpoint.to_owned();
        self.transact(move |sql| {
            sql.run("DELETE FROM attempts WHERE log = ?", [&id])?;
            let removed = sql.run("DELETE FROM queues WHERE id = ?", [&id])?;
            sql.shrink()?;
            Ok(removed == 1)
        })
    }

    fn status(&self, queue: &str) -> Reply<'_, Status> {
        self.with_queue(queue, |queue| queue.status())
    }

    fn survey(&self, queues: Vec<String>) -> Reply<'_, Vec<Work>> {
        let work = |sql: Sql, id: &String| Ok(Queue::change(sql, id, 0, |queue| queue.work())?.unwrap_or_default());
        self.transact(move |sql| queues.iter().map(|id| work(sql, id)).collect())
    }

    fn record<'a>(&'a self, events: Vec<Published>, _: &'a [Endpoint], _: Time) -> Reply<'a, Vec<String>> {
        let file = self.file.clone();
        let size = events.len() as u64;
        let row = json::write(&events);
        let is_small = row.len() <= MAX_IN_PLACE_BYTES;
        let append = move |sql: Sql| -> Result<()> {
            journal::append(sql, size, &row)?;
            file.journaled.fetch_add(size, Ordering::Relaxed);
            Ok(())
        };
        Box::pin(async move {
            if !(is_small && self.file.try_write_in_place(&append)) {
                self.file.clone().run(append).await?;
            }
            Ok(Vec::new())
        })
    }

    fn journaled(&self) -> u64 {
        self.file.journaled.load(Ordering::Relaxed)
    }

    fn distribute(&self, now: Time) -> Reply<'_, Distribution> {
        let file = self.file.clone();
        let max_backlog = self.config.load().max_backlog;
        Box::pin(self.file.clone().run(move |sql| {
            let distribution = sql.transaction(|sql| journal::distribute(sql, &endpoints(sql)?, max_backlog, now))?;
            file.journaled.fetch_sub(distribution.taken, Ordering::Relaxed);
            Ok(distribution)
        }))
    }

    fn enqueue(&self, entries: Vec<Entry>, now: Time) -> Reply<'_, Vec<String>> {
        let max_backlog = self.config.load().max_backlog;
        self.transact(move |sql| queue::enqueue(sql, &entries, max_backlog, now))
    }

    fn replace(&self, queue: &str, delivery: &str, entries: Vec<Entry>, now: Time) -> Reply<'_, ()> {
        let delivery = delivery.to_owned();
        self.with_queue(queue, move |queue| queue.replace(&delivery, &entries, now))
    }

    fn occupants(&self) -> Reply<'_, Vec<Occupant>> {
        self.transact(|sql| {
            let select = "SELECT queue, subject FROM occupants WHERE due IS NULL ORDER BY queue, subject";
            let rows: Vec<(String, String)> = sql.all(select, [])?;
            Ok(rows.into_iter().map(|(endpoint, subject)| Occupant { endpoint, subject }).collect())
        })
    }

    fn due(&self, queue: &str, now: Time, limit: usize, busy: &[String]) -> Reply<'_, Due> {
        let busy = json::write(&busy);
        self.with_queue(queue, move |queue| queue.due(now, limit, &busy))
    }

    fn settle(&self, queue: &str, attempts: Vec<Attempt>, health: Option<Health>) -> Reply<'_, ()> {
        self.with_queue(queue, move |queue| queue.settle(&attempts, health))
    }

    fn archive(&self, endpoint: &str, delivery: &Delivery, attempt: &Attempt) -> Reply<'_, ()> {
        let delivery = delivery.clone();
        let attempt = attempt.clone();
        self.with_queue(endpoint, move |queue| queue.archive(&delivery, &attempt))
    }

    fn log(&self, queue: &str, before: Option<i64>, limit: usize) -> Reply<'_, Vec<(i64, Attempt)>> {
        self.with_queue(queue, move |queue| queue.log(before, limit))
    }

    fn redeliver(&self, endpoint: &str, delivery: &str, now: Time) -> Reply<'_, Redelivery> {
        let delivery = delivery.to_owned();
        self.with_queue(endpoint, move |queue| queue.redeliver(&delivery, now))
    }

    fn redeliver_failed(&self, endpoint: &str, now: Time) -> Reply<'_, u32> {
        self.with_queue(endpoint, move |queue| queue.redeliver_failed(now))
    }

    fn prune(&self, queue: &str, retention: Retention) -> Reply<'_, bool> {
        self.with_queue(queue, move |queue| queue.prune(retention))
    }
}
