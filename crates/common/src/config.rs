//! Checks that several tables of the configuration make. A problem starts with the key that is wrong.

use std::{fmt::Display, ops::RangeInclusive};

use crate::secret::Secret;

/// The longest time that a key may name.
pub const DAY_SECONDS: u64 = 86_400;
/// A signature is public, so a secret shorter than this can be found by trying them all.
const SAFE_SECRET_LENGTH: usize = 16;

pub fn in_range<T: PartialOrd + Display>(key: &str, value: T, range: RangeInclusive<T>) -> Result<(), String> {
    match range.contains(&value) {
        true => Ok(()),
        false => Err(format!("{key} is {value}; use {} to {}", range.start(), range.end())),
    }
}

pub fn check_secret(key: &str, secret: &Secret) -> Result<(), String> {
    match secret.expose() {
        "" => Err(format!("{key} is missing or empty")),
        text if text.contains(char::REPLACEMENT_CHARACTER) => {
            Err(format!("{key} is not UTF-8; save the file as UTF-8"))
        }
        text if text.trim() != text => Err(format!("{key} starts or ends with white space")),
        _ => Ok(()),
    }
}

/// A warning, if the secret is too short.
pub fn guessable(key: &str, secret: &Secret) -> Option<String> {
    let is_short = secret.expose().len() < SAFE_SECRET_LENGTH;
    is_short.then(|| format!("{key} can be guessed; use {SAFE_SECRET_LENGTH} characters or more"))
}
