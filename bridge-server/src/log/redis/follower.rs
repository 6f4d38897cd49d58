//! Keeps a node in its cluster: joins, follows the tail, sends the hub's signals, renews the lease, and joins again.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use redis::{RedisError, streams::StreamReadReply};
use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
    time::{Instant, sleep},
};

use super::{
    Calls, away,
    store::{Joined, Place, Seat, Store},
};
use crate::{
    log,
    model::{Entry, Record, Signal},
    refusal::Refusal,
};

const RENEWAL_PERIOD: Duration = Duration::from_secs(1);
/// After an outage of Redis every lease has run out. The other nodes get this long to come back.
const GRACE: Duration = Duration::from_secs(4);
/// Shorter than `LEASE_MS` in `lua/log.lua`.
const LEAD_TIME: Duration = Duration::from_secs(8);
const BATCH: usize = 512;

pub struct Status {
    pub store: Result<Store, Refusal>,
    /// The last record of the tail that the hub has applied.
    pub position: u64,
    /// A node that was frozen past its lease must not act on it, so leading has an end.
    pub leads_until: Option<Instant>,
}

pub struct Follower {
    seat: Seat,
    hub: Arc<dyn log::Follower>,
    calls: Arc<Calls>,
    status: watch::Sender<Status>,
    epoch: Option<u32>,
}

/// The connections of one stay in the cluster.
struct Stay {
    store: Store,
    tail: redis::aio::MultiplexedConnection,
    inbox: redis::aio::PubSubStream,
}

impl Follower {
    pub fn new(seat: Seat, hub: Arc<dyn log::Follower>, calls: Arc<Calls>) -> (Self, watch::Receiver<Status>) {
        let (status, watcher) =
            watch::channel(Status { store: Err(away("connecting")), position: 0, leads_until: None });
        (Self { seat, hub, calls, status, epoch: None }, watcher)
    }

    /// Fails only if Redis holds a format that no retry will make readable.
    pub async fn start(mut self, mut signals: mpsc::UnboundedReceiver<Signal>) -> Result<JoinHandle<()>> {
        let is_newer = |error: &anyhow::Error| error.downcast_ref().and_then(RedisError::code) == Some("NEWERFORMAT");
        let mut stay = match self.join(&mut signals).await {
            Err(error) if is_newer(&error) => return Err(error),
            first => first,
        };
        Ok(tokio::spawn(async move {
            loop {
                let Err(error) = async { self.keep(stay?, &mut signals).await }.await;
                self.report(&error);
                sleep(Duration::from_millis(rand::random_range(100..500))).await;
                stay = self.join(&mut signals).await;
            }
        }))
    }

    async fn join(&mut self, signals: &mut mpsc::UnboundedReceiver<Signal>) -> Result<Stay> {
        // What could not be sent is stale. The claims that still hold are announced again below.
        while signals.try_recv().is_ok() {}
        // These are opened first: if Redis restarts after the join, they fail rather than read another history.
        let (mut tail, inbox) = (self.seat.connect().await?, self.calls.listen().await?);
        let place = self.epoch.map(|epoch| Place { epoch, position: self.position() });
        let Joined { store, head, position, snapshot } = Store::join(&self.seat, place).await?;
        self.epoch = Some(head.epoch);
        if let Some(snapshot) = snapshot {
            self.hub.reset(head, snapshot);
            self.status.send_modify(|status| status.position = position);
        }
        while self.position() < position {
            self.read_tail(&mut tail).await?;
        }
        self.hub.reannounce();
        self.status.send_modify(|status| status.store = Ok(store.clone()));
        tracing::info!(keys = self.seat.prefix, cursor = %head, "joined the cluster");
        Ok(Stay { store, tail, inbox })
    }

    /// Runs until any part of it fails.
    async fn keep(&self, stay: Stay, signals: &mut mpsc::UnboundedReceiver<Signal>) -> Result<Infallible> {
        let Stay { store, mut tail, inbox } = stay;
        let follow = async {
            loop {
                self.read_tail(&mut tail).await?;
            }
        };
        let send = async {
            loop {
                let mut batch = Vec::new();
                ensure!(signals.recv_many(&mut batch, BATCH).await > 0, "the hub is gone");
                store.clone().signal(&batch).await?;
            }
        };
        let renew = async {
            let joined = Instant::now();
            loop {
                let until = Instant::now() + LEAD_TIME;
                let leads = store.clone().renew(joined.elapsed() > GRACE).await?;
                self.status.send_modify(|status| status.leads_until = leads.then_some(until));
                sleep(RENEWAL_PERIOD).await;
            }
        };
        tokio::select! {
            failure = follow => failure,
            failure = send => failure,
            failure = renew => failure,
            failure = self.calls.serve(&store, inbox) => failure,
        }
    }

    async fn read_tail(&self, connection: &mut redis::aio::MultiplexedConnection) -> Result<()> {
        let (key, mut position) = (format!("{}tail", self.seat.prefix), self.position());
        let read = ("COUNT", BATCH, "BLOCK", 1000, "STREAMS", key, format!("{position}-0"));
        let reply: Option<StreamReadReply> = redis::cmd("XREAD").arg(read).query_async(connection).await?;
        for item in reply.into_iter().flat_map(|reply| reply.keys).flat_map(|key| key.ids) {
            position += 1;
            ensure!(item.id == format!("{position}-0"), "this node fell off the tail of the log");
            let fields = || Some((item.get("stamp")?, item.get("seq")?, item.get::<String>("json")?));
            let (stamp, seq, json) = fields().context("a record of the log lacks a field")?;
            let entry = match seq {
                0 => Entry::Signal(serde_json::from_str(&json)?),
                seq => Entry::Stored(seq, serde_json::from_str(&json)?),
            };
            self.hub.room().await;
            self.hub.apply(vec![Record { stamp, entry }]);
            self.status.send_modify(|status| status.position = position);
        }
        Ok(())
    }

    fn position(&self) -> u64 {
        self.status.borrow().position
    }

    /// Logs a failure unless it repeats the last one.
    fn report(&self, error: &anyhow::Error) {
        let refusal = away(error);
        self.status.send_modify(|status| {
            if status.store.as_ref().err() != Some(&refusal) {
                tracing::error!(keys = self.seat.prefix, %error, "Redis is away; publishes are refused");
            }
            (status.store, status.leads_until) = (Err(refusal), None);
        });
    }
}
