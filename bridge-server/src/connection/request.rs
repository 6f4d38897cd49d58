//! What the URL and the `Last-Event-ID` of a stream ask for.

use indexmap::IndexSet;
use tabwire_protocol::{channel::ChannelName, cursor::Cursor};

use crate::{
    model::SocketId,
    refusal::{Cause, Result},
    transport::Format,
};

const MAX_FORMER_SOCKETS: usize = 16;
/// Where `EventSource` polyfills put the cursor when they reconnect, since they cannot always set a header. They are
/// compared without case, dashes or underscores, which covers `lastEventId` and `Last-Event-ID` among others.
const POLYFILL_CURSORS: [&str; 2] = ["lasteventid", "evslasteventid"];

/// Where a subscriber asks to start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Resume {
    #[default]
    Fresh,
    After(Cursor),
    /// It has a cursor that cannot be placed, so it may have missed anything.
    Lost,
}

impl Resume {
    pub fn parse(last_event_id: Option<&str>) -> Self {
        match last_event_id {
            None | Some("") => Self::Fresh,
            Some(id) => id.parse().map_or(Self::Lost, Self::After),
        }
    }

    /// Loses a cursor that is no place in the history that ends at `head`.
    pub fn within(self, head: Cursor) -> Self {
        match self {
            Self::After(cursor) if cursor.epoch != head.epoch || cursor.seq > head.seq => Self::Lost,
            _ => self,
        }
    }

    fn or(self, other: Self) -> Self {
        if self == Self::Fresh { other } else { self }
    }
}

#[derive(Default)]
pub struct StreamRequest {
    pub channels: IndexSet<ChannelName>,
    pub format: Format,
    pub resume: Resume,
    /// The ids of the client's earlier streams. An event that left one of them out leaves this stream out too.
    pub former: Vec<SocketId>,
}

impl StreamRequest {
    pub fn parse(query: &str, last_event_id: Option<&str>) -> Result<Self> {
        let mut request = Self::default();
        let mut from_page = Resume::Fresh;
        let mut from_polyfill = Resume::Fresh;
        for (key, value) in url::form_urlencoded::parse(query.as_bytes()) {
            match &*key {
                "channel" => request.channels.extend([value.parse()?]),
                "format" => request.format = value.parse()?,
                "former" => request.former.push(parse_former(&value)?),
                "last_event_id" => from_page = Resume::parse(Some(&value)).or(from_page),
                key if is_polyfill_cursor(key) => from_polyfill = Resume::parse(Some(&value)).or(from_polyfill),
                // Cache-busters and the like.
                _ => {}
            }
        }
        // The page's cursor is where it began. The others are where it has got to.
        request.resume = Resume::parse(last_event_id).or(from_polyfill).or(from_page);
        if request.former.len() > MAX_FORMER_SOCKETS {
            return Err(Cause::BadRequest.because(format!("former may be given {MAX_FORMER_SOCKETS} times at most")));
        }
        if request.format.has_channel_cursors() && !request.channels.is_empty() {
            let problem = "this format has no ids, so the URL's channels could not resume; subscribe to them by POST";
            return Err(Cause::BadRequest.because(problem));
        }
        Ok(request)
    }
}

fn parse_former(text: &str) -> Result<SocketId> {
    let invalid = |_| Cause::BadRequest.because("former must be a socket id, such as 123.456");
    text.to_owned().try_into().map_err(invalid)
}

fn is_polyfill_cursor(key: &str) -> bool {
    POLYFILL_CURSORS.contains(&key.replace(['-', '_'], "").to_ascii_lowercase().as_str())
}
