//! The sets of devices that a publish can name. The limits on names are Beams'.

use serde::{Deserialize, Serialize};
use tabwire_common::refusal::Result;

use crate::error::invalid;

const MAX_NAME_CHARS: usize = 164;
const INTEREST_PUNCTUATION: &str = "_-=@,.;";

/// Its JSON is part of a stored job.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Audience {
    Everyone,
    /// A topic that any device may subscribe to.
    Interest(String),
    User(String),
}

impl Audience {
    pub fn interest(name: String) -> Result<Self> {
        check_interest(&name).map(|()| Self::Interest(name))
    }

    pub fn user(id: String) -> Result<Self> {
        check_length("a user id", &id).map(|()| Self::User(id))
    }

    /// Its name in the outbox.
    pub(super) fn key(&self) -> String {
        match self {
            Self::Everyone => "everyone".into(),
            Self::Interest(name) => format!("interest:{name}"),
            Self::User(id) => format!("user:{id}"),
        }
    }
}

pub(super) fn check_interest(name: &str) -> Result<()> {
    check_length("an interest", name)?;
    if name.chars().all(|character| character.is_ascii_alphanumeric() || INTEREST_PUNCTUATION.contains(character)) {
        return Ok(());
    }
    Err(invalid(format!("the interest {name:?} may hold only ASCII letters, digits and {INTEREST_PUNCTUATION}")))
}

pub(super) fn check_length(what: &str, name: &str) -> Result<()> {
    match name.chars().count() {
        1..=MAX_NAME_CHARS => Ok(()),
        length => Err(invalid(format!("{what} must have 1 to {MAX_NAME_CHARS} characters, not {length}"))),
    }
}
