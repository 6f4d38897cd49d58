//! One app's view of its log on one node. The [`Hub`] follows the log, and passes [`Update`]s to every shard.
//!
//! It knows no connection. Shards tell it what they hold; it claims that in the log, and changes the census only when
//! the log brings the claim back. So a single node and a cluster run the same code.

mod history;
mod inbox;
mod recent;
mod rules;
mod sequencer;

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use async_trait::async_trait;
pub use history::{History, Step};
pub use inbox::{Inbox, Update};
use parking_lot::{Mutex, MutexGuard};
pub use recent::SharedPage;
pub use rules::Rules;
use sequencer::{Effect, Sequencer};
use tabwire_outbox::Notice;
use tabwire_protocol::{channel::ChannelName, cursor::Cursor};

use crate::{
    census::{Census, Change, Claims},
    log::Follower,
    model::{Claim, Info, Key, NodeId, Record, Signal},
};

/// Locks are taken in this order: a shard's, `claims`, the log's own, `state`, an inbox's.
pub struct Hub {
    state: Mutex<State>,
    claims: Mutex<Claims>,
    inboxes: Vec<Arc<Inbox>>,
    claim_in_log: OnceLock<Box<dyn Fn(Claim) + Send + Sync>>,
}

struct State {
    sequencer: Sequencer,
    observers: Vec<Observer>,
}

type Observer = Box<dyn Fn(Observation) + Send + Sync>;

#[derive(Clone, Copy)]
pub enum Observation<'a> {
    Change(&'a Change),
    /// Any but a claim or the end of a node, which show as changes.
    Signal(&'a Signal),
    /// What the app's webhooks are to be told.
    Notice(&'a Notice),
}

/// This node's claims, locked. While it is held, no other shard takes a place that a limit leaves.
pub struct ClaimsGuard<'a> {
    hub: &'a Hub,
    claims: MutexGuard<'a, Claims>,
}

impl Hub {
    pub fn new(node: NodeId, rules: Rules, shards: usize) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(State { sequencer: Sequencer::new(rules), observers: Vec::new() }),
            claims: Mutex::new(Claims::new(node)),
            inboxes: (0..shards).map(|_| Arc::default()).collect(),
            claim_in_log: OnceLock::new(),
        })
    }

    /// Says how this node's claims get into the log, which is opened after its follower.
    pub fn connect(&self, claim_in_log: impl Fn(Claim) + Send + Sync + 'static) {
        self.claim_in_log.get_or_init(|| Box::new(claim_in_log));
    }

    pub fn set_rules(&self, rules: Rules) {
        self.state.lock().sequencer.rules = rules;
    }

    pub fn inboxes(&self) -> &[Arc<Inbox>] {
        &self.inboxes
    }

    /// The last stored record. None until the log has been opened.
    pub fn head(&self) -> Option<Cursor> {
        self.state.lock().sequencer.head()
    }

    /// A snapshot.
    pub fn census(&self) -> Census {
        self.state.lock().sequencer.census().clone()
    }

    /// Empties an inbox, and gives the census as those updates leave it.
    pub fn take_with_census(&self, inbox: &Inbox) -> (Vec<Update>, Census) {
        let state = self.state.lock();
        (inbox.take(), state.sequencer.census().clone())
    }

    /// How many events each channel has had in about the last minute.
    pub fn activity(&self) -> HashMap<ChannelName, u32> {
        self.state.lock().sequencer.activity()
    }

    /// The observer is called in the log's order, under the hub's lock, so it must not call the hub.
    pub fn observe(&self, observer: impl Fn(Observation) + Send + Sync + 'static) {
        self.state.lock().observers.push(Box::new(observer));
    }

    pub fn claims(&self) -> ClaimsGuard<'_> {
        ClaimsGuard { hub: self, claims: self.claims.lock() }
    }

    pub fn hold(&self, key: Key, info: Info) {
        self.claims().hold(key, info);
    }

    pub fn release(&self, key: Key) {
        self.claims().release(key);
    }

    /// To be called once a second.
    pub fn tick(&self) {
        self.advance(Sequencer::tick);
        self.claims.lock().shrink();
    }

    fn notify(&self, notice: &Notice) {
        self.state.lock().observers.iter().for_each(|observe| observe(Observation::Notice(notice)));
    }

    /// Effects leave under the lock, so that shards and observers see them in the log's order.
    fn advance(&self, step: impl FnOnce(&mut Sequencer)) {
        let State { sequencer, observers } = &mut *self.state.lock();
        step(sequencer);
        let mut updates = Vec::new();
        let tell = |observation: Observation| observers.iter().for_each(|observe| observe(observation));
        for effect in &sequencer.effects() {
            match effect {
                Effect::Update(update) => updates.push(update.clone()),
                Effect::Notice(notice) => tell(Observation::Notice(notice)),
                Effect::Change(change) => tell(Observation::Change(change)),
                Effect::Signal(signal) => tell(Observation::Signal(signal)),
            }
        }
        if !updates.is_empty() {
            let long_queue = sequencer.rules.long_queue();
            self.inboxes.iter().for_each(|inbox| inbox.push(&updates, long_queue));
        }
    }
}

#[async_trait]
impl Follower for Hub {
    fn apply(&self, records: Vec<Record>) {
        self.advance(|sequencer| records.into_iter().for_each(|record| sequencer.apply(record)));
    }

    fn reset(&self, head: Cursor, claims: Vec<Claim>) {
        self.advance(|sequencer| sequencer.reset(head, claims));
    }

    async fn room(&self) {
        for inbox in &self.inboxes {
            inbox.room().await;
        }
    }
}

impl ClaimsGuard<'_> {
    pub fn current(&self) -> &Claims {
        &self.claims
    }

    pub fn hold(&mut self, key: Key, info: Info) {
        let claim = self.claims.hold(key, info);
        self.announce(claim);
    }

    pub fn release(&mut self, key: Key) {
        let claim = self.claims.release(key);
        self.announce(claim);
    }

    fn announce(&self, claim: Claim) {
        if let Some(claim_in_log) = self.hub.claim_in_log.get() {
            claim_in_log(claim);
        }
    }
}
