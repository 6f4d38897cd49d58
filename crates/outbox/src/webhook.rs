//! What is particular to an endpoint's queue: its requests, their retries, and giving up on it.

use std::{sync::Arc, time::Duration};

use serde_json::json;

use crate::{
    app::{App, Sent},
    courier::Report,
    endpoint::{Endpoint, Format, Reason},
    error::Result,
    event::{self, Event},
    intake,
    message::Message,
    outbox::{Delivery, Outcome},
};

/// The answers whose `Retry-After` speaks for the whole receiver.
const OVERLOADED: [u16; 2] = [429, 503];

pub fn max_in_flight(endpoint: &Endpoint) -> usize {
    match endpoint.format {
        // Receivers written for Pusher know nothing of sequences, so batches go one after another.
        Format::Pusher => 1,
        Format::Envelope => 16,
    }
}

pub async fn send(app: &App, endpoint: &Endpoint, delivery: &Delivery, timeout: Duration) -> Sent {
    let message = Message::new(delivery, endpoint, &app.account(), app.now());
    app.send(delivery, endpoint.url.clone(), message, timeout).await
}

pub async fn deliver(app: Arc<App>, endpoint: Arc<Endpoint>, delivery: Delivery) -> Report {
    let config = app.config();
    let Sent { mut attempt, retry_after } = send(&app, &endpoint, &delivery, config.timeout()).await;
    if attempt.outcome == Outcome::Failed
        && let Some(wait) = config.retry_after(attempt.attempt)
    {
        attempt.retry_at(app.now() + wait.max(retry_after.unwrap_or_default()));
    }
    app.metrics.webhooks.attempts(attempt.outcome).inc();
    let pause = retry_after.filter(|_| attempt.status.is_some_and(|status| OVERLOADED.contains(&status)));
    Report { delivery: delivery.id, attempt: Some(attempt), pause }
}

pub async fn disable(app: &App, id: &str, reason: Reason) -> Result<()> {
    let now = app.now();
    let mut was_enabled = false;
    let edit = |endpoint: &mut Endpoint| {
        was_enabled = endpoint.is_enabled();
        endpoint.disable(reason, now);
    };
    if app.edit(id, edit).await?.is_some() && was_enabled {
        app.metrics.disabled.inc();
        tracing::error!(
            app = app.id,
            endpoint = id,
            ?reason,
            "webhook endpoint disabled: once it is mended, run `tabwire webhooks enable`"
        );
        // The URL stays out: it may hold a token that the other receivers should not see.
        let data = json!({ "endpoint_id": id, "reason": reason });
        intake::announce(app, Event::about_endpoint(event::ENDPOINT_DISABLED, data, now)).await;
    }
    Ok(())
}
