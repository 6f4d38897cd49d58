//! The configuration file. `template.toml` describes each key.

mod check;
mod limits;
mod load;

use std::{net::SocketAddr, path::PathBuf};

pub use limits::Limits;
pub use load::{ConfigError, template};
use serde::Deserialize;
use url::Url;

use crate::{json::text_or_number, secret::Secret};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub listen: SocketAddr,
    pub data_dir: PathBuf,
    /// A secret, because it may hold a password.
    pub redis_url: Option<Secret>,
    pub metrics_token: Option<Secret>,
    pub log_format: LogFormat,
    pub heartbeat_seconds: u64,
    pub activity_timeout: u64,
    pub link: bool,
    pub tls: Option<Tls>,
    pub history: Retention,
    pub limits: Limits,
    pub webhooks: tabwire_webhooks::Config,
    pub apps: Vec<AppConfig>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: ([127, 0, 0, 1], 6001).into(),
            data_dir: "tabwire-data".into(),
            redis_url: None,
            metrics_token: None,
            log_format: LogFormat::Text,
            heartbeat_seconds: 15,
            activity_timeout: 120,
            link: true,
            tls: None,
            history: Retention::default(),
            limits: Limits::default(),
            webhooks: tabwire_webhooks::Config::default(),
            apps: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub cert: PathBuf,
    pub key: PathBuf,
}

/// How much history is kept. The first bound that is reached applies.
#[derive(Clone, Copy, Debug, Deserialize)]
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

/// `id`, `key` and `secret` default to empty only so that the environment can supply them.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AppConfig {
    #[serde(deserialize_with = "text_or_number")]
    pub id: String,
    #[serde(deserialize_with = "text_or_number")]
    pub key: String,
    pub secret: Secret,
    pub api_token: Option<Secret>,
    pub client_events: bool,
    pub subscription_count: bool,
    pub watchlists: bool,
    pub allowed_origins: Option<Vec<crate::auth::AllowedOrigin>>,
    pub auth_endpoint: Option<Url>,
    pub upstream: Option<Upstream>,
}

/// The Pusher service that a relay follows. It must know the app by the same id, key and secret.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Upstream {
    pub url: Url,
    pub api_url: Option<Url>,
    /// The `Origin` header, for a service that keeps a list of them.
    pub origin: Option<String>,
}
