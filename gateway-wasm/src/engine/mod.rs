//! The gateway as a state machine. It has no IO and no clock: [`Input`]s and the time go in, [`Action`]s come out.
//!
//! A *stream* is one request of a page, and its response. An *upstream* is one request to a server. Streams with equal
//! keys form a *group*, and may come to read one upstream.
//!
//! | A stream's life | Module |
//! |---|---|
//! | It is taken or left to the browser, and its cursor is found | `arrival` |
//! | It gets an upstream, or a place on a bridge's link | `admission`, `room`, `link` |
//! | It reads, at a pace that it can bear | `upstream`, `tape`, `stream`, `gate`, `flow`, `notices` |
//! | It moves to a newer upstream of its group | `likeness`, `handover` |
//! | It ends so that its client acts as it would natively | `ending`, `keepalive`, `parking` |
//!
//! An input changes only what it names. `settle` then draws every consequence from the state, so the order of inputs
//! needs no special cases.

mod admission;
mod arrival;
mod ending;
mod flow;
mod gate;
mod group;
mod handover;
mod io;
mod keepalive;
mod likeness;
mod link;
mod notices;
mod parking;
mod recent;
mod room;
mod status;
mod stream;
mod tape;
mod upstream;

pub use flow::{MAX_BUFFER, PAUSE_AT};
pub use io::{
    Action, Browser, Decision, Failure, Finish, Head, Input, Join, Millis, PostId, PostResult, Resume, StreamId,
    UpstreamId,
};
pub use status::{Counters, KeyStatus, Status};

use self::arrival::{Arrival, Marks, State};
use self::link::{Attachment, Link};
use self::recent::Recent;
use self::status::Direct;
use self::stream::{Route, Stream};
use self::upstream::{Hold, Role, Upstream};

const BUSY_TICK: Millis = 50;
const IDLE_TICK: Millis = 500;

#[derive(Default)]
pub struct Engine {
    browser: Browser,
    state: State,
    now: Millis,
    last_id: u32,
    arrivals: Vec<Arrival>,
    /// These three are in order of id, which is the order of age.
    streams: Vec<Stream>,
    upstreams: Vec<Upstream>,
    links: Vec<Link>,
    marks: Marks,
    /// The hashes of keys whose responses have been seen to differ and soon end.
    one_shot_keys: Recent<u64, 256>,
    direct: Recent<Direct, 32>,
    counters: Counters,
    actions: Vec<Action>,
    active_at: Millis,
    /// Until this time, streams are turned away for a newer worker.
    updating_until: Millis,
    /// When a link was last found to have died in silence.
    link_died_at: Option<Millis>,
}

impl Engine {
    /// `seed` is a random number, which keeps this engine's marks apart from those of others.
    pub fn new(browser: Browser, seed: u32) -> Self {
        Self { browser, marks: Marks::new(seed), ..Self::default() }
    }

    /// Decides about a page's request at once, as a worker must.
    pub fn join(&mut self, now: Millis, join: Join) -> Decision {
        self.now = now;
        self.active_at = now;
        let decision = self.on_arrival(join);
        self.settle();
        decision
    }

    /// Inputs about a stream, an upstream or a POST that the engine is done with are ignored.
    pub fn handle(&mut self, now: Millis, input: Input) {
        self.now = now;
        match input {
            Input::Enabled(is_enabled) => self.on_enabled(is_enabled),
            Input::StepAside(reason) => self.step_aside(reason),
            Input::Loaded(id, stored) => self.on_loaded(id, stored),
            Input::Left(id) => self.on_left(id),
            Input::ClosedEarly(mark) => self.on_closed_early(mark),
            Input::Behind(id, bytes) => self.on_behind(id, bytes),
            Input::Client { id, is_listed } => self.on_client(id, is_listed),
            Input::Opened(id, head) => match self.upstream_index(id) {
                Some(index) if self.upstreams[index].role == Role::Probe && link::is_link(&head) => {
                    self.on_link_opened(index, head);
                }
                Some(index) => self.on_opened(index, head),
                None => {}
            },
            Input::Chunk(id, chunk) => match (self.upstream_index(id), self.link_index(id)) {
                (Some(index), _) if self.upstreams[index].is_exact() => return self.on_exact_chunk(index, chunk),
                (Some(index), _) => self.on_chunk(index, chunk),
                (_, Some(index)) => self.on_link_chunk(index, chunk),
                _ => {}
            },
            Input::Over(id, finish) => match (self.upstream_index(id), self.link_index(id)) {
                (Some(index), _) => self.on_over(index, &finish),
                (_, Some(index)) => self.drop_link(index, &finish),
                _ => {}
            },
            Input::Failed(id, failure) => self.on_failed(id, failure),
            Input::Posted(id, result) => self.on_posted(id, &result),
            Input::Activity => {
                self.active_at = now;
                return;
            }
            Input::Reset => self.reset(),
            Input::Drain => self.drain(),
            Input::Tick => self.tick(),
        }
        self.settle();
    }

    pub fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    /// How soon the engine wants an [`Input::Tick`].
    pub fn next_tick(&self) -> Option<Millis> {
        let is_waiting =
            |stream: &Stream| matches!(stream.route, Route::Waiting { .. } | Route::Link(_, Attachment::Queued));
        let is_timed =
            |old: &Upstream| matches!(old.hold, Hold::Since(_)) || (old.group.may_guess() && self.has_successor(old));
        let is_busy = self.streams.iter().any(is_waiting) || self.upstreams.iter().any(is_timed);
        (!self.streams.is_empty()).then_some(if is_busy { BUSY_TICK } else { IDLE_TICK })
    }

    /// The pages and workers that have streams.
    pub fn clients(&self) -> Vec<String> {
        let mut clients = Vec::new();
        for stream in &self.streams {
            if !clients.contains(&stream.client) {
                clients.push(stream.client.clone());
            }
        }
        clients
    }

    fn settle(&mut self) {
        self.resolve_arrivals();
        self.close_unread_upstreams();
        self.compare_upstreams();
        self.advance();
        self.tend_links();
        self.admit();
        self.tend_links();
        self.regulate();
        self.streams.retain_mut(|stream| stream.flush(self.now, &mut self.actions));
    }

    fn tick(&mut self) {
        for stream in &mut self.streams {
            if stream.gate.deadline().is_some_and(|deadline| self.now >= deadline) {
                stream.open_gate(self.now);
            }
        }
        self.end_absent_streams();
        self.repeat_unanswered_probes();
        self.relieve_full_origins();
        self.drop_overdue_parked_streams();
        self.keep_alive();
    }

    fn stream_index(&self, id: StreamId) -> Option<usize> {
        self.streams.binary_search_by_key(&id, |stream| stream.id).ok()
    }

    fn next_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }
}
