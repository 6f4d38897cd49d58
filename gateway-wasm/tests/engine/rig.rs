//! Stands where the browser would: it feeds the engine and records what each stream and each server sees.

use std::collections::HashMap;

use tabwire_gateway::config::{Mode, Rule};
use tabwire_gateway::engine::{
    Action, Browser, Decision, Engine, Finish, Head, Input, Join, Millis, PostId, Presence, Resume, Status, StreamId,
    UpstreamId,
};
use tabwire_gateway::mark::Mark;
use tabwire_gateway::request::Request;
use tabwire_protocol::link::Changes;
use tabwire_protocol::sse::decoder::Decoder;

pub struct Rig {
    pub engine: Engine,
    pub now: Millis,
    /// Every request so far, the oldest first.
    pub fetches: Vec<Fetch>,
    pub posts: Vec<(PostId, Changes)>,
    pub warnings: Vec<String>,
    pub most_open: usize,
    /// The streams that wait for storage.
    pub loads: Vec<StreamId>,
    /// Whether pages follow a redirect to a mark, as they do unless they have cancelled the request.
    pub follows_redirects: bool,
    /// The pages that are not in view.
    pub pages: HashMap<String, Presence>,
    /// The request that each redirect led to.
    redirects: HashMap<u32, StreamId>,
    joins: HashMap<u32, Join>,
    responses: HashMap<u32, Response>,
}

pub struct Fetch {
    pub id: UpstreamId,
    pub cursor: String,
    pub offers_link: bool,
    pub is_open: bool,
    pub is_paused: bool,
}

#[derive(Default)]
pub struct Response {
    pub head: Option<Head>,
    pub bytes: Vec<u8>,
    pub finish: Option<Finish>,
    pub resume: Resume,
    /// Where `resume` is to be stored.
    pub mark: Option<String>,
}

impl Response {
    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.bytes).unwrap()
    }

    pub fn decoded(&self) -> Decoder {
        let mut decoder = Decoder::default();
        decoder.push(&self.bytes);
        decoder
    }

    /// What its reader would reconnect with.
    pub fn cursor(&self) -> String {
        self.decoded().last_event_id().into()
    }

    /// The data of each event.
    pub fn events(&self) -> Vec<String> {
        Decoder::default().push(&self.bytes).into_iter().map(|event| event.data).collect()
    }
}

/// An `EventSource`'s request over HTTP/1.1, in the default mode.
pub fn auto(path: &str, cursor: &str) -> Join {
    let request = Request {
        method: "GET".into(),
        url: format!("http://a.test{path}"),
        redirect: "follow".into(),
        same_origin: true,
        like_event_source: true,
        ..Request::default()
    };
    Join { request, last_event_id: (!cursor.is_empty()).then(|| cursor.into()), ..Join::default() }
}

pub fn shared(path: &str, cursor: &str) -> Join {
    Join { rule: Rule { mode: Some(Mode::Share), ..Rule::default() }, ..auto(path, cursor) }
}

pub fn live(path: &str, cursor: &str) -> Join {
    Join { rule: Rule { mode: Some(Mode::Live), ..Rule::default() }, ..auto(path, cursor) }
}

/// The same request, from a client that does not reconnect after a clean end.
pub fn fetched(mut join: Join) -> Join {
    join.request.like_event_source = false;
    join
}

/// Events whose id and data are these numbers.
pub fn numbered(numbers: impl IntoIterator<Item = u32>) -> String {
    numbers.into_iter().map(|n| format!("id: {n}\ndata: {n}\n\n")).collect()
}

impl Default for Rig {
    fn default() -> Self {
        Self::new(Browser::WebKit)
    }
}

impl Rig {
    pub fn new(browser: Browser) -> Self {
        let mut rig = Self::starting(browser);
        rig.handle(Input::Enabled(true));
        rig
    }

    /// Storage has yet to say whether the gateway is enabled.
    pub fn starting(browser: Browser) -> Self {
        Self {
            engine: Engine::new(browser),
            now: 0,
            fetches: Vec::new(),
            posts: Vec::new(),
            warnings: Vec::new(),
            most_open: 0,
            loads: Vec::new(),
            follows_redirects: browser == Browser::WebKit,
            pages: HashMap::new(),
            redirects: HashMap::new(),
            joins: HashMap::new(),
            responses: HashMap::new(),
        }
    }

    pub fn ask(&mut self, join: Join) -> Decision {
        let decision = self.engine.join(self.now, join.clone());
        if let Decision::Take(stream) = decision {
            self.responses.insert(stream.0, Response::default());
            self.joins.insert(stream.0, join);
        }
        self.collect();
        decision
    }

    pub fn join(&mut self, join: Join) -> StreamId {
        match self.ask(join) {
            Decision::Take(stream) => stream,
            other => panic!("the request was not taken: {other:?}"),
        }
    }

    pub fn status(&self) -> Status {
        self.engine.status(self.now)
    }

    /// Joins, and answers the request that this causes with `body`.
    pub fn connect(&mut self, join: Join, body: &str) -> (StreamId, UpstreamId) {
        let sent = self.fetches.len();
        let stream = self.join(join);
        let upstream = self.fetches[sent].id;
        self.answer(upstream, body);
        (stream, upstream)
    }

    pub fn answer(&mut self, upstream: UpstreamId, body: &str) {
        self.handle(Input::Opened(upstream, Head::minimal()));
        self.send(upstream, body);
    }

    pub fn send(&mut self, upstream: UpstreamId, text: &str) {
        self.handle(Input::Chunk(upstream, text.as_bytes()));
    }

    pub fn handle(&mut self, input: Input) {
        if let Input::Over(upstream, _) | Input::Failed(upstream, _) = input {
            self.close(upstream);
        }
        self.engine.handle(self.now, input);
        self.collect();
    }

    /// Lets time pass, waking the engine only when it has asked for that.
    pub fn wait(&mut self, time: Millis) {
        let end = self.now + time;
        while let Some(due) = self.engine.deadline().filter(|due| *due <= end) {
            self.now = self.now.max(due);
            self.handle(Input::Timeout);
        }
        self.now = end;
    }

    pub fn response(&self, stream: StreamId) -> &Response {
        self.redirects.get(&stream.0).map_or_else(|| &self.responses[&stream.0], |next| self.response(*next))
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

    fn unfinished(&mut self, stream: StreamId) -> &mut Response {
        let response = self.responses.get_mut(&stream.0).unwrap();
        assert_eq!(response.finish, None, "an action for a response that has finished");
        response
    }

    fn is_followed(&self, url: &str) -> bool {
        self.follows_redirects && matches!(Mark::split(url).1, Some(Mark::Worker { .. }))
    }

    fn collect(&mut self) {
        let mut returns = Vec::new();
        let mut clients = Vec::new();
        for action in self.engine.take_actions() {
            match action {
                Action::Finish(stream, Finish::Redirect(url)) if self.is_followed(&url) => {
                    returns.push((stream, Join { mark: Mark::split(&url).1, ..self.joins[&stream.0].clone() }));
                }
                Action::Fetch { upstream: id, cursor, offer_link: offers_link, .. } => {
                    self.fetches.push(Fetch {
                        id,
                        cursor: String::from_utf8(cursor).unwrap(),
                        offers_link,
                        is_open: true,
                        is_paused: false,
                    });
                    self.most_open = self.most_open.max(self.open().len());
                }
                Action::Abort(upstream) => self.close(upstream),
                Action::Post { post, changes, .. } => self.posts.push((post, changes)),
                Action::Open(stream, head) => assert_eq!(self.unfinished(stream).head.replace((*head).clone()), None),
                Action::Write(stream, bytes) => {
                    assert!(self.unfinished(stream).head.is_some(), "bytes before a head");
                    self.unfinished(stream).bytes.extend(bytes);
                }
                Action::Pause(upstream, is_paused) => {
                    self.fetches.iter_mut().find(|fetch| fetch.id == upstream).unwrap().is_paused = is_paused;
                }
                Action::Load(stream, _) => self.loads.push(stream),
                Action::Forget(_) | Action::Sound { .. } => {}
                Action::Remember(stream, mark, resume) => {
                    self.unfinished(stream).mark = Some(mark);
                    self.unfinished(stream).resume = resume;
                }
                Action::LookUp(asked) => clients = asked,
                Action::Finish(stream, finish) => self.unfinished(stream).finish = Some(finish),
                Action::Warn(message) => self.warnings.push(message),
            }
        }
        for (stream, join) in returns {
            let next = self.join(join);
            self.redirects.insert(stream.0, next);
        }
        for client in clients {
            self.handle(Input::Page(&client, self.pages.get(&client).copied().unwrap_or(Presence::Visible)));
        }
    }
}
