//! What the URL and the `Last-Event-ID` of a stream ask for.

use indexmap::IndexSet;
use tabwire_protocol::{channel::ChannelName, cursor::Cursor};

use crate::{
    model::{EventId, Scope, Sealer, SocketId},
    refusal::{Cause, Result},
    transport::Format,
};

const MAX_FORMER_SOCKETS: usize = 16;
/// Where `EventSource` polyfills put the cursor when they reconnect, since they cannot always set a header. They are
/// compared without case, dashes or underscores, which covers `lastEventId` and `Last-Event-ID` among others.
const POLYFILL_CURSORS: [&str; 2] = ["lasteventid", "evslasteventid"];

/// Where a subscriber asks to start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Resume {
    #[default]
    Fresh,
    After(EventId),
    /// It has an id that cannot be read, so it may have missed anything.
    Lost,
}

/// Where a subscriber does start, on one channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Fresh,
    After(u64),
    /// At the head, after a gap.
    Lost,
}

impl Resume {
    pub fn parse(last_event_id: Option<&str>) -> Self {
        match last_event_id {
            None | Some("") => Self::Fresh,
            Some(id) => id.parse().map_or(Self::Lost, Self::After),
        }
    }

    /// Its id, if that is a place in the history that ends at `head`.
    pub fn within(&self, head: Cursor) -> Option<&EventId> {
        match self {
            Self::After(id) if id.cursor.epoch == head.epoch && id.cursor.seq <= head.seq => Some(id),
            _ => None,
        }
    }

    /// A channel that is not public is replayed only from an id that is sealed for it, or for a `set` that holds it.
    pub fn start(&self, channel: &ChannelName, set: Option<&Scope>, head: Cursor, sealer: &Sealer) -> Start {
        let opens = |id: &&EventId| {
            let Some(own) = Scope::of(channel) else { return true };
            [&own, &Scope::App].into_iter().chain(set).any(|scope| sealer.has_sealed(id, scope))
        };
        match self.within(head).filter(opens) {
            Some(id) => Start::After(id.cursor.seq),
            None if *self == Self::Fresh => Start::Fresh,
            None => Start::Lost,
        }
    }

    fn or(self, other: Self) -> Self {
        if self == Self::Fresh { other } else { self }
    }
}

impl Start {
    /// The seq after which it is sent the channel's events.
    pub fn position(self, head: Cursor) -> u64 {
        if let Self::After(seq) = self { seq } else { head.seq }
    }

    pub fn needs_cached(self, channel: &ChannelName) -> bool {
        channel.is_cached() && !matches!(self, Self::After(_))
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
