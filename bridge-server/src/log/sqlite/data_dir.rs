//! The folder of a single node, and the threads that its apps share.

use std::{
    fs::{self, File, TryLockError},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, bail};
use tokio::sync::Semaphore;

/// An app has one write and one read under way at most, so it cannot keep all of these.
const WRITERS: usize = 6;
const READERS: usize = 2;

/// A `data_dir` that no other process is using, for as long as this value lives.
pub struct DataDir {
    path: PathBuf,
    /// Names this run of the machine.
    pub(super) boot: String,
    pub(super) writers: Threads,
    pub(super) readers: Threads,
    _lock: File,
}

/// A share of tokio's blocking threads. Callers are served in the order of their coming.
#[derive(Clone)]
pub struct Threads(Arc<Semaphore>);

impl DataDir {
    pub fn lock(path: &Path) -> anyhow::Result<Self> {
        let open = || {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            File::create(path.join("lock"))
        };
        let lock = open().with_context(|| format!("cannot use data_dir {}", path.display()))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => bail!("data_dir {} is in use by another tabwire process", path.display()),
            Err(TryLockError::Error(error)) => bail!("cannot lock data_dir {}: {error}", path.display()),
        }
        // Only Linux names its boots. Elsewhere a power cut looks like a crash of the process.
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into();
        Ok(Self {
            path: path.into(),
            boot,
            writers: Threads::new(WRITERS),
            readers: Threads::new(READERS),
            _lock: lock,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Threads {
    fn new(count: usize) -> Self {
        Self(Arc::new(Semaphore::new(count)))
    }

    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let thread = self.0.clone().acquire_owned().await;
        let task = tokio::task::spawn_blocking(move || {
            let _thread = thread;
            work()
        });
        match task.await.map_err(tokio::task::JoinError::try_into_panic) {
            Ok(value) => value,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and this task goes with it.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}
