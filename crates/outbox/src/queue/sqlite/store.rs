//! The methods of [`Store`], each as a transaction on the app's file.

use std::sync::{Arc, atomic::Ordering};

use futures::{StreamExt, TryFutureExt, future::BoxFuture, stream::BoxStream};
use rusqlite::params;
use tabwire_common::{clock::Time, json};

use super::{devices, events::Events, file::File, intake, log::Log, queue::Queue, sql::Sql};
use crate::{
    config::Config,
    error::{Reply, Result},
    live::Live,
    queue::{
        delivery::Attempt,
        devices::{Change, Changed, Devices, Part},
        entry::Entry,
        limits::{CHUNK, Limits},
        missed::{Loss, Missed},
        store::{Due, Enqueued, News, Occupant, Redelivery, Retention, Status, Store, Survey},
    },
};

/// A larger row of the journal is written off the runtime.
const MAX_IN_PLACE_BYTES: usize = 64 * 1024;

pub struct SqliteStore {
    pub file: Arc<File>,
    pub config: Live<Config>,
}

impl SqliteStore {
    fn limits(&self) -> Limits {
        Limits::on_disk(&self.config.load())
    }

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

    fn with_events<T>(&self, work: impl FnOnce(&Events) -> Result<T> + Send + 'static) -> Reply<'_, T>
    where
        T: Default + Send + 'static,
    {
        let limits = self.limits();
        self.transact(move |sql| Events::change(sql, limits, work))
    }

    /// Gives the default if there is no such queue.
    fn with_queue<T>(&self, id: &str, work: impl FnOnce(&mut Queue, Log) -> Result<T> + Send + 'static) -> Reply<'_, T>
    where
        T: Default + Send + 'static,
    {
        let id = id.to_owned();
        self.with_events(move |events| {
            let Some(mut queue) = Queue::open(events, &id)? else { return Ok(T::default()) };
            let value = work(&mut queue, Log::of(&id, events))?;
            queue.close()?;
            Ok(value)
        })
    }
}

impl Store for SqliteStore {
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

    fn endpoints(&self) -> Reply<'_, Vec<String>> {
        self.transact(|sql| {
            let rows: Vec<(String,)> = sql.all("SELECT definition FROM queues WHERE definition IS NOT NULL", [])?;
            Ok(rows.into_iter().map(|(definition,)| definition).collect())
        })
    }

    fn save(&self, endpoint: &str, revision: u32, definition: String) -> Reply<'_, bool> {
        let max_endpoints = self.limits().max_endpoints;
        let id = endpoint.to_owned();
        self.create_and_transact(move |sql| {
            let saved = if revision == 1 {
                sql.run(
                    "INSERT OR IGNORE INTO queues (id, revision, definition)
                     SELECT ?1, 1, ?2 WHERE (SELECT count(revision) FROM queues) < ?3",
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
        self.with_events(move |events| {
            let Some(queue) = Queue::open(events, &id)? else { return Ok(false) };
            queue.remove()?;
            Log::of(&id, events).delete()?;
            events.sql.shrink()?;
            Ok(true)
        })
    }

    fn status(&self, queue: &str) -> Reply<'_, Status> {
        self.with_queue(queue, |queue, _| queue.status())
    }

    fn survey(&self, queues: Vec<String>) -> Reply<'_, Survey> {
        self.with_events(move |events| {
            let work = |id: &String| Queue::open(events, id)?.map_or_else(|| Ok(Default::default()), |q| q.work());
            Ok(Survey { bytes: events.used(), work: queues.iter().map(work).collect::<Result<_>>()? })
        })
    }

    fn enqueue(&self, entries: Vec<Entry>, now: Time) -> Reply<'_, Enqueued> {
        self.with_events(move |events| intake::enqueue(events, &entries, now))
    }

    fn record(&self, entries: Vec<Entry>, _: Time) -> Reply<'_, Enqueued> {
        let file = self.file.clone();
        let row = json::write(&entries);
        let is_small = row.len() <= MAX_IN_PLACE_BYTES;
        let append = move |sql: Sql| -> Result<()> {
            intake::journal(sql, &row)?;
            file.journaled.fetch_add(row.len() as u64, Ordering::Relaxed);
            Ok(())
        };
        Box::pin(async move {
            if !(is_small && self.file.try_write_in_place(&append)) {
                self.file.clone().run(append).await?;
            }
            Ok(Enqueued::default())
        })
    }

    fn journaled(&self) -> u64 {
        self.file.journaled.load(Ordering::Relaxed)
    }

    fn distribute(&self, now: Time) -> Reply<'_, Enqueued> {
        let file = self.file.clone();
        let limits = self.limits();
        Box::pin(self.file.clone().run(move |sql| {
            let (enqueued, bytes) = sql.transaction(|sql| {
                let (entries, bytes) = intake::take_oldest(sql)?;
                Ok((Events::change(sql, limits, |events| intake::enqueue(events, &entries, now))?, bytes))
            })?;
            file.journaled.fetch_sub(bytes, Ordering::Relaxed);
            Ok(Enqueued { from_journal: bytes, ..enqueued })
        }))
    }

    fn replace(&self, queue: &str, delivery: &str, entries: Vec<Entry>, now: Time) -> Reply<'_, ()> {
        let delivery = delivery.to_owned();
        self.with_queue(queue, move |queue, _| queue.replace(&delivery, &entries, now))
    }

    fn occupants(&self) -> Reply<'_, Vec<Occupant>> {
        self.transact(|sql| {
            let select = "SELECT queue, subject FROM occupants WHERE due IS NULL ORDER BY subject, queue";
            let rows: Vec<(String, String)> = sql.all(select, [])?;
            Ok(rows.into_iter().map(|(endpoint, subject)| Occupant { endpoint, subject }).collect())
        })
    }

    fn miss(&self, endpoint: &str, missed: Missed) -> Reply<'_, ()> {
        self.with_queue(endpoint, move |queue, _| {
            queue.miss(missed);
            Ok(())
        })
    }

    fn lost(&self, from: Time, until: Time) -> Reply<'_, ()> {
        let missed = Missed { first: from.0, last: until.0, counts: [(Loss::PowerCut, 0)].into() };
        Box::pin(async move {
            let ids: Vec<(String,)> = self.transact(|sql| sql.all("SELECT id FROM queues", [])).await?;
            for (id,) in ids {
                self.miss(&id, missed.clone()).await?;
            }
            Ok(())
        })
    }

    fn tell_missed(&self, notice: Entry, now: Time) -> Reply<'_, ()> {
        let endpoint = notice.routes[0].queue.clone();
        self.with_queue(&endpoint, move |queue, _| queue.tell_missed(notice, now))
    }

    fn due(&self, queue: &str, now: Time, limit: usize, busy: &[String]) -> Reply<'_, Due> {
        let busy = json::write(&busy);
        self.with_queue(queue, move |queue, _| queue.due(now, limit, &busy))
    }

    fn settle(&self, queue: &str, attempts: Vec<Attempt>, health: Option<String>) -> Reply<'_, ()> {
        self.with_queue(queue, move |queue, log| {
            queue.settle(&attempts, health)?;
            log.append(&attempts)
        })
    }

    fn archive(&self, endpoint: &str, event: String, attempt: Attempt, health: Option<String>) -> Reply<'_, ()> {
        self.with_queue(endpoint, move |queue, log| {
            queue.archive(&event, &attempt)?;
            queue.settle(&[], health)?;
            log.append(&[attempt])
        })
    }

    fn log(&self, log: &str, before: Option<i64>, limit: usize) -> Reply<'_, Vec<(i64, Attempt)>> {
        self.with_queue(log, move |_, log| log.read(before, limit))
    }

    fn redeliver(&self, endpoint: &str, delivery: &str, now: Time) -> Reply<'_, Redelivery> {
        let delivery = delivery.to_owned();
        self.with_queue(endpoint, move |queue, _| queue.redeliver(&delivery, now))
    }

    fn redeliver_failed(&self, endpoint: &str, now: Time) -> Reply<'_, u32> {
        self.with_queue(endpoint, move |queue, _| queue.redeliver_failed(now))
    }

    fn prune(&self, log: &str, retention: Retention) -> Reply<'_, bool> {
        let pruned = self.with_queue(log, move |queue, log| Ok(log.prune(retention)? + queue.prune(retention)?));
        Box::pin(async { Ok(pruned.await? >= CHUNK || self.transact(|sql| sql.shrink()).await?) })
    }
}

impl Devices for SqliteStore {
    fn device(&self, id: &str, part: Part) -> Reply<'_, Option<String>> {
        let id = id.to_owned();
        self.create_and_transact(move |sql| devices::read(sql, &id, part))
    }

    fn change_device(&self, change: Change) -> Reply<'_, Changed> {
        self.create_and_transact(move |sql| devices::apply(sql, &change))
    }

    fn members(&self, audiences: &[String], after: &str, before: &str, limit: usize) -> Reply<'_, Vec<Vec<String>>> {
        let audiences = audiences.to_vec();
        let range = after.to_owned()..before.to_owned();
        self.create_and_transact(move |sql| {
            audiences.iter().map(|audience| devices::members(sql, audience, &range, limit)).collect()
        })
    }

    fn tally(&self, name: &str) -> Reply<'_, i64> {
        let name = name.to_owned();
        self.create_and_transact(move |sql| devices::tally(sql, &name))
    }

    fn vapid_key(&self, candidate: &str) -> Reply<'_, String> {
        let candidate = candidate.to_owned();
        self.create_and_transact(move |sql| devices::vapid_key(sql, &candidate))
    }
}
