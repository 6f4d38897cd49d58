//! Stands where the browser would: it feeds the engine and records what each tab and each server sees.

use std::collections::HashMap;

use tabwire_gateway::config::{Mode, Policy};
use tabwire_gateway::engine::{Action, Engine, Finish, Head, Input, Join, Millis, PostId, Resume, TabId, UpstreamId};
use tabwire_gateway::request::Request;
use tabwire_protocol::link::Changes;
use tabwire_protocol::sse::decoder::Decoder;

#[derive(Default)]
pub struct Rig {
    pub engine: Engine,
    pub now: Millis,
    /// Every request so far, the oldest first.
    pub fetches: Vec<Fetch>,
    pub posts: Vec<(PostId, Changes)>,
    pub warnings: Vec<String>,
    pub most_open: usize,
    responses: HashMap<u32, Response>,
    tick_at: Option<Millis>,
}

pub struct Fetch {
    pub id: UpstreamId,
    pub cursor: String,
    pub offers_link: bool,
    pub is_open: bool,
}

#[derive(Default)]
pub struct Response {
    pub head: Option<Head>,
    pub bytes: Vec<u8>,
    pub finish: Option<Finish>,
    pub resume: Resume,
}

impl Response {
    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.bytes).unwrap()
    }

    /// The data of each event.
    pub fn events(&self) -> Vec<String> {
        Decoder::default().push(&self.bytes).into_iter().map(|event| event.data).collect()
    }
}

/// An `EventSource`'s request.
pub fn source(path: &str, cursor: &str) -> Join {
    let request = Request { url: format!("https://a.test{path}"), like_event_source: true, ..Request::default() };
    Join { request, resume: Resume { cursor: cursor.into(), retry: None }, ..Join::default() }
}

pub fn live(path: &str, cursor: &str) -> Join {
    Join { policy: Policy { mode: Mode::Live, ..Policy::default() }, ..source(path, cursor) }
}

/// Events whose id and data are these numbers.
pub fn numbered(numbers: impl IntoIterator<Item = u32>) -> String {
    numbers.into_iter().map(|n| format!("id: {n}\ndata: {n}\n\n")).collect()
}

impl Rig {
    pub fn firefox() -> Self {
        Self { engine: Engine::new(true), ..Self::default() }
    }

    pub fn join(&mut self, join: Join) -> TabId {
        let tab = self.engine.join(self.now, join);
        self.responses.insert(tab.0, Response::default());
        self.collect();
        tab
    }

    /// Joins, and answers the request that this causes with `body`.
    pub fn connect(&mut self, join: Join, body: &str) -> (TabId, UpstreamId) {
        let sent = self.fetches.len();
        let tab = self.join(join);
        let upstream = self.fetches[sent].id;
        self.answer(upstream, body);
        (tab, upstream)
    }

    pub fn answer(&mut self, upstream: UpstreamId, body: &str) {
        self.handle(Input::Opened(upstream, Head::minimal()));
        self.send(upstream, body);
    }

    pub fn send(&mut self, upstream: UpstreamId, text: &str) {
        self.handle(Input::Chunk(upstream, text.as_bytes()));
    }

    pub fn handle(&mut self, input: Input) {
        if let Input::Over(upstream, _) = input {
            self.close(upstream);
        }
        self.engine.handle(self.now, input);
        self.collect();
    }

    /// Lets time pass, ticking only when the engine has asked for it.
    pub fn wait(&mut self, time: Millis) {
        let end = self.now + time;
        while let Some(due) = self.tick_at.take_if(|due| *due <= end) {
            self.now = due;
            self.handle(Input::Tick);
        }
        self.now = end;
    }

    pub fn tab(&self, tab: TabId) -> &Response {
        &self.responses[&tab.0]
    }

    pub fn open(&self) -> Vec<UpstreamId> {
        self.fetches.iter().filter(|fetch| fetch.is_open).map(|fetch| fetch.id).collect()
    }

    pub fn last_fetch(&self) -> &Fetch {
        self.fetches.last().unwrap()
    }

    fn close(&mut self, upstream: UpstreamId) {
        self.fetches.iter_mut().filter(|fetch| fetch.id == upstream).for_each(|fetch| fetch.is_open = false);
    }

    fn response(&mut self, tab: TabId) -> &mut Response {
        let response = self.responses.get_mut(&tab.0).unwrap();
        assert_eq!(response.finish, None, "an action for a response that has finished");
        response
    }

    fn collect(&mut self) {
        for action in self.engine.take_actions() {
            match action {
                Action::Fetch { upstream: id, cursor, offer_link: offers_link, .. } => {
                    self.fetches.push(Fetch {
                        id,
                        cursor: String::from_utf8(cursor).unwrap(),
                        offers_link,
                        is_open: true,
                    });
                    self.most_open = self.most_open.max(self.open().len());
                }
                Action::Abort(upstream) => self.close(upstream),
                Action::Post { post, changes, .. } => self.posts.push((post, changes)),
                Action::Open(tab, head) => assert_eq!(self.response(tab).head.replace((*head).clone()), None),
                Action::Write(tab, bytes) => {
                    assert!(self.response(tab).head.is_some(), "bytes before a head");
                    self.response(tab).bytes.extend(bytes);
                }
                Action::Finish(tab, finish, resume) => {
                    self.response(tab).resume = resume;
                    self.response(tab).finish = Some(finish);
                }
                Action::Warn(message) => self.warnings.push(message),
            }
        }
        let wanted = self.engine.next_tick().map(|delay| self.now + delay);
        self.tick_at = self.tick_at.into_iter().chain(wanted).min();
    }
}
