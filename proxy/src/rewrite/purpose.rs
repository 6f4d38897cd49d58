//! What an answer is for, and how a cache is told that this matters.

use axum::http::{
    HeaderMap, HeaderValue,
    header::{ACCEPT, UPGRADE_INSECURE_REQUESTS, VARY},
};

use crate::headers;

/// How `Accept` begins in a navigation, by the Fetch standard.
const NAVIGATION_ACCEPT: &str = "text/html,application/xhtml+xml,application/xml";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A browser will show the answer.
    Navigation,
    /// A browser will run it as a service worker.
    Worker,
    /// It may be data, or be checked against a hash.
    Other,
}

impl Purpose {
    pub fn of(request: &HeaderMap) -> Self {
        match headers::text(request, "sec-fetch-dest") {
            // When it looks for an update, Firefox sends `Service-Worker` for a worker's imports too.
            "script" => Self::Other,
            _ if request.contains_key("service-worker") => Self::Worker,
            "document" | "frame" | "iframe" => Self::Navigation,
            // Browsers send no `Sec-Fetch-*` over plain HTTP.
            "" if request.contains_key(UPGRADE_INSECURE_REQUESTS) => Self::Navigation,
            "" if headers::text(request, ACCEPT).starts_with(NAVIGATION_ACCEPT) => Self::Navigation,
            _ => Self::Other,
        }
    }

    /// The headers that told whether this is a navigation, and no more: with `Vary: Accept`, a service worker would not
    /// find a page that it had fetched into its cache.
    pub fn told_by(request: &HeaderMap) -> &'static [&'static str] {
        match request.contains_key("sec-fetch-dest") {
            true => &["Sec-Fetch-Dest"],
            false => &["Sec-Fetch-Dest", "Upgrade-Insecure-Requests", "Accept"],
        }
    }
}

/// Leaves one line, since some caches, such as nginx before 1.23, read only the last.
pub fn vary(response: &mut HeaderMap, names: &[&str]) {
    if headers::lists(response, VARY, "*") {
        return;
    }
    let present = response.get_all(VARY).iter().map(HeaderValue::as_bytes).filter(|line| !line.is_empty());
    let missing = names.iter().filter(|name| !headers::lists(response, VARY, name)).map(|name| name.as_bytes());
    let line = present.chain(missing).collect::<Vec<_>>().join(&b", "[..]);
    response.insert(VARY, line.try_into().expect("it is made of header values and names"));
}
