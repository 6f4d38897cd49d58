//! JSON as Pusher's libraries write it.

use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::refusal::{Cause, Result};

/// Parses text from outside. `what` names it in the refusal.
pub fn parse<T: DeserializeOwned>(what: &str, text: impl AsRef<[u8]>) -> Result<T> {
    let invalid = |error| Cause::BadRequest.because(format!("{what} is not valid: {error}"));
    // Raw and ignored values escape serde_json's depth limit of 128, so a tree is built first to enforce it.
    serde_json::from_slice::<serde_json::Value>(text.as_ref()).map_err(invalid)?;
    serde_json::from_slice(text.as_ref()).map_err(invalid)
}

pub fn write(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("our types have string keys and no fallible fields")
}

/// A `data` field as text: a string's content, any other value's JSON exactly as it was sent, or empty.
pub fn data_text(data: Option<&RawValue>) -> String {
    let raw = data.map_or("", RawValue::get);
    serde_json::from_str(raw).unwrap_or_else(|_| raw.to_owned())
}

/// Reads an id that people write with or without quotes.
pub fn text_or_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected text or a whole number")]
    enum Either {
        Text(String),
        Number(i64),
    }
    Ok(match Either::deserialize(deserializer)? {
        Either::Text(text) => text,
        Either::Number(number) => number.to_string(),
    })
}
