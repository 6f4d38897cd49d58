//! What this node has yet to write to the log, and the claims that it holds. No IO.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    mem,
};

use indexmap::IndexMap;
use tokio::sync::oneshot;

use crate::{
    log::{Append, Receipt},
    model::{Claim, Entry, Key, NodeId, Record, Signal},
    refusal::{Cause, Refusal, Result},
};

/// The most that one exchange takes, beyond the first item of each sort. Redis serves nobody else while it writes them.
const BATCH_SIGNALS: usize = 1000;
const BATCH_SIGNAL_BYTES: usize = 512 << 10;
const BATCH_APPENDS: usize = 256;
/// The most callers that may wait for Redis at once.
const MAX_WAITING: usize = 20_000;

/// Given once the exchange is done: its receipts, and the stamp at the end of the log.
pub type Reply = oneshot::Sender<Result<(Vec<Receipt>, u64)>>;

enum Item {
    /// The latest claim for each key. Claims are not merged across a signal, which keeps its place among them.
    Claims(IndexMap<Key, Claim>),
    /// With no signal, the caller only waits for what came before.
    Signal(Option<Signal>, Reply),
}

/// What one exchange writes.
#[derive(Default)]
pub struct Batch {
    pub appends: Vec<Append>,
    /// With the number of appends that each is for.
    append_replies: Vec<(usize, Reply)>,
    pub signals: Vec<Signal>,
    signal_replies: Vec<Reply>,
}

pub struct Pending {
    node: NodeId,
    held: HashMap<Key, Claim>,
    items: VecDeque<Item>,
    /// Apart from the items, so that a publish never waits behind a storm of claims.
    appends: VecDeque<(Vec<Append>, Reply)>,
    /// Why nothing but claims is taken.
    refusal: Option<Refusal>,
}

impl Pending {
    pub fn new(node: NodeId) -> Self {
        Self { node, held: HashMap::new(), items: VecDeque::new(), appends: VecDeque::new(), refusal: None }
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty() && self.appends.is_empty()
    }

    pub fn has_appends(&self) -> bool {
        !self.appends.is_empty()
    }

    pub fn holds_claims(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn append(&mut self, appends: Vec<Append>, reply: Reply) -> Result<()> {
        self.admit()?;
        self.appends.push_back((appends, reply));
        Ok(())
    }

    pub fn signal(&mut self, signal: Option<Signal>, reply: Reply) -> Result<()> {
        self.admit()?;
        self.items.push_back(Item::Signal(signal, reply));
        Ok(())
    }

    pub fn claim(&mut self, claim: Claim) {
        if claim.count == 0 {
            self.held.remove(&claim.key);
        } else {
            self.held.insert(claim.key.clone(), claim.clone());
        }
        self.enqueue(claim);
    }

    pub fn take(&mut self) -> Batch {
        let mut batch = Batch::default();
        while batch.appends.len() < BATCH_APPENDS
            && let Some((appends, reply)) = self.appends.pop_front()
        {
            batch.append_replies.push((appends.len(), reply));
            batch.appends.extend(appends);
        }
        let mut bytes = 0;
        while batch.signals.len() < BATCH_SIGNALS
            && bytes < BATCH_SIGNAL_BYTES
            && let Some(item) = self.items.pop_front()
        {
            match item {
                Item::Signal(signal, reply) => {
                    if let Some(Signal::ClientEvent(event) | Signal::Passing(event)) = &signal {
                        bytes += event.size();
                    }
                    batch.signals.extend(signal);
                    batch.signal_replies.push(reply);
                }
                Item::Claims(mut claims) => {
                    claims.sort_by_key(|_, claim| turn(claim));
                    let count = claims.len().min(BATCH_SIGNALS - batch.signals.len());
                    batch.signals.extend(claims.drain(..count).map(|(_, claim)| Signal::Claim(claim)));
                    if !claims.is_empty() {
                        self.items.push_front(Item::Claims(claims));
                    }
                }
            }
        }
        batch
    }

    /// Refuses everyone who waits, and all who come until [`Self::resume`]. Claims are kept, those of `unconfirmed` too.
    pub fn suspend(&mut self, refusal: &Refusal, unconfirmed: impl IntoIterator<Item = Batch>) {
        self.refusal = Some(refusal.clone());
        let mut keys: Vec<Key> = unconfirmed.into_iter().flat_map(|batch| batch.refuse(refusal)).collect();
        while !self.is_empty() {
            keys.extend(self.take().refuse(refusal));
        }
        keys.into_iter().for_each(|key| self.repeat(key));
    }

    pub fn resume(&mut self) {
        self.refusal = None;
    }

    /// Queues the differences between this node's claims in a snapshot of the log and those that it holds.
    pub fn compare(&mut self, snapshot: &[Claim]) {
        let node = self.node;
        let logged: Vec<&Claim> = snapshot.iter().filter(|claim| claim.node == node).collect();
        let known: HashSet<&Key> = logged.iter().map(|claim| &claim.key).collect();
        let missing: Vec<Key> = self.held.keys().filter(|key| !known.contains(key)).cloned().collect();
        missing.into_iter().for_each(|key| self.repeat(key));
        logged.into_iter().for_each(|claim| self.correct(claim));
    }

    /// Repairs what the log says of this node: it was retired while alive, or a write that timed out ran late.
    pub fn observe(&mut self, record: &Record) {
        match &record.entry {
            Entry::Signal(Signal::NodeGone(node)) if *node == self.node => self.compare(&[]),
            Entry::Signal(Signal::Claim(claim)) if claim.node == self.node => self.correct(claim),
            _ => {}
        }
    }

    fn admit(&self) -> Result<()> {
        if let Some(refusal) = &self.refusal {
            return Err(refusal.clone());
        }
        if self.items.len() + self.appends.len() >= MAX_WAITING {
            return Err(Cause::Unavailable.because(format!("{MAX_WAITING} requests are already waiting for Redis")));
        }
        Ok(())
    }

    fn correct(&mut self, logged: &Claim) {
        if self.held.get(&logged.key).map_or(0, |held| held.count) != logged.count {
            self.repeat(logged.key.clone());
        }
    }

    fn repeat(&mut self, key: Key) {
        let held = self.held.get(&key).cloned();
        self.enqueue(held.unwrap_or(Claim { node: self.node, key, count: 0, info: None }));
    }

    fn enqueue(&mut self, claim: Claim) {
        match self.items.back_mut() {
            Some(Item::Claims(claims)) => _ = claims.insert(claim.key.clone(), claim),
            _ => self.items.push_back(Item::Claims([(claim.key.clone(), claim)].into())),
        }
    }
}

/// A channel is occupied before its members join, and they leave before it is vacated.
fn turn(claim: &Claim) -> u8 {
    match (&claim.key, claim.count) {
        (Key::Channel(_), 0) => 2,
        (Key::Channel(_), _) => 0,
        _ => 1,
    }
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.appends.is_empty() && self.signals.is_empty()
    }

    pub fn confirm(self, receipts: Vec<Receipt>, end_stamp: u64) {
        let mut receipts = receipts.into_iter();
        let signal_replies = self.signal_replies.into_iter().map(|reply| (0, reply));
        for (count, reply) in self.append_replies.into_iter().chain(signal_replies) {
            reply.send(Ok((receipts.by_ref().take(count).collect(), end_stamp))).ok();
        }
    }

    pub fn refuse_appends(&mut self, refusal: &Refusal) {
        self.appends.clear();
        for (_, reply) in mem::take(&mut self.append_replies) {
            reply.send(Err(refusal.clone())).ok();
        }
    }

    /// Returns the keys of its claims.
    fn refuse(mut self, refusal: &Refusal) -> impl Iterator<Item = Key> {
        self.refuse_appends(refusal);
        for reply in self.signal_replies {
            reply.send(Err(refusal.clone())).ok();
        }
        self.signals.into_iter().filter_map(|signal| match signal {
            Signal::Claim(claim) => Some(claim.key),
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NODE: NodeId = NodeId(1);

    /// `room` is a channel, and `room/ada` a member of it.
    fn claim(name: &str, count: usize) -> Claim {
        let key = match name.split_once('/') {
            Some((channel, user)) => Key::Member(channel.parse().unwrap(), user.into()),
            None => Key::Channel(name.parse().unwrap()),
        };
        Claim { node: NODE, key, count, info: None }
    }

    fn holding(claims: &[(&str, usize)]) -> Pending {
        let mut pending = Pending::new(NODE);
        claims.iter().for_each(|(name, count)| pending.claim(claim(name, *count)));
        pending
    }

    fn written(pending: &mut Pending) -> Vec<String> {
        let describe = |signal| match signal {
            Signal::Claim(Claim { key: Key::Member(channel, user), count, .. }) => format!("{channel}/{user}={count}"),
            Signal::Claim(Claim { key: Key::Channel(channel), count, .. }) => format!("{channel}={count}"),
            _ => "signal".into(),
        };
        pending.take().signals.into_iter().map(describe).collect()
    }

    #[test]
    fn only_the_last_claim_for_a_key_is_written_and_members_leave_before_their_channel() {
        let mut pending = holding(&[("a", 2), ("a/bob", 1), ("a/ada", 0), ("a", 1), ("a/bob", 0), ("a", 0), ("b", 1)]);
        assert_eq!(written(&mut pending), ["b=1", "a/bob=0", "a/ada=0", "a=0"]);
    }

    #[test]
    fn a_signal_keeps_its_place_among_claims() {
        let mut pending = holding(&[("a/ada", 1)]);
        pending.signal(Some(Signal::Terminate("bob".into())), oneshot::channel().0).unwrap();
        pending.claim(claim("a/ada", 0));
        assert_eq!(written(&mut pending), ["a/ada=1", "signal", "a/ada=0"]);
    }

    #[test]
    fn a_snapshot_is_answered_with_the_differences() {
        let mut pending = holding(&[("same", 1), ("grown", 2), ("new", 1)]);
        pending.take();
        let foreign = Claim { node: NodeId(2), ..claim("new", 1) };
        pending.compare(&[claim("same", 1), claim("grown", 1), claim("left", 3), foreign]);
        assert_eq!(written(&mut pending), ["new=1", "grown=2", "left=0"]);
    }

    #[test]
    fn a_claim_that_lands_late_is_corrected_and_a_retirement_undone() {
        let mut pending = holding(&[("a", 2)]);
        pending.take();
        for (signal, expected) in [
            (Signal::Claim(claim("a", 2)), vec![]),
            (Signal::Claim(claim("a", 1)), vec!["a=2"]),
            (Signal::NodeGone(NodeId(2)), vec![]),
            (Signal::NodeGone(NODE), vec!["a=2"]),
        ] {
            pending.observe(&Record { stamp: 1, entry: Entry::Signal(signal) });
            assert_eq!(written(&mut pending), expected);
        }
    }

    #[test]
    fn an_outage_refuses_those_who_wait_and_keeps_unconfirmed_claims() {
        let mut pending = holding(&[("confirmed", 1)]);
        pending.take();
        pending.claim(claim("unconfirmed", 1));
        let in_flight = pending.take();
        let (reply, mut answer) = oneshot::channel();
        pending.signal(None, reply).unwrap();
        pending.suspend(&Cause::Unavailable.because("away"), [in_flight]);
        assert!(answer.try_recv().unwrap().is_err());
        assert!(pending.signal(None, oneshot::channel().0).is_err());
        assert_eq!(written(&mut pending), ["unconfirmed=1"]);
    }
}
