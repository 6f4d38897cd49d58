//! Nodes that hear the log at different times agree on who is where.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::rig::{Client, Node, grant};
use crate::{
    auth::Grant,
    census::MAX_MEMBERS,
    config::Limits,
    connection::Resume,
    hub::{Generation, Observation, Reservation},
    log::Follower,
    model::{Entry, Key, Member, NodeId, Record, Signal},
    shard::{DIRECT, Opening},
    transport::{Format, Transport},
};

struct Peer {
    node: Node,
    position: usize,
    notices: Arc<Mutex<BTreeSet<String>>>,
}

impl Peer {
    fn new(id: u32) -> Self {
        let node = Node::new(id, Limits::default());
        let notices = Arc::<Mutex<BTreeSet<String>>>::default();
        let seen = notices.clone();
        node.hub.observe(move |observation| {
            if let Observation::Notice(notice) = observation {
                seen.lock().insert(format!("{} {:?}", notice.sequence, notice.kind));
            }
        });
        Self { node, position: 0, notices }
    }

    fn join(&self, user: u8) -> Client {
        let member = Some(Member { id: user.to_string().into(), info: None });
        let client = self.node.connect(Transport::Sse);
        client.open(DIRECT, Format::Envelope, vec![Grant { member, ..grant("presence-room") }], Resume::Fresh);
        client
    }

    fn write(&self, log: &mut Vec<Signal>) {
        log.append(&mut self.node.signals.lock());
    }

    fn read(&mut self, log: &[Signal], count: usize) {
        for signal in log.iter().skip(self.position).take(count) {
            self.position += 1;
            self.node.hub.apply(vec![Record { stamp: self.position as u64, entry: Entry::Signal(signal.clone()) }]);
        }
    }
}

/// A node that was only late repeats its claims, as its log does for it.
fn lose_lease(log: &mut Vec<Signal>, node: NodeId) {
    let mut latest = HashMap::new();
    for (index, signal) in log.iter().enumerate() {
        if let Signal::Claim(claim) = signal {
            latest.extend((claim.node == node).then(|| (claim.key.clone(), index)));
        }
    }
    log.push(Signal::NodeGone(node));
    for index in BTreeSet::from_iter(latest.into_values()) {
        log.push(log[index].clone());
    }
}

fn settle(peers: &mut [Peer], log: &mut Vec<Signal>) {
    peers.iter().for_each(|peer| peer.write(log));
    peers.iter_mut().for_each(|peer| peer.read(log, usize::MAX));
}

/// The roster that a client would show. Fails on a join or leave that a client could not apply.
fn roster(client: &Client) -> BTreeSet<String> {
    let mut roster = BTreeSet::new();
    for heard in client.heard(DIRECT) {
        let details = heard.details();
        let id = details["id"].as_str().unwrap_or_default();
        match heard.event.as_str() {
            "pusher:subscription_succeeded" => roster.extend(details["members"].as_object().unwrap().keys().cloned()),
            "pusher:member_added" => assert!(roster.insert(id.into()), "added twice"),
            "pusher:member_removed" => assert!(roster.remove(id), "removed but never added"),
            _ => {}
        }
    }
    roster
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn the_cap_on_members_holds_and_is_reached_however_joins_race(steps in vec((0..4u8, 0..3usize), 600..900)) {
        let mut peers = [0, 1, 2].map(Peer::new);
        let mut log = Vec::new();
        // Each has its node, its user, and once that is written, the length of the log with its claim.
        let mut waiting: Vec<(usize, Grant, Option<usize>, Reservation)> = Vec::new();
        let mut members = Vec::new();
        let mut asked = 0;
        let ending = (0..3).flat_map(|index| [(2, index), (3, index)]);
        for (step, index) in steps.into_iter().chain(ending) {
            match step {
                0 | 1 => {
                    asked += 1;
                    let member = Member { id: asked.to_string().into(), info: None };
                    let grant = Grant { member: Some(member.clone()), ..grant("presence-room") };
                    let mut reservation = Reservation::new(peers[index].node.hub.clone());
                    reservation.hold(Key::Joining(grant.channel.clone(), member.id), None);
                    waiting.push((index, grant, None, reservation));
                }
                2 => {
                    peers[index].write(&mut log);
                    for (_, _, written, _) in waiting.iter_mut().filter(|(node, ..)| *node == index) {
                        written.get_or_insert(log.len());
                    }
                }
                _ => {
                    let is_ready = |(node, _, written, _): &mut (usize, _, Option<_>, _)| *node == index && written.is_some();
                    for (_, grant, written, _reservation) in waiting.extract_if(.., is_ready) {
                        let unread = written.unwrap().saturating_sub(peers[index].position);
                        peers[index].read(&log, unread);
                        let client = peers[index].node.connect(Transport::Sse);
                        let opening = Opening::direct(Format::Envelope, Generation::default());
                        let outcome = client.handle.lock().unwrap().open_stream(Opening { grants: vec![grant], ..opening });
                        members.extend(outcome.ok().map(|()| client));
                    }
                }
            }
        }
        prop_assert_eq!(members.len(), MAX_MEMBERS.min(asked));
    }

    #[test]
    fn nodes_agree_on_rosters_and_webhooks_however_the_log_lags(steps in vec((0..6u8, 0..3usize, 0..4u8), 0..80)) {
        let mut peers = [0, 1, 2].map(Peer::new);
        let mut log = Vec::new();
        let mut open = Vec::new();
        for (step, index, number) in steps {
            match step {
                0 | 1 => open.push((index, number, peers[index].join(number))),
                2 if !open.is_empty() => open.remove(usize::from(number) % open.len()).2.handle.close(),
                3 if number == 0 => lose_lease(&mut log, NodeId(index as u32)),
                3 | 4 => peers[index].write(&mut log),
                _ => peers[index].read(&log, number.into()),
            }
        }
        settle(&mut peers, &mut log);
        let present: BTreeSet<String> = open.iter().map(|(_, user, _)| user.to_string()).collect();
        for (index, _, client) in &mut open {
            peers[*index].node.settle([&mut *client]);
            prop_assert_eq!(&roster(client), &present);
        }
        let [a, b, c] = peers.each_ref().map(|peer| peer.notices.lock().clone());
        prop_assert!(a == b && b == c);

        open.iter().for_each(|(_, _, client)| client.handle.close());
        settle(&mut peers, &mut log);
        for Peer { node, .. } in &peers {
            prop_assert_eq!(node.hub.census().keys().count() + node.hub.claims().current().channel_count(), 0);
            prop_assert!(node.shards.shards.iter().all(|shard| shard.lock().connections.audiences.channels.is_empty()));
        }
    }
}
