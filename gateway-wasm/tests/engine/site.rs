//! A whole site: tabs whose `EventSource`s reconnect as a browser's do, a server, and a worker that may be stalled.

use std::collections::HashSet;

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use tabwire_gateway::engine::{Browser, Finish, Head, Input, Join, Millis, Presence, StreamId};
use tabwire_protocol::sse::decoder::Decoder;

use crate::rig::{Rig, auto};

pub const STEP: Millis = 50;

/// One connection at one step of the clock.
pub struct Step {
    pub number: usize,
    pub age: Millis,
    pub now: Millis,
    /// The request's `Last-Event-ID`.
    pub cursor: Option<Millis>,
}

/// What a connection is sent at one step. `None` ends it.
pub type Server = fn(&Step) -> Option<String>;

pub struct Site {
    pub rig: Rig,
    pub tabs: Vec<Tab>,
    pub connections: Vec<Connection>,
    /// Each page sends its greeting back in a request, as one does that is addressed by an id.
    pub pages_answer_greetings: bool,
    pub server: Server,
    /// Present if the worker is stalled at random.
    rng: Option<StdRng>,
    stalled_until: Millis,
    now: Millis,
}

pub struct Tab {
    join: Join,
    /// Its requests. Between two of them its app saw an `error`.
    streams: Vec<StreamId>,
    reconnect_at: Option<Millis>,
    has_answered: bool,
}

#[derive(Default)]
pub struct Connection {
    opened_at: Millis,
    said: String,
    /// How much of that has reached the worker. Nothing, before its head has.
    arrived: Option<usize>,
    has_ended: bool,
}

impl Site {
    pub fn new(server: Server) -> Self {
        Self {
            rig: Rig::new(Browser::WebKit),
            tabs: Vec::new(),
            connections: Vec::new(),
            pages_answer_greetings: false,
            server,
            rng: None,
            stalled_until: 0,
            now: 0,
        }
    }

    pub fn stalling(server: Server, seed: u64) -> Self {
        Self { rng: Some(StdRng::seed_from_u64(seed)), ..Self::new(server) }
    }

    /// Opens a tab, which hides the others, and lets `pause` pass.
    pub fn open(&mut self, join: Join, pause: Millis) {
        while self.now < self.stalled_until {
            self.run(STEP);
        }
        let join = Join { client: self.tabs.len().to_string(), ..join };
        self.show(self.tabs.len());
        let streams = vec![self.rig.join(join.clone())];
        self.tabs.push(Tab { join, streams, reconnect_at: None, has_answered: false });
        self.run(pause);
    }

    pub fn open_many(&mut self, count: usize, pause: Millis) {
        (0..count).for_each(|_| self.open(auto("/", ""), pause));
    }

    pub fn show(&mut self, tab: usize) {
        for other in 0..=self.tabs.len() {
            self.rig.pages.insert(other.to_string(), if other == tab { Presence::Visible } else { Presence::Hidden });
        }
    }

    pub fn run(&mut self, time: Millis) {
        for _ in 0..time / STEP {
            self.serve();
            if self.now >= self.stalled_until {
                self.rig.now = self.now;
                self.deliver();
                (0..self.tabs.len()).for_each(|tab| self.run_tab(tab));
                self.rig.wait(STEP);
                if let Some(rng) = self.rng.as_mut().and_then(|rng| rng.random_bool(0.05).then_some(rng)) {
                    self.stalled_until = self.now + rng.random_range(100..1500);
                }
            }
            self.now += STEP;
        }
    }

    fn serve(&mut self) {
        self.connections
            .resize_with(self.rig.fetches.len(), || Connection { opened_at: self.now, ..Default::default() });
        for (number, (connection, fetch)) in self.connections.iter_mut().zip(&self.rig.fetches).enumerate() {
            if fetch.is_open && !connection.has_ended {
                let age = self.now - connection.opened_at;
                match (self.server)(&Step { number, age, now: self.now, cursor: fetch.cursor.parse().ok() }) {
                    Some(text) => connection.said += &text,
                    None => connection.has_ended = true,
                }
            }
        }
    }

    /// What has piled up on the connections reaches the worker in any order.
    fn deliver(&mut self) {
        let mut numbers: Vec<_> = (0..self.connections.len()).filter(|one| self.rig.fetches[*one].is_open).collect();
        self.rng.iter_mut().for_each(|rng| numbers.shuffle(rng));
        for number in numbers {
            let id = self.rig.fetches[number].id;
            let connection = &mut self.connections[number];
            if connection.arrived.is_none() {
                self.rig.handle(Input::Opened(id, Head::minimal()));
            }
            let news = &connection.said[connection.arrived.replace(connection.said.len()).unwrap_or(0)..];
            if !news.is_empty() {
                self.rig.send(id, news);
            }
            if connection.has_ended {
                self.rig.handle(Input::Over(id, Finish::Close));
            }
        }
    }

    fn run_tab(&mut self, index: usize) {
        let tab = &self.tabs[index];
        let response = self.rig.response(*tab.streams.last().unwrap());
        if self.pages_answer_greetings && !tab.has_answered && !response.events().is_empty() {
            let request = format!("/send?to={}", response.events()[0]);
            self.tabs[index].has_answered = true;
            return self.rig.handle(Input::Sent(&request));
        }
        // Its app closes a stream that the server has ended, which sets no reconnection time.
        let Some(retry) = response.finish.as_ref().and_then(|_| response.decoded().retry()) else { return };
        let cursors = tab.streams.iter().map(|stream| self.rig.response(*stream).cursor());
        let last_event_id = cursors.rev().find(|cursor| !cursor.is_empty()).map(String::into_bytes);
        let tab = &mut self.tabs[index];
        if self.now >= *tab.reconnect_at.get_or_insert(self.now + Millis::from(retry)) {
            tab.streams.push(self.rig.join(Join { last_event_id, ..tab.join.clone() }));
            tab.reconnect_at = None;
            tab.has_answered = false;
        }
    }

    /// The data that a tab read from each of its requests.
    pub fn read_by(&self, tab: usize) -> Vec<Vec<String>> {
        self.tabs[tab].streams.iter().map(|stream| self.rig.response(*stream).events()).collect()
    }

    pub fn is_live(&self, tab: usize) -> bool {
        let response = self.rig.response(*self.tabs[tab].streams.last().unwrap());
        response.head.is_some() && response.finish.is_none()
    }

    pub fn reconnects(&self) -> usize {
        self.tabs.iter().map(|tab| tab.streams.len() - 1).sum()
    }

    /// Each tab had a request of its own, and read just what that brought.
    pub fn assert_native(&self, what: &str) {
        assert_eq!((self.connections.len(), self.reconnects()), (self.tabs.len(), 0), "{what}");
        for (tab, connection) in self.tabs.iter().zip(&self.connections) {
            let arrived = &connection.said[..connection.arrived.unwrap()];
            assert_eq!(self.rig.response(tab.streams[0]).text(), arrived, "{what}");
        }
    }

    /// Between two errors each tab read one response from its start, but for moves at an event that both had said.
    pub fn assert_unmixed(&self, what: &str) {
        let data = |text: &str| Decoder::default().push(text.as_bytes()).into_iter().map(|event| event.data).collect();
        let responses: Vec<Vec<String>> = self.connections.iter().map(|connection| data(&connection.said)).collect();
        let mut steps = HashSet::new();
        for response in &responses {
            steps.extend(response.first().map(|first| (None, first)));
            steps.extend(response.windows(2).map(|pair| (Some(&pair[0]), &pair[1])));
        }
        for (tab, read) in (0..self.tabs.len()).flat_map(|tab| self.read_by(tab).into_iter().map(move |one| (tab, one)))
        {
            for (index, event) in read.iter().enumerate() {
                let before = index.checked_sub(1).map(|index| &read[index]);
                assert!(steps.contains(&(before, event)), "{what}: tab {tab} read {event:?} after {before:?}");
            }
        }
    }

    /// Each tab read every event of a numbered broadcast, once and in order, from its first.
    pub fn assert_gapless(&self, what: &str) {
        for tab in 0..self.tabs.len() {
            let numbers: Vec<u64> = self.read_by(tab).concat().iter().filter_map(|data| data.parse().ok()).collect();
            assert!(numbers.windows(2).all(|pair| pair[1] == pair[0] + 1), "{what}: tab {tab} read {numbers:?}");
        }
    }
}
