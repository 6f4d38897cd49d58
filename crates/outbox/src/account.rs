//! What the outbox needs to know of an app's settings.

use tabwire_common::secret::Secret;

use crate::push;

#[derive(Clone, Debug, PartialEq)]
pub struct Account {
    pub id: String,
    pub key: String,
    /// Signs `pusher` webhooks, and verifies Beams' secret key and user tokens.
    pub secret: Secret,
    /// Only verifies.
    pub previous_secret: Option<Secret>,
    pub push: Option<push::Config>,
}

impl Account {
    pub(crate) fn secrets(&self) -> impl Iterator<Item = &Secret> {
        [&self.secret].into_iter().chain(&self.previous_secret)
    }
}
