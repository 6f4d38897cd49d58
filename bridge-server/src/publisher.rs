//! The one way into an app's history, for the API and for a relay.

use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;
use tabwire_webhooks::{AppWebhooks, Kind, Notice};

use crate::{
    event::Event,
    hub::Stored,
    log::{Follower, Log},
    refusal::{Cause, Result},
};

#[derive(Clone)]
pub struct Publisher {
    pub log: Arc<dyn Log>,
    pub webhooks: AppWebhooks,
    pub follower: Arc<dyn Follower>,
    pub published: Counter,
}

impl Publisher {
    /// Returns once the events are in the history and their webhooks in the outbox.
    pub async fn publish(&self, batch: Vec<Stored>) -> Result<()> {
        self.follower.room().await;
        let stamps = self.log.append(batch.clone()).await?;
        let notices: Vec<Notice> = batch.into_iter().zip(stamps).filter_map(notice).collect();
        self.published.inc_by(notices.len() as u64);
        self.webhooks.record(notices).await.map_err(|error| {
            Cause::Unavailable.because(format!("subscribers have the event, but its webhooks were not stored: {error}"))
        })
    }
}

fn notice((stored, sequence): (Stored, u64)) -> Option<Notice> {
    let Stored::Event(Event { channel, name, data, .. }) = stored else { return None };
    Some(Notice { sequence, channel: channel.to_string(), kind: Kind::Application { event: name, data } })
}
