//! Whatever happens, and in whatever order, a stream gets each event once and in order, or a gap.

use std::collections::HashMap;

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use tabwire_protocol::link::StreamId;

use super::rig::{Client, Heard, Node, at, grant};
use crate::{
    config::Limits,
    connection::{Resume, Start},
    log::Follower,
    model::{EventId, Scope, Sealer, SocketId},
    transport::{Format, Transport},
};

const CHANNELS: [&str; 3] = ["a", "private-b", "private-c"];

/// As the app's server would give it.
fn from(seq: u64) -> Resume {
    Resume::After(Sealer::default().id(at(seq), &[Scope::App]))
}

struct Simulation {
    node: Node,
    /// The first is a link.
    clients: Vec<Client>,
    streams: Vec<Expected>,
    next_id: StreamId,
}

struct Expected {
    client: usize,
    id: StreamId,
    socket: SocketId,
    format: Format,
    /// The seq after which each of its channels starts.
    starts: HashMap<&'static str, u64>,
}

impl Simulation {
    fn step(&mut self, action: u8, channel: &'static str, number: usize) {
        let chosen = number.checked_rem(self.streams.len());
        let start = self.node.head().saturating_sub(number as u64);
        match (action, chosen) {
            (0, _) => self.open(number.is_multiple_of(3), Format::Envelope, &CHANNELS[number % 2..], start),
            (1, _) => self.open(number.is_multiple_of(3), Format::Cursors, &[], start),
            (2 | 3, Some(index)) => self.toggle(index, channel, start),
            (4, Some(index)) if number < 10 => {
                let stream = self.streams.remove(index);
                if let Ok(mut locked) = self.clients[stream.client].handle.lock() {
                    locked.remove_stream(stream.id);
                }
            }
            (5, Some(index)) => self.node.publish(channel, Some(self.streams[index].socket)),
            (6, _) if number < 10 => self.node.trim(channel),
            (7, _) if number < 10 => {
                self.node.store(channel, None);
                self.node.hub.reset(at(self.node.head()), Vec::new());
            }
            (8, _) => self.node.shards.tick(),
            (9 | 10, _) => {
                self.node.answer_fetches();
            }
            (11..=14, _) => {
                self.node.turn();
                self.clients.iter_mut().step_by(1 + number % 2).for_each(|client| _ = client.read());
            }
            _ => (0..=number % 4).for_each(|_| self.node.publish(channel, None)),
        }
    }

    fn open(&mut self, is_direct: bool, format: Format, channels: &[&'static str], start: u64) {
        if is_direct {
            self.clients.push(self.node.connect(Transport::Sse));
        }
        self.next_id += 1;
        let (client, id) = if is_direct { (self.clients.len() - 1, 0) } else { (0, self.next_id) };
        let grants = channels.iter().map(|channel| grant(channel)).collect();
        if let Some(socket) = self.clients[client].open(id, format, grants, from(start)) {
            let starts = channels.iter().map(|channel| (*channel, start)).collect();
            self.streams.push(Expected { client, id, socket, format, starts });
        }
    }

    /// Joins a channel, or leaves it.
    fn toggle(&mut self, index: usize, channel: &'static str, start: u64) {
        let stream = &mut self.streams[index];
        let Ok(mut locked) = self.clients[stream.client].handle.lock() else { return };
        if stream.format != Format::Cursors {
            return;
        }
        if stream.starts.remove(channel).is_some() {
            locked.subscriber(stream.id).unsubscribe(&grant(channel).channel);
        } else {
            stream.starts.insert(channel, start);
            locked.subscriber(stream.id).subscribe(grant(channel), &from(start)).unwrap();
        }
    }

    /// Follows one channel as a client would, and checks that it could be cut after any block and resume whole.
    fn check(&self, stream: &Expected, heard: &[Heard], channel: &str, start: u64) {
        let is_here = |heard: &Heard| heard.channel.as_deref() == Some(channel);
        let joined = heard.iter().rposition(|heard| heard.event == "pusher:subscription_succeeded" && is_here(heard));
        let lost = self.node.lost.get(&grant(channel).channel).copied().unwrap_or_default();
        let wanted = self.node.events_of(channel).filter(|(_, event)| event.except != Some(stream.socket));
        let mut due = wanted.map(|(seq, _)| seq).filter(|seq| *seq > start).peekable();
        let mut excused = 0;
        for heard in &heard[joined.expect("the subscription is confirmed")..] {
            if heard.event == "tabwire:gap" && heard.details()["channels"].as_array().unwrap().contains(&channel.into())
            {
                assert!(lost > start, "a gap on {channel}, which lost nothing");
                excused = lost;
            }
            let own_cursor = heard.cursor.as_ref().filter(|_| is_here(heard) || heard.channel.is_none());
            let Some(cursor) = heard.id.as_ref().or(own_cursor) else { continue };
            let id: EventId = cursor.parse().unwrap();
            let seq = id.cursor.seq;
            let resumed = Resume::After(id).start(&grant(channel).channel, None, at(seq), &Sealer::default());
            assert_eq!(resumed, Start::After(seq), "{heard:?} does not resume {channel}");
            let is_event = heard.event == "e" && is_here(heard);
            while let Some(skipped) = due.next_if(|due| *due < seq || (*due == seq && !is_event)) {
                assert!(skipped <= excused, "{heard:?} skips {skipped} on {channel}");
            }
            if is_event {
                assert_eq!(due.next(), Some(seq), "{heard:?} is repeated, early or not wanted");
            }
        }
        assert!(due.all(|missing| missing <= excused), "the last events of {channel} never came");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn each_event_arrives_once_and_in_order_or_a_gap_does(
        backlog_bytes in prop_oneof![Just(6000), Just(1 << 20)],
        steps in vec((0..20u8, 0..CHANNELS.len(), 0..30usize), 0..120),
    ) {
        let node = Node::new(0, Limits { backlog_bytes, ..Limits::default() });
        let clients = vec![node.connect(Transport::Link)];
        let mut simulation = Simulation { node, clients, streams: Vec::new(), next_id: 0 };
        for (action, channel, number) in steps {
            simulation.step(action, CHANNELS[channel], number);
        }
        simulation.node.settle(&mut simulation.clients);
        for stream in &simulation.streams {
            let client = &simulation.clients[stream.client];
            if client.is_closed {
                prop_assert_eq!(backlog_bytes, 6000, "a connection within its limit was closed");
                continue;
            }
            let heard = client.heard(stream.id);
            for (channel, start) in &stream.starts {
                simulation.check(stream, &heard, channel, *start);
            }
        }
    }
}
