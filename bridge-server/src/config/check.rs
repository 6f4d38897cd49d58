//! The rules that the types do not carry.

pub(super) use tabwire_common::config::in_range;
use tabwire_common::config::{DAY_SECONDS, check_secret, guessable};
use url::Url;

use super::{AppConfig, Config};

impl Config {
    pub fn check(&self) -> Result<(), String> {
        in_range("heartbeat_seconds", self.heartbeat_seconds, 1..=DAY_SECONDS)?;
        in_range("activity_timeout", self.activity_timeout, 1..=DAY_SECONDS)?;
        in_range("history.bytes", self.history.bytes, 0..=1 << 50)?;
        self.limits.check()?;
        for (index, app) in self.apps.iter().enumerate() {
            self.check_app(app).map_err(|problem| format!("apps[{index}].{problem}"))?;
            self.apps[..index].iter().find_map(|other| app.clash_with(other)).map_or(Ok(()), Err)?;
        }
        if let Some(url) = &self.redis_url {
            if self.history.sync {
                return Err("history.sync is for a single node; with redis_url, set appendfsync always in Redis".into());
            }
            self.redis.check(url.expose()).map_err(|error| format!("{error:#}"))?;
        }
        self.webhooks.validate()
    }

    /// The problem starts with the key that is wrong.
    pub fn check_app(&self, app: &AppConfig) -> Result<(), String> {
        for (key, value) in [("id", &app.id), ("key", &app.key)] {
            let is_plain = value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
            if !is_plain || !(1..=100).contains(&value.len()) {
                return Err(format!("{key} is required, and has up to 100 letters, digits, '-', '_' or '.'"));
            }
        }
        app.credentials().try_for_each(|(key, secret)| check_secret(key, secret))?;
        self.limits_of(app)?;
        app.push.iter().try_for_each(|push| push.validate())?;
        check_scheme("auth_endpoint", app.auth_endpoint.as_ref(), ["http", "https"])?;
        let Some(upstream) = &app.upstream else { return Ok(()) };
        if upstream.origin.as_ref().is_some_and(|origin| axum::http::HeaderValue::from_str(origin).is_err()) {
            return Err("upstream.origin must look like https://app.example.com".into());
        }
        check_scheme("upstream.url", Some(&upstream.url), ["ws", "wss"])?;
        check_scheme("upstream.api_url", upstream.api_url.as_ref(), ["http", "https"])
    }

    /// What is valid, but probably a mistake.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for app in &self.apps {
            for (key, secret) in app.credentials() {
                warnings.extend(guessable(&format!("the {key} of app {}", app.id), secret));
            }
        }
        warnings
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
