//! The headers that an endpoint's owner adds to its requests.

use std::{collections::BTreeMap, fmt};

use reqwest::header::HeaderName;
use serde::{Deserialize, Serialize};

const MAX_HEADERS: usize = 20;
/// Of names and values together. Common servers refuse a request whose head exceeds 8 KiB.
const MAX_BYTES: usize = 6 * 1024;
/// HTTP or the bridge sets these.
const RESERVED_NAMES: [&str; 8] =
    ["connection", "expect", "host", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"];
const RESERVED_PREFIXES: [&str; 3] = ["content-", "webhook-", "x-pusher-"];

/// Names are in lower case. Values are often credentials, so nothing shows them.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Headers(BTreeMap<String, String>);

impl Headers {
    pub fn parse(given: BTreeMap<String, String>) -> Result<Self, String> {
        if given.len() > MAX_HEADERS {
            return Err(format!("headers has {} entries; the limit is {MAX_HEADERS}", given.len()));
        }
        let bytes: usize = given.iter().map(|(name, value)| name.len() + value.len()).sum();
        if bytes > MAX_BYTES {
            return Err(format!("headers has {bytes} bytes; the limit is {MAX_BYTES}"));
        }
        let mut headers = BTreeMap::new();
        for (name, value) in given {
            let parsed = HeaderName::try_from(&name).map_err(|_| format!("headers: {name:?} is not a header name"))?;
            let name = parsed.as_str();
            if RESERVED_NAMES.contains(&name) || RESERVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
                return Err(format!("headers: {name} is set by the bridge"));
            }
            if !value.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
                return Err(format!("headers: the value of {name} must be printable ASCII"));
            }
            if headers.insert(name.to_owned(), value).is_some() {
                return Err(format!("headers: {name} is given twice"));
            }
        }
        Ok(Self(headers))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn names(&self) -> Vec<&String> {
        self.0.keys().collect()
    }

    pub fn pairs(&self) -> impl Iterator<Item = (String, String)> {
        self.0.clone().into_iter()
    }
}

impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.names().fmt(f)
    }
}
