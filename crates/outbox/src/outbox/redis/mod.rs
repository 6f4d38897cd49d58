//! The outbox of a cluster. Each method is one run of a Lua script, whose first part lists the keys.

mod devices;

use std::{sync::LazyLock, time::Duration};

use futures::{StreamExt, TryFutureExt, future::BoxFuture, stream, stream::BoxStream};
use redis::{FromRedisValue, Script};
use serde::Serialize;
use serde_json::{Value, json};
use tabwire_common::{clock::Time, json};
use tabwire_redis::{Keyspace, Notification, Redis};

use super::{
    Attempt, BATCH_BYTES, BATCH_EVENTS, BATCH_WINDOW, CHUNK, DEPARTURE_WAIT, Delivery, Distribution, Due, Entry, News,
    ONCE_WINDOW, Occupant, Outbox, PUSH_LOG, Redelivery, Reply, Retention, Status, Work,
};
use crate::{config::LiveConfig, endpoint::Endpoint, error::Error, health::Health, notice::Published};

/// Later releases have only added keys, which the first one can do without, so a cluster can be upgraded node by node.
const FORMAT: u32 = 1;
/// How long deliveries pause when the node that makes them dies.
const LEASE: Duration = Duration::from_secs(5);
/// How far one node may lag behind another before its report of the same event counts as a new one.
const REPEAT_WINDOW: Duration = Duration::from_secs(300);
/// About how many entries one run of the script takes. Every app waits while it runs.
const ENTRIES_AT_ONCE: usize = 100;

const SOURCE: &str = concat!(
    include_str!("queue.lua"),
    include_str!("operations.lua"),
    include_str!("devices.lua"),
    include_str!("main.lua"),
);

/// Whether a call needs Redis to have free memory. Those that deliver and delete must not, or a full Redis would stay
/// full.
enum Memory {
    Needed,
    NotNeeded,
}

impl Memory {
    fn script(self) -> &'static Script {
        static STRICT: LazyLock<Script> = LazyLock::new(|| Script::new(&format!("#!lua\n{SOURCE}")));
        static LENIENT: LazyLock<Script> = LazyLock::new(|| Script::new(&format!("#!lua flags=allow-oom\n{SOURCE}")));
        match self {
            Self::Needed => &STRICT,
            Self::NotNeeded => &LENIENT,
        }
    }
}

/// Entries that are taken together, unless the publish with the sequence `once` was taken before.
#[derive(Serialize)]
struct Group {
    once: Option<String>,
    entries: Vec<Entry>,
}

pub struct RedisOutbox {
    keyspace: Keyspace,
    prefix: String,
    config: LiveConfig,
    /// This node's name on the lease.
    node: String,
}

impl RedisOutbox {
    pub fn new(redis: &Redis, app: &str, config: LiveConfig) -> Self {
        let keyspace = redis.keyspace(app);
        let node = hex::encode(rand::random::<[u8; 16]>());
        Self { prefix: keyspace.key("webhooks:"), keyspace, config, node }
    }

    /// The script's constants.
    fn limits(&self) -> Value {
        let config = self.config.load();
        json!({
            "format": FORMAT,
            "max_endpoints": config.max_endpoints,
            "max_backlog": config.max_backlog,
            "batch_window": BATCH_WINDOW.as_millis(),
            "batch_events": BATCH_EVENTS,
            "batch_bytes": BATCH_BYTES,
            "departure_wait": DEPARTURE_WAIT.as_millis(),
            "repeat_window": REPEAT_WINDOW.as_millis(),
            "once_window": ONCE_WINDOW.as_millis(),
            "lease": LEASE.as_millis(),
            "chunk": CHUNK,
            "push_log": PUSH_LOG,
        })
    }

    fn invoke<T>(&self, memory: Memory, method: &str, arguments: &impl Serialize) -> Reply<'_, T>
    where
        T: FromRedisValue + Send + 'static,
    {
        let mut invocation = memory.script().key(&self.prefix);
        invocation.arg(method).arg(self.limits().to_string()).arg(json::write(arguments));
        Box::pin(async move {
            let reply = invocation.invoke_async(&mut self.keyspace.clone()).await;
            reply.map_err(|error| match (error.code(), error.detail().map(str::parse)) {
                (Some("NEWERFORMAT"), Some(Ok(found))) => {
                    Error::NewerFormat { place: format!("Redis key {}format", self.prefix), found, known: FORMAT }
                }
                _ => error.into(),
            })
        })
    }

    fn call<T: FromRedisValue + Send + 'static>(&self, method: &str, arguments: Value) -> Reply<'_, T> {
        self.invoke(Memory::NotNeeded, method, &arguments)
    }

    /// Calls a method that answers nil if its queue does not exist.
    fn on_queue<T>(&self, method: &str, queue: &str, mut arguments: Value) -> Reply<'_, T>
    where
        T: FromRedisValue + Default + Send + 'static,
    {
        arguments["queue"] = queue.into();
        Box::pin(self.call::<Option<T>>(method, arguments).map_ok(Option::unwrap_or_default))
    }

    fn enqueue_groups(&self, groups: &[Group], now: Time) -> Reply<'_, Vec<String>> {
        #[derive(Serialize)]
        struct Arguments<'a> {
            groups: &'a [Group],
            now: i64,
        }
        self.invoke(Memory::Needed, "enqueue", &Arguments { groups, now: now.0 })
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
        "json": json::write(attempt),
    })
}

impl Outbox for RedisOutbox {
    fn is_shared(&self) -> bool {
        true
    }

    fn news(&self) -> BoxStream<'static, News> {
        let changes = stream::unfold(self.keyspace.listen("webhooks:news"), async |mut listener| {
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
        Box::pin(self.keyspace.full())
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    fn hold_lease(&self) -> Reply<'_, bool> {
        self.call("hold_lease", json!({ "node": self.node }))
    }

    fn release_lease(&self) -> Reply<'_, ()> {
        self.call("release_lease", json!({ "node": self.node }))
    }

    fn probe(&self) -> Reply<'_, ()> {
        self.invoke(Memory::Needed, "probe", &json!({}))
    }

    fn endpoints(&self) -> Reply<'_, Vec<Endpoint>> {
        Box::pin(async {
            let definitions: Vec<String> = self.call("endpoints", json!({})).await?;
            definitions.iter().map(|definition| Ok(serde_json::from_str(definition)?)).collect()
        })
    }

    fn save(&self, endpoint: &Endpoint) -> Reply<'_, bool> {
        self.call(
            "save",
            json!({ "id": endpoint.id, "revision": endpoint.revision, "definition": json::write(endpoint) }),
        )
    }

    fn remove(&self, endpoint: &str) -> Reply<'_, bool> {
        self.on_queue("remove", endpoint, json!({}))
    }

    fn status(&self, queue: &str) -> Reply<'_, Status> {
        let reply = self.on_queue("status", queue, json!({}));
        Box::pin(async {
            let (backlog, failed, dropped, health): (_, _, _, Option<String>) = reply.await?;
            let health = health.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default();
            Ok(Status { backlog, failed, dropped, health })
        })
    }

    fn survey(&self, queues: Vec<String>) -> Reply<'_, Vec<Work>> {
        let reply = self.call::<Vec<(i64, Option<i64>)>>("survey", json!({ "queues": queues }));
        Box::pin(
            reply.map_ok(|rows| rows.iter().map(|&(backlog, next)| Work { backlog, next: next.map(Time) }).collect()),
        )
    }

    fn record<'a>(&'a self, events: Vec<Published>, endpoints: &'a [Endpoint], now: Time) -> Reply<'a, Vec<String>> {
        let group = |published: Published| Group {
            once: published.once.then(|| published.sequence.to_string()),
            entries: Entry::of_all(endpoints, &[published.into_event()]),
        };
        let groups: Vec<_> = events.into_iter().map(group).collect();
        let largest = groups.iter().map(|group| group.entries.len()).fold(1, usize::max);
        Box::pin(async move {
            let mut refused = Vec::new();
            for groups in groups.chunks(ENTRIES_AT_ONCE.div_ceil(largest)) {
                refused.extend(self.enqueue_groups(groups, now).await?);
            }
            Ok(refused)
        })
    }

    fn journaled(&self) -> u64 {
        0
    }

    fn distribute(&self, _: Time) -> Reply<'_, Distribution> {
        Box::pin(async { Ok(Distribution { taken: 0, receivers: Vec::new(), refused: Vec::new() }) })
    }

    fn enqueue(&self, entries: Vec<Entry>, now: Time) -> Reply<'_, Vec<String>> {
        self.enqueue_groups(&[Group { once: None, entries }], now)
    }

    fn replace(&self, queue: &str, delivery: &str, entries: Vec<Entry>, now: Time) -> Reply<'_, ()> {
        self.on_queue("replace", queue, json!({ "id": delivery, "entries": entries, "now": now.0 }))
    }

    fn occupants(&self) -> Reply<'_, Vec<Occupant>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    fn due(&self, queue: &str, now: Time, limit: usize, busy: &[String]) -> Reply<'_, Due> {
        let reply = self.on_queue("due", queue, json!({ "now": now.0, "limit": limit, "busy": busy }));
        Box::pin(async {
            let (rows, next): (Vec<(String, u32, String)>, Option<i64>) = reply.await?;
            let deliveries = rows.into_iter().map(|(id, attempts, lines)| Delivery::decode(id, attempts, &lines));
            Ok(Due { deliveries: deliveries.collect::<Result<_, _>>()?, next: next.map(Time) })
        })
    }

    fn settle(&self, queue: &str, attempts: Vec<Attempt>, health: Option<Health>) -> Reply<'_, ()> {
        let attempts: Vec<_> = attempts.iter().map(describe).collect();
        self.on_queue("settle", queue, json!({ "attempts": attempts, "health": health.as_ref().map(json::write) }))
    }

    fn archive(&self, endpoint: &str, delivery: &Delivery, attempt: &Attempt) -> Reply<'_, ()> {
        let arguments =
            json!({ "events": delivery.lines(), "size": delivery.events.len(), "attempt": describe(attempt) });
        self.on_queue("archive", endpoint, arguments)
    }

    fn log(&self, queue: &str, before: Option<i64>, limit: usize) -> Reply<'_, Vec<(i64, Attempt)>> {
        let before = before.unwrap_or(i64::MAX).to_string();
        let reply = self.on_queue("log", queue, json!({ "before": before, "limit": limit }));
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

    fn prune(&self, queue: &str, retention: Retention) -> Reply<'_, bool> {
        let Retention { since, entries, failed } = retention;
        self.on_queue("prune", queue, json!({ "since": since.0, "entries": entries, "failed": failed }))
    }
}
