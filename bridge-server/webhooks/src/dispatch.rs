//! Runs one courier per endpoint for as long as this node holds the app's lease.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::task::{AbortHandle, JoinSet};

use crate::{app::App, courier::Courier, error::Result};

const RENEW_INTERVAL: Duration = Duration::from_millis(500);

pub async fn run(app: Arc<App>) {
    let mut dispatcher = Dispatcher { app: app.clone(), couriers: HashMap::new(), tasks: JoinSet::new() };
    let mut failing = false;
    loop {
        let result = dispatcher.staff().await;
        if let Err(error) = &result {
            if !failing {
                tracing::warn!(app = app.id(), %error, "webhook deliveries are paused");
            }
            dispatcher.retain(|_| false);
        }
        failing = result.is_err();
        tokio::select! {
            () = app.endpoints_changed.notified() => {}
            () = tokio::time::sleep(RENEW_INTERVAL), if failing || app.outbox.is_shared() => {}
            () = app.stopping.cancelled() => break,
        }
    }
    while dispatcher.tasks.join_next().await.is_some() {}
    if let Err(error) = app.outbox.release_lease().await {
        tracing::debug!(app = app.id(), %error, "the webhook lease is left to expire");
    }
}

struct Dispatcher {
    app: Arc<App>,
    couriers: HashMap<String, AbortHandle>,
    tasks: JoinSet<()>,
}

impl Dispatcher {
    async fn staff(&mut self) -> Result<()> {
        let mut endpoints = self.app.endpoints().await?;
        if !endpoints.is_empty() && !self.app.outbox.hold_lease().await? {
            endpoints = Arc::default();
        }
        self.retain(|id| endpoints.iter().any(|endpoint| endpoint.id == id));
        for endpoint in endpoints.iter() {
            self.couriers.entry(endpoint.id.clone()).or_insert_with(|| {
                let bell = self.app.bells.lock().entry(endpoint.id.clone()).or_default().clone();
                self.tasks.spawn(Courier::new(self.app.clone(), endpoint.id.clone()).run(bell))
            });
        }
        Ok(())
    }

    /// Stops the other couriers. What they had in flight is still due in the outbox.
    fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        for (id, courier) in self.couriers.extract_if(|id, _| !keep(id)) {
            courier.abort();
            self.app.bells.lock().remove(&id);
        }
        while self.tasks.try_join_next().is_some() {}
    }
}
