//! Calls into the Lua script.

use std::{sync::LazyLock, time::Duration};

use redis::{FromRedisValue, RedisResult};
use serde::Serialize;
use serde_json::json;
use tabwire_common::json;
use tabwire_redis::Keyspace;

use super::receipts;
use crate::{
    config::Config,
    error::{Error, Result},
    live::Live,
    queue::limits::{self, Limits},
};

const FORMAT: u32 = 2;

const SOURCE: &str = concat!(
    include_str!("state.lua"),
    include_str!("events.lua"),
    include_str!("log.lua"),
    include_str!("queue.lua"),
    include_str!("operations.lua"),
    include_str!("devices.lua"),
    include_str!("chores.lua"),
    include_str!("main.lua"),
);

/// Whether a call needs Redis to have free memory. Those that deliver and delete must not, or a full Redis would stay
/// full.
#[derive(Clone, Copy)]
pub enum Memory {
    Needed,
    NotNeeded,
}

impl Memory {
    fn script(self) -> &'static redis::Script {
        static STRICT: LazyLock<redis::Script> = LazyLock::new(|| redis::Script::new(&format!("#!lua\n{SOURCE}")));
        static LENIENT: LazyLock<redis::Script> =
            LazyLock::new(|| redis::Script::new(&format!("#!lua flags=allow-oom\n{SOURCE}")));
        match self {
            Self::Needed => &STRICT,
            Self::NotNeeded => &LENIENT,
        }
    }
}

pub struct Script {
    pub keyspace: Keyspace,
    pub config: Live<Config>,
}

impl Script {
    /// Does the chores first if the script asks for that, as it does when it finds an earlier format.
    pub async fn call<T: FromRedisValue>(&self, memory: Memory, method: &str, arguments: String) -> Result<T> {
        let reply = match self.run(memory, method, &arguments).await {
            Err(error) if error.code() == Some("CHORES") => {
                self.do_chores().await?;
                self.run(memory, method, &arguments).await
            }
            reply => reply,
        };
        reply.map_err(|error| self.explain(error))
    }

    pub async fn do_chores(&self) -> Result<()> {
        while self.run(Memory::NotNeeded, "do_chores", "{}").await.map_err(|error| self.explain(error))? {}
        Ok(())
    }

    async fn run<T: FromRedisValue>(&self, memory: Memory, method: &str, arguments: &str) -> RedisResult<T> {
        let mut invocation = memory.script().key(self.keyspace.key("webhooks:"));
        invocation.arg(method).arg(self.limits()).arg(arguments);
        invocation.invoke_async(&mut self.keyspace.clone()).await
    }

    fn explain(&self, error: redis::RedisError) -> Error {
        match (error.code(), error.detail().map(str::parse)) {
            (Some("NEWERFORMAT"), Some(Ok(found))) => {
                let place = format!("Redis key {}", self.keyspace.key("webhooks:format"));
                Error::NewerFormat { place, found, known: FORMAT }
            }
            _ => error.into(),
        }
    }

    /// The script's constants.
    fn limits(&self) -> String {
        #[derive(Serialize)]
        struct All<'a> {
            #[serde(flatten)]
            configured: Limits,
            #[serde(flatten)]
            fixed: &'a serde_json::Value,
        }
        static FIXED: LazyLock<serde_json::Value> = LazyLock::new(|| {
            let millis = |duration: Duration| duration.as_millis() as u64;
            json!({
                "format": FORMAT,
                "batch_window": millis(limits::BATCH_WINDOW),
                "batch_events": limits::BATCH_EVENTS,
                "batch_bytes": limits::BATCH_BYTES,
                "departure_wait": millis(limits::DEPARTURE_WAIT),
                "departures_per_departure": limits::DEPARTURES_PER_DEPARTURE,
                "repeat_window": millis(limits::REPEAT_WINDOW),
                "wait_for_room": millis(limits::WAIT_FOR_ROOM),
                "receipts_lifetime": millis(receipts::LIFETIME),
                "chunk": limits::CHUNK,
                "record_bytes": limits::RECORD_BYTES,
                "place_bytes": limits::PLACE_BYTES,
                "push_log": limits::PUSH_LOG,
            })
        });
        json::write(&All { configured: Limits::in_redis(&self.config.load()), fixed: &FIXED })
    }
}
