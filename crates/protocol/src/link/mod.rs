//! The link: many of a bridge's streams on one connection. `docs/link.md` specifies it.
//!
//! The bridge sends [`Frame`]s down an event stream; the gateway POSTs [`Changes`] and reads an [`Outcome`].

mod frame;
mod streams;

pub use frame::{Decoder, Frame, MAX_FRAME_BYTES, MalformedFrame};
use serde::{Deserialize, Serialize};
pub use streams::{StreamId, Streams};

pub const VERSION: u32 = 1;

/// Listed in a stream request's `Accept`, it offers to take a link of this version in place of the stream.
pub const OFFER: &str = "application/vnd.tabwire.link;v=1";

/// The response header that marks a link. Its value is the version.
pub const HEADER: &str = "tabwire-link";

/// The response header that gives the seconds between a link's heartbeats.
pub const HEARTBEAT_HEADER: &str = "tabwire-heartbeat";

/// The headers that a page on another origin must be allowed to read.
pub const EXPOSED_HEADERS: &str = "tabwire-link, tabwire-heartbeat";

/// The most attaches in one POST.
pub const MAX_ATTACHES: usize = 500;

/// Whether an `Accept` header offers this version of the link.
pub fn is_offered(accept: &str) -> bool {
    accept.split(',').any(|range| range.split(';').map(str::trim).eq(OFFER.split(';')))
}

/// The body of `POST /app/{key}/link`. It has no `Debug`, because it holds the link's secret.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changes {
    pub secret: String,
    #[serde(default)]
    pub attach: Vec<Attach>,
    #[serde(default)]
    pub detach: Vec<StreamId>,
}

/// What a direct request for the stream would have carried.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attach {
    pub stream: StreamId,
    /// The URL's query, without its `?`.
    pub query: String,
    /// The `Last-Event-ID` header.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_event_id: Option<String>,
}

/// The answer to [`Changes`]. Each stream that it does not list is attached.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    pub refused: Vec<Refused>,
}

/// The whole response that a direct request for the stream would have had.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refused {
    pub stream: StreamId,
    pub status: u16,
    pub content_type: String,
    pub body: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_version_is_an_offer() {
        assert!(is_offered("text/event-stream, application/vnd.tabwire.link; v=1"));
        assert!(!is_offered("text/event-stream, application/vnd.tabwire.link;v=12"));
        assert!(!is_offered("text/event-stream"));
    }
}
