//! Keeps a node from writing to a primary that has been replaced.
//!
//! Such a server takes writes until somebody tells it, and loses them all then. So a command is sent only while there
//! is fresh evidence that no failover has happened, which is either of these:
//!
//! - whoever chooses the primary still names this one: Sentinel, the Redis Cluster, or the one address;
//! - it was named before, and every replica that it has had is still following it, so none has been promoted since.

use std::time::Duration;

use redis::RedisResult;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::{TIMEOUT, unusable};

/// How long evidence lets commands through.
const FRESH_FOR: Duration = Duration::from_secs(2);
/// How long after a failover some node may still write to the old primary. It is `FRESH_FOR`, two seconds by which a
/// Sentinel or a replica's last acknowledgement may be out of date, and one to spare.
pub const FAILOVER_OVERLAP: Duration = Duration::from_secs(5);

const IN_DOUBT: &str = "it may no longer be the primary: that is not confirmed by its replicas, nor by a Sentinel with \
    a quorum, the Redis Cluster or a new connection to redis_url";

/// Cheap to clone.
#[derive(Clone, Default)]
pub struct Fence(watch::Sender<Evidence>);

#[derive(Clone, Copy, Default)]
enum Evidence {
    #[default]
    None,
    /// It was the primary at this time.
    Seen(Instant),
    /// It is a server on its own, which nothing can replace.
    NotNeeded,
}

impl Fence {
    /// `at` is when the question was asked, since its answer may have been long on the way.
    pub fn confirm(&self, at: Instant) {
        self.0.send_modify(|evidence| match evidence {
            Evidence::Seen(last) => *last = at.max(*last),
            _ => *evidence = Evidence::Seen(at),
        });
    }

    /// Confirms it only if it was confirmed before: a server may have been replaced before this node first met it.
    pub fn prolong(&self, at: Instant) {
        let was_seen = matches!(*self.0.borrow(), Evidence::Seen(_));
        if was_seen {
            self.confirm(at);
        }
    }

    /// Lets every command through, until the next [`Self::confirm`].
    pub fn lift(&self) {
        self.0.send_replace(Evidence::NotNeeded);
    }

    /// Waits until a command may be sent.
    pub async fn pass(&self) -> RedisResult<()> {
        let is_fresh = |evidence: &Evidence| evidence.is_newer_than(FRESH_FOR);
        if is_fresh(&self.0.borrow()) {
            return Ok(());
        }
        timeout(TIMEOUT, self.0.subscribe().wait_for(is_fresh)).await.map(drop).map_err(|_| unusable(IN_DOUBT))
    }

    /// Fails once evidence is so long overdue that commands should no longer wait for it.
    pub fn check(&self) -> RedisResult<()> {
        if self.0.borrow().is_newer_than(FRESH_FOR + TIMEOUT) { Ok(()) } else { Err(unusable(IN_DOUBT)) }
    }
}

impl Evidence {
    fn is_newer_than(self, age: Duration) -> bool {
        match self {
            Self::None => false,
            Self::Seen(at) => at.elapsed() < age,
            Self::NotNeeded => true,
        }
    }
}
