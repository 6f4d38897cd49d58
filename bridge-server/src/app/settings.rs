//! What a reload can change about a running app. A request reads one version of it throughout.

use std::sync::Arc;

use anyhow::anyhow;
use arc_swap::ArcSwap;
use tokio::sync::Semaphore;

use crate::{
    auth::{AuthEndpoint, Signer},
    config::{AppConfig, Config, Limits},
    hub::Rules,
    model::Sealer,
};

/// The settings that are in force, which the parts of an app share.
pub type CurrentSettings = Arc<ArcSwap<Settings>>;

pub struct Settings {
    pub config: AppConfig,
    pub limits: Limits,
    pub signer: Signer,
    pub rules: Rules,
    pub(super) auth_endpoint: Option<AuthEndpoint>,
    /// A permit for each request that the auth endpoint may have under way.
    pub(super) auth_requests: Semaphore,
}

impl Settings {
    pub(super) fn new(app: AppConfig, config: &Config) -> anyhow::Result<Self> {
        let limits = config.limits_of(&app).map_err(|problem| anyhow!(problem))?;
        let rules = Rules {
            limits,
            retention: config.history,
            heartbeat_seconds: config.heartbeat_seconds,
            activity_timeout: config.activity_timeout,
            subscription_count: app.subscription_count,
            watchlists: app.watchlists,
            sealer: Sealer::new(&app.secret, app.previous_secret.as_ref()),
        };
        Ok(Self {
            signer: Signer::of(&app),
            auth_endpoint: app.auth_endpoint.clone().map(AuthEndpoint::new).transpose()?,
            auth_requests: Semaphore::new(limits.auth_requests),
            config: app,
            limits,
            rules,
        })
    }
}
