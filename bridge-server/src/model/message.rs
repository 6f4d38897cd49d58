//! What a stream is told, whichever transport and format it uses.

use std::sync::Arc;

use tabwire_protocol::channel::ChannelName;

use super::{Event, EventId, Member, SocketId, Token, UserId};
use crate::refusal::Refusal;

/// Error and close codes. pusher-js stays away after a close in 4000-4099, waits a second after 4100-4199 and below
/// 4000, and returns at once after 4200-4299.
pub mod code {
    pub const PROTOCOL_ERROR: u16 = 1002;
    pub const NOT_UTF8: u16 = 1007;
    pub const TOO_LARGE: u16 = 1009;
    pub const RESTARTING: u16 = 1012;
    pub const UNKNOWN_APP: u16 = 4001;
    pub const OVER_QUOTA: u16 = 4004;
    pub const MALFORMED_PROTOCOL: u16 = 4006;
    pub const UNSUPPORTED_PROTOCOL: u16 = 4007;
    pub const NO_PROTOCOL: u16 = 4008;
    pub const UNAUTHORIZED: u16 = 4009;
    pub const OVER_CAPACITY: u16 = 4100;
    pub const RECONNECT: u16 = 4200;
    pub const NO_PONG: u16 = 4201;
    pub const RATE_LIMITED: u16 = 4301;
    pub const WATCHLIST_TOO_LONG: u16 = 4302;
}

#[derive(Clone, Debug)]
pub enum Message {
    Greeting {
        socket: SocketId,
        token: Token,
        channels: Vec<ChannelName>,
        activity_timeout: u64,
        id: EventId,
    },
    Subscribed {
        channel: ChannelName,
        roster: Option<Roster>,
        /// Where the subscription starts, unless the subscriber must first be told of a gap or a cached event.
        start: Option<EventId>,
    },
    SubscriptionRefused {
        /// As the client wrote it. None for a client that must not hear it on that channel.
        channel: Option<String>,
        refusal: Refusal,
    },
    Event {
        event: Event,
        /// Sealed for the event's own channel. None for an event that is not in the history, or is sent out of order.
        id: Option<EventId>,
    },
    Gap(Vec<ChannelName>),
    CacheMiss(ChannelName),
    MemberAdded(ChannelName, Member),
    MemberRemoved(ChannelName, UserId),
    /// A batch of joins and leaves on a large presence channel.
    Members {
        channel: ChannelName,
        count: usize,
        added: Vec<Member>,
        removed: Vec<UserId>,
    },
    Count(ChannelName, usize),
    SignedIn(Arc<str>),
    Watchlist {
        online: Vec<UserId>,
        offline: Vec<UserId>,
    },
    Error {
        code: Option<u16>,
        message: String,
    },
    Pong,
    /// The stream has been sent every event up to here.
    Heartbeat(EventId),
    /// The stream's last message.
    Close {
        code: u16,
        reason: String,
    },
}

#[derive(Clone, Debug)]
pub struct Roster {
    pub me: Member,
    /// `me` is one of them. On a large channel they are a sample.
    pub members: Vec<Member>,
    pub count: usize,
}

impl Message {
    /// The one channel that it is about.
    pub fn channel(&self) -> Option<&ChannelName> {
        match self {
            Self::Event { event, .. } => Some(&event.channel),
            Self::Gap(channels) if channels.len() == 1 => channels.first(),
            Self::Subscribed { channel, .. }
            | Self::CacheMiss(channel)
            | Self::MemberAdded(channel, _)
            | Self::MemberRemoved(channel, _)
            | Self::Members { channel, .. }
            | Self::Count(channel, _) => Some(channel),
            _ => None,
        }
    }

    /// Whether it is an event that the history can give again.
    pub fn is_stored_event(&self) -> bool {
        matches!(self, Self::Event { id: Some(_), .. })
    }

    /// About how many bytes it keeps alive.
    pub fn size(&self) -> usize {
        match self {
            Self::Event { event, .. } => event.size(),
            _ => 256,
        }
    }
}
