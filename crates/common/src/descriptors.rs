//! Shares out the files that the process may open, so that a full node still answers with a clear refusal.

/// For requests, webhook deliveries and Redis.
const SPARE: usize = 512;
/// For the SQLite files of an app that is in use.
const PER_APP: usize = 5;

/// The limit on open files.
#[derive(Clone, Copy)]
pub struct Descriptors(pub usize);

impl Descriptors {
    /// Raises the limit as far as the system allows.
    pub fn raise_limit() -> std::io::Result<Self> {
        Ok(Self(rlimit::increase_nofile_limit(u64::MAX)?.min(u32::MAX.into()) as usize))
    }

    /// How many long-lived connections fit beside so many apps that store their data in files.
    pub fn connections(self, apps: usize) -> usize {
        let reserved = (self.0 / 2).min(SPARE) + apps * PER_APP;
        self.0.saturating_sub(reserved).max(self.0 / 4)
    }
}
