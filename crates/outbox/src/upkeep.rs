//! Keeps the log short, and brings an outbox back from a full store. Every node does both, with or without the lease.

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};

use crate::{
    app::App,
    error::Result,
    outbox::{PUSH_LOG, Retention},
};

const PRUNE_INTERVAL: Duration = Duration::from_secs(10);
/// A log that does not grow is pruned this often, for the age of its entries.
const IDLE_PRUNE_INTERVAL: Duration = Duration::from_secs(60 * 60);
const RECOVERY_INTERVAL: Duration = Duration::from_secs(1);
/// The attempts and successful deliveries that each queue keeps while the store is full.
const ENTRIES_WHEN_FULL: u32 = 100;
/// Failed deliveries can still be of use, so they go only if the store stays full for this many intervals.
const INTERVALS_TO_SPARE_FAILED: u32 = 5;

pub async fn run(app: Arc<App>) {
    app.stopping.run_until_cancelled(async { tokio::join!(keep_pruned(&app), recover(&app)) }).await;
}

fn usual_retention(app: &App) -> Retention {
    let config = app.config();
    let since = app.now() - Duration::from_secs(config.log_seconds);
    Retention { since, entries: config.log_entries, failed: config.max_backlog }
}

async fn keep_pruned(app: &App) {
    loop {
        let idle_interval = IDLE_PRUNE_INTERVAL.min(Duration::from_secs(app.config().log_seconds));
        // The dispatcher reports an outbox that is away.
        if app.endpoints().await.is_ok()
            && let Err(error) = prune(app, usual_retention(app)).await
        {
            tracing::warn!(app = app.id, %error, "cannot prune the webhook log");
        }
        sleep(PRUNE_INTERVAL).await;
        timeout(idle_interval, app.logged.notified()).await.ok();
    }
}

async fn prune(app: &App, retention: Retention) -> Result<()> {
    let mut logs: Vec<String> = app.endpoints().await?.iter().map(|endpoint| endpoint.id.clone()).collect();
    logs.extend(app.push().map(|_| PUSH_LOG.to_owned()));
    for log in logs {
        while app.outbox.prune(&log, retention).await? {}
    }
    Ok(())
}

/// After a failed write, probes until one works. A node that is not ready gets no publishes that would show it.
async fn recover(app: &App) {
    loop {
        tokio::select! {
            () = app.faulted.notified() => {}
            () = app.outbox.full() => drop(app.note_write(app.outbox.probe().await)),
        }
        let mut intervals_full = 0;
        while let Some(fault) = app.fault() {
            if fault.is_full {
                make_room(app, intervals_full).await.ok();
                intervals_full += 1;
            }
            sleep(RECOVERY_INTERVAL).await;
            app.note_write(app.outbox.probe().await).ok();
        }
        sleep(RECOVERY_INTERVAL).await;
    }
}

/// Deletes finished deliveries, the least valuable first. Pending ones always stay.
async fn make_room(app: &App, intervals_full: u32) -> Result<()> {
    let usual = usual_retention(app);
    let retention = Retention { entries: usual.entries.min(ENTRIES_WHEN_FULL), ..usual };
    let endpoints = app.endpoints().await?;
    if intervals_full == 0 && !endpoints.is_empty() {
        tracing::warn!(app = app.id, "the store is full: shortening the webhook log");
    }
    prune(app, retention).await?;
    if intervals_full < INTERVALS_TO_SPARE_FAILED {
        return Ok(());
    }
    for endpoint in endpoints.iter() {
        let failed = u32::try_from(app.outbox.status(&endpoint.id).await?.failed).unwrap_or(u32::MAX);
        if failed > ENTRIES_WHEN_FULL {
            let (endpoint, failed) = (&endpoint.id, failed / 2);
            tracing::error!(app = app.id, endpoint, "the store is still full: deleting half of the failed deliveries");
            while app.outbox.prune(endpoint, Retention { failed, ..retention }).await? {}
        }
    }
    Ok(())
}
