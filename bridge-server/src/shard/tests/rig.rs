//! Nodes on a log that the test holds, with sockets that take only what the test reads.

use std::{
    collections::HashMap,
    mem,
    pin::Pin,
    sync::Arc,
    task::{self, Poll, Waker},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tabwire_protocol::{
    channel::ChannelName,
    cursor::Cursor,
    link::{Decoder, Frame, StreamId},
};
use tokio::io::{AsyncRead, DuplexStream, ReadBuf, duplex};

use crate::{
    auth::Grant,
    config::Limits,
    connection::{Budget, Resume},
    hub::{Generation, Hub, Rules, SharedPage, Step},
    log::{Follower, Range},
    metrics::Metrics,
    model::{Entry, Event, Message, NodeId, Record, Sealer, Signal, SocketId, Stored},
    shard::{Capacity, Context, Errand, Handle, Next, Opening, Shards, Task},
    transport::{Format, Packet, Transport},
};

/// What the kernel would hold for a reader.
const SOCKET_BYTES: usize = 600;

pub fn at(seq: u64) -> Cursor {
    Cursor { epoch: 1, seq }
}

pub fn after(seq: u64) -> Resume {
    Resume::After(at(seq).into())
}

pub fn grant(channel: &str) -> Grant {
    Grant { channel: channel.parse().unwrap(), member: None }
}

pub struct Node {
    pub hub: Arc<Hub>,
    pub shards: Arc<Shards>,
    /// Its claims, on their way to the log.
    pub signals: Arc<Mutex<Vec<Signal>>>,
    /// An event's seq is its index plus one, and is also its data.
    pub history: Vec<Event>,
    /// The last seq that each channel has lost to retention.
    pub lost: HashMap<ChannelName, u64>,
    fetches: Vec<(Handle, Step)>,
    now: Instant,
}

impl Node {
    pub fn new(id: u32, limits: Limits) -> Self {
        let rules = Rules { limits, heartbeat_seconds: 1, ..Rules::default() };
        let hub = Hub::new(NodeId(id), rules, 2);
        let signals = Arc::<Mutex<Vec<Signal>>>::default();
        let outgoing = signals.clone();
        hub.connect(move |claim| outgoing.lock().push(Signal::Claim(claim)));
        hub.reset(at(0), Vec::new());
        let metrics = Metrics::default().of_app("app");
        let context = Context { node: NodeId(id), hub: hub.clone(), capacity: Capacity::default(), metrics };
        let shards = Shards::new(&context, rules);
        let now = Instant::now();
        Self { hub, shards, signals, history: Vec::new(), lost: HashMap::new(), fetches: Vec::new(), now }
    }

    pub fn head(&self) -> u64 {
        self.history.len() as u64
    }

    /// Stores an event that this node does not see.
    pub fn store(&mut self, channel: &str, except: Option<SocketId>) -> Event {
        let event = Event { except, ..Event::new(channel.parse().unwrap(), "e", (self.head() + 1).to_string()) };
        self.history.push(event.clone());
        event
    }

    pub fn publish(&mut self, channel: &str, except: Option<SocketId>) {
        let stored = Stored::Event(self.store(channel, except));
        self.hub.apply(vec![Record { stamp: self.head(), entry: Entry::Stored(self.head(), stored) }]);
    }

    pub fn events_of(&self, channel: &str) -> impl Iterator<Item = (u64, &Event)> {
        (1..).zip(&self.history).filter(move |(_, event)| *event.channel == *channel)
    }

    /// Has retention drop every event that a channel has now.
    pub fn trim(&mut self, channel: &str) {
        if let Some((seq, _)) = self.events_of(channel).last() {
            self.lost.insert(channel.parse().unwrap(), seq);
        }
    }

    pub fn connect(&self, transport: Transport) -> Client {
        let handle = self.shards.open(transport, Budget::default()).unwrap();
        let (ours, socket) = duplex(SOCKET_BYTES);
        handle.attach(Box::new(ours), Vec::new(), false);
        Client { handle, socket, transport, bytes: Vec::new(), is_closed: false }
    }

    /// Gives each shard one turn. Returns whether any has more to do.
    pub fn turn(&mut self) -> bool {
        self.now += Duration::from_millis(10);
        let mut has_work = false;
        for shard in &self.shards.shards {
            let mut locked = shard.lock();
            has_work |= locked.turn(|| self.now) != Next::Idle;
            for Errand { slot, serial, task } in mem::take(&mut locked.connections.errands) {
                let Task::Fetch { step, .. } = task else { panic!("the tests have no WebSocket") };
                self.fetches.push((Handle { shard: shard.clone(), slot, serial }, step));
            }
        }
        has_work
    }

    /// Returns whether there was any to answer.
    pub fn answer_fetches(&mut self) -> bool {
        let fetches = mem::take(&mut self.fetches);
        for (connection, step) in &fetches {
            let Step::Read(range) = step else { panic!("the tests have no cache channel") };
            if let Ok(mut locked) = connection.lock() {
                locked.finish_fetch(step, Ok(self.read(range).into()));
            }
        }
        !fetches.is_empty()
    }

    /// Runs until nothing more happens.
    pub fn settle<'a>(&mut self, clients: impl IntoIterator<Item = &'a mut Client>) {
        let mut clients: Vec<_> = clients.into_iter().collect();
        loop {
            let bytes_before: usize = clients.iter_mut().map(|client| client.read()).sum();
            let has_work = self.turn() | self.answer_fetches();
            let bytes_after: usize = clients.iter_mut().map(|client| client.read()).sum();
            if !has_work && bytes_before + bytes_after == 0 {
                return;
            }
        }
    }

    fn read(&self, range: &Range) -> SharedPage {
        let lost = |channel: &ChannelName| self.lost.get(channel).copied().unwrap_or_default();
        let losses = range.channels.iter().map(|channel| (channel.clone(), lost(channel)));
        let gaps = losses.filter(|(_, lost)| *lost > range.after).collect();
        let mut page = SharedPage { gaps, events: Vec::new(), through: range.until };
        let mut bytes = 0;
        for seq in range.after + 1..=range.until {
            let event = self.history[seq as usize - 1].clone();
            if range.channels.contains(&event.channel) && seq > lost(&event.channel) {
                bytes += event.size();
                let id = Some(Sealer::default().id_on(at(seq), &event.channel));
                page.events.push((seq, Packet::new(Message::Event { event, id })));
            }
            if bytes >= range.bytes {
                page.through = seq;
                break;
            }
        }
        page
    }
}

pub struct Client {
    pub handle: Handle,
    socket: DuplexStream,
    transport: Transport,
    pub bytes: Vec<u8>,
    pub is_closed: bool,
}

/// One block of a stream whose format has envelopes. A heartbeat may have nothing but its `id`.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Heard {
    pub id: Option<String>,
    pub event: String,
    pub channel: Option<String>,
    pub data: Value,
    pub cursor: Option<String>,
}

impl Client {
    pub fn open(&self, id: StreamId, format: Format, grants: Vec<Grant>, resume: Resume) -> Option<SocketId> {
        let opening = Opening { id, grants, resume, ..Opening::direct(format, Generation::default()) };
        let socket = opening.socket;
        self.handle.lock().ok()?.open_stream(opening).unwrap();
        Some(socket)
    }

    /// Empties the socket, and says how many bytes it held.
    pub fn read(&mut self) -> usize {
        let mut bytes = [0; SOCKET_BYTES];
        let mut buffer = ReadBuf::new(&mut bytes);
        let polled = Pin::new(&mut self.socket).poll_read(&mut task::Context::from_waker(Waker::noop()), &mut buffer);
        self.is_closed |= matches!(polled, Poll::Ready(_)) && buffer.filled().is_empty();
        self.bytes.extend(buffer.filled());
        buffer.filled().len()
    }

    pub fn heard(&self, id: StreamId) -> Vec<Heard> {
        let for_stream = |frame| match frame {
            Frame::To { streams, block } if streams.contains(id) => block,
            _ => Vec::new(),
        };
        let bytes = match self.transport {
            Transport::Link => Decoder::default().push(&self.bytes).unwrap().into_iter().flat_map(for_stream).collect(),
            _ => self.bytes.clone(),
        };
        let text = String::from_utf8(bytes).unwrap();
        text.split_inclusive("\n\n").filter(|block| block.ends_with("\n\n")).map(Heard::parse).collect()
    }

    /// The data of each event, and a word for each gap.
    pub fn story(&self, id: StreamId) -> Vec<String> {
        let line = |heard: Heard| match heard.event.as_str() {
            "e" => Some(heard.details().to_string()),
            "tabwire:gap" => Some("gap".into()),
            _ => None,
        };
        self.heard(id).into_iter().filter_map(line).collect()
    }
}

impl Heard {
    fn parse(block: &str) -> Self {
        let field = |prefix| block.lines().find_map(|line| line.strip_prefix(prefix));
        let envelope: Self = serde_json::from_str(field("data: ").unwrap_or("{}")).unwrap();
        Self { id: field("id: ").map(String::from), ..envelope }
    }

    /// The JSON in its `data`.
    pub fn details(&self) -> Value {
        serde_json::from_str(self.data.as_str().unwrap()).unwrap()
    }
}
