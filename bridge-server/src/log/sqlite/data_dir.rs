//! The folder of a single node, and the threads that its apps share.

use std::{
    fs::{self, File, TryLockError},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use tabwire_common::disk::{InPlace, Threads};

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
    pub in_place: InPlace,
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
            in_place: InPlace::default(),
            _lock: lock,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}
