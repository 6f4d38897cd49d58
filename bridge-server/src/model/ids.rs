//! The names of nodes and connections, and the capabilities that act on them.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use crate::refusal::{Cause, Refusal};

/// One bridge process, from its start to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u32);

/// A connection's public name, `digits.digits`. A signature is bound to it and never expires, so it is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct SocketId(u64, u64);

impl SocketId {
    pub fn generate() -> Self {
        let half = || rand::random_range(100_000_000_000..1_000_000_000_000);
        Self(half(), half())
    }
}

impl TryFrom<String> for SocketId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let number = |digits: &str| digits.parse().ok().filter(|_| !digits.starts_with('+'));
        let halves = text.split_once('.').and_then(|(a, b)| number(a).zip(number(b)));
        halves.map(|(a, b)| Self(a, b)).ok_or("socket_id must look like 123.456")
    }
}

impl From<SocketId> for String {
    fn from(id: SocketId) -> Self {
        id.to_string()
    }
}

impl fmt::Display for SocketId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// The capability to act on one stream or link: where it lives, and 128 secret bits.
#[derive(Clone, Copy)]
pub struct Token {
    pub node: NodeId,
    pub slot: u32,
    secret: [u8; 16],
}

impl Token {
    pub fn new(node: NodeId, slot: usize, secret: [u8; 16]) -> Self {
        Self { node, slot: slot as u32, secret }
    }

    /// The text that its holder is given.
    pub fn expose(&self) -> String {
        format!("{:08x}{:08x}{}", self.node.0, self.slot, hex::encode(self.secret))
    }

    /// The answer for a token that names nothing, whether or not it ever did.
    pub fn gone() -> Refusal {
        Cause::NotFound.because("the stream of this token is gone; reconnect and use the new greeting's token")
    }
}

impl PartialEq for Token {
    fn eq(&self, other: &Self) -> bool {
        self.node == other.node && self.slot == other.slot && self.secret.ct_eq(&other.secret).into()
    }
}

impl FromStr for Token {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let mut bytes = [0; 24];
        hex::decode_to_slice(text, &mut bytes).map_err(|_| Self::gone())?;
        let [a, b, c, d, e, f, g, h, secret @ ..] = bytes;
        Ok(Self { node: NodeId(u32::from_be_bytes([a, b, c, d])), slot: u32::from_be_bytes([e, f, g, h]), secret })
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token")
    }
}
