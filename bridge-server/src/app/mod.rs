//! One app on one node. It does the waiting that the hub cannot: for auth endpoints, storage and slow readers.
//! Apps share no state, so none can see another's events.

mod catch_up;
mod links;
mod posts;
mod sessions;

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use parking_lot::Mutex;
pub use posts::{Action, Post};
use serde_json::{Value, json};
pub use sessions::StreamRequest;
use slab::Slab;
use tabwire_webhooks::{AppWebhooks, Webhooks};
use tokio::sync::{broadcast, mpsc};

use crate::{
    auth::{AuthEndpoint, Signer},
    config::{AppConfig, Config, Limits},
    event::Event,
    hub::{Hub, Rules},
    ids::NodeId,
    log::{Log, Options, Storage},
    metrics::Metrics,
    publisher::Publisher,
    refusal::{Cause, Result},
    relay::Relay,
    shared_hub::SharedHub,
    transport::{Link, Outside, Pool, Transport, Wire},
};

/// What the apps of one process share.
pub struct Node {
    pub id: NodeId,
    pub config: Config,
    pub storage: Storage,
    pub webhooks: Webhooks,
    pub outside: Arc<Outside>,
    pub metrics: Metrics,
}

pub struct App {
    pub config: AppConfig,
    pub limits: Limits,
    pub signer: Signer,
    pub hub: Arc<SharedHub>,
    pub log: Arc<dyn Log>,
    pub webhooks: AppWebhooks,
    pub relay: Option<Relay>,
    node: NodeId,
    auth_endpoint: Option<AuthEndpoint>,
    pools: [Arc<Pool>; 3],
    links: Mutex<Slab<Arc<Link>>>,
    pub publisher: Publisher,
}

impl App {
    pub async fn start(config: AppConfig, node: &Node) -> anyhow::Result<Arc<Self>> {
        let Config { limits, history: retention, activity_timeout, heartbeat_seconds, .. } = node.config;
        let AppConfig { client_events, subscription_count, watchlists, .. } = config;
        let rules = Rules { limits, activity_timeout, client_events, subscription_count, watchlists };
        let webhooks = node.webhooks.app(&config.id).context("webhooks know every app")?;
        let applied = config.upstream.as_ref().map(|_| broadcast::Sender::new(4096));
        let hub = Hub::new(node.id, rules);
        let (streams, traffic) = (node.metrics.streams.clone(), node.outside.traffic.clone());
        let hub = Arc::new(SharedHub::new(hub, webhooks.clone(), streams, traffic, applied.clone()));
        let (calls, incoming_calls) = mpsc::channel(256);
        let wants_leader = config.upstream.is_some();
        let options =
            Options { app_id: &config.id, node: node.id, retention, follower: hub.clone(), calls, wants_leader };
        let log = node.storage.open(options).await?;
        hub.connect(log.clone());
        let publisher = Publisher::start(log.clone(), hub.clone(), webhooks.clone(), node.metrics.of_app(&config.id));
        let relay = applied.map(|applied| Relay::start(&config, &node.config, &hub, &publisher, applied.subscribe()));
        let app = Arc::new(Self {
            signer: Signer::new(&config.key, &config.secret),
            auth_endpoint: config.auth_endpoint.clone().map(AuthEndpoint::new).transpose()?,
            relay: relay.transpose()?,
            pools: Transport::ALL.map(|transport| Pool::new(&node.outside, transport)),
            links: Mutex::default(),
            publisher,
            node: node.id,
            config,
            limits,
            hub,
            log,
            webhooks,
        });
        tokio::spawn(app.clone().keep_time(heartbeat_seconds));
        tokio::spawn(app.clone().answer_calls(incoming_calls));
        Ok(app)
    }

    /// A publisher that hangs up must not leave events that subscribers got and webhooks did not.
    pub async fn publish(&self, events: Vec<Event>) -> Result<()> {
        self.publisher.publish(events.into_iter().map(Into::into).collect()).await.map(drop)
    }

    pub fn wire(&self, transport: Transport) -> Result<Arc<Wire>> {
        self.pools[transport as usize].open()
    }

    pub fn ready(&self) -> Result<()> {
        self.log.ready()?;
        self.relay.as_ref().map_or(Ok(()), Relay::ready)
    }

    pub fn stats(&self) -> Value {
        let connections: Value = Transport::ALL.iter().map(|t| (t.name(), self.pools[*t as usize].count())).collect();
        self.hub.with(|hub| {
            json!({
                "key": self.config.key,
                "connections": connections,
                "streams": hub.session_count(),
                "channels": hub.census().occupied().count(),
                "events": hub.head().unwrap_or_default().seq,
            })
        })
    }

    pub fn send_clients_away(&self) {
        self.hub.with(Hub::shut_down);
        self.links.lock().iter().for_each(|(_, link)| link.wire().end());
    }

    async fn keep_time(self: Arc<Self>, heartbeat_seconds: u64) {
        for second in 1u64.. {
            tokio::time::sleep(Duration::from_secs(1)).await;
            self.hub.with(Hub::tick);
            if second.is_multiple_of(heartbeat_seconds) {
                self.hub.with(|hub| hub.heartbeat());
                self.links.lock().iter().for_each(|(_, link)| link.heartbeat());
            }
        }
    }
}

/// Runs work to its end even if the request that started it is dropped.
async fn uninterrupted<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    tokio::spawn(work).await.unwrap_or_else(|_| Err(Cause::Unavailable.because("the request was interrupted")))
}
