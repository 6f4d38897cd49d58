//! Keeps a session with each primary, and replaces it when the primary fails or is deposed.

use std::{collections::HashMap, ops::RangeInclusive, sync::Arc, time::Duration};

use redis::{Client, RedisError, RedisResult, cluster_routing::Slot};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    CHECK_PERIOD, Config, Session,
    discovery::{Discovery, Layout, Shard},
    fence::Fence,
    monitor::Monitor,
    unusable,
};

/// A primary's `host:port`.
type Address = Arc<str>;

/// Which session serves which hash slot.
#[derive(Default)]
pub struct Primaries {
    addresses: HashMap<Slot, Address>,
    sessions: HashMap<Address, RedisResult<Session>>,
    /// Why a slot has no primary.
    fault: Option<RedisError>,
}

impl Primaries {
    /// None until the first attempt to connect has ended.
    pub fn session(&self, slot: Slot) -> Option<RedisResult<Session>> {
        match self.addresses.get(&slot) {
            Some(address) => self.sessions.get(address).cloned(),
            None => self.fault.clone().map(Err),
        }
    }
}

pub struct Supervisor {
    discovery: Discovery,
    config: Arc<Config>,
    primaries: watch::Sender<Primaries>,
    layout: Vec<(RangeInclusive<u16>, Address)>,
    monitors: HashMap<Address, Monitored>,
}

struct Monitored {
    task: AbortOnDropHandle<()>,
    fence: Fence,
}

impl Supervisor {
    pub fn new(discovery: Discovery, config: Config) -> (Self, watch::Receiver<Primaries>) {
        let (primaries, receiver) = watch::channel(Primaries::default());
        (Self { discovery, config: config.into(), primaries, layout: Vec::new(), monitors: HashMap::new() }, receiver)
    }

    pub async fn run(mut self) {
        let mut reported = None;
        loop {
            match self.discovery.layout().await {
                Ok(Layout { shards, confirmed_at }) => {
                    reported = None;
                    self.follow(&shards).await;
                    shards.into_iter().for_each(|shard| self.monitor(shard, confirmed_at));
                    sleep(CHECK_PERIOD).await;
                }
                // The sessions that work are kept: Sentinel may be down while the primary is not.
                Err(error) => {
                    if is_news(&mut reported, &error) {
                        tracing::error!(%error, "cannot find Redis's primary");
                        self.primaries.send_modify(|primaries| primaries.fault = Some(error));
                    }
                    pause().await;
                }
            }
        }
    }

    /// Sends each slot to its primary, and leaves the servers that are no longer one.
    async fn follow(&mut self, shards: &[Shard]) {
        let layout: Vec<_> = shards.iter().map(|shard| (shard.slots.clone(), address_of(shard))).collect();
        if layout == self.layout {
            return;
        }
        let is_primary = |address: &Address| layout.iter().any(|(_, primary)| primary == address);
        for (_, Monitored { task, .. }) in self.monitors.extract_if(|address, _| !is_primary(address)) {
            task.abort();
            task.await.ok();
        }
        self.primaries.send_modify(|primaries| {
            for (address, session) in primaries.sessions.extract_if(|address, _| !is_primary(address)) {
                tracing::warn!(%address, "this Redis is no longer a primary");
                session.inspect(|session| session.end(unusable("another server has become the primary"))).ok();
            }
            primaries.addresses.clear();
            for (slots, address) in &layout {
                primaries.addresses.extend(slots.clone().filter_map(Slot::new).map(|slot| (slot, address.clone())));
            }
            primaries.fault = Some(unusable("no node of the Redis Cluster serves this hash slot"));
        });
        self.layout = layout;
    }

    /// Passes on that a server is a primary, and starts to monitor it if it is new.
    fn monitor(&mut self, shard: Shard, confirmed_at: Option<Instant>) {
        let address = address_of(&shard);
        let fence = self.monitors.get(&address).map(|monitored| monitored.fence.clone()).unwrap_or_default();
        if let Some(at) = confirmed_at {
            fence.confirm(at);
        }
        self.monitors.entry(address.clone()).or_insert_with(|| {
            let client = Client::open(shard.primary).expect("a parsed address needs no parsing");
            let monitor = Monitor::new(client, self.config.clone(), self.discovery.chooser(), fence.clone());
            let task = tokio::spawn(stay_connected(monitor, address, self.primaries.clone()));
            Monitored { task: AbortOnDropHandle::new(task), fence }
        });
    }
}

fn address_of(shard: &Shard) -> Address {
    shard.primary.addr().to_string().into()
}

async fn stay_connected(mut monitor: Monitor, address: Address, primaries: watch::Sender<Primaries>) {
    let announce = |session| primaries.send_modify(|all| drop(all.sessions.insert(address.clone(), session)));
    let mut reported = None;
    loop {
        let opened = |session| {
            tracing::info!(%address, "connected to Redis");
            reported = None;
            announce(Ok(session));
        };
        let Err(error) = monitor.run(opened).await;
        if is_news(&mut reported, &error) {
            tracing::error!(%address, %error, "Redis is away; publishes are refused");
            announce(Err(error));
        }
        pause().await;
    }
}

/// Whether a failure differs from the last one, so that an outage takes one line of the log.
fn is_news(reported: &mut Option<String>, error: &RedisError) -> bool {
    reported.replace(error.to_string()) != *reported
}

/// Random, so that the nodes of a cluster do not all come back in the same instant.
async fn pause() {
    sleep(Duration::from_millis(rand::random_range(100..500))).await;
}
