//! Keeps the node in step with the admin API's document.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{Bridge, Settings};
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
    /// Stores a change and applies it to this node, even if the caller goes away meanwhile.
    pub async fn change<T: Send + 'static>(
        self: &Arc<Self>,
        edit: impl Fn(&mut Document, &Config) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let bridge = self.clone();
        let changed = tokio::spawn(async move {
            let mut settings = bridge.settings.lock().await;
            let outcome = save_change(bridge.store()?, &mut settings, edit).await;
            bridge.apply(&settings).await;
            outcome
        });
        changed.await.expect("a change does not panic")
    }

    /// As it is stored now, which in a cluster may be newer than what this node has heard of.
    pub async fn document(&self) -> Result<Document> {
        self.store()?.load().await.map_err(unavailable)
    }

    /// Follows other nodes' changes, and retries whatever failed.
    pub(super) async fn supervise(self: Arc<Self>) {
        let Ok(store) = self.store() else { return };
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
            let mut settings = self.settings.lock().await;
            if !is_current {
                is_current = refresh(store, &mut settings).await.inspect_err(log_unread).is_ok();
            }
            self.apply(&settings).await;
        }
    }

    fn store(&self) -> Result<&Store> {
        self.store.as_ref().ok_or_else(|| Cause::Unavailable.because("this node has no storage; restart it"))
    }
}

pub(super) fn log_unread(error: &anyhow::Error) {
    tracing::error!(error = format!("{error:#}"), "the admin API's settings are not current");
}

/// Redis may lose its latest writes, or all of them. A node that holds a newer document then puts it back.
pub(super) async fn refresh(store: &Store, settings: &mut Settings) -> anyhow::Result<()> {
    let stored = store.load().await?;
    match &settings.document {
        Some(held) if held.revision > stored.revision => {
            tracing::warn!(revision = held.revision, "restoring the admin API's settings, which storage had lost");
            store.save(held).await?;
        }
        _ => settings.document = Some(stored),
    }
    Ok(())
}

async fn save_change<T>(
    store: &Store,
    settings: &mut Settings,
    edit: impl Fn(&mut Document, &Config) -> Result<T>,
) -> Result<T> {
    for _ in 0..ATTEMPTS {
        refresh(store, settings).await.map_err(unavailable)?;
        let mut document = settings.document.clone().expect("it was just read");
        let outcome = edit(&mut document, &settings.config)?;
        document.revision += 1;
        if store.save(&document).await.map_err(unavailable)? {
            settings.document = Some(document);
            return Ok(outcome);
        }
    }
    Err(Cause::Unavailable.because("other nodes kept changing the settings; try again"))
}

fn unavailable(error: anyhow::Error) -> Refusal {
    Cause::Unavailable.because(format!("{error:#}"))
}
