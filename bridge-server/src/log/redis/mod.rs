//! An app's log and history in Redis, shared by any number of nodes. docs/cluster.md describes the keys.

mod calls;
mod driver;
mod entries;
mod pending;
mod schedule;
mod scripts;

use std::{convert::Infallible, future, sync::Arc, time::Duration};

use async_trait::async_trait;
use calls::Calls;
use driver::Driver;
use parking_lot::Mutex;
use pending::{Pending, Reply};
use redis::RedisResult;
use scripts::{Scripts, Settings};
use tabwire_protocol::channel::ChannelName;
use tabwire_redis::{Keyspace, Lease, Redis, TIMEOUT};
use tokio::{
    sync::{Notify, oneshot, watch},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Answers, Append, Cached, Log, Loss, Options, Page, Range, Receipt};
use crate::{
    model::{Claim, NodeId, Signal},
    refusal::{Cause, Refusal, Result},
};

/// The publisher starts one every millisecond or two, so these fill the round trip to another data centre.
const APPENDS_AT_ONCE: usize = 16;
/// How long a closing log waits to write its last claims.
const FLUSH_TIME: Duration = Duration::from_secs(1);
/// How long nobody leads when the leader dies, and how often a node renews its lease or tries for it.
const LEAD_TERM: Duration = Duration::from_secs(12);
const LEAD_PERIOD: Duration = Duration::from_secs(1);

pub struct RedisLog {
    shared: Arc<Shared>,
    driver: AbortOnDropHandle<()>,
}

/// What the log's callers share with its [`Driver`].
struct Shared {
    keyspace: Keyspace,
    pending: Mutex<Pending>,
    /// Tells the driver that something is pending.
    wake: Notify,
    status: watch::Sender<Status>,
    last_loss: watch::Sender<Option<Loss>>,
    calls: Calls,
    /// None if the app has no work for a leader.
    lead: Option<Lease>,
}

struct Status {
    scripts: Result<Scripts>,
    /// The follower has every record up to this stamp.
    stamp: u64,
}

impl Shared {
    async fn contend_for_lead(&self) -> RedisResult<Infallible> {
        let Some(lead) = &self.lead else { return future::pending().await };
        loop {
            lead.hold().await?;
            sleep(LEAD_PERIOD).await;
        }
    }
}

impl RedisLog {
    /// Waits for the first attempt to join, and goes on trying if Redis is away or has nodes of an earlier release.
    /// Fails only for a newer format.
    pub async fn open(redis: &Redis, options: Options<'_>) -> anyhow::Result<Self> {
        let Options { app_id, node, retention, follower, calls, wants_leader } = options;
        let keyspace = redis.keyspace(app_id);
        let settings = Settings { prefix: keyspace.key(""), node, bounds: retention.into() };
        let shared = Arc::new(Shared {
            pending: Mutex::new(Pending::new(node)),
            wake: Notify::new(),
            status: watch::Sender::new(Status { scripts: Err(away("connecting")), stamp: 0 }),
            last_loss: watch::Sender::new(None),
            calls: Calls::new(keyspace.clone(), node, calls),
            lead: wants_leader.then(|| Lease::new(keyspace.clone(), "leader", LEAD_TERM)),
            keyspace,
        });
        let mut driver = Driver::new(shared.clone(), settings, follower);
        match driver.join().await {
            Err(error) if error.code() == Some("NEWERFORMAT") => Err(error.into()),
            joined => Ok(Self { shared, driver: AbortOnDropHandle::new(tokio::spawn(driver.run(joined))) }),
        }
    }

    fn scripts(&self) -> Result<Scripts> {
        let scripts = self.shared.status.borrow().scripts.clone();
        // The connection's fault is the newer one: a Redis that went away may be back, and unfit for use.
        scripts.map_err(|refusal| self.shared.keyspace.current().and_then(Result::err).map_or(refusal, away))
    }

    /// Has the driver write something. Returns its receipts, and the stamp at the end of the log.
    async fn write(&self, enqueue: impl FnOnce(&mut Pending, Reply) -> Result<()>) -> Result<(Vec<Receipt>, u64)> {
        self.scripts()?;
        let (reply, answer) = oneshot::channel();
        enqueue(&mut self.shared.pending.lock(), reply)?;
        self.shared.wake.notify_one();
        answer.await.unwrap_or_else(|_| Err(stopped()))
    }

    async fn applied(&self, stamp: u64) -> Result<()> {
        let mut status = self.shared.status.subscribe();
        let reached = status.wait_for(|status| status.stamp >= stamp || status.scripts.is_err());
        timeout(TIMEOUT, reached).await.map_err(|_| away("this node is too far behind the log"))?.ok();
        self.scripts().map(drop)
    }
}

#[async_trait]
impl Log for RedisLog {
    async fn append(&self, batch: Vec<Append>) -> Result<Vec<Receipt>> {
        let (receipts, stamp) = self.write(|pending, reply| pending.append(batch, reply)).await?;
        // The batch is stored either way. Waiting keeps publishers from outrunning this node's own reading.
        self.applied(stamp).await.ok();
        Ok(receipts)
    }

    fn appends_at_once(&self) -> usize {
        APPENDS_AT_ONCE
    }

    fn claim(&self, claim: Claim) {
        self.shared.pending.lock().claim(claim);
        self.shared.wake.notify_one();
    }

    async fn signal(&self, signal: Signal) -> Result<()> {
        self.write(|pending, reply| pending.signal(Some(signal), reply)).await.map(drop)
    }

    async fn read(&self, range: Range) -> Result<Page> {
        self.scripts()?.read(range).await.map_err(away)
    }

    async fn cached(&self, channel: &ChannelName) -> Result<Option<Cached>> {
        self.scripts()?.cached(channel).await.map_err(away)
    }

    async fn sync(&self) -> Result<()> {
        let (_, stamp) = self.write(|pending, reply| pending.signal(None, reply)).await?;
        self.applied(stamp).await
    }

    async fn call(&self, node: NodeId, request: String) -> Result<Option<String>> {
        self.scripts()?;
        self.shared.calls.call(node, request).await
    }

    async fn call_all(&self, request: String) -> Result<Option<Answers>> {
        self.scripts()?;
        self.shared.calls.call_all(request).await.map(Some)
    }

    fn ready(&self) -> Result<()> {
        self.scripts()?.session.writable().map_err(away)
    }

    fn leads(&self) -> bool {
        self.shared.lead.as_ref().is_some_and(Lease::is_held) && self.scripts().is_ok()
    }

    fn last_loss(&self) -> watch::Receiver<Option<Loss>> {
        self.shared.last_loss.subscribe()
    }

    async fn close(&self) {
        timeout(FLUSH_TIME, self.sync()).await.ok();
        let scripts = self.scripts();
        self.driver.abort();
        self.shared.pending.lock().suspend(&stopped(), []);
        self.shared.status.send_modify(|status| status.scripts = Err(stopped()));
        // If these fail, time does the same.
        let Ok(scripts) = scripts else { return };
        scripts.leave().await.ok();
        if let Some(lead) = &self.shared.lead {
            lead.release().await.ok();
        }
    }
}

fn away(error: impl std::fmt::Display) -> Refusal {
    Cause::Unavailable.because(format!("Redis is not available: {error}"))
}

fn stopped() -> Refusal {
    Cause::Unavailable.because("the app is stopping")
}
