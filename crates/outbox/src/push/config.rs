//! An app's `push` table.

use serde::Deserialize;
use tabwire_common::secret::Secret;
use url::Url;

use super::vapid::Vapid;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// How a push service's operator can reach the app's: a `mailto:` or `https:` URL.
    pub subject: String,
    /// A key that browsers have already subscribed with. Without it, one is generated and stored.
    pub vapid_private_key: Option<Secret>,
    /// Devices that belong to a user.
    pub max_user_devices: u32,
    /// Devices that belong to no user. Anyone can register these, so they have limits of their own.
    pub max_anonymous_devices: u32,
    /// Per node.
    pub anonymous_registrations_per_second: u32,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            subject: String::new(),
            vapid_private_key: None,
            max_user_devices: 1_000_000,
            max_anonymous_devices: 100_000,
            anonymous_registrations_per_second: 1000,
        }
    }
}

impl Config {
    /// Names the first key that is wrong.
    pub fn validate(&self) -> Result<(), String> {
        let is_contact = |url: Url| url.scheme() == "https" || (url.scheme() == "mailto" && url.path().contains('@'));
        if !Url::parse(&self.subject).is_ok_and(is_contact) {
            return Err("push.subject must be a mailto: address or an https: URL, where push services reach you".into());
        }
        if self.vapid_private_key.as_ref().is_some_and(|key| Vapid::new(key.expose(), &self.subject).is_err()) {
            return Err("push.vapid_private_key must be a P-256 private key: 32 bytes in base64url".into());
        }
        Ok(())
    }
}
