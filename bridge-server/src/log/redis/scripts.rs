//! The calls to the Lua scripts, which hold all of the log's logic that must be atomic.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use redis::{RedisResult, Script, ScriptInvocation, aio::ConnectionLike};
use serde::Serialize;
use serde_json::json;
use tabwire_common::clock::Time;
use tabwire_protocol::{channel::ChannelName, cursor::Cursor};
use tabwire_redis::{FAILOVER_OVERLAP, Session, TIMEOUT};

use super::entries::{self, StreamEntry};
use crate::{
    config::Retention,
    json,
    log::{
        Append, CACHE_TIME, Cached, EventDigest, FREE_CHANNELS, IDEMPOTENCY_KEYS, IDEMPOTENCY_WINDOW, Loss, Page,
        Range, Receipt, Verdict,
    },
    model::{Claim, NodeId, Record, Signal, Stored},
};

macro_rules! script {
    ($flags:literal: $($file:literal),+) => {
        LazyLock::new(|| {
            Script::new(concat!(
                "#!lua flags=", $flags, "\n",
                include_str!("lua/state.lua"),
                $(include_str!(concat!("lua/", $file, ".lua"))),+
            ))
        })
    };
}

// A full Redis refuses only the exchanges that add to the history. The rest go on, since expiry frees its memory.
static EXCHANGE_WITH_APPENDS: LazyLock<Script> = script!("": "nodes", "retention", "write", "upkeep", "exchange");
static EXCHANGE: LazyLock<Script> = script!("allow-oom": "nodes", "retention", "write", "upkeep", "exchange");
static JOIN: LazyLock<Script> = script!("allow-oom": "join");
static LEAVE: LazyLock<Script> = script!("allow-oom": "nodes", "leave");
static READ: LazyLock<Script> = script!("no-writes": "read");
static CACHED: LazyLock<Script> = script!("no-writes": "cached");

/// By the numbers that `lua/write.lua` gives them.
const VERDICTS: [Verdict; 3] = [Verdict::Stored, Verdict::Repeat, Verdict::KeyTaken];

/// What the scripts need to know of one app on one node.
pub struct Settings {
    pub prefix: String,
    pub node: NodeId,
    pub bounds: Bounds,
}

/// Every bound on what an app keeps in Redis.
#[derive(Serialize)]
pub struct Bounds {
    events: u32,
    seconds: u32,
    bytes: u64,
    free_channels: u64,
    cache_seconds: u64,
    keys: usize,
    key_seconds: u64,
    /// Each stream keeps between one and two times this much, for the nodes that are a moment behind.
    tail_bytes: u64,
    tail_ms: u32,
}

impl From<Retention> for Bounds {
    fn from(Retention { events, seconds, bytes, .. }: Retention) -> Self {
        Self {
            events,
            seconds,
            bytes,
            free_channels: FREE_CHANNELS,
            cache_seconds: CACHE_TIME.as_secs(),
            keys: IDEMPOTENCY_KEYS,
            key_seconds: IDEMPOTENCY_WINDOW.as_secs(),
            tail_bytes: (bytes / 16).clamp(1 << 20, 16 << 20),
            tail_ms: seconds.clamp(5, 60) * 1000,
        }
    }
}

/// How far a node has followed the log.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Place {
    /// None until the first join.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub epoch: Option<u32>,
    pub tail: u64,
    pub census: u64,
    pub stamp: u64,
}

/// The reasons for a new epoch that only the node knows.
#[derive(Serialize)]
pub struct Doubts {
    /// This server may have lost data in a way that it does not show.
    pub is_suspect: bool,
    /// How long ago the node last stored an event, if that was on another server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wrote_elsewhere_ms_ago: Option<u64>,
}

pub struct Joined {
    pub scripts: Scripts,
    /// None if the node can go on from its place.
    pub snapshot: Option<Snapshot>,
    pub last_loss: Option<Loss>,
}

/// Where a node starts when it cannot go on from its place.
pub struct Snapshot {
    pub head: Cursor,
    pub place: Place,
    pub claims: Vec<Claim>,
    /// The terminations among the records that the node skips. None if Redis may no longer have them all.
    pub terminations: Option<Vec<Record>>,
}

#[derive(Clone, Copy, Serialize)]
pub struct UpkeepRequest {
    /// The nodes whose deadlines were before this time, in Redis's milliseconds, are retired.
    pub retire_before: u64,
}

pub struct UpkeepReport {
    /// None if nothing is stored that will ever expire.
    pub due_in: Option<Duration>,
    /// Redis's time, if some node is past its deadline.
    pub lapsed_at: Option<u64>,
}

pub struct Exchange<'a> {
    pub place: Place,
    /// Names it for the exchange that is sent behind it.
    pub turn: Option<u32>,
    /// The turn that must come just before it. It then reads on from where that one stopped, and not from `place`.
    pub after: Option<u32>,
    pub appends: &'a [Append],
    pub signals: &'a [Signal],
    pub upkeep: Option<UpkeepRequest>,
}

pub struct Exchanged {
    pub receipts: Vec<Receipt>,
    pub upkeep: Option<UpkeepReport>,
    /// The end of the log.
    pub end: Place,
    /// How many entries the two streams have had before these.
    pub start: u64,
    /// What follows, or the first part of it. None if that is gone.
    pub entries: Option<Vec<StreamEntry>>,
}

/// The scripts, on one session and for one epoch. They fail once the history has another.
#[derive(Clone)]
pub struct Scripts {
    pub session: Session,
    settings: Arc<Settings>,
    epoch: u32,
}

impl Scripts {
    pub async fn join(
        mut session: Session,
        settings: Arc<Settings>,
        place: Place,
        doubts: Doubts,
    ) -> RedisResult<Joined> {
        type Start = (u64, u64, u64, u64, Vec<Vec<Vec<u8>>>, Option<Vec<(Vec<u8>, f64)>>);
        let server = session.server();
        let request = json!({
            "place": place,
            "unused_epoch": rand::random::<u32>(),
            "run": server.run_id,
            "is_durable": server.is_durable,
            "lineage": server.lineage,
            "was_promoted": server.was_promoted,
            "overlap_ms": FAILOVER_OVERLAP.as_millis() as u64,
            "database": session.get_db(),
            "doubts": doubts,
        });
        let (epoch, loss, start): (u32, Option<(i64, i64)>, Option<Start>) =
            call(&JOIN, &settings, &request).invoke_async(&mut session).await?;
        let record = |(json, at): &(Vec<u8>, f64)| entries::signal(*at as u64, json);
        let snapshot = start.map(|(seq, tail, census, stamp, claims, terminations)| Snapshot {
            head: Cursor { epoch, seq },
            place: Place { epoch: Some(epoch), tail, census, stamp },
            claims: claims.iter().flatten().filter_map(|json| entries::parse(json)).collect(),
            terminations: terminations.map(|all| all.iter().filter_map(record).collect()),
        });
        // What follows from the last record that was kept, such as its webhooks, was written a moment after it.
        let last_loss = loss.map(|(from, until)| Loss { from: Time(from) - TIMEOUT, until: Time(until) });
        Ok(Joined { scripts: Self { session, settings, epoch }, snapshot, last_loss })
    }

    pub fn exchange(&self, exchange: Exchange<'_>) -> impl Future<Output = RedisResult<Exchanged>> + use<> {
        #[derive(Serialize)]
        struct Request<'a> {
            epoch: u32,
            node: NodeId,
            place: Place,
            #[serde(skip_serializing_if = "Option::is_none")]
            turn: Option<u32>,
            #[serde(skip_serializing_if = "Option::is_none")]
            after: Option<u32>,
            appends: usize,
            retention: &'a Bounds,
            #[serde(skip_serializing_if = "Option::is_none")]
            upkeep: Option<UpkeepRequest>,
        }
        type Upkept = (Option<u64>, Option<u64>);
        type Reply = (Vec<(u64, u64, usize)>, Option<Upkept>, u64, u64, u64, u64, Option<Vec<StreamEntry>>);

        let Exchange { place, turn, after, appends, signals, upkeep } = exchange;
        let epoch = self.epoch;
        let settings = &self.settings;
        let Settings { node, bounds: retention, .. } = &**settings;
        let request = Request { epoch, node: *node, place, turn, after, appends: appends.len(), retention, upkeep };
        let script = if appends.is_empty() { &EXCHANGE } else { &EXCHANGE_WITH_APPENDS };
        let mut call = call(script, settings, &request);
        appends.iter().for_each(|append| add_append(&mut call, append));
        signals.iter().for_each(|signal| add_signal(&mut call, signal));
        let receipt = move |(seq, stamp, verdict): (_, _, usize)| Receipt {
            cursor: Cursor { epoch, seq },
            stamp,
            verdict: VERDICTS[verdict],
        };
        let report = |(due, lapsed_at): Upkept| UpkeepReport { due_in: due.map(Duration::from_millis), lapsed_at };
        let mut session = self.session.clone();
        async move {
            let (receipts, upkept, stamp, tail, census, start, entries): Reply =
                call.invoke_async(&mut session).await?;
            Ok(Exchanged {
                receipts: receipts.into_iter().map(receipt).collect(),
                upkeep: upkept.map(report),
                end: Place { epoch: Some(epoch), tail, census, stamp },
                start,
                entries,
            })
        }
    }

    pub async fn read(&self, range: Range) -> RedisResult<Page> {
        type Reply = (Vec<(usize, u64)>, Vec<(usize, u64, Vec<u8>)>, u64);
        let Range { channels, after, until, bytes } = range;
        let request = json!({ "epoch": self.epoch, "after": after, "until": until, "bytes": bytes.max(1) });
        let mut call = call(&READ, &self.settings, &request);
        call.arg(channels.iter().map(|channel| &**channel).collect::<Vec<&str>>());
        let (gaps, events, through): Reply = call.invoke_async(&mut self.session.bulk()).await?;
        let gaps = gaps.into_iter().map(|(index, lost)| (channels[index].clone(), lost)).collect();
        let mut page = Page { gaps, events: Vec::with_capacity(events.len()), through };
        for (index, seq, json) in events {
            match entries::parse(&json) {
                Some(Stored::Event(event)) => page.events.push((seq, event)),
                _ => page.gaps.push((channels[index].clone(), seq)),
            }
        }
        Ok(page)
    }

    pub async fn cached(&self, channel: &ChannelName) -> RedisResult<Option<Cached>> {
        let mut call = call(&CACHED, &self.settings, &json!({ "epoch": self.epoch }));
        let found: Option<(u64, u64, Vec<u8>)> = call.arg(&**channel).invoke_async(&mut self.session.bulk()).await?;
        Ok(found.and_then(|(seq, age, json)| {
            let Stored::Event(event) = entries::parse(&json)? else { return None };
            Some(Cached { seq, event, time_left: CACHE_TIME.checked_sub(Duration::from_micros(age))? })
        }))
    }

    pub async fn leave(mut self) -> RedisResult<()> {
        let request = json!({ "epoch": self.epoch, "node": self.settings.node });
        call(&LEAVE, &self.settings, &request).invoke_async(&mut self.session).await
    }
}

fn call(script: &'static Script, settings: &Settings, request: &impl Serialize) -> ScriptInvocation<'static> {
    let mut call = script.key(&settings.prefix);
    call.arg(json::write(request));
    call
}

fn add_append(call: &mut ScriptInvocation, Append { stored, key }: &Append) {
    let (kind, size) = match stored {
        Stored::Event(event) if event.channel.is_cached() => ("cached", event.size()),
        Stored::Event(event) => ("event", event.size()),
        Stored::Gap(_) => ("gap", 0),
    };
    let digest = key.map(|_| hex::encode(EventDigest::of(stored).0)).unwrap_or_default();
    let key: &[u8] = key.as_ref().map_or(&[], |key| &key.0);
    call.arg((kind, &**stored.channel(), size, key, digest, json::write(stored)));
}

fn add_signal(call: &mut ScriptInvocation, signal: &Signal) {
    let (kind, name, json) = match signal {
        Signal::Claim(claim) if claim.count == 0 => ("withdrawal", json::write(&claim.key), json::write(claim)),
        Signal::Claim(claim) => ("claim", json::write(&claim.key), json::write(claim)),
        _ if signal.must_reach_every_node() => ("termination", String::new(), json::write(signal)),
        _ => ("signal", String::new(), json::write(signal)),
    };
    call.arg((kind, name, json));
}
