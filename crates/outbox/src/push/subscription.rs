//! What a browser's `pushManager.subscribe()` gives: where to send, and the keys to encrypt with.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tabwire_common::{json, refusal::Result};
use url::Url;

use super::{encryption::Recipient, service::Service};
use crate::{
    error::invalid,
    http::{target, vapid::BASE64URL},
};

/// It has no `Debug`, because it lets its holder reach the device.
#[derive(Clone, Serialize, Deserialize)]
pub struct Subscription {
    pub(crate) endpoint: Url,
    keys: Keys,
}

#[derive(Clone, Serialize, Deserialize)]
struct Keys {
    p256dh: String,
    auth: String,
}

impl Subscription {
    /// Reads what Beams calls a device's token: the subscription's JSON, in base64.
    pub fn from_token(token: &str) -> Result<Self> {
        let text =
            STANDARD.decode(token).map_err(|_| invalid("token must be a push subscription's JSON, in base64"))?;
        json::parse("the subscription", text)
    }

    /// No name is looked up here, since anyone can ask. The addresses are checked on each connection.
    pub(super) fn check(&self, allow_private: bool) -> Result<()> {
        let refuse = |problem| invalid(format!("the subscription's endpoint is refused: {problem}"));
        target::parse(self.endpoint.as_str()).map_err(refuse)?;
        if !allow_private {
            target::check(&self.endpoint).map_err(refuse)?;
        }
        let bad_keys = || invalid("keys.p256dh must be a P-256 public key and keys.auth 16 bytes, both in base64url");
        self.recipient().map(drop).ok_or_else(bad_keys)
    }

    pub(super) fn recipient(&self) -> Option<Recipient> {
        Recipient::new(&BASE64URL.decode(&self.keys.p256dh).ok()?, &BASE64URL.decode(&self.keys.auth).ok()?)
    }

    /// A subscription that is registered twice is one device. The id proves who holds the device, and nobody can work
    /// it out without the browser's `auth` secret.
    pub(super) fn device_id(&self) -> String {
        let digest = Sha256::digest(format!("{} {} {}", self.endpoint, self.keys.p256dh, self.keys.auth));
        format!("{}{}", Service::of_endpoint(&self.endpoint).id_prefix(), hex::encode(&digest[..16]))
    }
}
