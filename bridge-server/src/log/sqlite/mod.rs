//! The log of a single node. Events are stored in a SQLite file for each app; signals go straight to the follower.

mod data_dir;
mod error;
mod file;
mod index;
mod keys;
mod load;
mod migrate;
mod row;
mod store;
#[cfg(test)]
mod tests;
mod witness;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use async_trait::async_trait;
pub use data_dir::DataDir;
use parking_lot::Mutex;
use store::Store;
use tabwire_common::disk::{InPlace, Threads};
use tabwire_protocol::channel::ChannelName;
use tokio::sync::{Notify, watch};

use super::{Append, Cached, Follower, Log, Loss, Options, Page, Range, Receipt, Verdict};
use crate::{
    clock,
    model::{Claim, Entry, Record, Signal},
    refusal::{Cause, Refusal, Result},
};

pub struct SqliteLog {
    store: Arc<Store>,
    clock: SteadyClock,
    tail: Mutex<Tail>,
    /// Held from a commit until the follower has it. False once the log is closed.
    writing: tokio::sync::Mutex<bool>,
    reading: tokio::sync::Mutex<()>,
    writers: Threads,
    readers: Threads,
    in_place: InPlace,
    /// Wakes the upkeep of an app that was idle.
    used: Notify,
}

/// Where records leave the log.
struct Tail {
    last_stamp: u64,
    /// None once the log is closed.
    follower: Option<Arc<dyn Follower>>,
}

/// The time since 1970 as it was at the start, counted on by a clock that nobody can set.
#[derive(Clone, Copy)]
struct SteadyClock(Duration, Instant);

impl SqliteLog {
    pub async fn open(dir: &DataDir, options: Options<'_>) -> anyhow::Result<Arc<Self>> {
        let Options { app_id, retention, follower, .. } = options;
        let path = dir.path().join(format!("history-{app_id}.sqlite"));
        let clock = SteadyClock(clock::now(), Instant::now());
        let file = path.clone();
        let boot = dir.boot.clone();
        let store = dir.writers.run(move || Store::open(file, retention, &boot, clock.now())).await;
        let store = store.with_context(|| format!("cannot open {}", path.display()))?;
        follower.reset(store.head(), Vec::new());
        let log = Arc::new(Self {
            store: Arc::new(store),
            clock,
            tail: Mutex::new(Tail { last_stamp: 0, follower: Some(follower) }),
            writing: tokio::sync::Mutex::new(true),
            reading: tokio::sync::Mutex::default(),
            writers: dir.writers.clone(),
            readers: dir.readers.clone(),
            in_place: dir.in_place.clone(),
            used: Notify::new(),
        });
        tokio::spawn(log.clone().keep_up());
        Ok(log)
    }

    async fn keep_up(self: Arc<Self>) {
        loop {
            let is_open = self.writing.lock().await;
            if !*is_open {
                return;
            }
            let next = self.on(&self.writers, Store::upkeep).await;
            drop(is_open);
            let wait = next.map_or(Duration::MAX, |at| at.saturating_sub(self.clock.now()));
            // A busy app is used all the time, and is kept up once a period.
            let period = wait.min(store::UPKEEP_PERIOD);
            tokio::time::sleep(period).await;
            tokio::time::timeout(wait - period, self.used.notified()).await.ok();
        }
    }

    async fn on<T: Send + 'static>(
        &self,
        threads: &Threads,
        work: impl FnOnce(&Store, Duration) -> T + Send + 'static,
    ) -> T {
        let store = self.store.clone();
        let clock = self.clock;
        threads.run(move || work(&store, clock.now())).await
    }

    async fn read_with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store, Duration) -> error::Result<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = self.reading.lock().await;
        if self.tail.lock().follower.is_none() {
            return Err(closed());
        }
        let result = self.on(&self.readers, work).await;
        self.used.notify_one();
        result.map_err(unavailable)
    }

    /// Gives the batch back, with its receipts.
    async fn commit(&self, batch: Vec<Append>, first_stamp: u64) -> error::Result<(Vec<Append>, Vec<Receipt>)> {
        let quickly = || self.store.append_quickly(&batch, first_stamp, self.clock.now());
        if let Some(receipts) = self.in_place.try_run(Instant::now, quickly) {
            return Ok((batch, receipts));
        }
        let append = move |store: &Store, now| store.append(&batch, first_stamp, now).map(|receipts| (batch, receipts));
        self.on(&self.writers, append).await
    }

    fn pass_on(&self, signal: Signal) {
        let mut tail = self.tail.lock();
        let stamp = tail.take_stamps(1);
        tail.apply(vec![Record { stamp, entry: Entry::Signal(signal) }]);
    }
}

#[async_trait]
impl Log for SqliteLog {
    async fn append(&self, batch: Vec<Append>) -> Result<Vec<Receipt>> {
        let is_open = self.writing.lock().await;
        if !*is_open {
            return Err(closed());
        }
        self.used.notify_one();
        let first_stamp = self.tail.lock().take_stamps(batch.len());
        let (batch, receipts) = self.commit(batch, first_stamp).await.map_err(unavailable)?;
        let new = batch.into_iter().zip(&receipts).filter(|(_, receipt)| receipt.verdict == Verdict::Stored);
        let records = new.map(|(item, r)| Record { stamp: r.stamp, entry: Entry::Stored(r.cursor.seq, item.stored) });
        self.tail.lock().apply(records.collect());
        Ok(receipts)
    }

    fn claim(&self, claim: Claim) {
        self.pass_on(Signal::Claim(claim));
    }

    async fn signal(&self, signal: Signal) -> Result<()> {
        self.pass_on(signal);
        Ok(())
    }

    async fn read(&self, range: Range) -> Result<Page> {
        let plan = self.store.plan(&range);
        if plan.seqs.is_empty() {
            return Ok(plan.page);
        }
        self.read_with(move |store, now| store.read(&range, now)).await
    }

    async fn cached(&self, channel: &ChannelName) -> Result<Option<Cached>> {
        if !self.store.has_cached(channel, self.clock.now()) {
            return Ok(None);
        }
        let channel = channel.clone();
        self.read_with(move |store, now| store.cached(&channel, now)).await
    }

    async fn sync(&self) -> Result<()> {
        Ok(())
    }

    fn ready(&self) -> Result<()> {
        self.store.failure().map_or(Ok(()), |reason| Err(unavailable(reason)))
    }

    fn leads(&self) -> bool {
        true
    }

    fn last_loss(&self) -> watch::Receiver<Option<Loss>> {
        watch::channel(self.store.power_cut).1
    }

    async fn close(&self) {
        let mut is_open = self.writing.lock().await;
        let _turn = self.reading.lock().await;
        *is_open = false;
        self.tail.lock().follower = None;
        self.used.notify_one();
        if let Err(error) = self.on(&self.writers, |store, _| store.close()).await {
            tracing::error!(%error, "the history did not close cleanly");
        }
    }
}

impl Tail {
    /// Returns the first of `count` stamps in a row.
    fn take_stamps(&mut self, count: usize) -> u64 {
        let first = (clock::now().as_micros() as u64).max(self.last_stamp + 1);
        self.last_stamp = first + count as u64 - 1;
        first
    }

    fn apply(&self, records: Vec<Record>) {
        if let Some(follower) = &self.follower {
            follower.apply(records);
        }
    }
}

impl SteadyClock {
    fn now(self) -> Duration {
        self.0 + self.1.elapsed()
    }
}

fn unavailable(error: impl std::fmt::Display) -> Refusal {
    Cause::Unavailable.because(format!("the history's storage failed, perhaps on a full disk: {error}"))
}

fn closed() -> Refusal {
    Cause::Unavailable.because("the app is stopping")
}
