//! An app's one ordered log. Every node's hub applies the same records in the same order, and so agrees on events,
//! rosters and counts. Their JSON is part of the format stored in Redis.

use serde::{Deserialize, Serialize};
use tabwire_protocol::channel::ChannelName;

use super::{Bookmark, Event, Fingerprint, Info, NodeId, UserId};

pub struct Record {
    /// Microseconds since 1970. Unique, and rising among events and among signals.
    pub stamp: u64,
    pub entry: Entry,
}

pub enum Entry {
    /// With its `seq` in the history.
    Stored(u64, Stored),
    Signal(Signal),
}

/// What takes a place in the history.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stored {
    Event(Event),
    /// The channel may have missed events before this point, because a relay was not listening.
    Gap(ChannelName),
}

impl Stored {
    pub fn channel(&self) -> &ChannelName {
        match self {
            Self::Event(event) => &event.channel,
            Self::Gap(channel) => channel,
        }
    }

    /// What it counts against a budget of bytes.
    pub fn size(&self) -> usize {
        match self {
            Self::Event(event) => event.size(),
            Self::Gap(channel) => channel.len() + 64,
        }
    }
}

/// What matters only to those connected now, and is never replayed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    Claim(Claim),
    /// The node's lease ran out, and its claims with it.
    NodeGone(NodeId),
    /// `except` is its sender, or none if it came from a relay's upstream.
    ClientEvent(Event),
    Terminate(UserId),
    /// The subscribers of these channels must be authorised again.
    Reauthorize(Vec<ChannelName>),
    /// A WebSocket is being told to reconnect, for that reason.
    Bookmark(Bookmark),
    /// Such a WebSocket has come back.
    Returned(Fingerprint),
    /// This event is on its way through a relay's upstream, which will not say whom it excludes.
    Passing(Event),
}

impl Signal {
    /// Whether it takes access away, so that even a node which skips part of the log must be given it.
    pub fn must_reach_every_node(&self) -> bool {
        matches!(self, Self::Terminate(_) | Self::Reauthorize(_))
    }
}

/// How many of something one node holds now. It is absolute, so repeating it is harmless.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub node: NodeId,
    pub key: Key,
    pub count: usize,
    pub info: Info,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Key {
    /// Subscriptions to a channel.
    Channel(ChannelName),
    /// One user's subscriptions to a presence channel.
    Member(ChannelName, UserId),
    /// One user's requests that wait to join a presence channel.
    Joining(ChannelName, UserId),
    /// Connections signed in as a user.
    User(UserId),
    /// Subscribers who wait for the relay to listen to a channel.
    Wanted(ChannelName, Option<UserId>),
    /// The relay is listening to a channel.
    Relayed(ChannelName),
    /// A member on the roster of the relay's upstream.
    UpstreamMember(ChannelName, UserId),
}
