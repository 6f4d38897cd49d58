//! The rules that the types do not carry.

use std::collections::HashSet;

use url::Url;

use super::{AppConfig, Config};
use crate::secret::Secret;

impl Config {
    pub(super) fn check(&self) -> Result<(), String> {
        if self.apps.is_empty() {
            return Err("there is no [[apps]] table; run `tabwire init` to write a config with one".into());
        }
        let (mut ids, mut keys) = (HashSet::new(), HashSet::new());
        for (index, app) in self.apps.iter().enumerate() {
            app.check().map_err(|problem| format!("apps[{index}].{problem}"))?;
            // An id names a file, and some file systems ignore case.
            if !ids.insert(app.id.to_lowercase()) {
                return Err(format!("two apps have the id {:?}", app.id));
            }
            if !keys.insert(&app.key) {
                return Err(format!("two apps have the key {:?}", app.key));
            }
        }
        self.check_numbers()?;
        if let Some(url) = &self.redis_url {
            redis::Client::open(url.expose()).map_err(|_| "redis_url must be a redis:// or rediss:// URL")?;
        }
        self.metrics_token.iter().try_for_each(|token| check_secret("metrics_token", token))?;
        self.webhooks.validate()
    }

    fn check_numbers(&self) -> Result<(), String> {
        const DAY: u64 = 86_400;
        const MANY: u64 = u32::MAX as u64;
        let limits = &self.limits;
        let ranges = [
            ("heartbeat_seconds", self.heartbeat_seconds, 1..=DAY),
            ("activity_timeout", self.activity_timeout, 1..=DAY),
            ("history.bytes", self.history.bytes, 0..=1 << 50),
            ("limits.connections", limits.connections as u64, 1..=MANY),
            ("limits.app_connections", limits.app_connections as u64, 1..=MANY),
            ("limits.channels", limits.channels as u64, 1..=MANY),
            ("limits.channels_per_stream", limits.channels_per_stream as u64, 1..=10_000),
            ("limits.streams_per_link", limits.streams_per_link as u64, 1..=100_000),
            ("limits.event_bytes", limits.event_bytes as u64, 1..=1 << 20),
            ("limits.body_bytes", limits.body_bytes as u64, 1..=64 << 20),
            ("limits.frame_bytes", limits.frame_bytes as u64, 1..=MANY),
            ("limits.url_bytes", limits.url_bytes as u64, 1..=65_000),
            ("limits.posts_per_second", limits.posts_per_second.into(), 1..=1_000_000),
            ("limits.request_seconds", limits.request_seconds, 1..=DAY),
            ("limits.backlog_bytes", limits.backlog_bytes as u64, 2 * limits.event_bytes as u64..=MANY),
        ];
        match ranges.into_iter().find(|(_, value, range)| !range.contains(value)) {
            Some((key, value, range)) => Err(format!("{key} is {value}; use {} to {}", range.start(), range.end())),
            None => Ok(()),
        }
    }
}

impl AppConfig {
    fn check(&self) -> Result<(), String> {
        for (key, value) in [("id", &self.id), ("key", &self.key)] {
            let is_plain = value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
            if !is_plain || !(1..=100).contains(&value.len()) {
                return Err(format!("{key} is required, and has up to 100 letters, digits, '-', '_' or '.'"));
            }
        }
        check_secret("secret", &self.secret)?;
        self.api_token.iter().try_for_each(|token| check_secret("api_token", token))?;
        check_scheme("auth_endpoint", self.auth_endpoint.as_ref(), ["http", "https"])?;
        let Some(upstream) = &self.upstream else { return Ok(()) };
        if upstream.origin.as_ref().is_some_and(|origin| axum::http::HeaderValue::from_str(origin).is_err()) {
            return Err("upstream.origin must look like https://app.example.com".into());
        }
        check_scheme("upstream.url", Some(&upstream.url), ["ws", "wss"])?;
        check_scheme("upstream.api_url", upstream.api_url.as_ref(), ["http", "https"])
    }
}

fn check_secret(key: &str, secret: &Secret) -> Result<(), String> {
    match secret.expose() {
        "" => Err(format!("{key} is missing or empty")),
        text if text.contains(char::REPLACEMENT_CHARACTER) => {
            Err(format!("{key} is not UTF-8; save the file as UTF-8"))
        }
        text if text.trim() != text => Err(format!("{key} starts or ends with white space")),
        _ => Ok(()),
    }
}

fn check_scheme(key: &str, url: Option<&Url>, [plain, secure]: [&str; 2]) -> Result<(), String> {
    match url.map(Url::scheme) {
        Some(scheme) if scheme != plain && scheme != secure => {
            Err(format!("{key} must start {plain}:// or {secure}://"))
        }
        _ => Ok(()),
    }
}
