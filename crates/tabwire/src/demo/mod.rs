//! The server's side of the demo page. It uses the first Pusher app.

mod plain_app;
mod routes;

use std::{sync::Arc, time::Duration};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
pub use plain_app::PlainApp;
pub use routes::router;
use serde_json::json;
use tabwire_bridge::{App, AppConfig, Event};

/// What must be escaped in a link.
const IN_LINK: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

fn event(channel: &'static str, name: &str, data: String) -> Event {
    Event::new(channel.parse().expect("a valid name"), name, data)
}

/// Publishes the server's own counts, so that a page whose requests are stalled still sees them on its WebSocket.
pub async fn publish_forever(app: Arc<App>) {
    for half_seconds in 1u64.. {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let mut events = vec![event("demo-server", "stats", app.stats().to_string())];
        if half_seconds.is_multiple_of(2) {
            events.push(event("demo-clock", "tick", json!({ "n": half_seconds / 2 }).to_string()));
        }
        // The history logs its own failures.
        app.publish(events).await.ok();
    }
}

/// What a newcomer needs. It holds credentials, so it goes to the terminal and not to the log.
pub fn welcome(app: &App, url: &str, plain_app: &PlainApp) -> String {
    let settings = app.settings();
    let AppConfig { id, key, secret, api_token, .. } = &settings.config;
    let app_line = format!("  App      id {id}   key {key}   secret {}", secret.expose());
    let proxy_line = format!("  Proxy    {}   a plain app, which freezes at {}", plain_app.proxied, plain_app.direct);
    let Some(token) = api_token.as_ref().map(|token| token.expose()) else {
        return format!("\n  Demo     {url}/demo/\n{proxy_line}\n{app_line}\n");
    };
    let linked_id = utf8_percent_encode(id, IN_LINK);
    let linked_token = utf8_percent_encode(token, IN_LINK);
    let quoted_token = token.replace('\'', r"'\''");
    format!(
        r#"
  Demo     {url}/demo/#token={linked_token}
{proxy_line}
  Console  {url}/console/#app={linked_id}&token={linked_token}
{app_line}

  Publish to every tab:

  curl {url}/apps/{linked_id}/events -H 'Authorization: Bearer {quoted_token}' \
    -d '{{"channel": "demo", "name": "message", "data": "Hello, tabs"}}'
"#
    )
}
