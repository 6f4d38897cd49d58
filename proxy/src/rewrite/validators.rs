//! Keeps conditional requests working. A rewritten response's `ETag` is the app's with a mark, so a request shows
//! whether the client's copy was rewritten, and by which version.

use axum::http::{
    HeaderMap, HeaderValue,
    header::{ETAG, IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED},
};

use crate::headers;

const MARK: &str = "-tabwire-";

/// Stands for the app's tag when the app validates by date alone.
const NO_TAG: &str = "W/\"\"";

/// What a conditional request says of the client's copy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Held {
    Nothing,
    /// As the app sent it.
    Original,
    Rewritten,
}

pub fn mark(response: &mut HeaderMap, version: &str) {
    let tag = match headers::text(response, ETAG) {
        "" if response.contains_key(LAST_MODIFIED) || response.contains_key(ETAG) => NO_TAG,
        "" => return,
        tag => tag,
    };
    let (start, quote) = tag.split_at(tag.strip_suffix('"').unwrap_or(tag).len());
    let marked = format!("{start}{MARK}{version}{quote}");
    response.insert(ETAG, HeaderValue::try_from(marked).expect("it is made of a header's text and hex digits"));
}

/// Puts a GET's conditions into the app's terms. `version` is absent if the answer must not be rewritten.
pub fn translate(request: &mut HeaderMap, version: Option<&str>) -> Held {
    let tags = || headers::items(request, IF_NONE_MATCH);
    if !tags().any(|tag| tag.contains(MARK)) {
        let has_copy = request.contains_key(IF_NONE_MATCH) || request.contains_key(IF_MODIFIED_SINCE);
        return if has_copy { Held::Original } else { Held::Nothing };
    }
    let suffix = version.map(|version| format!("{MARK}{version}"));
    match suffix.and_then(|suffix| Some(tags().find(|tag| tag.contains(&suffix))?.replace(&suffix, ""))) {
        Some(tag) if tag == NO_TAG => request.remove(IF_NONE_MATCH),
        Some(tag) => request.insert(IF_NONE_MATCH, tag.try_into().expect("it is part of a header's text")),
        None => {
            remove(request);
            return Held::Nothing;
        }
    };
    Held::Rewritten
}

/// A client that read a rewritten page may write back to it.
pub fn translate_if_match(request: &mut HeaderMap) {
    if headers::items(request, IF_MATCH).any(|tag| tag.contains(MARK)) {
        let unmark = |tag: &str| match tag.split_once(MARK) {
            Some((start, rest)) => [start, rest.trim_start_matches(char::is_alphanumeric)].concat(),
            None => tag.into(),
        };
        let tags: Vec<String> = headers::items(request, IF_MATCH).map(unmark).collect();
        request.insert(IF_MATCH, tags.join(", ").try_into().expect("it is part of a header's text"));
    }
}

pub fn remove(request: &mut HeaderMap) {
    request.remove(IF_NONE_MATCH);
    request.remove(IF_MODIFIED_SINCE);
}
