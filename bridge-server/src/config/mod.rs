//! The configuration file. `template.toml` describes each key.

mod app;
mod check;
mod limits;
mod listen;
mod load;
mod reload;
mod secret_files;
mod variables;

use std::path::PathBuf;

pub use app::{AppConfig, Upstream};
pub use limits::Limits;
pub use listen::Listen;
pub use load::{ConfigError, template};
use serde::Deserialize;
pub use variables::is_always_text;

use crate::secret::Secret;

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
            drain_seconds: 2,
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
    /// A node that is only a proxy stores nothing.
    pub fn needs_storage(&self) -> bool {
        !self.apps.is_empty() || self.admin_token.is_some()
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

/// How much history is kept. The first bound that is reached applies.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    /// Per channel.
    pub events: u32,
    pub seconds: u32,
    /// Per app.
    pub bytes: u64,
}

impl Default for Retention {
    fn default() -> Self {
        Self { events: 1000, seconds: 600, bytes: 256 << 20 }
    }
}
