//! The history of a single node: a thread per app that owns its SQLite file and commits publishes in groups.

mod store;
#[cfg(test)]
mod tests;
mod write;

use std::{
    fs::{self, File, TryLockError},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use async_trait::async_trait;
use tabwire_protocol::channel::ChannelName;
use tokio::sync::oneshot;

use self::store::Store;
use super::{Cached, Follower, Log, Options, Page, Range, page::Slice};
use crate::{
    clock,
    model::{Claim, Entry, Record, Signal, Stored},
    refusal::{Cause, Refusal, Result},
};

const EXPIRY_PERIOD: Duration = Duration::from_secs(1);
/// The most requests that are taken together; their appends share one commit.
const GROUP: usize = 256;

/// A `data_dir` that no other process is using, for as long as this value lives.
pub struct DataDir {
    path: PathBuf,
    _lock: File,
}

impl DataDir {
    pub fn lock(path: &Path) -> anyhow::Result<Self> {
        let open = || {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            File::create(path.join("lock"))
        };
        let lock = open().with_context(|| format!("cannot use data_dir {}", path.display()))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), _lock: lock }),
            Err(TryLockError::WouldBlock) => bail!("data_dir {} is in use by another tabwire process", path.display()),
            Err(TryLockError::Error(error)) => bail!("cannot lock data_dir {}: {error}", path.display()),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

type Reply<T> = oneshot::Sender<Result<T>>;

enum Job {
    Append(Vec<Stored>, Reply<Vec<u64>>),
    Read(Range, Reply<Vec<Slice>>),
    Cached(ChannelName, Reply<Option<Cached>>),
    Close(Reply<()>),
}

pub struct Embedded {
    /// Each job has a caller waiting on it, so the open connections bound the queue.
    jobs: mpsc::Sender<Job>,
    stamper: Arc<Stamper>,
}

impl Embedded {
    pub fn open(dir: &DataDir, Options { app_id, retention, follower, .. }: Options) -> anyhow::Result<Self> {
        let path = dir.path.join(format!("history-{app_id}.sqlite"));
        // Only Linux names its boots. Elsewhere a power cut looks like a crash of the process.
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let (store, head) =
            Store::open(&path, retention, boot.trim()).with_context(|| format!("cannot open {}", path.display()))?;
        follower.reset(head, Vec::new());
        let stamper = Arc::new(Stamper { follower, last: Default::default() });
        let (jobs, queue) = mpsc::channel();
        let worker = Worker { store, stamper: stamper.clone(), path, is_failing: false };
        std::thread::Builder::new().name("history".into()).spawn(move || worker.run(&queue))?;
        Ok(Self { jobs, stamper })
    }

    async fn ask<T>(&self, job: impl FnOnce(Reply<T>) -> Job) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.jobs.send(job(reply)).ok();
        answer.await.unwrap_or_else(|_| Err(Cause::Unavailable.because("the bridge is shutting down")))
    }
}

#[async_trait]
impl Log for Embedded {
    async fn append(&self, batch: Vec<Stored>) -> Result<Vec<u64>> {
        self.ask(|reply| Job::Append(batch, reply)).await
    }

    fn claim(&self, claim: Claim) {
        self.stamper.apply(Entry::Signal(Signal::Claim(claim)));
    }

    async fn signal(&self, signal: Signal) -> Result<()> {
        self.stamper.apply(Entry::Signal(signal));
        Ok(())
    }

    async fn read(&self, range: Range) -> Result<Page> {
        Ok(Page::merge(self.ask(|reply| Job::Read(range.clone(), reply)).await?, range))
    }

    async fn cached(&self, channel: &ChannelName) -> Result<Option<Cached>> {
        self.ask(|reply| Job::Cached(channel.clone(), reply)).await
    }

    async fn sync(&self) -> Result<()> {
        Ok(())
    }

    fn ready(&self) -> Result<()> {
        Ok(())
    }

    fn leads(&self) -> bool {
        true
    }

    async fn close(&self) {
        if let Err(refusal) = self.ask(Job::Close).await {
            tracing::error!(%refusal, "the history did not close cleanly");
        }
    }
}

/// Gives records their order.
struct Stamper {
    follower: Arc<dyn Follower>,
    last: parking_lot::Mutex<u64>,
}

impl Stamper {
    fn apply(&self, entry: Entry) -> u64 {
        let mut stamp = self.last.lock();
        *stamp = (clock::now().as_micros() as u64).max(*stamp + 1);
        self.follower.apply(vec![Record { stamp: *stamp, entry }]);
        *stamp
    }
}

struct Worker {
    store: Store,
    stamper: Arc<Stamper>,
    path: PathBuf,
    is_failing: bool,
}

impl Worker {
    fn run(mut self, queue: &mpsc::Receiver<Job>) {
        let mut expiry = Instant::now();
        loop {
            if expiry <= Instant::now() {
                expiry = Instant::now() + EXPIRY_PERIOD;
                let expired = self.store.expire(clock::now());
                expired.unwrap_or_else(|error| self.report(&error));
            }
            let first = match queue.recv_timeout(expiry.saturating_duration_since(Instant::now())) {
                Ok(job) => job,
                Err(mpsc::RecvTimeoutError::Timeout) => continue,
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
            };
            let mut appends = Vec::new();
            for job in [first].into_iter().chain(queue.try_iter()).take(GROUP) {
                match job {
                    Job::Append(batch, reply) => appends.push((batch, reply)),
                    Job::Read(range, reply) => answer(reply, self.store.read(&range)),
                    Job::Cached(channel, reply) => answer(reply, self.store.cached(&channel, clock::now())),
                    Job::Close(reply) => {
                        self.commit(appends);
                        return answer(reply, self.store.close());
                    }
                }
            }
            self.commit(appends);
        }
    }

    fn commit(&mut self, appends: Vec<(Vec<Stored>, Reply<Vec<u64>>)>) {
        if appends.is_empty() {
            return;
        }
        match self.store.append(appends.iter().flat_map(|(batch, _)| batch), clock::now()) {
            Ok(first) => {
                if std::mem::take(&mut self.is_failing) {
                    tracing::info!(file = %self.path.display(), "the history can be written again");
                }
                let mut seqs = first..;
                for (batch, reply) in appends {
                    let entries = batch.into_iter().zip(&mut seqs).map(|(stored, seq)| Entry::Stored(seq, stored));
                    answer(reply, Ok(entries.map(|entry| self.stamper.apply(entry)).collect()));
                }
            }
            Err(error) => {
                self.report(&error);
                for (_, reply) in appends {
                    reply.send(Err(refusal(&error))).ok();
                }
            }
        }
    }

    /// Logs the first failure of a run.
    fn report(&mut self, error: &rusqlite::Error) {
        if !std::mem::replace(&mut self.is_failing, true) {
            tracing::error!(file = %self.path.display(), %error, "cannot write the history; publishes are refused");
        }
    }
}

fn answer<T>(reply: Reply<T>, result: rusqlite::Result<T>) {
    reply.send(result.map_err(|error| refusal(&error))).ok();
}

fn refusal(error: &rusqlite::Error) -> Refusal {
    Cause::Unavailable.because(format!("the history's storage failed, perhaps on a full disk: {error}"))
}
