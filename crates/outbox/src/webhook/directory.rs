//! An app's endpoints. A node keeps a copy, so that a publish need not ask the store who wants it.
//!
//! When other nodes share the store, a copy is trusted for [`LIFETIME`] from the start of its read, and a change is
//! acknowledged only after that long. An acknowledged change is therefore in force on every node, with no message
//! between them that could be lost.

use std::{sync::Arc, time::Duration};

use parking_lot::RwLock;
use tabwire_common::json;
use tokio::{sync::Mutex, time::Instant};

use super::endpoint::Endpoint;
use crate::{
    error::{Error, Result},
    queue::Queues,
};

const LIFETIME: Duration = Duration::from_millis(250);
/// Callers queue behind one read, and a silent Redis must not cost each of them its own timeout in turn.
const READ_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Directory {
    queues: Arc<Queues>,
    snapshot: RwLock<Option<Snapshot>>,
    reading: Mutex<()>,
}

struct Snapshot {
    endpoints: Arc<[Endpoint]>,
    expires: Option<Instant>,
    is_stale: bool,
}

impl Directory {
    pub fn new(queues: Arc<Queues>) -> Self {
        Self { queues, snapshot: RwLock::default(), reading: Mutex::default() }
    }

    /// The endpoints, if they are known without a read.
    pub fn cached(&self) -> Option<Arc<[Endpoint]>> {
        self.valid_at(Instant::now())
    }

    /// The best that there is while the store is away.
    pub fn last_known(&self) -> Option<Arc<[Endpoint]>> {
        self.snapshot.read().as_ref().map(|snapshot| snapshot.endpoints.clone())
    }

    /// The endpoints, oldest first.
    pub async fn all(&self) -> Result<Arc<[Endpoint]>> {
        let asked = Instant::now();
        if let Some(endpoints) = self.valid_at(asked) {
            return Ok(endpoints);
        }
        let read = async {
            let _reading = self.reading.lock().await;
            if let Some(endpoints) = self.valid_at(asked) {
                return Ok(endpoints);
            }
            let expires = self.queues.store.is_shared().then(|| Instant::now() + LIFETIME);
            let definitions = self.queues.store.endpoints().await?;
            let endpoints = definitions.iter().map(|definition| serde_json::from_str(definition));
            let mut endpoints: Vec<Endpoint> = endpoints.collect::<Result<_, _>>()?;
            endpoints.sort_by(|a, b| (a.created_at, &a.id).cmp(&(b.created_at, &b.id)));
            let endpoints = Arc::<[Endpoint]>::from(endpoints);
            *self.snapshot.write() = Some(Snapshot { endpoints: endpoints.clone(), expires, is_stale: false });
            Ok(endpoints)
        };
        tokio::time::timeout(READ_TIMEOUT, read).await.map_err(|_| Error::NoAnswer)?
    }

    pub async fn get(&self, id: &str) -> Result<Option<Endpoint>> {
        Ok(self.all().await?.iter().find(|endpoint| endpoint.id == id).cloned())
    }

    /// False if a new endpoint is one too many, or an edit does not follow the stored revision.
    pub async fn save(&self, endpoint: &Endpoint) -> Result<bool> {
        let saved = self.queues.store.save(&endpoint.id, endpoint.revision, json::write(endpoint)).await;
        self.changed(&endpoint.id).await;
        saved
    }

    /// Applies `edit` to the endpoint's latest revision. `None` if there is no such endpoint.
    pub async fn edit(&self, id: &str, mut edit: impl FnMut(&mut Endpoint)) -> Result<Option<Endpoint>> {
        while let Some(mut endpoint) = self.get(id).await? {
            edit(&mut endpoint);
            endpoint.revision += 1;
            if self.save(&endpoint).await? {
                return Ok(Some(endpoint));
            }
        }
        Ok(None)
    }

    pub async fn delete(&self, id: &str) -> Result<bool> {
        let removed = self.queues.store.remove(id).await;
        self.changed(id).await;
        removed
    }

    /// Stops trusting this node's copy, after any read that may have begun before a change.
    pub async fn distrust(&self) {
        let _reading = self.reading.lock().await;
        if let Some(snapshot) = &mut *self.snapshot.write() {
            snapshot.is_stale = true;
        }
    }

    /// Waits until every other node's copy has expired.
    pub async fn propagate(&self) {
        if self.queues.store.is_shared() {
            tokio::time::sleep(LIFETIME).await;
        }
    }

    async fn changed(&self, id: &str) {
        self.distrust().await;
        self.queues.new_work.notify_one();
        self.queues.wake(id);
    }

    fn valid_at(&self, instant: Instant) -> Option<Arc<[Endpoint]>> {
        let is_valid = |snapshot: &&Snapshot| !snapshot.is_stale && snapshot.expires.is_none_or(|end| instant < end);
        self.snapshot.read().as_ref().filter(is_valid).map(|snapshot| snapshot.endpoints.clone())
    }
}
