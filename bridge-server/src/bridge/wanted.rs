//! What operators have asked for, in the file and through the admin API, kept in step with the stored document.

use crate::{
    admin::{Document, Store},
    app::Services,
    config::Config,
    refusal::{Cause, Refusal, Result},
};

/// How often a change may lose the race against other nodes' changes.
const ATTEMPTS: usize = 50;

pub struct Wanted {
    pub config: Config,
    /// None until it has been read.
    pub document: Option<Document>,
    /// The means to run it. None once the bridge has let go of its storage.
    pub services: Option<Services>,
}

impl Wanted {
    /// Redis may lose its latest writes, or all of them. A node that holds a newer document then puts it back.
    pub async fn refresh(&mut self, store: &Store) -> anyhow::Result<()> {
        let stored = store.load().await?;
        match &self.document {
            Some(held) if held.revision > stored.revision => {
                tracing::warn!(revision = held.revision, "restoring the admin API's settings, which storage had lost");
                store.save(held).await?;
            }
            _ => self.document = Some(stored),
        }
        Ok(())
    }

    pub async fn save_change<T>(
        &mut self,
        store: &Store,
        edit: impl Fn(&mut Document, &Config) -> Result<T>,
    ) -> Result<T> {
        for _ in 0..ATTEMPTS {
            self.refresh(store).await.map_err(unavailable)?;
            let mut document = self.document.clone().expect("it was just read");
            let outcome = edit(&mut document, &self.config)?;
            document.revision += 1;
            if store.save(&document).await.map_err(unavailable)? {
                self.document = Some(document);
                return Ok(outcome);
            }
        }
        Err(Cause::Unavailable.because("other nodes kept changing the settings; try again"))
    }
}

pub fn log_unread(error: &anyhow::Error) {
    tracing::error!(error = format!("{error:#}"), "the admin API's settings are not current");
}

pub fn unavailable(error: anyhow::Error) -> Refusal {
    Cause::Unavailable.because(format!("{error:#}"))
}
