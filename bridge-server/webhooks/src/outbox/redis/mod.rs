//! The outbox of a cluster. Each method is one run of a Lua script, whose first part lists the keys.

use std::{sync::LazyLock, time::Duration};

use futures::TryFutureExt;
use redis::{
    Client, FromRedisValue, Script,
    aio::{ConnectionManager, ConnectionManagerConfig},
};
use serde_json::{Value, json};

use super::{
    Attempt, BATCH_BYTES, BATCH_EVENTS, BATCH_WINDOW, CHUNK, DEPARTURE_WAIT, Delivery, Due, Entry, Occupant, Outbox,
    Redelivery, Reply, Retention, Status, to_json,
};
use crate::{
    config::Config,
    endpoint::Endpoint,
    error::{Error, Result},
    health::Health,
    time::Time,
};

const FORMAT: u32 = 1;
/// How long deliveries pause when the node that makes them dies.
const LEASE: Duration = Duration::from_secs(5);
/// How far one node may lag behind another before its report of the same event counts as a new one.
const REPEAT_WINDOW: Duration = Duration::from_secs(300);
const TIMEOUT: Duration = Duration::from_secs(3);

static SCRIPT: LazyLock<Script> =
    LazyLock::new(|| Script::new(concat!(include_str!("queue.lua"), include_str!("operations.lua"))));

/// A connection that opens on first use and again after each fault. Callers do the waiting between tries.
pub fn connect(client: Client) -> Result<ConnectionManager> {
    let config = ConnectionManagerConfig::new()
        .set_number_of_retries(0)
        .set_connection_timeout(Some(TIMEOUT))
        .set_response_timeout(Some(TIMEOUT));
    Ok(ConnectionManager::new_lazy_with_config(client, config)?)
}

pub struct RedisOutbox {
    connection: ConnectionManager,
    prefix: String,
    /// The script's constants, in JSON.
    limits: String,
    /// This node's name on the lease.
    node: String,
}

impl RedisOutbox {
    /// Fails only if Redis answers and holds a newer format.
    pub async fn open(connection: &ConnectionManager, app: &str, config: &Config) -> Result<Self> {
        let limits = json!({
            "format": FORMAT,
            "max_endpoints": config.max_endpoints,
            "max_backlog": config.max_backlog,
            "batch_window": BATCH_WINDOW.as_millis(),
            "batch_events": BATCH_EVENTS,
            "batch_bytes": BATCH_BYTES,
            "departure_wait": DEPARTURE_WAIT.as_millis(),
            "repeat_window": REPEAT_WINDOW.as_millis(),
            "lease": LEASE.as_millis(),
            "chunk": CHUNK,
        });
        let outbox = Self {
            connection: connection.clone(),
            prefix: format!("tabwire:{{{app}}}:webhooks:"),
            limits: limits.to_string(),
            node: hex::encode(rand::random::<[u8; 16]>()),
        };
        match outbox.endpoints().await {
            Err(error @ Error::NewerFormat { .. }) => Err(error),
            _ => Ok(outbox),
        }
    }

    fn call<T: FromRedisValue + Send + 'static>(&self, method: &str, arguments: Value) -> Reply<'_, T> {
        let mut invocation = SCRIPT.key(&self.prefix);
        invocation.arg(method).arg(&self.limits).arg(arguments.to_string());
        Box::pin(async move {
            let mut connection = self.connection.clone();
            let mut reply = invocation.invoke_async(&mut connection).await;
            // The first call after Redis restarts only finds that out. At worst, a second one logs an attempt twice.
            if reply.as_ref().is_err_and(|error| error.is_io_error() && !error.is_timeout()) {
                reply = invocation.invoke_async(&mut connection).await;
            }
            reply.map_err(|error| match (error.code(), error.detail().map(str::parse)) {
                (Some("NEWERFORMAT"), Some(Ok(found))) => {
                    Error::NewerFormat { place: format!("Redis key {}format", self.prefix), found, known: FORMAT }
                }
                _ => error.into(),
            })
        })
    }

    /// Calls a method that answers nil if its endpoint does not exist.
    fn on_queue<T>(&self, method: &str, endpoint: &str, mut arguments: Value) -> Reply<'_, T>
    where
        T: FromRedisValue + Default + Send + 'static,
    {
        arguments["endpoint"] = endpoint.into();
        Box::pin(self.call::<Option<T>>(method, arguments).map_ok(Option::unwrap_or_default))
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
        "json": to_json(attempt),
    })
}

impl Outbox for RedisOutbox {
    fn is_shared(&self) -> bool {
        true
    }

    fn hold_lease(&self) -> Reply<'_, bool> {
        self.call("hold_lease", json!({ "node": self.node }))
    }

    fn release_lease(&self) -> Reply<'_, ()> {
        self.call("release_lease", json!({ "node": self.node }))
    }

    fn endpoints(&self) -> Reply<'_, Vec<Endpoint>> {
        Box::pin(async {
            let definitions: Vec<String> = self.call("endpoints", json!({})).await?;
            definitions.iter().map(|definition| Ok(serde_json::from_str(definition)?)).collect()
        })
    }

    fn save(&self, endpoint: &Endpoint) -> Reply<'_, bool> {
        self.call("save", json!({ "id": endpoint.id, "revision": endpoint.revision, "definition": to_json(endpoint) }))
    }

    fn remove(&self, endpoint: &str) -> Reply<'_, bool> {
        self.on_queue("remove", endpoint, json!({}))
    }

    fn status(&self, endpoint: &str) -> Reply<'_, Status> {
        let reply = self.on_queue("status", endpoint, json!({}));
        Box::pin(async {
            let (backlog, failed, dropped, health): (_, _, _, Option<String>) = reply.await?;
            let health = health.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default();
            Ok(Status { backlog, failed, dropped, health })
        })
    }

    fn enqueue(&self, entries: Vec<Entry>, now: Time) -> Reply<'_, Vec<String>> {
        self.call("enqueue", json!({ "entries": entries, "now": now.0 }))
    }

    fn occupants(&self) -> Reply<'_, Vec<Occupant>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    fn due(&self, endpoint: &str, now: Time, limit: usize, busy: &[String]) -> Reply<'_, Due> {
        let reply = self.on_queue("due", endpoint, json!({ "now": now.0, "limit": limit, "busy": busy }));
        Box::pin(async {
            let (rows, next): (Vec<(String, u32, String)>, Option<i64>) = reply.await?;
            let deliveries = rows.into_iter().map(|(id, attempts, lines)| Delivery::decode(id, attempts, &lines));
            Ok(Due { deliveries: deliveries.collect::<Result<_>>()?, next: next.map(Time) })
        })
    }

    fn settle(&self, endpoint: &str, attempts: Vec<Attempt>, health: Option<Health>) -> Reply<'_, ()> {
        let attempts: Vec<_> = attempts.iter().map(describe).collect();
        self.on_queue("settle", endpoint, json!({ "attempts": attempts, "health": health.as_ref().map(to_json) }))
    }

    fn archive(&self, endpoint: &str, delivery: &Delivery, attempt: &Attempt) -> Reply<'_, ()> {
        let arguments =
            json!({ "events": delivery.lines(), "size": delivery.events.len(), "attempt": describe(attempt) });
        self.on_queue("archive", endpoint, arguments)
    }

    fn log(&self, endpoint: &str, before: Option<i64>, limit: usize) -> Reply<'_, Vec<(i64, Attempt)>> {
        let before = before.unwrap_or(i64::MAX).to_string();
        let reply = self.on_queue("log", endpoint, json!({ "before": before, "limit": limit }));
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

    fn prune(&self, endpoint: &str, retention: Retention) -> Reply<'_, bool> {
        let Retention { since, entries, failed } = retention;
        self.on_queue("prune", endpoint, json!({ "since": since.0, "entries": entries, "failed": failed }))
    }
}
