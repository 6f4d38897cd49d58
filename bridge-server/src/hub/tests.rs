//! Hubs on a log that the test holds, so that it decides when each node hears what.

use std::{cell::RefCell, collections::BTreeSet, rc::Rc};

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;
use crate::{
    auth::{Grant, Member},
    event::Event,
    ids::SocketId,
};

const START: Cursor = Cursor { epoch: 1, seq: 0 };

#[derive(Clone, Default)]
struct Inbox {
    messages: Rc<RefCell<Vec<Message>>>,
    ending: Rc<RefCell<Option<Ending>>>,
}

impl Outlet for Inbox {
    fn deliver<'a>(message: &Message, recipients: impl Iterator<Item = &'a Self>) {
        recipients.for_each(|inbox| inbox.messages.borrow_mut().push(message.clone()));
    }

    fn end(&self, ending: Ending) {
        self.ending.replace(Some(ending));
    }
}

impl Inbox {
    /// The data of each event, and a word for each gap.
    fn story(&self) -> Vec<String> {
        let line = |message: &Message| match message {
            Message::Event { event, .. } => Some(event.data.to_string()),
            Message::Gap(_) => Some("gap".into()),
            _ => None,
        };
        self.messages.borrow().iter().filter_map(line).collect()
    }

    /// The roster that a client would show. Fails on a join or leave that a client could not apply.
    fn roster(&self) -> BTreeSet<UserId> {
        let mut roster = BTreeSet::new();
        for message in self.messages.borrow().iter() {
            match message {
                Message::Subscribed { roster: Some(first), .. } => {
                    roster.extend(first.members.iter().map(|m| m.id.clone()))
                }
                Message::MemberAdded(_, member) => assert!(roster.insert(member.id.clone()), "added twice"),
                Message::MemberRemoved(_, id) => assert!(roster.remove(id), "removed but never added"),
                _ => {}
            }
        }
        roster
    }
}

struct Node {
    hub: Hub<Inbox>,
    position: usize,
    notices: Vec<String>,
}

impl Node {
    fn new(id: u32, limits: Limits) -> Self {
        let mut hub = Hub::new(NodeId(id), Rules { limits, ..Rules::default() });
        hub.start_at(START, Vec::new());
        Self { hub, position: 0, notices: Vec::new() }
    }

    fn open(&mut self, channel: &str, user: Option<u8>, resume: Resume) -> (SessionId, Inbox, Option<CatchUp>) {
        let member = user.map(|user| Member { id: user.to_string().into(), info: None });
        let (inbox, grants) = (Inbox::default(), vec![Grant { channel: channel.parse().unwrap(), member }]);
        let opening = Opening { outlet: inbox.clone(), socket: SocketId::generate(), secret: [0; 16], grants, resume };
        let (session, catch_up) = self.hub.open(opening).unwrap();
        (session, inbox, catch_up)
    }

    fn publish(&mut self, seq: u64) {
        self.hub.apply(Record { stamp: seq, entry: Entry::Stored(seq, Stored::Event(event(seq))) });
    }

    fn write(&mut self, log: &mut Vec<Signal>) {
        while let Some(effect) = self.hub.next_effect() {
            match effect {
                Effect::Signal(signal) => log.push(signal),
                Effect::Notice(Notice { sequence, kind, .. }) => self.notices.push(format!("{sequence} {kind:?}")),
            }
        }
    }

    fn read(&mut self, log: &[Signal], count: usize) {
        for signal in log.iter().skip(self.position).take(count) {
            self.position += 1;
            self.hub.apply(Record { stamp: self.position as u64, entry: Entry::Signal(signal.clone()) });
        }
    }
}

fn event(seq: u64) -> Event {
    Event::new("news".parse().unwrap(), "e", seq.to_string())
}

fn settle(nodes: &mut [Node], log: &mut Vec<Signal>) {
    loop {
        nodes.iter_mut().for_each(|node| node.write(log));
        if nodes.iter().all(|node| node.position == log.len()) {
            return;
        }
        nodes.iter_mut().for_each(|node| node.read(log, usize::MAX));
    }
}

#[test]
fn events_published_during_a_replay_follow_it() {
    let mut node = Node::new(0, Limits::default());
    node.publish(1);
    let (session, inbox, catch_up) = node.open("news", None, Resume::After(START));
    node.publish(2);
    node.hub.heartbeat();
    assert!(!inbox.messages.borrow().iter().any(|message| matches!(message, Message::Heartbeat(_))));
    node.hub.replay(&[session], &Message::Event { event: event(1), id: None });
    node.hub.finish_catch_up(session, &catch_up.unwrap());
    node.publish(3);
    assert_eq!(inbox.story(), ["1", "2", "3"]);
}

#[test]
fn a_session_that_falls_behind_during_its_replay_is_ended_and_not_skipped() {
    let mut node = Node::new(0, Limits { backlog_bytes: 1000, ..Limits::default() });
    node.publish(1);
    let (_, inbox, _) = node.open("news", None, Resume::After(START));
    (2..100).for_each(|seq| node.publish(seq));
    assert_eq!((inbox.story().len(), inbox.ending.take()), (0, Some(Ending::TooSlow)));
}

#[test]
fn a_cursor_that_cannot_be_placed_gets_its_gap_with_the_greeting() {
    let foreign = [Cursor { epoch: 2, seq: 0 }, Cursor { epoch: 1, seq: 1 }].map(Resume::After);
    for resume in [foreign[0], foreign[1], Resume::parse(Some("nonsense"))] {
        assert_eq!(Node::new(0, Limits::default()).open("news", None, resume).1.story(), ["gap"], "{resume:?}");
    }
}

#[test]
fn a_node_that_lost_its_place_sends_clients_to_the_history_unless_that_is_gone_too() {
    for (epoch, story, ending) in [(1, vec![], Some(Ending::Reconnect)), (2, vec!["gap"], None)] {
        let mut node = Node::new(0, Limits::default());
        let (_, inbox, _) = node.open("news", None, Resume::Fresh);
        node.hub.start_at(Cursor { epoch, seq: 50 }, Vec::new());
        assert_eq!(inbox.story(), story);
        assert_eq!(inbox.ending.take(), ending);
    }
}

#[test]
fn a_stale_session_id_does_not_name_the_next_user_of_its_slot() {
    let mut node = Node::new(0, Limits::default());
    let (old, ..) = node.open("news", None, Resume::Fresh);
    node.hub.close(old);
    let (_, inbox, _) = node.open("news", None, Resume::Fresh);
    node.hub.close(old);
    node.publish(1);
    assert_eq!(inbox.story(), ["1"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn nodes_agree_on_rosters_and_webhooks_however_the_log_lags(steps in vec((0..6u8, 0..3usize, 0..4u8), 0..80)) {
        let mut nodes = [0, 1, 2].map(|id| Node::new(id, Limits::default()));
        let (mut log, mut open) = (Vec::new(), Vec::new());
        for (step, index, number) in steps {
            match step {
                0 | 1 => open.push((index, number, nodes[index].open("presence-room", Some(number), Resume::Fresh))),
                2 if !open.is_empty() => {
                    let (index, _, (session, ..)) = open.remove(usize::from(number) % open.len());
                    nodes[index].hub.close(session);
                }
                3 if number == 0 => log.push(Signal::NodeGone(NodeId(index as u32))),
                3 | 4 => nodes[index].write(&mut log),
                _ => nodes[index].read(&log, number.into()),
            }
        }
        settle(&mut nodes, &mut log);
        let present: BTreeSet<UserId> = open.iter().map(|(_, user, _)| user.to_string().into()).collect();
        for (_, _, (_, inbox, _)) in &open {
            prop_assert_eq!(&inbox.roster(), &present);
        }
        let [a, b, c] = nodes.each_ref().map(|node| BTreeSet::from_iter(&node.notices));
        prop_assert!(a == b && b == c);

        open.into_iter().for_each(|(index, _, (session, ..))| nodes[index].hub.close(session));
        settle(&mut nodes, &mut log);
        for Node { hub, .. } in &nodes {
            prop_assert!(hub.census.keys().count() + hub.claims.len() + hub.subscribers.len() == 0);
        }
    }
}
