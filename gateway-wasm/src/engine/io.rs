//! What goes into the engine, and what comes out.

use std::rc::Rc;

use tabwire_protocol::link::{Changes, Refused};

use crate::config::Rule;
use crate::mark::Mark;
use crate::request::{Cursor, Headers, Request};

/// A reading of a clock that never goes back.
pub type Millis = u64;

/// One request of a page, and its response. On a link it is also the stream's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamId(pub u32);

/// One request to a server. Later requests have higher ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UpstreamId(pub u32);

/// One POST to a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PostId(pub u32);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Browser {
    /// Hides `Last-Event-ID` from workers, and retries an `EventSource` after a worker's network error.
    Chromium,
    /// Stops a worker that has open streams but no events.
    Firefox,
    #[default]
    WebKit,
}

/// A page's request for a stream.
#[derive(Clone, Default)]
pub struct Join {
    pub request: Request,
    pub rule: Rule,
    /// The page or worker that asked.
    pub client: String,
    pub mark: Option<Mark>,
    /// The header, if the request has one that the browser shows.
    pub last_event_id: Option<Cursor>,
    /// The proxy is there to carry it.
    pub is_carried: bool,
    /// The Unix time in milliseconds, which dates marks.
    pub date: u64,
}

/// What becomes of a page's request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// It is none of the gateway's business.
    Ignore,
    /// The browser is to send it, untouched by any other listener of the worker.
    Leave,
    /// The gateway answers it, with actions that carry this id.
    Take(StreamId),
}

/// What a stream needs to go on after a reconnect.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resume {
    pub cursor: Cursor,
    /// The server's reconnection time, which the gateway may have overridden and must put back.
    pub retry: Option<u32>,
}

/// The head of a response that is an event stream, and so has status 200.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Head {
    pub status_text: String,
    pub headers: Headers,
    /// Its body comes through the proxy, on no connection of its own.
    pub is_carried: bool,
}

impl Head {
    /// The head of a stream that no server sent.
    pub fn minimal() -> Self {
        let headers = vec![("content-type".into(), "text/event-stream".into())];
        Self { status_text: "OK".into(), headers, is_carried: false }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }
}

pub enum Input<'a> {
    /// Storage has said whether the gateway is enabled, or a page has changed that.
    Enabled(bool),
    /// New streams are to be left to the browser, for this reason. Open ones go on.
    StepAside(String),
    /// The answer to [`Action::Load`].
    Loaded(StreamId, Option<Resume>),
    /// The stream's reader has cancelled it.
    Left(StreamId),
    /// The page script has closed the `EventSource` that bears the mark with this id, before it opened.
    ClosedEarly(&'a str),
    /// This many written bytes have not reached the stream's reader. It is sent above [`PAUSE_AT`](super::PAUSE_AT),
    /// and then with 0 once they all have.
    Behind(StreamId, usize),
    /// Whether the browser lists a page or worker. It does not list one that is in the back/forward cache.
    Client {
        id: &'a str,
        is_listed: bool,
    },
    Opened(UpstreamId, Head),
    Chunk(UpstreamId, &'a [u8]),
    /// An open upstream has ended, with [`Finish::Close`] or [`Finish::Error`].
    Over(UpstreamId, Finish),
    /// A request did not bring a stream.
    Failed(UpstreamId, Failure),
    Posted(PostId, PostResult),
    /// The worker had an event, which restarts the browser's idle timer.
    Activity,
    /// Every stream is to reconnect, and none is to read another byte that was requested before now.
    Reset,
    /// Every response is to end, so that a newer worker can take over.
    Drain,
    /// The time that [`Engine::next_tick`](super::Engine::next_tick) asked for has come.
    Tick,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The server answered with this status, and with no stream.
    Answered(u16),
    Unreachable,
    /// The request failed though the server can be reached, which points to CORS.
    Forbidden,
    /// The request failed, and works without its `Last-Event-ID`: the server refuses that header's preflight.
    CursorForbidden,
}

pub enum PostResult {
    Done(Vec<Refused>),
    /// Any status but 200.
    Status(u16),
    Failed,
}

pub enum Action {
    /// Sends the request of `stream`. The answer is [`Input::Opened`] or [`Input::Failed`].
    Fetch {
        upstream: UpstreamId,
        stream: StreamId,
        request: Rc<Request>,
        cursor: Cursor,
        offer_link: bool,
    },
    /// Stops reading an upstream, or goes on.
    Pause(UpstreamId, bool),
    Abort(UpstreamId),
    /// POSTs to `url` with the credentials of `request`. The answer is [`Input::Posted`].
    Post {
        post: PostId,
        url: String,
        request: Rc<Request>,
        changes: Changes,
    },
    /// Takes out of storage what is kept under a mark. The answer is [`Input::Loaded`].
    Load(StreamId, String),
    Forget(String),
    /// When the stream's response ends, its latest [`Action::Progress`] is first to be stored under this mark.
    Track(StreamId, String),
    Progress(StreamId, Resume),
    /// Starts the stream's response.
    Open(StreamId, Rc<Head>),
    Write(StreamId, Vec<u8>),
    /// The last action for a page's request.
    Finish(StreamId, Finish),
    Warn(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finish {
    /// An open response ends cleanly.
    Close,
    /// An open response breaks off; one that is not open fails as a network error.
    Error,
    /// The page gets its upstream's answer, which is not an event stream.
    Relay,
    /// The page gets what a link answered in place of the stream.
    Answer { status: u16, headers: Headers, body: String },
    /// The browser is to ask again, at this URL.
    Redirect(String),
    /// The request is to be sent as it is, and the page given its response.
    Forward,
}
