//! The server's side of the demo page. It uses the first app.

use std::{sync::Arc, time::Duration};

use axum::{Json, extract::State};
use serde_json::{Value, json};

use crate::{app::App, bridge::Bridge, model::Event};

pub async fn app(State(bridge): State<Arc<Bridge>>) -> crate::refusal::Result<Json<Value>> {
    let settings = bridge.first_app()?.settings();
    let config = &settings.config;
    Ok(Json(json!({ "id": config.id, "key": config.key })))
}

/// Publishes the server's own counts, so that a page whose requests are stalled still sees them on its WebSocket.
pub async fn publish_forever(app: Arc<App>) {
    let event =
        |channel: &str, name, data: Value| Event::new(channel.parse().expect("a valid name"), name, data.to_string());
    for half_seconds in 1u64.. {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let mut events = vec![event("demo-server", "stats", app.stats())];
        if half_seconds.is_multiple_of(2) {
            events.push(event("demo-clock", "tick", json!({ "n": half_seconds / 2 })));
        }
        // The history logs its own failures.
        app.publish(events).await.ok();
    }
}

/// What a newcomer needs. It holds credentials, so it goes to the terminal and not to the log.
pub fn welcome(app: &App, url: &str) -> String {
    let crate::config::AppConfig { id, key, secret, api_token, .. } = &app.settings().config;
    let secret = secret.expose();
    let mut text = format!("\n  Demo     {url}/demo/\n  App      id {id}   key {key}   secret {secret}\n");
    if let Some(token) = api_token.as_ref().map(|token| token.expose()) {
        text += &format!(
            "  Console  {url}/console/#app={id}&token={token}\n\n  Publish to every tab:\n\n  \
             curl {url}/apps/{id}/events -H 'Authorization: Bearer {token}' \\\n    \
             -d '{{\"channel\": \"demo\", \"name\": \"message\", \"data\": \"Hello, tabs\"}}'\n"
        );
    }
    text
}
