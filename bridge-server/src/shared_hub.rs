//! A [`Hub`] behind a lock, with its effects carried out.

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tabwire_webhooks::AppWebhooks;
use tokio::sync::{Notify, broadcast, mpsc};

use crate::{
    clock,
    hub::{Claim, Effect, Entry, Hub, Key, Record, Signal},
    transport::Port,
};

pub struct SharedHub {
    hub: Mutex<Hub<Port>>,
    webhooks: AppWebhooks,
    streams: Gauge,
    /// The way into a cluster's log. A single node is its own log.
    cluster: Option<mpsc::UnboundedSender<Signal>>,
    /// The log's signals, for a relay.
    applied: Option<broadcast::Sender<Signal>>,
    /// Woken when the relay starts or stops listening to a channel.
    pub relayed: Notify,
}

impl SharedHub {
    pub fn new(
        hub: Hub<Port>,
        webhooks: AppWebhooks,
        streams: Gauge,
        cluster: Option<mpsc::UnboundedSender<Signal>>,
        applied: Option<broadcast::Sender<Signal>>,
    ) -> Self {
        Self { hub: Mutex::new(hub), webhooks, streams, cluster, applied, relayed: Notify::new() }
    }

    pub fn with<R>(&self, act: impl FnOnce(&mut Hub<Port>) -> R) -> R {
        let mut hub = self.hub.lock();
        let sessions = hub.session_count();
        let result = act(&mut hub);
        // Effects leave under the lock, so that the log and the webhooks see them in the hub's order.
        while let Some(effect) = hub.next_effect() {
            match effect {
                Effect::Notice(notice) => self.webhooks.observe(notice),
                Effect::Signal(signal) => self.signal_locked(&mut hub, signal),
            }
        }
        self.streams.inc_by(hub.session_count() as i64 - sessions as i64);
        result
    }

    /// Puts a signal in the log, behind those that the hub has emitted. It is lost if Redis is away.
    pub fn signal(&self, signal: Signal) {
        self.with(|hub| self.signal_locked(hub, signal));
    }

    /// Applies a record of a cluster's log.
    pub fn apply(&self, record: Record) {
        self.with(|hub| self.apply_locked(hub, record));
    }

    /// Stamps an entry of a single node's log and applies it. Returns the stamp.
    pub fn commit(&self, entry: Entry) -> u64 {
        self.with(|hub| self.commit_locked(hub, entry))
    }

    fn signal_locked(&self, hub: &mut Hub<Port>, signal: Signal) {
        match &self.cluster {
            Some(cluster) => drop(cluster.send(signal)),
            None => drop(self.commit_locked(hub, Entry::Signal(signal))),
        }
    }

    fn commit_locked(&self, hub: &mut Hub<Port>, entry: Entry) -> u64 {
        let stamp = (clock::now().as_micros() as u64).max(hub.stamp() + 1);
        self.apply_locked(hub, Record { stamp, entry });
        stamp
    }

    fn apply_locked(&self, hub: &mut Hub<Port>, record: Record) {
        if let (Some(relay), Entry::Signal(signal)) = (&self.applied, &record.entry) {
            relay.send(signal.clone()).ok();
            if matches!(signal, Signal::Claim(Claim { key: Key::Relayed(_), .. })) {
                self.relayed.notify_waiters();
            }
        }
        hub.apply(record);
    }
}
