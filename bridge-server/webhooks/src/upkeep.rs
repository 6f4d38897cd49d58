//! Keeps the gauges current and the log short. Every node does both, so neither depends on the lease.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use crate::{app::App, error::Result, outbox::Retention};

const MEASURE_INTERVAL: Duration = Duration::from_secs(1);
const PRUNE_INTERVAL: Duration = Duration::from_secs(10);

pub async fn run(app: Arc<App>) {
    let work = async {
        let mut next_prune = Instant::now();
        loop {
            // The dispatcher reports an outbox that is away.
            if measure(&app).await.is_ok() && Instant::now() >= next_prune {
                if let Err(error) = prune(&app).await {
                    tracing::warn!(app = app.id(), %error, "cannot prune the webhook log");
                }
                next_prune = Instant::now() + PRUNE_INTERVAL;
            }
            sleep(MEASURE_INTERVAL).await;
        }
    };
    app.stopping.run_until_cancelled(work).await;
}

async fn measure(app: &App) -> Result<()> {
    let (mut backlog, mut disabled) = (0, 0);
    for endpoint in app.endpoints().await?.iter() {
        backlog += app.outbox.status(&endpoint.id).await?.backlog;
        disabled += i64::from(!endpoint.is_enabled());
    }
    app.metrics.backlog.set(backlog);
    app.metrics.disabled_endpoints.set(disabled);
    Ok(())
}

async fn prune(app: &App) -> Result<()> {
    let retention = Retention {
        since: app.now() - Duration::from_secs(app.config.log_seconds),
        entries: app.config.log_entries,
        failed: app.config.max_backlog,
    };
    for endpoint in app.endpoints().await?.iter() {
        while app.outbox.prune(&endpoint.id, retention).await? {}
    }
    Ok(())
}
