//! Connections to one app that wait for their next request.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::connection::Connection;

/// Shorter than any common server's own, so that a request seldom meets the app closing an idle connection.
const SHARED_IDLE_TIME: Duration = Duration::from_secs(1);
const SHARED_CONNECTIONS: usize = 256;

const PRIVATE_IDLE_TIME: Duration = Duration::from_secs(120);
const PRIVATE_CONNECTIONS: usize = 2;

/// Some servers, such as uWSGI, close each connection after its answer and do not say so. One that has stayed open for
/// this long is not of that kind.
const PROBATION: Duration = Duration::from_millis(250);

pub struct Pool {
    /// Its connections are signed in, so no other would do as well.
    is_private: bool,
    shelf: Mutex<Shelf>,
}

#[derive(Default)]
struct Shelf {
    /// The newest last.
    idle: VecDeque<Idle>,
    is_swept: bool,
}

struct Idle {
    connection: Connection,
    since: Instant,
}

impl Pool {
    pub fn shared() -> Arc<Self> {
        Arc::new(Self { is_private: false, shelf: Mutex::default() })
    }

    pub fn private() -> Arc<Self> {
        Arc::new(Self { is_private: true, shelf: Mutex::default() })
    }

    /// A request that cannot be repeated gets only a connection that the app is known to keep open.
    pub async fn take(&self, is_repeatable: bool) -> Option<Connection> {
        let is_fit = |idle: &Idle| {
            let age = idle.since.elapsed();
            let is_proven = idle.connection.answers > 1 || age >= PROBATION;
            self.is_private || idle.connection.is_ready() && age < SHARED_IDLE_TIME && (is_repeatable || is_proven)
        };
        let mut connection = {
            let mut shelf = self.shelf.lock();
            let index = shelf.idle.iter().rposition(|idle| !idle.connection.is_closed() && is_fit(idle))?;
            shelf.idle.remove(index)?.connection
        };
        connection.ready().await.then_some(connection)
    }

    pub fn put(self: &Arc<Self>, connection: Connection) {
        if connection.is_closed() {
            return;
        }
        let mut shelf = self.shelf.lock();
        shelf.idle.push_back(Idle { connection, since: Instant::now() });
        if shelf.idle.len() > if self.is_private { PRIVATE_CONNECTIONS } else { SHARED_CONNECTIONS } {
            shelf.idle.pop_front();
        }
        if !std::mem::replace(&mut shelf.is_swept, true) {
            tokio::spawn(sweep(Arc::downgrade(self)));
        }
    }

    /// Closes the connections that have waited too long, and says how long the next one may still wait.
    fn expire(&self) -> Option<Duration> {
        let idle_time = if self.is_private { PRIVATE_IDLE_TIME } else { SHARED_IDLE_TIME };
        let mut shelf = self.shelf.lock();
        shelf.idle.retain(|idle| idle.since.elapsed() < idle_time);
        shelf.is_swept = !shelf.idle.is_empty();
        shelf.idle.front().map(|oldest| idle_time.saturating_sub(oldest.since.elapsed()))
    }
}

async fn sweep(pool: Weak<Pool>) {
    while let Some(wait) = pool.upgrade().and_then(|pool| pool.expire()) {
        sleep(wait).await;
    }
}
