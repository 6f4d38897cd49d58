//! The right of one node to do some work for all.

use std::{sync::LazyLock, time::Duration};

use parking_lot::Mutex;
use redis::{RedisResult, Script};
use tokio::time::Instant;

use super::Keyspace;

// A full Redis must still grant it, since the holder's work may be what frees memory.
static HOLD: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "#!lua flags=allow-oom
         if (redis.call('GET', KEYS[1]) or ARGV[1]) ~= ARGV[1] then return 0 end
         redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
         return 1",
    )
});
static RELEASE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "#!lua flags=allow-oom
         if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end",
    )
});

/// One contender for a key that names its holder, and expires unless the holder renews it.
pub struct Lease {
    keyspace: Keyspace,
    key: String,
    contender: String,
    term: Duration,
    held_until: Mutex<Option<Instant>>,
}

impl Lease {
    /// `term` is how long the work pauses when its holder dies.
    pub fn new(keyspace: Keyspace, name: &str, term: Duration) -> Self {
        let contender = format!("{:032x}", rand::random::<u128>());
        Self { key: keyspace.key(name), keyspace, contender, term, held_until: Mutex::default() }
    }

    /// Takes the lease or renews it. False if another has it.
    pub async fn hold(&self) -> RedisResult<bool> {
        let asked_at = Instant::now();
        let mut call = HOLD.key(&self.key);
        call.arg((&self.contender, self.term.as_millis() as u64));
        let is_granted: bool = call.invoke_async(&mut self.keyspace.clone()).await?;
        *self.held_until.lock() = is_granted.then(|| asked_at + self.term * 2 / 3);
        Ok(is_granted)
    }

    /// Turns false a third of the term before Redis would grant the lease to another, so that the holder can stop.
    pub fn is_held(&self) -> bool {
        self.held_until.lock().is_some_and(|until| Instant::now() < until)
    }

    /// Lets another take it at once.
    pub async fn release(&self) -> RedisResult<()> {
        if self.held_until.lock().take().is_none() {
            return Ok(());
        }
        RELEASE.key(&self.key).arg(&self.contender).invoke_async(&mut self.keyspace.clone()).await
    }
}
