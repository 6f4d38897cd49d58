//! The ids that clients resume from, and the seals that keep a private channel's past from a newcomer.
//!
//! Anyone can write down a [`Cursor`], so a cursor alone replays public channels only. A seal is a MAC over a cursor
//! and a [`Scope`]. A client is given one only for a position at which it was subscribed, so showing it proves that.

use std::{fmt, hash::Hasher, str::FromStr, sync::Arc};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use siphasher::sip::SipHasher24;
use tabwire_protocol::{
    channel::ChannelName,
    cursor::{Cursor, MalformedCursor},
};

use crate::secret::Secret;

/// Written `epoch-seq`, and then `.seal` for each seal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventId {
    pub cursor: Cursor,
    seals: Vec<u64>,
}

/// The channels that a seal opens.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    /// All of them. Only the app's server is given such a seal.
    App,
    Channel(ChannelName),
    /// The digest of a set, which opens those channels for a request that names exactly that set.
    Set(Arc<[u8; 32]>),
}

/// Makes and checks an app's seals. They are SipHash, a MAC for short inputs that is cheap enough for every delivery.
#[derive(Clone, Copy, Default)]
pub struct Sealer {
    key: [u8; 16],
    /// Accepted during a rotation, but never sealed with.
    previous_key: [u8; 16],
}

impl Scope {
    /// None for a public channel, which needs no seal.
    pub fn of(channel: &ChannelName) -> Option<Self> {
        (!channel.is_public()).then(|| Self::Channel(channel.clone()))
    }

    pub fn of_set(mut channels: Vec<&ChannelName>) -> Self {
        channels.sort();
        let add = |digest: Sha256, channel: &ChannelName| digest.chain_update(channel.as_bytes()).chain_update("\n");
        Self::Set(Arc::new(channels.into_iter().fold(Sha256::new(), add).finalize().into()))
    }
}

impl Sealer {
    pub fn new(secret: &Secret, previous_secret: Option<&Secret>) -> Self {
        Self { key: derive_key(secret), previous_key: derive_key(previous_secret.unwrap_or(secret)) }
    }

    pub fn id<'a>(&self, cursor: Cursor, scopes: impl IntoIterator<Item = &'a Scope>) -> EventId {
        EventId { cursor, seals: scopes.into_iter().map(|scope| seal(&self.key, cursor, scope)).collect() }
    }

    /// The id that resumes this one channel.
    pub fn id_on(&self, cursor: Cursor, channel: &ChannelName) -> EventId {
        self.id(cursor, &Scope::of(channel))
    }

    pub fn has_sealed(&self, id: &EventId, scope: &Scope) -> bool {
        [&self.key, &self.previous_key].into_iter().any(|key| id.seals.contains(&seal(key, id.cursor, scope)))
    }
}

fn derive_key(secret: &Secret) -> [u8; 16] {
    let mac = Hmac::<Sha256>::new_from_slice(secret.expose().as_bytes()).expect("HMAC takes a key of any length");
    // Whatever an app signs for a client starts with a socket id, so no client can have this text signed.
    let digest = mac.chain_update("tabwire: the key for seals").finalize().into_bytes();
    digest[..16].try_into().expect("SHA-256 has 32 bytes")
}

fn seal(key: &[u8; 16], cursor: Cursor, scope: &Scope) -> u64 {
    let (kind, name): (u8, &[u8]) = match scope {
        Scope::App => (0, &[]),
        Scope::Channel(channel) => (1, channel.as_bytes()),
        Scope::Set(digest) => (2, digest.as_slice()),
    };
    let mut mac = SipHasher24::new_with_key(key);
    for part in [&cursor.epoch.to_be_bytes()[..], &cursor.seq.to_be_bytes(), &[kind], name] {
        mac.write(part);
    }
    mac.finish()
}

impl From<Cursor> for EventId {
    fn from(cursor: Cursor) -> Self {
        Self { cursor, seals: Vec::new() }
    }
}

impl FromStr for EventId {
    type Err = MalformedCursor;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse_seal = |text| Some(u64::from_be_bytes(BASE64_URL_SAFE_NO_PAD.decode(text).ok()?.try_into().ok()?));
        let mut parts = text.split('.');
        let cursor = parts.next().unwrap_or_default().parse()?;
        Ok(Self { cursor, seals: parts.map(parse_seal).collect::<Option<_>>().ok_or(MalformedCursor)? })
    }
}

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cursor.fmt(f)?;
        self.seals.iter().try_for_each(|seal| write!(f, ".{}", BASE64_URL_SAFE_NO_PAD.encode(seal.to_be_bytes())))
    }
}

impl fmt::Debug for Sealer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Sealer")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CURSOR: Cursor = Cursor { epoch: 7, seq: 41 };

    fn sealer(secret: &str, previous: Option<&str>) -> Sealer {
        let previous = previous.map(|text| Secret::from(text.to_owned()));
        Sealer::new(&secret.to_owned().into(), previous.as_ref())
    }

    fn scope(name: &str) -> Scope {
        Scope::Channel(name.parse().unwrap())
    }

    #[test]
    fn a_seal_holds_for_one_position_one_scope_and_one_app() {
        let ours = sealer("ours", None);
        let id: EventId = ours.id(CURSOR, &[scope("private-a"), scope("private-b")]).to_string().parse().unwrap();
        assert!(ours.has_sealed(&id, &scope("private-a")) && ours.has_sealed(&id, &scope("private-b")));
        assert!(!ours.has_sealed(&id, &scope("private-c")) && !ours.has_sealed(&id, &Scope::App));
        for cursor in [Cursor { seq: 40, ..CURSOR }, Cursor { epoch: 8, ..CURSOR }] {
            assert!(!ours.has_sealed(&EventId { cursor, ..id.clone() }, &scope("private-a")));
        }
        assert!(!sealer("theirs", None).has_sealed(&id, &scope("private-a")));
        assert!(sealer("next", Some("ours")).has_sealed(&id, &scope("private-a")));
    }

    #[test]
    fn a_public_channel_has_a_bare_cursor() {
        assert_eq!(sealer("ours", None).id_on(CURSOR, &"news".parse().unwrap()).to_string(), "00000007-41");
    }

    #[test]
    fn a_seal_of_the_wrong_shape_makes_the_id_malformed() {
        for text in ["00000007-41.", "00000007-41.short", "00000007-41.AAAAAAAAAA\n", ".AAAAAAAAAAA"] {
            assert_eq!(text.parse::<EventId>(), Err(MalformedCursor), "{text}");
        }
    }
}
