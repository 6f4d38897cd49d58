//! Both ends of the proxy's link, over a network that cuts, stalls, and loses, repeats and reorders acknowledgements.

use std::collections::{BTreeMap, VecDeque};

use rand::{RngExt, SeedableRng, rngs::SmallRng};
use tabwire_protocol::proxy_link::{
    Ack, Ending, Frame, MalformedFrame, Read, Receiver, STREAM_WINDOW, Sender, StreamId, UnknownPosition,
};

const WINDOW: usize = 1 << 20;

/// The byte at an offset of a stream, so that a lost, repeated or misplaced one shows.
fn body(stream: StreamId, from: usize, length: usize) -> Vec<u8> {
    (from..from + length).map(|offset| (offset % 251) as u8 ^ stream as u8).collect()
}

#[derive(Default)]
struct Transfer {
    length: usize,
    sent: usize,
    read: usize,
    is_sending: bool,
    is_reading: bool,
    is_cancelled: bool,
}

struct Simulation {
    random: SmallRng,
    window: usize,
    sender: Sender,
    receiver: Receiver,
    connection: Option<VecDeque<u8>>,
    acks: Vec<Ack>,
    transfers: BTreeMap<StreamId, Transfer>,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let window = [4 << 10, 32 << 10, WINDOW][random.random_range(0..3)];
        let (sender, receiver) = Default::default();
        Self { random, window, sender, receiver, connection: None, acks: Vec::new(), transfers: BTreeMap::new() }
    }

    fn open(&mut self) {
        let id = self.receiver.open();
        self.sender.open(id);
        let length = self.random.random_range(0..[100, 600_000][id as usize % 2]);
        self.transfers.insert(id, Transfer { length, is_sending: true, is_reading: true, ..Transfer::default() });
    }

    fn send(&mut self, id: StreamId, most: usize) {
        let Some(transfer) = self.transfers.get_mut(&id).filter(|transfer| transfer.is_sending) else { return };
        let data = body(id, transfer.sent, most.min(transfer.length - transfer.sent));
        transfer.sent += self.sender.send(id, &data, self.window);
        if transfer.sent == transfer.length {
            self.sender.end(id, Ending::Complete);
            transfer.is_sending = false;
        }
        assert!(transfer.sent - transfer.read <= STREAM_WINDOW as usize, "a stream overran its window");
        assert!(self.sender.buffered() <= self.window + 80 * self.transfers.len(), "the link overran its window");
    }

    fn read(&mut self, id: StreamId) {
        let Some(transfer) = self.transfers.get_mut(&id).filter(|transfer| transfer.is_reading) else { return };
        match self.receiver.read(id) {
            Read::Nothing => {}
            Read::Data(data) => {
                assert!(data == body(id, transfer.read, data.len()), "stream {id} has wrong bytes");
                transfer.read += data.len();
            }
            Read::End(ending) => {
                assert_eq!((ending, transfer.read), (Ending::Complete, transfer.length));
                transfer.is_reading = false;
                self.receiver.close(id);
            }
        }
    }

    fn cancel(&mut self, id: StreamId) {
        let Some(transfer) = self.transfers.get_mut(&id) else { return };
        transfer.is_reading = false;
        transfer.is_cancelled = true;
        self.receiver.close(id);
    }

    fn connect(&mut self) {
        self.sender.connect(self.receiver.connect()).expect("the receiver's position is kept");
        self.connection = Some(VecDeque::new());
    }

    fn deliver(&mut self, most: usize) {
        let Some(connection) = &mut self.connection else { return };
        connection.extend(self.sender.transmit().unwrap_or_default());
        let bytes: Vec<u8> = connection.drain(..most.min(connection.len())).collect();
        self.receiver.receive(&bytes).expect("the sender keeps the rules");
    }

    fn acknowledge(&mut self, ack: &Ack) {
        for id in self.sender.acknowledge(ack).expect("the receiver acknowledges only what was sent") {
            let transfer = self.transfers.get_mut(&id).expect("only an open stream is closed");
            assert!(transfer.is_cancelled, "stream {id} was closed while the page wanted it");
            transfer.is_sending = false;
        }
    }

    fn disturb(&mut self) {
        let id = self.random.random_range(0..=self.transfers.len() as StreamId);
        let size = 1 << self.random.random_range(0..17);
        match self.random.random_range(0..200) {
            0..2 => self.open(),
            2 => self.cancel(id),
            3..6 => self.connection = None,
            6..12 => self.connect(),
            12..80 => self.send(id, size),
            80..140 => self.deliver(size),
            // Every third stream has a stalled reader.
            140..170 if !id.is_multiple_of(3) => self.read(id),
            170..180 => self.acks.extend(self.receiver.take_ack()),
            180..184 if self.receiver.take_ack().is_some() => self.receiver.ack_failed(),
            184.. if !self.acks.is_empty() => {
                let ack = self.acks[self.random.random_range(0..self.acks.len())].clone();
                self.acknowledge(&ack);
            }
            _ => {}
        }
    }

    /// A healthy network and no timer: everything must finish without the periodic heartbeat.
    fn settle(&mut self) {
        for ack in std::mem::take(&mut self.acks) {
            self.acknowledge(&ack);
        }
        if self.connection.is_none() {
            self.connect();
        }
        for _ in 0..5000 {
            for id in 1..=self.transfers.len() as StreamId {
                self.send(id, 1 << 13);
                self.read(id);
            }
            self.deliver(usize::MAX);
            if let Some(ack) = self.receiver.take_ack() {
                self.acknowledge(&ack);
            }
            if self.transfers.values().all(|transfer| !transfer.is_sending && !transfer.is_reading) {
                return;
            }
        }
        panic!("the link is stuck");
    }
}

#[test]
fn no_byte_is_lost_or_repeated_and_memory_is_bounded() {
    for seed in 0..40 {
        println!("seed {seed}");
        let mut simulation = Simulation::new(seed);
        for _ in 0..1000 {
            simulation.disturb();
        }
        simulation.settle();
    }
}

#[test]
fn fast_streams_leave_room_for_a_quiet_one() {
    let mut sender = Sender::default();
    (1..=101).for_each(|id| sender.open(id));
    for id in 1..=100 {
        assert!(sender.send(id, &[0; WINDOW], WINDOW) < WINDOW);
    }
    assert_eq!(sender.send(101, &[0; 1000], WINDOW), 1000);
}

#[test]
fn a_stream_that_nobody_reads_takes_no_room_from_the_link() {
    let (mut sender, mut receiver) = (Sender::default(), Receiver::default());
    let id = receiver.open();
    sender.open(id);
    assert_eq!(sender.send(id, &[0; WINDOW], WINDOW), STREAM_WINDOW as usize);
    while let Some(bytes) = sender.transmit() {
        receiver.receive(&bytes).unwrap();
    }
    sender.acknowledge(&receiver.take_ack().unwrap()).unwrap();
    assert_eq!(sender.buffered(), 0);
    assert_eq!(sender.send(id, b"more", WINDOW), 0);
}

#[test]
fn a_position_that_cannot_be_served_is_refused() {
    let mut sender = Sender::default();
    sender.open(1);
    sender.send(1, b"one", WINDOW);
    assert_eq!(sender.connect(2), Err(UnknownPosition));
    assert_eq!(sender.connect(1), Ok(()));
    assert_eq!(sender.connect(0), Err(UnknownPosition));
}

#[test]
fn version_1_has_these_bytes() {
    assert_eq!(Frame::Heartbeat.encode(), b"h\0\0\0\0\0\0");
    assert_eq!(Frame::Data(258, b"hi").encode(), b"d\0\0\x01\x02\0\x02hi");
    assert_eq!(Frame::End(1, Ending::Complete).encode(), b"c\0\0\0\x01\0\0");
    assert_eq!(Frame::End(1, Ending::Broken).encode(), b"b\0\0\0\x01\0\0");
    assert_eq!(Frame::Ready(1).encode(), b"r\0\0\0\x01\0\0");
}

#[test]
fn a_page_is_not_mistaken_for_a_link() {
    assert_eq!(Receiver::default().receive(b"<!doctype html>"), Err(MalformedFrame));
}
