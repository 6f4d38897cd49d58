//! The `[proxy]` table of the config file.

use std::{ops::RangeInclusive, time::Duration};

use ipnet::IpNet;
use serde::Deserialize;
use tabwire_common::config::{DAY_SECONDS, in_range};
use url::Url;

use crate::path::Prefix;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub links: usize,
    pub streams: usize,
    pub link_streams: usize,
    /// The unacknowledged bytes of one link.
    pub link_bytes: usize,
    /// The unacknowledged bytes of all links, beyond which each has only a small window.
    pub buffered_bytes: usize,
    /// The longest cut after which a link is sure to resume.
    pub resume_seconds: usize,
}

impl Default for Config {
    fn default() -> Self {
        let loopback = ["127.0.0.0/8", "::1/128"].map(|network| network.parse().expect("these are networks"));
        Self {
            targets: Vec::new(),
            pusher: false,
            trusted_proxies: loopback.into(),
            gateway: serde_json::Map::new(),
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

impl Default for Limits {
    fn default() -> Self {
        Self {
            links: 20_000,
            streams: 100_000,
            link_streams: 2_000,
            link_bytes: 1 << 20,
            buffered_bytes: 256 << 20,
            resume_seconds: 30,
        }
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
        if let Some(path) = self.path.as_ref().filter(|path| !path.starts_with('/') || path.contains(['?', '*'])) {
            return Err(format!("proxy.targets: path {path:?} must be a plain prefix, such as \"/api\""));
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

impl Limits {
    fn check(&self) -> Result<(), String> {
        let ranges: [(&str, usize, RangeInclusive<usize>); 6] = [
            ("links", self.links, 1..=10_000_000),
            ("streams", self.streams, 1..=10_000_000),
            ("link_streams", self.link_streams, 1..=2_000),
            ("link_bytes", self.link_bytes, 32 << 10..=64 << 20),
            ("buffered_bytes", self.buffered_bytes, 1 << 20..=1 << 40),
            ("resume_seconds", self.resume_seconds, 1..=300),
        ];
        for (name, value, range) in ranges {
            if !range.contains(&value) {
                let (least, most) = range.into_inner();
                return Err(format!("proxy.limits.{name} is {value}, and must be from {least} to {most}"));
            }
        }
        Ok(())
    }
}
