//! Pusher's channel names, and the rules that their prefixes carry.

use std::{borrow::Borrow, fmt, ops::Deref, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

/// The longest name, with its prefix.
pub const MAX_LENGTH: usize = 164;

const USER_PREFIX: &str = "#server-to-user-";

/// A valid channel name. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ChannelName(Arc<str>);

/// Who may subscribe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access<'a> {
    Public,
    /// Needs a signature. Encrypted channels are private ones whose data the bridge cannot read.
    Private,
    /// Needs a signature and an identity.
    Presence,
    /// Only a connection signed in as this user.
    User(&'a str),
}

impl ChannelName {
    /// The channel that carries the server's events for one user.
    pub fn of_user(id: &str) -> Result<Self, InvalidChannel> {
        format!("{USER_PREFIX}{id}").parse()
    }

    pub fn access(&self) -> Access<'_> {
        match self.strip_prefix(USER_PREFIX) {
            Some(id) => Access::User(id),
            None if self.starts_with("private-") => Access::Private,
            None if self.starts_with("presence-") => Access::Presence,
            None => Access::Public,
        }
    }

    pub fn is_public(&self) -> bool {
        self.access() == Access::Public
    }

    pub fn is_presence(&self) -> bool {
        self.access() == Access::Presence
    }

    /// Whether a subscriber must show the app server's signature.
    pub fn is_signed(&self) -> bool {
        matches!(self.access(), Access::Private | Access::Presence)
    }

    /// A presence channel with no member cap, whose joins and leaves are batched.
    pub fn is_large(&self) -> bool {
        self.starts_with("presence-large-")
    }

    pub fn is_encrypted(&self) -> bool {
        self.starts_with("private-encrypted-")
    }

    /// Whether a new subscriber is sent the last event.
    pub fn is_cached(&self) -> bool {
        ["cache-", "private-cache-", "private-encrypted-cache-", "presence-cache-", "presence-large-cache-"]
            .iter()
            .any(|prefix| self.starts_with(prefix))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InvalidChannel {
    Empty,
    TooLong(usize),
    Character(char),
}

impl fmt::Display for InvalidChannel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Empty => write!(f, "a channel name cannot be empty"),
            Self::TooLong(length) => write!(f, "a channel name has {length} characters; the limit is {MAX_LENGTH}"),
            Self::Character(c) => write!(f, "a channel name cannot hold {c:?}; use A-Z a-z 0-9 and _ - = @ , . ;"),
        }
    }
}

impl std::error::Error for InvalidChannel {}

impl FromStr for ChannelName {
    type Err = InvalidChannel;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let user = name.strip_prefix(USER_PREFIX);
        // Pusher puts no limit on the characters of a user's id.
        let allowed =
            |c: char| c.is_ascii_alphanumeric() || "_-=@,.;".contains(c) || (user.is_some() && !c.is_control());
        let free = user.unwrap_or(name);
        let length = name.chars().count();
        match free.chars().find(|c| !allowed(*c)) {
            Some(c) => Err(InvalidChannel::Character(c)),
            None if free.is_empty() => Err(InvalidChannel::Empty),
            None if length > MAX_LENGTH => Err(InvalidChannel::TooLong(length)),
            None => Ok(Self(name.into())),
        }
    }
}

impl TryFrom<String> for ChannelName {
    type Error = InvalidChannel;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        name.parse()
    }
}

impl Deref for ChannelName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for ChannelName {
    fn borrow(&self) -> &str {
        self
    }
}

impl fmt::Display for ChannelName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_leading_prefix_counts() {
        let cases = [
            ("news", Access::Public, false),
            ("my-private-cache-news", Access::Public, false),
            ("cache-news", Access::Public, true),
            ("private-encrypted-cache-a", Access::Private, true),
            ("presence-large-a", Access::Presence, false),
            ("#server-to-user-auth0|5f7c", Access::User("auth0|5f7c"), false),
            ("#server-to-user-a b/é", Access::User("a b/é"), false),
        ];
        for (name, access, cached) in cases {
            let channel: ChannelName = name.parse().unwrap();
            assert_eq!((channel.access(), channel.is_cached()), (access, cached), "{name}");
        }
    }

    #[test]
    fn a_bad_name_says_what_is_wrong() {
        let refusal = |name: &str| name.parse::<ChannelName>().err();
        assert_eq!(refusal(""), Some(InvalidChannel::Empty));
        assert_eq!(refusal("#server-to-user-"), Some(InvalidChannel::Empty));
        assert_eq!(refusal("a:b"), Some(InvalidChannel::Character(':')));
        assert_eq!(refusal("#other"), Some(InvalidChannel::Character('#')));
        assert_eq!(refusal("#server-to-user-a\n"), Some(InvalidChannel::Character('\n')));
        assert_eq!(refusal(&"a".repeat(164)), None);
        assert_eq!(refusal(&"a".repeat(165)), Some(InvalidChannel::TooLong(165)));
    }
}
