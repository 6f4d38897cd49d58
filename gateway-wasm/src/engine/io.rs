//! What goes into the engine, and what comes out.

use std::rc::Rc;

use tabwire_protocol::link::{Changes, Refused};

use crate::config::Policy;
use crate::request::{Cursor, Headers, Request};

/// A reading of a clock that never goes back.
pub type Millis = u64;

/// One stream of one tab. On a link it is also the stream's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TabId(pub u32);

/// One GET to a server. Later requests have higher ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UpstreamId(pub u32);

/// One POST to a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PostId(pub u32);

/// A tab's request for a stream.
#[derive(Clone, Default)]
pub struct Join {
    pub request: Request,
    pub policy: Policy,
    /// The page or worker that asked.
    pub client: String,
    pub resume: Resume,
    /// The reader is the page script, which wants to be told its cursor.
    pub scripted: bool,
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
        Self { status_text: "OK".into(), headers: vec![("content-type".into(), "text/event-stream".into())] }
    }
}

pub enum Input<'a> {
    /// The tab stopped reading.
    Left(TabId),
    /// This many written bytes have not reached the tab.
    Behind(TabId, usize),
    /// The page or worker is gone, though its streams were not cancelled.
    ClientGone(&'a str),
    Opened(UpstreamId, Head),
    Chunk(UpstreamId, &'a [u8]),
    /// An upstream is over, or never began. Its tabs are to finish likewise.
    Over(UpstreamId, Finish),
    Posted(PostId, PostResult),
    /// The worker had an event, which restarts the browser's idle timer.
    Activity,
    /// Every stream is to reconnect, and no tab is to read another byte that was requested before now.
    Reset,
    /// Every response is to end, so that a newer worker can take over.
    Drain,
    /// The time that [`Engine::next_tick`](super::Engine::next_tick) asked for has come.
    Tick,
}

pub enum PostResult {
    Done(Vec<Refused>),
    /// Any status but 200.
    Status(u16),
    Failed,
}

pub enum Action {
    /// Sends the request. The answer is [`Input::Opened`] or [`Input::Over`].
    Fetch {
        upstream: UpstreamId,
        request: Rc<Request>,
        cursor: Cursor,
        offer_link: bool,
    },
    Abort(UpstreamId),
    /// POSTs to `url` with the credentials of `request`. The answer is [`Input::Posted`].
    Post {
        post: PostId,
        url: String,
        request: Rc<Request>,
        changes: Changes,
    },
    /// Starts the tab's response.
    Open(TabId, Rc<Head>),
    Write(TabId, Vec<u8>),
    /// The last action for a tab's request.
    Finish(TabId, Finish, Resume),
    Warn(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finish {
    /// An open response ends cleanly.
    Close,
    /// An open response breaks off; one that is not open fails as a network error.
    Error,
    /// The tab gets the upstream's own response, which is not an event stream.
    Relay,
    /// The tab gets what a link answered in place of the stream.
    Answer { status: u16, headers: Headers, body: String },
    /// The worker cannot send this request, so the browser must.
    Native,
}
