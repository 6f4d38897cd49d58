//! A [`Hub`] behind a lock, with its effects carried out.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tabwire_protocol::cursor::Cursor;
use tabwire_webhooks::AppWebhooks;
use tokio::sync::{Notify, broadcast, mpsc};

use crate::{
    hub::{Effect, Hub},
    log::{Follower, Log},
    model::{Claim, Entry, Key, Record, Signal},
    transport::{Port, Traffic},
};

pub struct SharedHub {
    hub: Mutex<Hub<Port>>,
    webhooks: AppWebhooks,
    streams: Gauge,
    traffic: Arc<Traffic>,
    signals: OnceLock<mpsc::UnboundedSender<Signal>>,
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
        traffic: Arc<Traffic>,
        applied: Option<broadcast::Sender<Signal>>,
    ) -> Self {
        let hub = Mutex::new(hub);
        Self { hub, webhooks, streams, traffic, signals: OnceLock::new(), applied, relayed: Notify::new() }
    }

    /// Sends the hub's signals to the log from now on.
    pub fn connect(&self, log: Arc<dyn Log>) {
        let (sender, mut signals) = mpsc::unbounded_channel();
        self.signals.set(sender).ok();
        tokio::spawn(async move {
            while let Some(signal) = signals.recv().await {
                match signal {
                    Signal::Claim(claim) => log.claim(claim),
                    other => log.signal(other).await.unwrap_or_default(),
                }
            }
        });
    }

    pub fn with<R>(&self, act: impl FnOnce(&mut Hub<Port>) -> R) -> R {
        let mut hub = self.hub.lock();
        let sessions = hub.session_count();
        let result = act(&mut hub);
        // Effects leave under the lock, so that the log and the webhooks see them in the hub's order.
        while let Some(effect) = hub.next_effect() {
            match effect {
                Effect::Notice(notice) => self.webhooks.observe(notice),
                Effect::Signal(signal) => self.signal(signal),
            }
        }
        self.streams.inc_by(hub.session_count() as i64 - sessions as i64);
        result
    }

    /// Puts a signal in the log, behind those that the hub has emitted. It is lost if Redis is away.
    pub fn signal(&self, signal: Signal) {
        if let Some(signals) = self.signals.get() {
            signals.send(signal).ok();
        }
    }
}

#[async_trait]
impl Follower for SharedHub {
    fn apply(&self, records: Vec<Record>) {
        self.with(|hub| {
            for record in records {
                if let (Some(relay), Entry::Signal(signal)) = (&self.applied, &record.entry) {
                    relay.send(signal.clone()).ok();
                    if matches!(signal, Signal::Claim(Claim { key: Key::Relayed(_), .. })) {
                        self.relayed.notify_waiters();
                    }
                }
                hub.apply(record);
            }
        });
    }

    fn reset(&self, head: Cursor, claims: Vec<Claim>) {
        self.with(|hub| hub.start_at(head, claims));
    }

    async fn room(&self) {
        self.traffic.room().await;
    }
}
