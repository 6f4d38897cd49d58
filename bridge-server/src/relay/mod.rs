//! Relay mode: the app's events come from another Pusher service, and its publishes go there.
//!
//! Viewers are authorised here, as without a relay. The leading node's `owner` reads the census to learn what they
//! want, holds the upstream sockets, and puts what those receive in the history.

mod api;
mod client;
mod demand;
mod feed;
mod frames;
mod inbox;
mod owner;
mod recent;
mod socket;
mod waiters;

use std::{sync::Arc, time::Duration};

pub use api::UpstreamApi;
use arc_swap::ArcSwap;
use axum::response::Response;
use inbox::Inbox;
use owner::Owner;
use socket::Dialer;
use tokio::{sync::watch, task::JoinSet};
use waiters::Waiters;

use crate::{
    auth::{Grant, Signer},
    config::{AppConfig, Config},
    hub::{Hub, Observation, Reservation},
    log::{Append, Log},
    model::{Key, Signal, Stored},
    publisher::Publisher,
    refusal::{Cause, Result},
};

/// How long a subscriber waits for the upstream. Then it is let in, and told of a gap when the upstream answers.
const PATIENCE: Duration = Duration::from_secs(3);

/// The app's signer as it is now. A rotation of the secret replaces it.
type CurrentSigner = Arc<ArcSwap<Signer>>;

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
    signer: CurrentSigner,
    waiters: Arc<Waiters>,
}

impl Relay {
    /// The upstream's sockets close when `tasks` end.
    pub fn start(
        app: &AppConfig,
        config: &Config,
        hub: &Arc<Hub>,
        publisher: &Publisher,
        tasks: &mut JoinSet<()>,
    ) -> anyhow::Result<Self> {
        let upstream = app.upstream.as_ref().expect("only an app with an upstream has a relay");
        let signer = Arc::new(ArcSwap::from_pointee(Signer::of(app)));
        let api = upstream.api_url.as_ref().map(|url| UpstreamApi::new(url, &app.id, signer.clone())).transpose()?;
        let inbox = Arc::<Inbox>::default();
        let waiters = Arc::<Waiters>::default();
        follow(hub, inbox.clone(), waiters.clone());
        let (report_health, health) = watch::channel(Health::Connecting);
        let dialer = Dialer::new(upstream, app, signer.clone());
        tasks.spawn(Owner::new(dialer, config, hub.clone(), publisher.clone(), report_health).run(inbox));
        Ok(Self { api, hub: hub.clone(), log: publisher.log.clone(), health, signer, waiters })
    }

    /// Subscriptions that the upstream has confirmed stay as they are.
    pub fn set_signer(&self, signer: Signer) {
        self.signer.store(signer.into());
    }

    pub fn ready(&self) -> Result<()> {
        match &*self.health.borrow() {
            Health::Well => Ok(()),
            Health::Connecting => Err(Cause::Unavailable.because("the upstream has not answered yet")),
            Health::Failing(fault) => Err(Cause::Unavailable.because(format!("the upstream is failing: {fault}"))),
        }
    }

    /// Returns when the upstream is sending these channels, so that a new subscriber does not begin with a gap. The
    /// reservation keeps the relay on them until the subscriber is in the census itself.
    pub async fn listen(&self, grants: &[Grant], reservation: &mut Reservation) {
        for Grant { channel, member } in grants {
            let key = Key::Wanted(channel.clone(), member.as_ref().map(|member| member.id.clone()));
            reservation.hold(key, member.as_ref().and_then(|member| member.info.clone()));
        }
        let relayed = async {
            for Grant { channel, .. } in grants {
                let key = Key::Relayed(channel.clone());
                self.waiters.wait(channel, || self.hub.census().count(&key) > 0).await;
            }
        };
        let mut health = self.health.clone();
        tokio::select! {
            biased;
            () = relayed => {}
            _ = health.wait_for(|health| matches!(health, Health::Failing(_))) => {}
            () = tokio::time::sleep(PATIENCE) => {}
        }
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

/// Passes on what the relay needs of the hub's log, beginning with the census as it is.
fn follow(hub: &Hub, inbox: Arc<Inbox>, waiters: Arc<Waiters>) {
    let backlog = inbox.clone();
    hub.observe(move |observation| match observation {
        Observation::Signal(signal @ (Signal::ClientEvent(_) | Signal::Passing(_))) => inbox.add_signal(signal),
        Observation::Change(change) if change.before == 0 || change.after == 0 => match &change.key {
            Key::Relayed(channel) => waiters.wake(channel),
            key => inbox.add_key(key),
        },
        _ => {}
    });
    hub.census().keys().for_each(|key| backlog.add_key(key));
}
