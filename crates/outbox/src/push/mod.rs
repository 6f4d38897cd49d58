//! Web Push (RFC 8030): messages that reach a browser while no page of the site is open.
//!
//! A browser gets a [`Subscription`] from its vendor's push service, and `registry` stores that as a device. `fan_out`
//! turns a publish into one job for each device of its audiences. `delivery` encrypts a job's message and sends it to
//! the push service. The jobs wait in the outbox, and the same couriers carry them as carry webhooks.

mod audience;
mod config;
mod content;
mod delivery;
mod encryption;
mod fan_out;
mod job;
mod rates;
mod registry;
mod service;
mod subscription;
mod token;
mod vapid;

use std::sync::Arc;

use parking_lot::Mutex;
use tabwire_common::refusal::{Cause, Refusal};
use tokio::sync::OnceCell;

pub use self::{
    audience::Audience,
    config::Config,
    content::{Content, Notification, Web},
    registry::{Interests, Registration},
    subscription::Subscription,
    token::User,
};
pub(crate) use self::{delivery::MAX_IN_FLIGHT, service::Service};
use self::{rates::Rates, vapid::Vapid};
use crate::{account::Account, app::App, error::Result};

/// What lasts for as long as an app's `push` table stays the same.
pub(crate) struct State {
    config: Config,
    vapid: OnceCell<Vapid>,
    rates: Mutex<Rates>,
}

impl State {
    pub fn of(account: &Account) -> Option<Arc<Self>> {
        let config = account.push.clone()?;
        Some(Arc::new(Self { config, vapid: OnceCell::new(), rates: Mutex::default() }))
    }
}

/// Web Push for one app.
#[derive(Clone)]
pub struct Push {
    app: Arc<App>,
    state: Arc<State>,
}

impl Push {
    pub(crate) fn of(app: Arc<App>) -> Result<Self, Refusal> {
        let off = || Cause::NotFound.because("Web Push is off for this app; set push = { subject = \"mailto:…\" }");
        Ok(Self { state: app.push().ok_or_else(off)?, app })
    }

    pub(crate) fn config(&self) -> &Config {
        &self.state.config
    }

    /// What a browser subscribes with, in base64url.
    pub async fn public_key(&self) -> Result<&str, Refusal> {
        Ok(&self.vapid().await?.public_key)
    }

    async fn vapid(&self) -> Result<&Vapid> {
        let load = async || {
            let key = match &self.config().vapid_private_key {
                Some(imported) => imported.expose().to_owned(),
                None => self.app.outbox.vapid_key(&vapid::generate_key()).await?,
            };
            Vapid::new(&key, &self.config().subject)
        };
        self.state.vapid.get_or_try_init(load).await
    }
}
