//! What the hub tells a session, and the interface through which a transport hears it.

use std::sync::Arc;

use tabwire_protocol::{channel::ChannelName, cursor::Cursor};

use crate::{
    auth::{Member, UserId},
    event::Event,
    ids::{SocketId, Token},
};

#[derive(Clone, Debug)]
pub enum Message {
    Greeting {
        socket: SocketId,
        token: Token,
        channels: Vec<ChannelName>,
        activity_timeout: u64,
        cursor: Cursor,
    },
    Subscribed {
        channel: ChannelName,
        roster: Option<Roster>,
    },
    Event {
        event: Event,
        id: Option<Cursor>,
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
    /// The session has been sent every event up to this cursor.
    Heartbeat(Cursor),
}

#[derive(Clone, Debug)]
pub struct Roster {
    pub me: Member,
    /// `me` is one of them. On a large channel they are a sample.
    pub members: Vec<Member>,
    pub count: usize,
}

impl Message {
    /// About how much memory it keeps alive.
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Event { event, .. } => event.size(),
            _ => 1024,
        }
    }
}

/// Why the hub ends a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The client should come back, and loses nothing if it resumes.
    Reconnect,
    /// It fell `limits.backlog_bytes` behind during its replay.
    TooSlow,
    /// The app ended this user's connections.
    Terminated,
}

/// A session's way out. No method blocks: a transport queues, and closes a reader that falls behind.
pub trait Outlet: Sized + 'static {
    /// Takes all the recipients at once, so that a message is encoded once, and crosses a link once.
    fn deliver<'a>(message: &Message, recipients: impl Iterator<Item = &'a Self>);

    fn end(&self, ending: Ending);
}
