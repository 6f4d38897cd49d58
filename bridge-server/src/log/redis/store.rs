//! One connection to one run of Redis, and the scripts that are called on it.
//!
//! It never reconnects by itself: what answers next may be a Redis that has lost writes, and only a join can tell.

use std::{sync::LazyLock, time::Duration};

use anyhow::Result;
use redis::{AsyncConnectionConfig, InfoDict, Script, ScriptInvocation, aio::MultiplexedConnection};
use tabwire_protocol::{channel::ChannelName, cursor::Cursor};

use crate::{
    config::Retention,
    json,
    log::{CACHE_TIME, Cached, Range, page::Slice},
    model::{Claim, Event, NodeId, Signal, Stored},
};

pub const TIMEOUT: Duration = Duration::from_secs(4);

/// A full Redis refuses only appends. The rest must go on, since expiry is what frees its memory.
macro_rules! script {
    ($($file:literal),+) => { script!(flags "allow-oom", $($file),+) };
    (flags $flags:literal, $($file:literal),+) => {
        LazyLock::new(|| {
            Script::new(concat!("#!lua flags=", $flags, "\n", include_str!("lua/log.lua"), $(include_str!($file)),+))
        })
    };
}

static JOIN: LazyLock<Script> = script!("lua/join.lua");
static APPEND: LazyLock<Script> = script!(flags "", "lua/history.lua", "lua/append.lua");
static RENEW: LazyLock<Script> = script!("lua/history.lua", "lua/renew.lua");
static SIGNAL: LazyLock<Script> = script!("lua/signal.lua");
static READ: LazyLock<Script> = script!("lua/read.lua");
static CACHED: LazyLock<Script> = script!("lua/cached.lua");
static LEAVE: LazyLock<Script> = script!("lua/leave.lua");

/// A node's place in an app's cluster.
#[derive(Clone)]
pub struct Seat {
    pub client: redis::Client,
    pub prefix: String,
    pub node: NodeId,
    pub retention: Retention,
}

impl Seat {
    pub async fn connect(&self) -> Result<MultiplexedConnection> {
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(Some(TIMEOUT)).set_response_timeout(Some(TIMEOUT));
        Ok(self.client.get_multiplexed_async_connection_with_config(&config).await?)
    }
}

/// How far a node has followed the tail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub epoch: u32,
    pub position: u64,
}

pub struct Joined {
    pub store: Store,
    pub head: Cursor,
    pub position: u64,
    /// None if the node can go on from its place.
    pub snapshot: Option<Vec<Claim>>,
}

#[derive(Clone)]
pub struct Store {
    pub connection: MultiplexedConnection,
    seat: std::sync::Arc<Seat>,
    epoch: u32,
}

impl Store {
    pub async fn join(seat: &Seat, place: Option<Place>) -> Result<Joined> {
        let mut connection = seat.connect().await?;
        let info: InfoDict = redis::cmd("INFO").query_async(&mut connection).await?;
        let text = |key| info.get::<String>(key).unwrap_or_default();
        // Until it has loaded, it denies having an append-only file.
        anyhow::ensure!(text("loading") != "1", "it is loading its data");
        anyhow::ensure!(
            text("maxmemory") == "0" || !text("maxmemory_policy").starts_with("allkeys"),
            "its maxmemory-policy may evict history with no gap announced; set it to noeviction"
        );
        // A hosted Redis may refuse CONFIG, and is then not known to be durable. Nor is a promoted replica.
        let fsync =
            redis::cmd("CONFIG").arg("GET").arg("appendfsync").query_async::<Vec<String>>(&mut connection).await;
        let is_durable = text("aof_enabled") == "1"
            && text("second_repl_offset") == "-1"
            && fsync.is_ok_and(|setting| setting.iter().any(|word| word == "always"));
        let known = place.map(|place| (place.epoch.to_string(), place.position.to_string())).unwrap_or_default();
        let (epoch, seq, position, claims): (u32, u64, u64, Option<Vec<String>>) = JOIN
            .key(&seat.prefix)
            .arg((seat.node.0, rand::random::<u32>(), text("run_id"), is_durable, known))
            .invoke_async(&mut connection)
            .await?;
        let parse = |claims: Vec<String>| claims.iter().map(|claim| serde_json::from_str(claim)).collect();
        let snapshot = claims.map(parse).transpose()?;
        let store = Self { connection, seat: seat.clone().into(), epoch };
        Ok(Joined { store, head: Cursor { epoch, seq }, position, snapshot })
    }

    /// Returns the tail's position after the batch, and its stamps.
    pub async fn append(mut self, batch: &[Stored]) -> Result<(u64, Vec<u64>)> {
        let mut call = self.call(&APPEND);
        call.arg((self.seat.retention.events, self.seat.retention.bytes));
        for stored in batch {
            let (kind, size) = match stored {
                Stored::Event(event) => (if event.channel.is_cached() { "cached" } else { "event" }, event.size()),
                Stored::Gap(_) => ("gap", 0),
            };
            call.arg((&**stored.channel(), kind, size, json::write(stored)));
        }
        Ok(call.invoke_async(&mut self.connection).await?)
    }

    pub async fn signal(mut self, signals: &[Signal]) -> Result<()> {
        let mut call = self.call(&SIGNAL);
        call.arg(self.seat.node.0);
        for signal in signals {
            let (key, claim) = match signal {
                Signal::Claim(Claim { key, count: 0, .. }) => (json::write(key), String::new()),
                Signal::Claim(claim) => (json::write(&claim.key), json::write(claim)),
                _ => Default::default(),
            };
            call.arg((json::write(signal), key, claim));
        }
        Ok(call.invoke_async(&mut self.connection).await?)
    }

    pub async fn read(mut self, range: Range) -> Result<Vec<Slice>> {
        let mut call = self.call(&READ);
        call.arg((range.after + 1, range.until, range.count()));
        call.arg(range.channels.iter().map(|channel| &**channel).collect::<Vec<&str>>());
        let slices: Vec<(u64, Vec<(u64, String)>)> = call.invoke_async(&mut self.connection).await?;
        let slice = |(trimmed, events): (u64, Vec<(u64, String)>)| {
            let events = events.iter().map(|(seq, json)| Ok((*seq, stored_event(json)?))).collect::<Result<_>>()?;
            Ok(Slice { trimmed, events })
        };
        slices.into_iter().map(slice).collect()
    }

    pub async fn cached(mut self, channel: &ChannelName) -> Result<Option<Cached>> {
        let found: Option<(u64, u64, String)> =
            self.call(&CACHED).arg(&**channel).invoke_async(&mut self.connection).await?;
        let Some((seq, age, json)) = found else { return Ok(None) };
        let event = stored_event(&json)?;
        Ok(CACHE_TIME.checked_sub(Duration::from_micros(age)).map(|time_left| Cached { seq, event, time_left }))
    }

    pub async fn position(mut self) -> Result<u64> {
        let state = format!("{}state", self.seat.prefix);
        Ok(redis::cmd("HGET").arg((state, "position")).query_async(&mut self.connection).await?)
    }

    /// Returns whether this node leads.
    pub async fn renew(mut self, retire_others: bool) -> Result<bool> {
        let arguments = (self.seat.node.0, retire_others, self.seat.retention.seconds, CACHE_TIME.as_secs());
        Ok(self.call(&RENEW).arg(arguments).invoke_async(&mut self.connection).await?)
    }

    pub async fn leave(mut self) -> Result<()> {
        Ok(self.call(&LEAVE).arg(self.seat.node.0).invoke_async(&mut self.connection).await?)
    }

    fn call(&self, script: &'static Script) -> ScriptInvocation<'static> {
        let mut call = script.key(&self.seat.prefix);
        call.arg(self.epoch);
        call
    }
}

fn stored_event(json: &str) -> Result<Event> {
    match serde_json::from_str(json)? {
        Stored::Event(event) => Ok(event),
        Stored::Gap(channel) => anyhow::bail!("the history of {channel} holds a gap where an event belongs"),
    }
}
