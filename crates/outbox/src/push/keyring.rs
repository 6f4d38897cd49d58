//! Which VAPID key an app has: the one in its config, or else one that is generated once and stored.

use std::sync::Arc;

use parking_lot::Mutex;
use tabwire_common::secret::Secret;

use crate::{
    account::PushConfig,
    error::Result,
    http::vapid::{self, Vapid},
    queue::Queues,
};

pub struct Keyring {
    queues: Arc<Queues>,
    config: PushConfig,
    loaded: Mutex<Option<(Secret, Arc<Vapid>)>>,
}

impl Keyring {
    pub fn new(queues: Arc<Queues>, config: PushConfig) -> Self {
        Self { queues, config, loaded: Mutex::default() }
    }

    /// The key as this node last saw it.
    pub async fn get(&self) -> Result<Arc<Vapid>> {
        let loaded = self.loaded.lock().clone();
        match loaded {
            Some((_, vapid)) => Ok(vapid),
            None => self.load().await,
        }
    }

    /// The key that every node has. A shared store may have lost it: this node then puts its own back, unless another
    /// has stored one first.
    pub async fn agreed(&self) -> Result<Arc<Vapid>> {
        if self.queues.store.is_shared() { self.load().await } else { self.get().await }
    }

    /// As [`Keyring::agreed`], but makes no key for an app that has not needed one.
    pub async fn compare(&self) -> Result<()> {
        if self.loaded.lock().is_some() {
            self.agreed().await?;
        }
        Ok(())
    }

    async fn load(&self) -> Result<Arc<Vapid>> {
        let key = match &self.config.vapid_private_key {
            Some(imported) => imported.clone(),
            None => {
                let candidate = self.loaded.lock().clone().map_or_else(vapid::generate_key, |(key, _)| key);
                self.queues.store.vapid_key(candidate.expose()).await?.into()
            }
        };
        let mut loaded = self.loaded.lock();
        match &*loaded {
            Some((known, vapid)) if *known == key => return Ok(vapid.clone()),
            Some(_) => tracing::error!(
                app = self.queues.app,
                "Redis lost the VAPID key and another node has made a new one, so browsers must subscribe again; \
                 set push.vapid_private_key, or turn on Redis's persistence"
            ),
            None => {}
        }
        let vapid = Arc::new(Vapid::new(&key, &self.config.subject)?);
        *loaded = Some((key, vapid.clone()));
        Ok(vapid)
    }
}
