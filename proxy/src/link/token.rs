//! A random name: of a link, a ticket or a node.

use serde::{Deserialize, Serialize};

/// Whoever knows a link's or a ticket's can read its streams, so it has no `Debug`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Token([u8; 16]);

impl Token {
    pub fn random() -> Self {
        Self(rand::random())
    }
}

impl TryFrom<String> for Token {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mut bytes = [0; 16];
        hex::decode_to_slice(text, &mut bytes)?;
        Ok(Self(bytes))
    }
}

impl From<Token> for String {
    fn from(token: Token) -> Self {
        hex::encode(token.0)
    }
}
