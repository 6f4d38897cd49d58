//! Web Push for one app. It lasts for as long as the app's `push` table stays the same.

use std::sync::Arc;

use tabwire_common::refusal::{Cause, Refusal};

use super::{
    audience::Audience,
    content::Content,
    keyring::Keyring,
    publisher::Publisher,
    registry::Registry,
    token::{self, User},
};
use crate::{
    account::{Account, PushConfig},
    live::Live,
    metrics::AppMetrics,
    queue::Queues,
};

pub struct Push {
    pub devices: Registry,
    pub(super) config: PushConfig,
    pub(super) keyring: Keyring,
    pub(super) publisher: Publisher,
    account: Live<Account>,
}

impl Push {
    pub(super) fn new(
        queues: Arc<Queues>,
        account: Live<Account>,
        config: PushConfig,
        metrics: Arc<AppMetrics>,
    ) -> Self {
        Self {
            devices: Registry::new(queues.clone(), config.clone()),
            keyring: Keyring::new(queues.clone(), config.clone()),
            publisher: Publisher { queues, metrics },
            config,
            account,
        }
    }

    /// What a browser subscribes with, in base64url.
    pub async fn public_key(&self) -> Result<String, Refusal> {
        Ok(self.keyring.agreed().await?.public_key.clone())
    }

    /// The message survives a crash from the moment this returns.
    pub async fn publish(&self, content: &Content, audiences: &[Audience]) -> Result<(), Refusal> {
        self.publisher.publish(content, audiences).await
    }

    /// Beams' secret key is the app's secret.
    pub fn check_secret_key(&self, offered: Option<&str>) -> Result<(), Refusal> {
        if offered.is_some_and(|offered| self.account.load().secrets().any(|secret| secret.matches(offered))) {
            return Ok(());
        }
        Err(Cause::Unauthorized.because("the bearer token must be the app's secret"))
    }

    pub fn verify_user_token(&self, token: &str) -> Result<User, Refusal> {
        token::verify(token, &self.account.load())
    }
}
