//! What goes into the engine, and what comes out.

use std::rc::Rc;

use tabwire_protocol::link::{Changes, Refused};

use crate::config::Rule;
use crate::mark::Mark;
use crate::request::{Cursor, Headers, Request};

/// An upstream is not read while all its streams are this far behind.
pub const PAUSE_AT: usize = 1 << 20;

/// The most that is kept for streams that are held or parked, or for one slow stream that can resume.
pub const MAX_BUFFER: usize = 4 << 20;

/// One request of a page, and its response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamId(pub u32);

/// One request to a server. Later requests have higher ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UpstreamId(pub u32);

/// One POST to a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PostId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// A tab in view, or a worker, of which that cannot be told.
    Visible,
    Hidden,
    /// It is closed, or in the back/forward cache.
    Absent,
}

/// Totals for this run of the worker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Merges of connections that were proven to carry one broadcast.
    pub proofs: u32,
    /// Other times that streams came to share a request: by a rule, or for want of room.
    pub guesses: u32,
    /// Times that the streams of a key were made to reconnect, to read one response.
    pub restarts: u32,
    /// Times that hidden tabs gave up a connection.
    pub turns: u32,
    /// Times that an origin's last connection went to a stream.
    pub stalls: u32,
    /// Times that the gateway had to leave one stream, or all, to the browser.
    pub step_asides: u32,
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
}

impl Head {
    /// The head of a stream that no server sent.
    pub fn minimal() -> Self {
        let headers = vec![("content-type".into(), "text/event-stream".into())];
        Self { status_text: "OK".into(), headers }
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
    /// This many written bytes have not reached the stream's reader. It is sent above [`PAUSE_AT`],
    /// and then with 0 once they all have.
    Behind(StreamId, usize),
    /// The answer to [`Action::LookUp`], for one page or worker.
    Page(&'a str, Presence),
    /// This page may have opened an `EventSource` while the gateway was not there to see it.
    EarlyPage(&'a str),
    /// A page has sent a request that is no stream. This is its text: the path and query, its headers or its body.
    Sent(&'a str),
    /// A request to the site's own origin has long been waiting for a connection.
    Stalled,
    Opened(UpstreamId, Head),
    Chunk(UpstreamId, &'a [u8]),
    /// An open upstream has ended, with [`Finish::Close`] or [`Finish::Error`].
    Over(UpstreamId, Finish),
    /// A request did not bring a stream.
    Failed(UpstreamId, Failure),
    Posted(PostId, PostResult),
    /// Every stream is to reconnect, and none is to read another byte that was requested before now.
    Reset,
    /// Every response is to end, so that a newer worker can take over.
    Drain,
    /// The time that [`Engine::deadline`](super::Engine::deadline) asked for has come.
    Timeout,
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
    /// When the stream's response ends, the latest of these is first to be stored under the mark.
    Remember(StreamId, String, Resume),
    /// Asks what has become of these pages and workers.
    LookUp(Vec<String>),
    /// Checks that the site's own origin still has a connection free. If not, [`Input::Stalled`] follows.
    Sound {
        has_one_pool: bool,
    },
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

impl Finish {
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Relay | Self::Answer { status: 201.., .. })
    }
}
