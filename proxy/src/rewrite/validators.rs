//! Keeps conditional requests working. A rewritten response's `ETag` is the app's with a suffix, so a request shows
//! whether the browser's copy has the present version of the gateway.

use axum::http::{
    HeaderMap, HeaderValue,
    header::{ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED},
};

use crate::headers;

/// Stands for the app's tag when the app validates by date alone.
const NO_TAG: &str = "W/\"\"";

fn suffix(version: &str) -> String {
    format!("-tabwire-{version}")
}

pub fn mark(response: &mut HeaderMap, version: &str) {
    let tag = match headers::text(response, ETAG) {
        "" if response.contains_key(LAST_MODIFIED) => NO_TAG,
        "" => return,
        tag => tag,
    };
    let (start, quote) = tag.split_at(tag.strip_suffix('"').unwrap_or(tag).len());
    let marked = format!("{start}{}{quote}", suffix(version));
    response.insert(ETAG, HeaderValue::try_from(marked).expect("it is made of a header's text and hex digits"));
}

/// Gives a request the app's own tag back. Says whether it had a tag of this version.
pub fn restore(request: &mut HeaderMap, version: &str) -> bool {
    if !request.contains_key(IF_NONE_MATCH) {
        return false;
    }
    let suffix = suffix(version);
    let Some(marked) = headers::items(request, IF_NONE_MATCH).find(|tag| tag.contains(&suffix)) else { return false };
    match marked.replace(&suffix, "") {
        tag if tag == NO_TAG => request.remove(IF_NONE_MATCH),
        tag => request.insert(IF_NONE_MATCH, tag.try_into().expect("it is part of a header's text")),
    };
    true
}

pub fn remove(request: &mut HeaderMap) {
    request.remove(IF_NONE_MATCH);
    request.remove(IF_MODIFIED_SINCE);
}
