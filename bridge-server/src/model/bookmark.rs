//! Pusher's WebSocket clients have no cursors. When the bridge itself has one reconnect, it keeps the client's place.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tabwire_protocol::{channel::ChannelName, cursor::Cursor};

use super::UserId;

/// A digest of a WebSocket's address and headers. It finds a client's bookmark, and proves nothing: two can look alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fingerprint(u64);

/// Where a WebSocket that was told to reconnect left each of its channels.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bookmark {
    pub client: Fingerprint,
    pub cursors: Vec<(Seat, Cursor)>,
}

/// A channel, and who was on it by the app's signature. Only the same user is replayed a channel that is not public.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Seat {
    pub channel: ChannelName,
    user: Option<UserId>,
}

impl Seat {
    pub fn new(channel: &ChannelName, user: Option<&UserId>) -> Self {
        Self { channel: channel.clone(), user: user.filter(|_| !channel.is_public()).cloned() }
    }

    /// A private channel's signature names only a socket, so a newcomer's is as good as that of the one who left.
    pub fn can_be_resumed(&self) -> bool {
        self.channel.is_public() || self.user.is_some()
    }

    pub fn needs_sign_in(&self) -> bool {
        self.user.is_some() && !self.channel.is_presence()
    }
}

impl Fingerprint {
    pub fn of(traits: &[&[u8]]) -> Self {
        let digest = Sha256::digest(traits.join(&b'\n'));
        Self(u64::from_be_bytes(digest[..8].try_into().expect("SHA-256 has 32 bytes")))
    }
}
