//! An app's history and log in Redis, shared by any number of nodes.

mod calls;
mod follower;
mod store;

use std::sync::Arc;

use async_trait::async_trait;
use calls::Calls;
use follower::{Follower, Status};
use store::{Seat, Store, TIMEOUT};
use tabwire_protocol::channel::ChannelName;
use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
    time::timeout,
};

use super::{Append, Cached, Log, Options, Page, Range, Receipt};
use crate::{
    model::{Claim, NodeId, Signal, Stored},
    refusal::{Cause, Refusal, Result},
};

pub struct Cluster {
    status: watch::Receiver<Status>,
    calls: Arc<Calls>,
    claims: mpsc::UnboundedSender<Signal>,
    follower: JoinHandle<()>,
}

impl Cluster {
    /// Waits for the first attempt to join. If Redis is away it goes on trying in the background.
    pub async fn join(client: redis::Client, options: Options<'_>) -> anyhow::Result<Self> {
        let Options { app_id, node, retention, follower, calls } = options;
        let (claims, signals) = mpsc::unbounded_channel();
        let seat = Seat { client, prefix: format!("tabwire:{{{app_id}}}:"), node, retention };
        let calls = Arc::new(Calls::new(seat.clone(), calls));
        let (follower, status) = Follower::new(seat, follower, calls.clone());
        let follower = follower.start(signals).await?;
        Ok(Self { status, calls, claims, follower })
    }

    fn store(&self) -> Result<Store> {
        self.status.borrow().store.clone()
    }

    async fn applied(&self, position: u64) -> Result<()> {
        let mut status = self.status.clone();
        let reached = status.wait_for(|status| status.position >= position || status.store.is_err());
        timeout(TIMEOUT, reached).await.map_err(|_| away("this node is too far behind the log"))?.ok();
        self.ready()
    }
}

#[async_trait]
impl Log for Cluster {
    async fn append(&self, batch: Vec<Append>) -> Result<Vec<Receipt>> {
        let batch: Vec<Stored> = batch.into_iter().map(|item| item.stored).collect();
        let (position, stamps) = self.store()?.append(&batch).await.map_err(away)?;
        // The batch is stored either way. Waiting keeps publishers from outrunning the tail that this node reads.
        self.applied(position).await.ok();
        Ok(stamps.into_iter().map(|stamp| Receipt { cursor: Default::default(), stamp, is_repeat: false }).collect())
    }

    fn claim(&self, claim: Claim) {
        self.claims.send(Signal::Claim(claim)).ok();
    }

    async fn call(&self, node: NodeId, request: String) -> Result<Option<String>> {
        self.calls.call(self.store()?, node, request).await.map_err(away)
    }

    async fn signal(&self, signal: Signal) -> Result<()> {
        self.store()?.signal(&[signal]).await.map_err(away)
    }

    async fn read(&self, range: Range) -> Result<Page> {
        Ok(Page::merge(self.store()?.read(range.clone()).await.map_err(away)?, range))
    }

    async fn cached(&self, channel: &ChannelName) -> Result<Option<Cached>> {
        self.store()?.cached(channel).await.map_err(away)
    }

    async fn sync(&self) -> Result<()> {
        self.applied(self.store()?.position().await.map_err(away)?).await
    }

    fn ready(&self) -> Result<()> {
        self.store().map(drop)
    }

    fn leads(&self) -> bool {
        self.status.borrow().leads_until.is_some_and(|until| tokio::time::Instant::now() < until)
    }

    async fn close(&self) {
        self.follower.abort();
        // If this fails, the lease runs out instead.
        if let Ok(store) = self.store() {
            store.leave().await.ok();
        }
    }
}

fn away(error: impl std::fmt::Display) -> Refusal {
    Cause::Unavailable.because(format!("Redis is not available: {error}"))
}
