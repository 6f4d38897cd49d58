//! A node's copy of an app's endpoints, so that a publish need not ask the outbox who wants it.
//!
//! When other nodes share the outbox, a copy is trusted for [`LIFETIME`] from the start of its read, and a change is
//! acknowledged only after that long. An acknowledged change is therefore in force on every node, with no message
//! between them that could be lost.

use std::{sync::Arc, time::Duration};

use parking_lot::RwLock;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    endpoint::Endpoint,
    error::{Error, Result},
    outbox::Outbox,
};

const LIFETIME: Duration = Duration::from_millis(250);
/// Callers queue behind one read, and a silent Redis must not cost each of them its own timeout in turn.
const READ_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Directory {
    snapshot: RwLock<Option<Snapshot>>,
    reading: Mutex<()>,
}

struct Snapshot {
    endpoints: Arc<[Endpoint]>,
    expires: Option<Instant>,
}

impl Directory {
    /// The endpoints, oldest first, if they are known without a read.
    pub fn cached(&self) -> Option<Arc<[Endpoint]>> {
        self.valid_at(Instant::now())
    }

    pub async fn load(&self, outbox: &dyn Outbox) -> Result<Arc<[Endpoint]>> {
        let asked = Instant::now();
        if let Some(endpoints) = self.valid_at(asked) {
            return Ok(endpoints);
        }
        let read = async {
            let _reading = self.reading.lock().await;
            if let Some(endpoints) = self.valid_at(asked) {
                return Ok(endpoints);
            }
            let expires = outbox.is_shared().then(|| Instant::now() + LIFETIME);
            let mut endpoints = outbox.endpoints().await?;
            endpoints.sort_by(|a, b| (a.created_at, &a.id).cmp(&(b.created_at, &b.id)));
            let endpoints = Arc::<[Endpoint]>::from(endpoints);
            *self.snapshot.write() = Some(Snapshot { endpoints: endpoints.clone(), expires });
            Ok(endpoints)
        };
        tokio::time::timeout(READ_TIMEOUT, read).await.map_err(|_| Error::NoAnswer)?
    }

    /// Drops this node's copy, after any read that may have begun before the change.
    pub async fn forget(&self) {
        let _reading = self.reading.lock().await;
        *self.snapshot.write() = None;
    }

    /// Waits until every other node's copy has expired.
    pub async fn propagate(outbox: &dyn Outbox) {
        if outbox.is_shared() {
            tokio::time::sleep(LIFETIME).await;
        }
    }

    fn valid_at(&self, instant: Instant) -> Option<Arc<[Endpoint]>> {
        let snapshot = self.snapshot.read();
        let valid = snapshot.as_ref().filter(|snapshot| snapshot.expires.is_none_or(|expires| instant < expires));
        valid.map(|snapshot| snapshot.endpoints.clone())
    }
}
