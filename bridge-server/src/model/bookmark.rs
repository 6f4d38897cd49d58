//! Pusher's WebSocket clients have no cursors. When the bridge itself has one reconnect, it keeps the client's place.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tabwire_protocol::{channel::ChannelName, cursor::Cursor};

/// All that tells a WebSocket's client from others across a reconnect: a digest of its address and its headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fingerprint(u64);

/// Where a WebSocket that was told to reconnect left each of its channels.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bookmark {
    pub client: Fingerprint,
    /// None where that is not known, which is a gap.
    pub cursors: Vec<(ChannelName, Option<Cursor>)>,
}

impl Fingerprint {
    pub fn of(traits: &[&[u8]]) -> Self {
        let digest = Sha256::digest(traits.join(&b'\n'));
        Self(u64::from_be_bytes(digest[..8].try_into().expect("SHA-256 has 32 bytes")))
    }
}
