//! Keeps the log short, and brings an outbox back from a full store. Every node does both, with or without the lease.

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};

use super::{queues::Queues, receivers::Receivers, store::Retention};
use crate::error::Result;

const PRUNE_INTERVAL: Duration = Duration::from_secs(10);
/// A log that does not grow is pruned this often, for the age of its entries.
const IDLE_PRUNE_INTERVAL: Duration = Duration::from_secs(60 * 60);
const RECOVERY_INTERVAL: Duration = Duration::from_secs(1);
/// The attempts and successful deliveries that each queue keeps while the store is full.
const ENTRIES_WHEN_FULL: u32 = 100;
/// Failed deliveries can still be of use, so they go only if the store stays full for this many intervals.
const INTERVALS_TO_SPARE_FAILED: u32 = 5;

pub async fn run(queues: Arc<Queues>, kinds: Vec<Arc<dyn Receivers>>) {
    let upkeep = Upkeep { queues, kinds };
    upkeep.queues.stopping.run_until_cancelled(async { tokio::join!(upkeep.keep_pruned(), upkeep.recover()) }).await;
}

struct Upkeep {
    queues: Arc<Queues>,
    kinds: Vec<Arc<dyn Receivers>>,
}

impl Upkeep {
    fn usual_retention(&self) -> Retention {
        let config = self.queues.config();
        let since = self.queues.now() - Duration::from_secs(config.log_seconds);
        Retention { since, entries: config.log_entries, failed: config.max_backlog }
    }

    async fn logs(&self) -> Result<Vec<String>> {
        let mut logs = Vec::new();
        for receivers in &self.kinds {
            logs.extend(receivers.logs().await?);
        }
        Ok(logs)
    }

    async fn keep_pruned(&self) {
        loop {
            let idle_interval = IDLE_PRUNE_INTERVAL.min(Duration::from_secs(self.queues.config().log_seconds));
            // The dispatcher reports a store that is away.
            if let Ok(logs) = self.logs().await
                && let Err(error) = self.prune(&logs, self.usual_retention()).await
            {
                tracing::warn!(app = self.queues.app, %error, "cannot prune the webhook log");
            }
            sleep(PRUNE_INTERVAL).await;
            timeout(idle_interval, self.queues.logged.notified()).await.ok();
        }
    }

    async fn prune(&self, logs: &[String], retention: Retention) -> Result<()> {
        for log in logs {
            while self.queues.store.prune(log, retention).await? {}
        }
        Ok(())
    }

    /// After a failed write, probes until one works. A node that is not ready gets no publishes that would show it.
    async fn recover(&self) {
        let queues = &self.queues;
        loop {
            tokio::select! {
                () = queues.faulted.notified() => {}
                () = queues.store.full() => drop(queues.note_write(queues.store.probe().await)),
            }
            let mut intervals_full = 0;
            while let Some(fault) = queues.fault() {
                if fault.is_full {
                    self.make_room(intervals_full).await.ok();
                    intervals_full += 1;
                }
                sleep(RECOVERY_INTERVAL).await;
                queues.note_write(queues.store.probe().await).ok();
            }
            sleep(RECOVERY_INTERVAL).await;
        }
    }

    /// Deletes finished deliveries, the least valuable first. Pending ones always stay.
    async fn make_room(&self, intervals_full: u32) -> Result<()> {
        let Queues { app, store, .. } = &*self.queues;
        let usual = self.usual_retention();
        let retention = Retention { entries: usual.entries.min(ENTRIES_WHEN_FULL), ..usual };
        let logs = self.logs().await?;
        if intervals_full == 0 && !logs.is_empty() {
            tracing::warn!(app, "the store is full: shortening the webhook log");
        }
        self.prune(&logs, retention).await?;
        if intervals_full < INTERVALS_TO_SPARE_FAILED {
            return Ok(());
        }
        for endpoint in &logs {
            let failed = u32::try_from(store.status(endpoint).await?.failed).unwrap_or(u32::MAX);
            if failed > ENTRIES_WHEN_FULL {
                tracing::error!(app, endpoint, "the store is still full: deleting half of the failed deliveries");
                while store.prune(endpoint, Retention { failed: failed / 2, ..retention }).await? {}
            }
        }
        Ok(())
    }
}
