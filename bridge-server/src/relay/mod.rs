//! Relay mode: the app's events come from another Pusher service, and its publishes go there.
//!
//! Viewers are authorised here, as without a relay. The leading node's `owner` reads the census to learn what they
//! want, holds the upstream sockets, and puts what those receive in the history.

mod api;
mod client;
mod demand;
mod feed;
mod frames;
mod owner;
mod recent;
mod socket;

use std::{sync::Arc, time::Duration};

pub use api::UpstreamApi;
use axum::response::Response;
use tokio::sync::{Notify, broadcast, watch};

use crate::{
    auth::{Grant, Signer},
    config::{AppConfig, Config},
    hub::Hub,
    hub::Observation,
    log::{Append, Log},
    model::Stored,
    model::{Claim, Key, NodeId, Signal},
    publisher::Publisher,
    refusal::{Cause, Result},
};

/// How long a subscriber waits for the upstream. Then it is let in, and told of a gap when the upstream answers.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Health {
    Connecting,
    Well,
    Failing(String),
}

pub struct Relay {
    pub api: Option<UpstreamApi>,
    hub: Arc<Hub>,
    log: Arc<dyn Log>,
    health: watch::Receiver<Health>,
    relayed: Arc<Notify>,
}

/// Keeps the relay on some channels until their subscriber is in the census itself.
pub struct Interest {
    hub: Arc<Hub>,
    keys: Vec<Key>,
}

impl Relay {
    pub fn start(app: &AppConfig, config: &Config, hub: &Arc<Hub>, publisher: &Publisher) -> anyhow::Result<Self> {
        let upstream = app.upstream.as_ref().expect("only an app with an upstream has a relay");
        let signer = Signer::new(&app.key, &app.secret);
        let api = upstream.api_url.as_ref().map(|url| UpstreamApi::new(url, &app.id, signer.clone())).transpose()?;
        let (report_health, health) = watch::channel(Health::Connecting);
        let dialer = socket::Dialer::new(upstream, app, signer);
        let (applied, signals) = broadcast::channel(4096);
        let relayed = Arc::new(Notify::new());
        let changed = relayed.clone();
        hub.observe(move |observation| match observation {
            Observation::Signal(signal) => drop(applied.send(signal.clone())),
            Observation::Change(change) if matches!(change.key, Key::Relayed(_)) => changed.notify_waiters(),
            Observation::Change(change) => {
                let claim = Claim { node: NodeId(0), key: change.key.clone(), count: change.after, info: None };
                applied.send(Signal::Claim(claim)).ok();
            }
            Observation::Notice(_) => {}
        });
        tokio::spawn(owner::Owner::new(dialer, config, hub.clone(), publisher.clone(), report_health).run(signals));
        Ok(Self { api, hub: hub.clone(), log: publisher.log.clone(), health, relayed })
    }

    pub fn ready(&self) -> Result<()> {
        match &*self.health.borrow() {
            Health::Well => Ok(()),
            Health::Connecting => Err(Cause::Unavailable.because("the upstream has not answered yet")),
            Health::Failing(fault) => Err(Cause::Unavailable.because(format!("the upstream is failing: {fault}"))),
        }
    }

    /// Returns when the upstream is sending these channels, so that a new subscriber does not begin with a gap.
    pub async fn listen(&self, grants: &[Grant]) -> Interest {
        let mut interest = Interest { hub: self.hub.clone(), keys: Vec::new() };
        for Grant { channel, member } in grants {
            let key = Key::Wanted(channel.clone(), member.as_ref().map(|member| member.id.clone()));
            self.hub.hold(key.clone(), member.as_ref().and_then(|member| member.info.clone()));
            interest.keys.push(key);
        }
        let relayed = async {
            while !matches!(*self.health.borrow(), Health::Failing(_)) {
                let changed = self.relayed.notified();
                let is_relayed = |grant: &Grant| self.hub.census().count(&Key::Relayed(grant.channel.clone())) > 0;
                if grants.iter().all(is_relayed) {
                    break;
                }
                changed.await;
            }
        };
        tokio::time::timeout(PATIENCE, relayed).await.ok();
        interest
    }

    /// Passes a publish on. Its events enter the history when they come back.
    pub async fn publish(&self, route: &str, events: &[Append], body: String) -> Result<Response> {
        let no_api = || Cause::Forbidden.because("this app is a relay; set upstream.api_url to pass publishes on");
        let api = self.api.as_ref().ok_or_else(no_api)?;
        for item in events {
            if let Stored::Event(event) = &item.stored
                && event.except.is_some()
            {
                self.log.signal(Signal::Passing(event.clone())).await?;
            }
        }
        api.post(route, body).await
    }
}

impl Drop for Interest {
    fn drop(&mut self) {
        self.keys.drain(..).for_each(|key| self.hub.release(key));
    }
}
