//! One app on one node: its log, hub and shards, and the waiting that they cannot do, for auth endpoints and other
//! nodes. An app has its own of each, so none can see another's events. [`App`] only starts, holds and stops the parts.
//!
//! | Part | Job |
//! |---|---|
//! | [`Opener`] | Opens a connection |
//! | `Admission` | Waits for what a subscriber needs before it can join |
//! | [`Commands`] | Carries out what a client asks of its open stream |
//! | `Links` | Attaches streams to a link |
//! | [`Posts`] | Brings a POST to the node that holds its stream or link |
//! | [`Peers`] | Asks and answers the other nodes |
//! | [`Revoker`] | Takes access back |

mod admission;
mod commands;
mod links;
mod lookup;
mod opener;
mod peers;
mod posts;
mod revoker;
mod settings;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use admission::Admission;
use arc_swap::ArcSwap;
pub use commands::{Client, Commands};
use links::Links;
use lookup::Finder;
pub use lookup::Lookup;
pub use opener::Opener;
use parking_lot::Mutex;
pub use peers::Peers;
pub use posts::{Action, Post, Posts};
pub use revoker::Revoker;
use serde_json::{Value, json};
use settings::CurrentSettings;
pub use settings::Settings;
use tabwire_outbox::{AppWebhooks, Webhooks};
use tokio::{runtime, sync::mpsc, task::JoinSet};

use crate::{
    config::{AppConfig, Config},
    connection::SharedBudgets,
    diagnosis::{AppRefusals, Refusals},
    hub::{History, Hub, Observation},
    log::{Log, Options, Storage},
    metrics::{AppMetrics, Metrics},
    model::{Event, NodeId},
    publisher::Publisher,
    refusal::Result,
    relay::Relay,
    shard::{Capacity, Context, Shards},
    transport::Transport,
};

/// Every event wakes every shard of its app, so more of them would cost more than they give.
const MAX_SHARDS: usize = 8;
/// Calls from other nodes that may wait to be taken up.
const WAITING_CALLS: usize = 256;

/// What the apps of one process share.
pub struct Services {
    pub node: NodeId,
    pub storage: Storage,
    pub webhooks: Webhooks,
    pub metrics: Metrics,
    pub refusals: Refusals,
    pub capacity: Capacity,
}

pub struct App {
    pub hub: Arc<Hub>,
    pub log: Arc<dyn Log>,
    pub shards: Arc<Shards>,
    pub publisher: Publisher,
    pub webhooks: AppWebhooks,
    pub relay: Option<Arc<Relay>>,
    pub refusals: AppRefusals,
    pub opener: Opener,
    pub commands: Arc<Commands>,
    pub posts: Arc<Posts>,
    pub peers: Arc<Peers>,
    pub revoker: Arc<Revoker>,
    metrics: AppMetrics,
    settings: CurrentSettings,
    /// None of them holds the app, and they end with it.
    tasks: Mutex<JoinSet<()>>,
}

impl App {
    pub async fn start(app: AppConfig, config: &Config, services: &Services) -> anyhow::Result<Arc<Self>> {
        let settings = Settings::new(app, config)?;
        let app = &settings.config;
        let metrics = services.metrics.of_app(&app.id);
        let webhooks = services.webhooks.open(app.account()).await?;

        let cores = runtime::Handle::current().metrics().num_workers();
        let hub = Hub::new(services.node, settings.rules, cores.min(MAX_SHARDS));
        report_notices(&hub, webhooks.clone());
        let (calls, incoming_calls) = mpsc::channel(WAITING_CALLS);
        let options = Options {
            app_id: &app.id,
            node: services.node,
            retention: config.history,
            follower: hub.clone(),
            calls,
            wants_leader: app.upstream.is_some(),
        };
        let log = services.storage.open(options).await?;
        send_claims(&hub, &log);

        let publisher = Publisher::start(log.clone(), hub.clone(), webhooks.clone(), metrics.clone());
        let mut tasks = JoinSet::new();
        let relay = app.upstream.as_ref().map(|_| Relay::start(app, config, &hub, &publisher, &mut tasks));
        let relay = match relay.transpose() {
            Ok(relay) => relay.map(Arc::new),
            Err(error) => {
                log.close().await;
                return Err(error);
            }
        };

        let context = Context {
            node: services.node,
            hub: hub.clone(),
            capacity: services.capacity.clone(),
            metrics: metrics.clone(),
        };
        let shards = Shards::new(&context, settings.rules);
        let history = History::new(hub.clone(), log.clone());
        let budgets = Arc::<SharedBudgets>::default();
        shards.start(&history, &log, &mut tasks);
        tasks.spawn(keep_time(hub.clone(), history, shards.clone(), budgets.clone()));

        let refusals = services.refusals.of_app(&app.id);
        let settings = Arc::new(ArcSwap::from_pointee(settings));
        let admission = Arc::new(Admission {
            settings: settings.clone(),
            hub: hub.clone(),
            log: log.clone(),
            relay: relay.clone(),
            metrics: metrics.clone(),
        });
        let commands = Arc::new(Commands {
            settings: settings.clone(),
            admission: admission.clone(),
            hub: hub.clone(),
            log: log.clone(),
            refusals: refusals.clone(),
        });
        let posts = Arc::new(Posts {
            node: services.node,
            settings: settings.clone(),
            log: log.clone(),
            shards: shards.clone(),
            commands: commands.clone(),
            links: Links { settings: settings.clone(), admission: admission.clone(), refusals: refusals.clone() },
            refusals: refusals.clone(),
        });
        let finder = Finder { node: services.node, shards: shards.clone(), refusals: refusals.clone() };
        let peers = Arc::new(Peers { log: log.clone(), posts: posts.clone(), finder, metrics: metrics.clone() });
        tasks.spawn(peers.clone().answer_all(incoming_calls));
        let revoker = Revoker::new(hub.clone(), log.clone());
        tasks.spawn(revoker.clone().repeat_lost());
        let opener = Opener {
            admission,
            hub: hub.clone(),
            log: log.clone(),
            shards: shards.clone(),
            budgets,
            refusals: refusals.clone(),
        };
        Ok(Arc::new(Self {
            hub,
            log,
            shards,
            publisher,
            webhooks,
            relay,
            refusals,
            opener,
            commands,
            posts,
            peers,
            revoker,
            metrics,
            settings,
            tasks: tasks.into(),
        }))
    }

    /// Puts new settings in force, with every stream left open. The app's id, key and upstream must be the same.
    pub fn reconfigure(&self, app: AppConfig, config: &Config) -> anyhow::Result<()> {
        let settings = Settings::new(app, config)?;
        self.hub.set_rules(settings.rules);
        self.shards.set_rules(settings.rules);
        if let Some(relay) = &self.relay {
            relay.set_signer(settings.signer.clone());
        }
        self.webhooks.reconfigure(settings.config.account());
        self.settings.store(settings.into());
        Ok(())
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.load_full()
    }

    pub async fn publish(&self, events: Vec<Event>) -> Result<()> {
        self.publisher.publish(events.into_iter().map(Into::into).collect()).await.map(drop)
    }

    pub fn ready(&self) -> Result<()> {
        self.log.ready()?;
        self.webhooks.ready()?;
        self.relay.as_deref().map_or(Ok(()), Relay::ready)
    }

    /// The streams and WebSockets that are open on this node.
    pub fn stream_count(&self) -> i64 {
        self.metrics.streams.get()
    }

    pub fn stats(&self) -> Value {
        let count = |transport: Transport| (transport.name(), self.metrics.connections(transport.name()).get());
        json!({
            "key": self.settings().config.key,
            "connections": Transport::ALL.into_iter().map(count).collect::<Value>(),
            "streams": self.stream_count(),
            "channels": self.hub.census().occupied_count(),
            "events": self.hub.head().unwrap_or_default().seq,
            "refusals": self.refusals.counts(),
            "warnings": Vec::from_iter(self.ready().err().map(|refusal| refusal.message)),
        })
    }

    /// Ends every connection, and admits no more. Publishes are still taken.
    pub fn send_clients_away(&self) {
        self.shards.send_away();
    }

    /// Sends clients away, finishes the publishes that are under way, closes the log and the outbox, and ends
    /// every task.
    pub async fn stop(&self) {
        self.send_clients_away();
        self.publisher.stop().await;
        tokio::join!(self.log.close(), self.webhooks.close());
        self.shards.emptied().await;
        self.tasks.lock().abort_all();
    }
}

/// The log holds the hub, so the hub must not hold the log.
fn send_claims(hub: &Hub, log: &Arc<dyn Log>) {
    let log = Arc::downgrade(log);
    hub.connect(move |claim| {
        if let Some(log) = log.upgrade() {
            log.claim(claim);
        }
    });
}

fn report_notices(hub: &Hub, webhooks: AppWebhooks) {
    hub.observe(move |observation| {
        if let Observation::Notice(notice) = observation {
            webhooks.observe(notice.clone());
        }
    });
}

async fn keep_time(hub: Arc<Hub>, history: Arc<History>, shards: Arc<Shards>, budgets: Arc<SharedBudgets>) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        hub.tick();
        history.tick();
        shards.tick();
        budgets.tick(Instant::now());
    }
}
