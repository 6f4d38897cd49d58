//! One app's view of its log on one node. The [`Hub`] follows the log, and passes [`Update`]s to every shard.
//!
//! It knows no connection. Shards tell it what they hold; it claims that in the log, and changes the census only when
//! the log brings the claim back. So a single node and a cluster run the same code.

mod bookmarks;
mod history;
mod inbox;
mod recent;
mod revocations;
mod rules;
mod sequencer;

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use async_trait::async_trait;
pub use bookmarks::{Places, REJOIN_SECONDS};
pub use history::{History, Step};
pub use inbox::{Inbox, Update};
use parking_lot::{Mutex, MutexGuard};
pub use recent::SharedPage;
pub use revocations::Generation;
pub use rules::Rules;
use sequencer::{Effect, Sequencer};
use tabwire_outbox::Notice;
use tabwire_protocol::{channel::ChannelName, cursor::Cursor};

use crate::{
    census::{Census, Change, Claims},
    log::Follower,
    model::{Claim, Fingerprint, Info, Key, NodeId, Record, Signal},
};

/// Locks are taken in this order: a shard's, `claims`, the log's own, `sequencer`, `observers`, an inbox's.
pub struct Hub {
    sequencer: Mutex<Sequencer>,
    observers: Mutex<Vec<Observer>>,
    claims: Mutex<Claims>,
    inboxes: Vec<Arc<Inbox>>,
    claim_in_log: OnceLock<Box<dyn Fn(Claim) + Send + Sync>>,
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

/// Claims that last until it is dropped. They stand in for a subscriber who is about to join.
pub struct Reservation {
    hub: Arc<Hub>,
    keys: Vec<Key>,
}

impl Hub {
    pub fn new(node: NodeId, rules: Rules, shards: usize) -> Arc<Self> {
        Arc::new(Self {
            sequencer: Mutex::new(Sequencer::new(rules)),
            observers: Mutex::default(),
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
        self.sequencer.lock().rules = rules;
    }

    pub fn inboxes(&self) -> &[Arc<Inbox>] {
        &self.inboxes
    }

    /// The last stored record. None until the log has been opened.
    pub fn head(&self) -> Option<Cursor> {
        self.sequencer.lock().head()
    }

    /// A snapshot.
    pub fn census(&self) -> Census {
        self.sequencer.lock().census().clone()
    }

    /// Empties an inbox, and gives the census as those updates leave it.
    pub fn take_with_census(&self, inbox: &Inbox) -> (Vec<Update>, Census) {
        let sequencer = self.sequencer.lock();
        (inbox.take(), sequencer.census().clone())
    }

    /// How many events each channel has had in about the last minute.
    pub fn activity(&self) -> HashMap<ChannelName, u32> {
        self.sequencer.lock().activity()
    }

    /// To be read before a socket id is given out to be signed.
    pub fn generation(&self) -> Generation {
        self.sequencer.lock().revocations.generation()
    }

    /// Whether the channel has been reauthorised since `generation`.
    pub fn outdates(&self, generation: Generation, channel: &ChannelName) -> bool {
        self.sequencer.lock().revocations.outdates(generation, channel)
    }

    /// Whether WebSockets that were told to reconnect may still be on their way back: to this channel, or to any.
    pub fn expects_returns(&self, channel: Option<&ChannelName>) -> bool {
        self.sequencer.lock().bookmarks.expects_returns(channel)
    }

    /// Where the client left its channels, if one of its WebSockets was told to reconnect and has not come back.
    pub fn places(&self, client: Fingerprint) -> Option<Places> {
        self.sequencer.lock().bookmarks.places(client)
    }

    /// The observer is called in the log's order, under the hub's lock, so it must not call the hub.
    pub fn observe(&self, observer: impl Fn(Observation) + Send + Sync + 'static) {
        self.observers.lock().push(Box::new(observer));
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
        self.observers.lock().iter().for_each(|observe| observe(Observation::Notice(notice)));
    }

    /// Effects leave under the lock, so that shards and observers see them in the log's order.
    fn advance(&self, step: impl FnOnce(&mut Sequencer)) {
        let mut sequencer = self.sequencer.lock();
        step(&mut sequencer);
        let observers = self.observers.lock();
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

    fn reauthorize_all(&self) {
        let claims = self.claims.lock();
        let private: Vec<_> = claims.channels().filter(|channel| !channel.is_public()).cloned().collect();
        self.advance(|sequencer| {
            sequencer.revocations.add_all();
            sequencer.reauthorize(&private);
        });
    }

    async fn room(&self) {
        for inbox in &self.inboxes {
            inbox.room().await;
        }
    }
}

impl Reservation {
    pub fn new(hub: Arc<Hub>) -> Self {
        Self { hub, keys: Vec::new() }
    }

    pub fn hold(&mut self, key: Key, info: Info) {
        self.hub.hold(key.clone(), info);
        self.keys.push(key);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.keys.drain(..).for_each(|key| self.hub.release(key));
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
