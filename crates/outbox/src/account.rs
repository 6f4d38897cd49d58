//! What the outbox needs to know of an app's settings.

use serde::Deserialize;
use tabwire_common::secret::Secret;

use crate::http::vapid::{self, Vapid};

#[derive(Clone, Debug, PartialEq)]
pub struct Account {
    pub id: String,
    pub key: String,
    /// Signs `pusher` webhooks, and verifies Beams' secret key and user tokens.
    pub secret: Secret,
    /// Only verifies.
    pub previous_secret: Option<Secret>,
    pub push: Option<PushConfig>,
}

impl Account {
    pub(crate) fn secrets(&self) -> impl Iterator<Item = &Secret> {
        [&self.secret].into_iter().chain(&self.previous_secret)
    }
}

/// An app's `push` table.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PushConfig {
    /// How a push service's operator can reach the app's: a `mailto:` or `https:` URL.
    pub subject: String,
    /// A key that browsers have already subscribed with. Without it, one is generated and stored.
    pub vapid_private_key: Option<Secret>,
    /// Devices that belong to a user.
    pub max_user_devices: u32,
    /// Their size, with their interests. The default depends on where they are kept.
    pub max_user_bytes: Option<u64>,
    /// Devices that belong to no user. Anyone can register these, so they have limits of their own.
    pub max_anonymous_devices: u32,
    pub max_anonymous_bytes: Option<u64>,
    /// Per node.
    pub anonymous_registrations_per_second: u32,
}

impl Default for PushConfig {
    fn default() -> Self {
        Self {
            subject: String::new(),
            vapid_private_key: None,
            max_user_devices: 1_000_000,
            max_user_bytes: None,
            max_anonymous_devices: 100_000,
            max_anonymous_bytes: None,
            anonymous_registrations_per_second: 1000,
        }
    }
}

impl PushConfig {
    /// Names the first key that is wrong.
    pub fn validate(&self) -> Result<(), String> {
        vapid::check_subject(&self.subject).map_err(|problem| format!("push.subject must be {problem}"))?;
        if self.vapid_private_key.as_ref().is_some_and(|key| Vapid::new(key, &self.subject).is_err()) {
            return Err("push.vapid_private_key must be a P-256 private key: 32 bytes in base64url".into());
        }
        Ok(())
    }
}
