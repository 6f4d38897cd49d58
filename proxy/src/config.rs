//! The `[proxy]` table of the config file.

use std::time::Duration;

use ipnet::IpNet;
use serde::Deserialize;
use tabwire_common::config::{DAY_SECONDS, in_range};
use url::Url;

use crate::{link::Limits, path::Prefix, rewrite::Rollout, scripts::Streams};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub targets: Vec<Target>,
    /// Whether the page script also carries pusher-js.
    pub pusher: bool,
    /// The peers whose `X-Forwarded-*` headers are believed.
    pub trusted_proxies: Vec<IpNet>,
    /// The gateway's own options, which become `self.tabwireConfig` in the worker.
    pub gateway: serde_json::Map<String, serde_json::Value>,
    pub rollout: Rollout,
    pub streams: Streams,
    pub limits: Limits,
    pub timeouts: Timeouts,
    /// Whether each request is logged.
    pub access_log: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    /// How long an app may take to begin its answer. Absent, it is as long as the visitor waits.
    pub answer_seconds: Option<u64>,
    /// How long a visitor may send nothing in the middle of a request's body.
    pub upload_seconds: u64,
}

/// An app, and the requests that go to it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Target {
    pub url: Url,
    /// A host name, without a port. Absent, it is any host.
    pub host: Option<String>,
    /// A prefix of whole path segments. Absent, it is any path.
    pub path: Option<String>,
}

impl Default for Config {
    fn default() -> Self {
        let loopback = ["127.0.0.0/8", "::1/128"].map(|network| network.parse().expect("these are networks"));
        Self {
            targets: Vec::new(),
            pusher: false,
            trusted_proxies: loopback.into(),
            gateway: serde_json::Map::new(),
            rollout: Rollout::default(),
            streams: Streams::default(),
            limits: Limits::default(),
            timeouts: Timeouts::default(),
            access_log: false,
        }
    }
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { answer_seconds: None, upload_seconds: 60 }
    }
}

impl Config {
    /// Sends everything to one app.
    pub fn for_url(url: Url) -> Self {
        Self { targets: vec![Target { url, host: None, path: None }], ..Self::default() }
    }

    pub fn check(&self) -> Result<(), String> {
        if self.targets.is_empty() {
            return Err("proxy.targets is empty: add a [[proxy.targets]] table with the app's url".into());
        }
        for (index, target) in self.targets.iter().enumerate() {
            target.check()?;
            if self.targets[..index].iter().any(|earlier| earlier.collides_with(target)) {
                return Err(format!("proxy.targets: {} has the host and path of an earlier target", target.url));
            }
        }
        self.timeouts.check()?;
        self.rollout.check()?;
        self.streams.check()?;
        self.limits.check()
    }
}

impl Target {
    pub(crate) fn prefix(&self) -> Prefix {
        Prefix::new(self.path.as_deref().unwrap_or_default())
    }

    fn collides_with(&self, other: &Self) -> bool {
        let host = |target: &Self| target.host.as_deref().map(str::to_ascii_lowercase);
        host(self) == host(other) && self.prefix() == other.prefix()
    }

    fn check(&self) -> Result<(), String> {
        let url = &self.url;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("the app's URL holds a user name or password; visitors' own credentials are passed on".into());
        }
        if !["http", "https"].contains(&url.scheme()) {
            return Err(format!("the app's URL, {url}, must start with http:// or https://"));
        }
        if url.path() != "/" || url.query().is_some() || url.fragment().is_some() {
            let origin = url.origin().ascii_serialization();
            return Err(format!("the app's URL must be only {origin}: each request keeps its own path and query"));
        }
        if let Some(host) = self.host.as_ref().filter(|host| !is_host_name(host)) {
            return Err(format!("proxy.targets: host {host:?} must be a name alone, such as \"app.example.com\""));
        }
        if let Some(path) = self.path.clone() {
            Prefix::try_from(path).map_err(|problem| format!("proxy.targets: {problem}"))?;
        }
        Ok(())
    }
}

fn is_host_name(text: &str) -> bool {
    !text.contains('*') && url::Host::parse(text).is_ok_and(|host| host.to_string().eq_ignore_ascii_case(text))
}

impl Timeouts {
    pub(crate) fn answer(self) -> Option<Duration> {
        self.answer_seconds.map(Duration::from_secs)
    }

    pub(crate) fn upload(self) -> Duration {
        Duration::from_secs(self.upload_seconds)
    }

    fn check(self) -> Result<(), String> {
        if let Some(seconds) = self.answer_seconds {
            in_range("proxy.timeouts.answer_seconds", seconds, 1..=DAY_SECONDS)?;
        }
        in_range("proxy.timeouts.upload_seconds", self.upload_seconds, 1..=DAY_SECONDS)
    }
}
