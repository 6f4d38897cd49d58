//! The proxy's link: the bodies of many responses on one connection, which resumes after a cut.
//! `docs/proxy-link.md` specifies it.
//!
//! The proxy's [`Sender`] writes numbered [`Frame`]s down one long response. The gateway's [`Receiver`] reads them, and
//! POSTs an [`Ack`] now and then. Its [`Recovery`] says when to reconnect.

mod frame;
mod receiver;
mod recovery;
mod sender;

pub use frame::{Decoder, Ending, Frame, MAX_DATA_BYTES, MalformedFrame};
pub use receiver::{Read, Receiver};
pub use recovery::{Failure, Phase, Recovery};
pub use sender::{Sender, UnknownPosition};
use serde::{Deserialize, Serialize};

/// Where a link is opened with a GET, and acknowledged with a POST.
pub const PATH: &str = "/_tabwire/link";

/// The `Accept` of a request that opens or resumes a link. It names the version.
pub const MEDIA_TYPE: &str = "application/vnd.tabwire.proxy-link;v=1";

/// How far the proxy may get ahead of what the page has read from one stream.
pub const STREAM_WINDOW: u64 = 256 << 10;

/// A connected link is never silent for longer than this.
pub const HEARTBEAT_SECONDS: u32 = 10;

/// Added to `resume_seconds`: the time that a gateway may take to reconnect once the network is back.
pub const RECONNECT_SECONDS: u32 = 8;

/// The gateway numbers its streams from 1, and never uses a number twice on one link.
pub type StreamId = u32;

/// The names of the headers that pass between the gateway and the proxy.
pub mod header {
    /// In a request, the link's id. Whoever knows it can read the link.
    pub const LINK: &str = "tabwire-link";
    /// In a request, the number of the stream.
    pub const STREAM: &str = "tabwire-stream";
    /// In a request that resumes a link, how many frames the gateway has.
    pub const RECEIVED: &str = "tabwire-received";
    /// In a page's request, the page script's notice to the gateway that the answer may be a stream.
    pub const EXPECT: &str = "tabwire-expect";
    /// In a response, an [`Answer`](super::Answer).
    pub const ANSWER: &str = "tabwire-answer";
    /// In a response, the status of the app's redirect.
    pub const STATUS: &str = "tabwire-status";
    /// In a response, starts the name of an app's header that only the page is to see.
    pub const APP_PREFIX: &str = "tabwire-app-";
    /// Starts the name of a client hint. Chromium sends none from a worker, so the gateway sends the page's, after
    /// [`APP_PREFIX`].
    pub const HINT_PREFIX: &str = "sec-ch-";
}

/// What the proxy made of a request that names a link. A response without one did not come from a proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The body is the link.
    Link,
    /// This is the app's head. Its body follows on the link.
    Carried,
    /// This is the app's whole response.
    Whole,
    /// The app has not answered yet. [`Frame::Ready`] will say when to collect the answer.
    Pending,
    /// The app redirects. The page must follow that itself, so that the link's id goes nowhere else.
    Redirect,
    /// The app cannot be reached.
    Unreachable,
    /// The proxy has no such link or stream, or no room for it.
    Refused,
}

impl Answer {
    const ALL: [Self; 7] =
        [Self::Link, Self::Carried, Self::Whole, Self::Pending, Self::Redirect, Self::Unreachable, Self::Refused];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Link => "link",
            Self::Carried => "carried",
            Self::Whole => "whole",
            Self::Pending => "pending",
            Self::Redirect => "redirect",
            Self::Unreachable => "unreachable",
            Self::Refused => "refused",
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|answer| answer.as_str() == text)
    }
}

/// The gateway's whole state, not a change to it. So an acknowledgement may be lost, repeated or overtaken.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ack {
    /// How many numbered frames have arrived.
    pub received: u64,
    /// The highest stream number so far. A stream up to it that `streams` leaves out is closed.
    pub last_stream: StreamId,
    /// Each open stream, with the total of bytes that may be sent on it.
    pub streams: Vec<(StreamId, u64)>,
}
