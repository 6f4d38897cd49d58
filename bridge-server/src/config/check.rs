//! The rules that the types do not carry.

use std::{fmt::Display, ops::RangeInclusive};

use url::Url;

use super::{AppConfig, Config};
use crate::secret::Secret;

const DAY: u64 = 86_400;
/// A signature is public, so a secret shorter than this can be found by trying them all.
const SAFE_SECRET_LENGTH: usize = 16;

impl Config {
    pub(super) fn check(&self) -> Result<(), String> {
        if !self.needs_storage() && self.proxy.is_none() {
            return Err(
                "there is no [[apps]] table, and no [proxy]; run `tabwire init` to write a config with one".into()
            );
        }
        in_range("heartbeat_seconds", self.heartbeat_seconds, 1..=DAY)?;
        in_range("activity_timeout", self.activity_timeout, 1..=DAY)?;
        in_range("keep_alive_seconds", self.keep_alive_seconds, 1..=DAY)?;
        in_range("drain_seconds", self.drain_seconds, 1..=DAY)?;
        in_range("history.bytes", self.history.bytes, 0..=1 << 50)?;
        self.limits.check()?;
        for (index, app) in self.apps.iter().enumerate() {
            self.check_app(app).map_err(|problem| format!("apps[{index}].{problem}"))?;
            self.apps[..index].iter().find_map(|other| app.clash_with(other)).map_or(Ok(()), Err)?;
        }
        if let Some(url) = &self.redis_url {
            self.redis.check(url.expose()).map_err(|error| format!("{error:#}"))?;
        }
        if let Some(proxy) = &self.proxy {
            proxy.check()?;
            if let Some(target) = proxy.targets.iter().find(|target| self.listen.is_named_by(&target.url)) {
                return Err(format!("the app's URL, {}, is the proxy's own address; change listen", target.url));
            }
        }
        self.credentials().try_for_each(check_secret)?;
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
        app.credentials().try_for_each(check_secret)?;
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
        let of_node = self.credentials().map(|(key, secret)| (key.to_owned(), secret));
        let of_apps = (self.apps.iter())
            .flat_map(|app| app.credentials().map(|(key, secret)| (format!("the {key} of app {}", app.id), secret)));
        let short = of_node.chain(of_apps).filter(|(_, secret)| secret.expose().len() < SAFE_SECRET_LENGTH);
        let guessable =
            short.map(|(key, _)| format!("{key} can be guessed; use {SAFE_SECRET_LENGTH} characters or more"));
        let ignored = self.ignored_variables.iter().map(|variable| format!("{variable} names no key, and is ignored"));
        guessable.chain(ignored).collect()
    }

    fn credentials(&self) -> impl Iterator<Item = (&'static str, &Secret)> {
        let all = [("metrics_token", &self.metrics_token), ("admin_token", &self.admin_token)];
        all.into_iter().filter_map(|(key, secret)| Some((key, secret.as_ref()?)))
    }
}

pub(super) fn in_range<T: PartialOrd + Display>(key: &str, value: T, range: RangeInclusive<T>) -> Result<(), String> {
    match range.contains(&value) {
        true => Ok(()),
        false => Err(format!("{key} is {value}; use {} to {}", range.start(), range.end())),
    }
}

fn check_secret((key, secret): (&str, &Secret)) -> Result<(), String> {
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
