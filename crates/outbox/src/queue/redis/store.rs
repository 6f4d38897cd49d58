//! The methods of [`Store`], each as a call into the script.

use std::time::Duration;

use futures::{StreamExt, TryFutureExt, future::BoxFuture, stream, stream::BoxStream};
use parking_lot::Mutex;
use redis::FromRedisValue;
use serde::Serialize;
use serde_json::{Value, json};
use tabwire_common::{clock::Time, json};
use tabwire_redis::{Lease, Notification, Redis};

use super::{
    backup::Backup,
    receipts::Receipts,
    script::{Memory, Script},
};
use crate::{
    config::Config,
    error::{Reply, Result},
    live::Live,
    queue::{
        delivery::{Attempt, Delivery},
        devices::{Change, Changed, Devices, Part},
        entry::Entry,
        missed::Missed,
        store::{Due, Enqueued, News, Occupant, Redelivery, Retention, Status, Store, Survey, Work},
    },
};

/// How long deliveries pause when the node that makes them dies.
const LEASE: Duration = Duration::from_secs(5);
/// About how many routes one run of the script takes. Every app waits while it runs.
const ROUTES_AT_ONCE: usize = 100;

pub struct RedisStore {
    app: String,
    script: Script,
    lease: Lease,
    backup: Mutex<Option<Backup>>,
    receipts: Mutex<Receipts>,
}

impl RedisStore {
    pub fn new(redis: &Redis, app: &str, config: Live<Config>) -> Self {
        let keyspace = redis.keyspace(app);
        let lease = Lease::new(keyspace.clone(), "webhooks:lease", LEASE);
        let script = Script { keyspace, config };
        Self { app: app.into(), script, lease, backup: Mutex::default(), receipts: Mutex::new(Receipts::new()) }
    }

    fn call<T: FromRedisValue + Send + 'static>(&self, method: &'static str, arguments: Value) -> Reply<'_, T> {
        Box::pin(self.script.call(Memory::NotNeeded, method, arguments.to_string()))
    }

    /// Calls a method that answers nil if its queue does not exist.
    fn on_queue<T>(&self, method: &'static str, queue: &str, mut arguments: Value) -> Reply<'_, T>
    where
        T: FromRedisValue + Default + Send + 'static,
    {
        arguments["queue"] = queue.into();
        Box::pin(self.call::<Option<T>>(method, arguments).map_ok(Option::unwrap_or_default))
    }

    async fn enqueue_some(&self, entries: &[Entry], now: Time, enqueued: &mut Enqueued) -> Result<()> {
        #[derive(Serialize)]
        struct Arguments<'a> {
            entries: &'a [Entry],
            receipts: &'a str,
            now: i64,
        }
        let receipts = self.receipts.lock().current().name.clone();
        let arguments = json::write(&Arguments { entries, receipts: &receipts, now: now.0 });
        let (changed, refused, entered): (Vec<String>, Vec<String>, Vec<(String, u64)>) =
            self.script.call(Memory::Needed, "enqueue", arguments).await?;
        self.receipts.lock().add(&receipts, entered);
        enqueued.changed.extend(changed);
        enqueued.refused.extend(refused);
        Ok(())
    }
}

fn describe(attempt: &Attempt) -> Value {
    let (state, state_time) = attempt.aftermath();
    json!({
        "id": attempt.id,
        "number": attempt.attempt,
        "time": attempt.time.0,
        "state": state,
        "state_time": state_time.0,
        "missed": attempt.missed,
        "json": json::write(attempt),
    })
}

impl Store for RedisStore {
    fn is_shared(&self) -> bool {
        true
    }

    fn news(&self) -> BoxStream<'static, News> {
        let changes = stream::unfold(self.script.keyspace.listen("webhooks:news"), async |mut listener| {
            let news = match listener.next().await {
                Notification::Message(queues) => {
                    News::Changed(String::from_utf8_lossy(&queues).split_whitespace().map(String::from).collect())
                }
                Notification::Missed => News::Missed,
            };
            Some((news, listener))
        });
        changes.boxed()
    }

    fn full(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.script.keyspace.full())
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    fn hold_lease(&self) -> Reply<'_, bool> {
        Box::pin(self.lease.hold().err_into())
    }

    fn release_lease(&self) -> Reply<'_, ()> {
        Box::pin(self.lease.release().err_into())
    }

    fn probe(&self) -> Reply<'_, ()> {
        Box::pin(self.script.call(Memory::Needed, "probe", "{}".into()))
    }

    fn endpoints(&self) -> Reply<'_, Vec<String>> {
        Box::pin(async {
            let backup = self.backup.lock().clone();
            let mut stored = Backup::read(&self.script).await?;
            if let Some(backup) = backup {
                if stored.edits < backup.edits {
                    tracing::error!(app = self.app, "Redis lost changes to the webhook endpoints: making them again");
                    backup.restore(&self.script).await?;
                    stored = Backup::read(&self.script).await?;
                }
                // The receipts went with the endpoints, and those have been told.
                if stored.restored_at != backup.restored_at {
                    *self.receipts.lock() = Receipts::new();
                }
            }
            Ok(self.backup.lock().insert(stored).definitions.clone())
        })
    }

    fn save(&self, endpoint: &str, revision: u32, definition: String) -> Reply<'_, bool> {
        self.call("save", json!({ "id": endpoint, "revision": revision, "definition": definition }))
    }

    fn remove(&self, endpoint: &str) -> Reply<'_, bool> {
        let removed = self.on_queue("remove", endpoint, json!({}));
        Box::pin(async {
            let removed = removed.await?;
            self.script.do_chores().await?;
            Ok(removed)
        })
    }

    fn status(&self, queue: &str) -> Reply<'_, Status> {
        let reply = self.on_queue("status", queue, json!({}));
        Box::pin(reply.map_ok(|(backlog, failed, dropped, health)| Status { backlog, failed, dropped, health }))
    }

    fn survey(&self, queues: Vec<String>) -> Reply<'_, Survey> {
        type Row = (i64, Option<i64>, Option<String>, Option<String>);
        let reply = self.call::<(i64, Vec<Row>)>("survey", json!({ "queues": queues }));
        let work = |(backlog, next, health, missed): Row| {
            let missed = missed.as_deref().map(serde_json::from_str).transpose()?;
            Ok(Work { backlog, next: next.map(Time), health, missed })
        };
        Box::pin(async move {
            let (bytes, rows) = reply.await?;
            Ok(Survey { bytes, work: rows.into_iter().map(work).collect::<Result<_>>()? })
        })
    }

    fn enqueue(&self, entries: Vec<Entry>, now: Time) -> Reply<'_, Enqueued> {
        let most_routes = entries.iter().map(|entry| entry.routes.len()).fold(1, usize::max);
        Box::pin(async move {
            let mut enqueued = Enqueued::default();
            for entries in entries.chunks(ROUTES_AT_ONCE.div_ceil(most_routes)) {
                self.enqueue_some(entries, now, &mut enqueued).await?;
            }
            Ok(enqueued)
        })
    }

    fn record(&self, entries: Vec<Entry>, now: Time) -> Reply<'_, Enqueued> {
        self.enqueue(entries, now)
    }

    fn journaled(&self) -> u64 {
        0
    }

    fn distribute(&self, _: Time) -> Reply<'_, Enqueued> {
        Box::pin(async { Ok(Enqueued::default()) })
    }

    fn replace(&self, queue: &str, delivery: &str, entries: Vec<Entry>, now: Time) -> Reply<'_, ()> {
        self.on_queue("replace", queue, json!({ "id": delivery, "entries": entries, "now": now.0 }))
    }

    fn occupants(&self) -> Reply<'_, Vec<Occupant>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    fn miss(&self, endpoint: &str, missed: Missed) -> Reply<'_, ()> {
        self.on_queue("miss", endpoint, json!({ "missed": missed }))
    }

    fn lost(&self, from: Time, until: Time) -> Reply<'_, ()> {
        let Receipts { name, entered, .. } = self.receipts.lock().current().clone();
        self.call("lost", json!({ "from": from.0, "until": until.0, "receipts": name, "entered": entered }))
    }

    fn tell_missed(&self, notice: Entry, now: Time) -> Reply<'_, ()> {
        self.on_queue("tell_missed", &notice.routes[0].queue, json!({ "notice": notice, "now": now.0 }))
    }

    fn due(&self, queue: &str, now: Time, limit: usize, busy: &[String]) -> Reply<'_, Due> {
        type Row = (String, u32, Vec<String>, Option<String>);
        let reply = self.on_queue("due", queue, json!({ "now": now.0, "limit": limit, "busy": busy }));
        let delivery = |(id, attempts, events, note): Row| Delivery { id, attempts, events, note };
        Box::pin(reply.map_ok(move |(rows, next): (Vec<Row>, Option<i64>)| Due {
            deliveries: rows.into_iter().map(delivery).collect(),
            next: next.map(Time),
        }))
    }

    fn settle(&self, queue: &str, attempts: Vec<Attempt>, health: Option<String>) -> Reply<'_, ()> {
        let attempts: Vec<_> = attempts.iter().map(describe).collect();
        self.on_queue("settle", queue, json!({ "attempts": attempts, "health": health }))
    }

    fn archive(&self, endpoint: &str, event: String, attempt: Attempt, health: Option<String>) -> Reply<'_, ()> {
        self.on_queue(
            "archive",
            endpoint,
            json!({ "event": event, "attempts": [describe(&attempt)], "health": health }),
        )
    }

    fn log(&self, log: &str, before: Option<i64>, limit: usize) -> Reply<'_, Vec<(i64, Attempt)>> {
        let before = before.unwrap_or(i64::MAX).to_string();
        let reply = self.on_queue("log", log, json!({ "before": before, "limit": limit }));
        Box::pin(async {
            let rows: Vec<(i64, String)> = reply.await?;
            rows.into_iter().map(|(position, attempt)| Ok((position, serde_json::from_str(&attempt)?))).collect()
        })
    }

    fn redeliver(&self, endpoint: &str, delivery: &str, now: Time) -> Reply<'_, Redelivery> {
        let reply = self.on_queue::<String>("redeliver", endpoint, json!({ "id": delivery, "now": now.0 }));
        Box::pin(reply.map_ok(|answer| match answer.as_str() {
            "queued" => Redelivery::Queued,
            "full" => Redelivery::BacklogFull,
            _ => Redelivery::Unknown,
        }))
    }

    fn redeliver_failed(&self, endpoint: &str, now: Time) -> Reply<'_, u32> {
        self.on_queue("redeliver_failed", endpoint, json!({ "now": now.0 }))
    }

    fn prune(&self, log: &str, retention: Retention) -> Reply<'_, bool> {
        let Retention { since, entries, failed } = retention;
        self.on_queue("prune", log, json!({ "since": since.0, "entries": entries, "failed": failed }))
    }
}

impl Devices for RedisStore {
    fn device(&self, id: &str, part: Part) -> Reply<'_, Option<String>> {
        self.call("device", json!({ "id": id, "part": part }))
    }

    fn change_device(&self, change: Change) -> Reply<'_, Changed> {
        let grows = change.tallies.iter().any(|tally| tally.step > 0) || !change.joins.is_empty();
        let memory = if grows { Memory::Needed } else { Memory::NotNeeded };
        let reply = self.script.call::<(String, String)>(memory, "change_device", json::write(&change));
        Box::pin(reply.map_ok(|(answer, tally)| match answer.as_str() {
            "done" => Changed::Done,
            "limit" => Changed::AtLimit(tally),
            _ => Changed::Conflict,
        }))
    }

    fn members(&self, audiences: &[String], after: &str, before: &str, limit: usize) -> Reply<'_, Vec<Vec<String>>> {
        self.call("members", json!({ "audiences": audiences, "after": after, "before": before, "limit": limit }))
    }

    fn tally(&self, name: &str) -> Reply<'_, i64> {
        self.call("tally", json!({ "name": name }))
    }

    fn vapid_key(&self, candidate: &str) -> Reply<'_, String> {
        self.call("vapid_key", json!({ "candidate": candidate }))
    }
}
