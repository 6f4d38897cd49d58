//! Keeps the node in step with the admin API's document.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::time::sleep;

use super::{Bridge, Wanted};
use crate::{
    admin::{Document, Store},
    config::Config,
    refusal::{Cause, Refusal, Result},
};

/// How soon an app that could not start is tried again, or a document that could not be read.
const RETRY: Duration = Duration::from_secs(5);
/// How often a change may lose the race against other nodes' changes.
const ATTEMPTS: usize = 50;

impl Bridge {
    /// Whether the stored switch for gateways is on.
    pub fn allows_gateways(&self) -> bool {
        self.allows_gateways.load(Ordering::Relaxed)
    }

    /// Works that switch, for every node that shares this one's storage.
    pub async fn allow_gateways(self: &Arc<Self>, allows: bool) -> Result<()> {
        let switched = self.change(move |document, _| {
            document.gateways = allows;
            Ok(())
        });
        switched.await
    }

    /// Stores a change and applies it to this node, even if the caller goes away meanwhile.
    pub(crate) async fn change<T: Send + 'static>(
        self: &Arc<Self>,
        edit: impl Fn(&mut Document, &Config) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let bridge = self.clone();
        let changed = tokio::spawn(async move {
            let mut wanted = bridge.wanted.lock().await;
            if wanted.services.is_none() {
                return Err(Cause::Unavailable.because("this node is stopping"));
            }
            let outcome = save_change(&bridge.store, &mut wanted, edit).await;
            bridge.apply(&wanted).await;
            outcome
        });
        changed.await.expect("a change does not panic")
    }

    /// As it is stored now, which in a cluster may be newer than what this node has heard of.
    pub(crate) async fn document(&self) -> Result<Document> {
        self.store.load().await.map_err(unavailable)
    }

    /// Follows other nodes' changes, and retries whatever failed.
    pub(super) async fn supervise(self: Arc<Self>) {
        let store = &self.store;
        let mut changes = store.changes();
        let mut is_current = !self.directory().is_partial();
        loop {
            tokio::select! {
                () = changes.next() => is_current = false,
                () = sleep(RETRY) => {}
            }
            if is_current && self.directory().entries().iter().all(|entry| entry.app.is_ok()) {
                continue;
            }
            let mut wanted = self.wanted.lock().await;
            if !is_current {
                is_current = refresh(store, &mut wanted).await.inspect_err(log_unread).is_ok();
            }
            self.apply(&wanted).await;
        }
    }
}

pub(super) fn log_unread(error: &anyhow::Error) {
    tracing::error!(error = format!("{error:#}"), "the admin API's settings are not current");
}

/// Redis may lose its latest writes, or all of them. A node that holds a newer document then puts it back.
pub(super) async fn refresh(store: &Store, wanted: &mut Wanted) -> anyhow::Result<()> {
    let stored = store.load().await?;
    match &wanted.document {
        Some(held) if held.revision > stored.revision => {
            tracing::warn!(revision = held.revision, "restoring the admin API's settings, which storage had lost");
            store.save(held).await?;
        }
        _ => wanted.document = Some(stored),
    }
    Ok(())
}

async fn save_change<T>(
    store: &Store,
    wanted: &mut Wanted,
    edit: impl Fn(&mut Document, &Config) -> Result<T>,
) -> Result<T> {
    for _ in 0..ATTEMPTS {
        refresh(store, wanted).await.map_err(unavailable)?;
        let mut document = wanted.document.clone().expect("it was just read");
        let outcome = edit(&mut document, &wanted.config)?;
        document.revision += 1;
        if store.save(&document).await.map_err(unavailable)? {
            wanted.document = Some(document);
            return Ok(outcome);
        }
    }
    Err(Cause::Unavailable.because("other nodes kept changing the settings; try again"))
}

fn unavailable(error: anyhow::Error) -> Refusal {
    Cause::Unavailable.because(format!("{error:#}"))
}
