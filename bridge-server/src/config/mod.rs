//! The bridge's part of a node's configuration. `docs/configuration.md` describes each key.

mod app;
mod check;
mod history;
mod limits;

use std::path::PathBuf;

pub use app::{AllowedOrigin, AppConfig, Upstream};
pub use history::Retention;
pub use limits::Limits;

use crate::secret::Secret;

#[derive(Clone, Debug)]
pub struct Config {
    pub data_dir: PathBuf,
    pub redis_url: Option<Secret>,
    pub redis: tabwire_redis::Config,
    /// Whether operators can add apps while the bridge runs.
    pub has_admin_api: bool,
    pub heartbeat_seconds: u64,
    pub activity_timeout: u64,
    pub link: bool,
    pub history: Retention,
    pub limits: Limits,
    pub webhooks: tabwire_outbox::Config,
    pub apps: Vec<AppConfig>,
}
