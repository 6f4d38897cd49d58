//! The configuration file. `template.toml` describes each key.

mod check;
mod listen;
mod load;
mod reload;
mod secret_files;
mod variables;

use std::path::PathBuf;

pub use listen::Listen;
pub use load::{ConfigError, template};
use serde::Deserialize;
use tabwire_bridge::{AppConfig, Limits, Retention};
use tabwire_common::secret::Secret;
pub use variables::is_always_text;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub listen: Listen,
    pub data_dir: PathBuf,
    /// A secret, because it may hold a password.
    pub redis_url: Option<Secret>,
    pub metrics_token: Option<Secret>,
    pub admin_token: Option<Secret>,
    pub log_format: LogFormat,
    pub heartbeat_seconds: u64,
    pub activity_timeout: u64,
    pub keep_alive_seconds: u64,
    pub drain_seconds: u64,
    pub http2: bool,
    pub link: bool,
    pub gateways: bool,
    pub tls: Option<Tls>,
    pub redis: tabwire_redis::Config,
    pub history: Retention,
    pub limits: Limits,
    pub webhooks: tabwire_outbox::Config,
    pub proxy: Option<tabwire_proxy::Config>,
    pub apps: Vec<AppConfig>,
    /// `TABWIRE_*` variables that name no key.
    #[serde(skip)]
    pub ignored_variables: Vec<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: Listen::default(),
            data_dir: "tabwire-data".into(),
            redis_url: None,
            metrics_token: None,
            admin_token: None,
            log_format: LogFormat::Text,
            heartbeat_seconds: 15,
            activity_timeout: 120,
            keep_alive_seconds: 75,
            drain_seconds: 30,
            http2: true,
            link: true,
            gateways: true,
            tls: None,
            redis: tabwire_redis::Config::default(),
            history: Retention::default(),
            limits: Limits::default(),
            webhooks: tabwire_outbox::Config::default(),
            proxy: None,
            apps: Vec::new(),
            ignored_variables: Vec::new(),
        }
    }
}

impl Config {
    /// The admin API can add apps, so it needs a bridge too. A node without one stores nothing.
    pub fn has_bridge(&self) -> bool {
        !self.apps.is_empty() || self.admin_token.is_some()
    }

    /// Whether it locks `data_dir`, which only one process can have.
    pub fn uses_data_dir(&self) -> bool {
        self.has_bridge() && self.redis_url.is_none()
    }

    /// The keys that the bridge reads.
    pub fn for_bridge(&self) -> tabwire_bridge::Config {
        tabwire_bridge::Config {
            data_dir: self.data_dir.clone(),
            redis_url: self.redis_url.clone(),
            redis: self.redis.clone(),
            has_admin_api: self.admin_token.is_some(),
            heartbeat_seconds: self.heartbeat_seconds,
            activity_timeout: self.activity_timeout,
            link: self.link,
            history: self.history,
            limits: self.limits,
            webhooks: self.webhooks.clone(),
            apps: self.apps.clone(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub cert: PathBuf,
    pub key: PathBuf,
}
