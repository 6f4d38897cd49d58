//! The gateway as a state machine. It has no IO and no clock: [`Input`]s and the time go in, [`Action`]s come out.
//!
//! Each tab stream has a route: it is waiting, reads an upstream, or is carried by a link. An input changes only what
//! it names. `settle` then draws every consequence from the state, so the order of inputs needs no special cases.

mod admission;
mod gate;
mod group;
mod handover;
mod io;
mod keepalive;
mod link;
mod status;
mod tab;
mod tape;
mod upstream;

use std::rc::Rc;

pub use io::{Action, Finish, Head, Input, Join, Millis, PostId, PostResult, Resume, TabId, UpstreamId};
pub use status::KeyStatus;
pub use tab::primer;
use tabwire_protocol::sse::decoder::MAX_EVENT_BYTES;

use self::group::Group;
use self::link::{Attachment, Link};
use self::tab::{Route, Tab};
use self::upstream::{Role, Upstream};

/// The most that is kept for one tab that does not read, or for one hand-over.
pub const MAX_BUFFER: usize = 4 << 20;

/// A reconnect that races the change of worker can close an `EventSource` for good, so a drained one waits this long.
pub const DRAIN_RETRY: u32 = 1500;

const BUSY_TICK: Millis = 50;
const IDLE_TICK: Millis = 500;

#[derive(Default)]
pub struct Engine {
    now: Millis,
    last_id: u32,
    /// These three are in order of id, which is the order of age.
    tabs: Vec<Tab>,
    upstreams: Vec<Upstream>,
    links: Vec<Link>,
    actions: Vec<Action>,
    stops_when_idle: bool,
    active_at: Millis,
}

impl Engine {
    /// `stops_when_idle` says whether the browser stops a worker that has open streams but no events.
    pub fn new(stops_when_idle: bool) -> Self {
        Self { stops_when_idle, ..Self::default() }
    }

    /// Takes a tab's request. The actions for it carry the id that this returns.
    pub fn join(&mut self, now: Millis, join: Join) -> TabId {
        (self.now, self.active_at) = (now, now);
        let key = join.request.key(&join.policy.ignore_params);
        let known = self.tabs.iter().find(|tab| tab.group.key == key).map(|tab| tab.group.clone());
        let group = known.unwrap_or_else(|| Rc::new(Group::new(key, join.policy.mode, join.request.bridge())));
        let id = self.unpark(&join, &group).unwrap_or_else(|| {
            let id = TabId(self.next_id());
            self.tabs.push(Tab::new(now, id, join, group));
            id
        });
        self.settle();
        id
    }

    /// Inputs about a tab, an upstream or a POST that the engine is done with are ignored.
    pub fn handle(&mut self, now: Millis, input: Input) {
        self.now = now;
        match input {
            Input::Left(id) => self.tabs.retain(|tab| tab.id != id),
            Input::Behind(id, bytes) => {
                // A tab may finish a large event, or it would meet the same one after each reconnect.
                let limit = |tab: &Tab| MAX_BUFFER + if tab.is_between_events() { 0 } else { MAX_EVENT_BYTES };
                self.tabs
                    .iter_mut()
                    .filter(|tab| tab.id == id && bytes > limit(tab))
                    .for_each(|tab| tab.interrupt(now));
            }
            // Finished rather than dropped, as the page may return from the back-forward cache.
            Input::ClientGone(client) => {
                self.tabs.iter_mut().filter(|tab| tab.client == client).for_each(|tab| tab.finish(Finish::Error));
            }
            Input::Opened(id, head) => match self.upstream_index(id) {
                Some(index) if self.upstreams[index].role == Role::Probe && link::is_link(&head) => {
                    self.on_link_opened(index, head)
                }
                Some(index) => self.on_opened(index, head),
                None => {}
            },
            Input::Chunk(id, chunk) => match (self.upstream_index(id), self.link_index(id)) {
                (Some(index), _) => self.on_chunk(index, chunk),
                (_, Some(index)) => self.on_link_chunk(index, chunk),
                _ => {}
            },
            Input::Over(id, finish) => match (self.upstream_index(id), self.link_index(id)) {
                (Some(index), _) => self.on_over(index, &finish),
                (_, Some(index)) => self.drop_link(index, &finish),
                _ => {}
            },
            Input::Posted(id, result) => self.on_posted(id, &result),
            Input::Activity => return self.active_at = now,
            Input::Reset => {
                self.tabs.retain(|tab| tab.parked.is_none());
                self.tabs.iter_mut().for_each(|tab| tab.interrupt(now));
            }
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
        let is_waiting = |tab: &Tab| matches!(tab.route, Route::Waiting { .. } | Route::Link(_, Attachment::Queued));
        let is_handing_over = || self.upstreams.iter().any(|old| self.upstreams.iter().any(|new| old.precedes(new)));
        let is_busy = self.tabs.iter().any(is_waiting) || is_handing_over();
        (!self.tabs.is_empty()).then_some(if is_busy { BUSY_TICK } else { IDLE_TICK })
    }

    /// The pages and workers that have streams.
    pub fn clients(&self) -> Vec<String> {
        let mut clients = Vec::new();
        for tab in &self.tabs {
            if !clients.contains(&tab.client) {
                clients.push(tab.client.clone());
            }
        }
        clients
    }

    fn settle(&mut self) {
        self.close_unread_upstreams();
        self.advance();
        self.tend_links();
        self.admit();
        self.tend_links();
        self.tabs.retain_mut(|tab| tab.flush(&mut self.actions));
    }

    fn tick(&mut self) {
        for tab in &mut self.tabs {
            if tab.gate.deadline().is_some_and(|deadline| self.now >= deadline) {
                tab.open_gate(self.now);
            }
        }
        if self.stops_when_idle {
            self.keep_alive();
        }
    }

    fn drain(&mut self) {
        for tab in &mut self.tabs {
            if tab.resume.retry.is_some_and(|retry| retry < DRAIN_RETRY) {
                tab.set_retry(DRAIN_RETRY);
            }
            tab.finish(Finish::Error);
        }
    }

    fn next_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }
}
