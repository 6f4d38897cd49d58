//! Reads headers.

use axum::http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{AsHeaderName, CONTENT_TYPE},
};

/// A header's value, or the empty string if it is absent or not UTF-8.
pub fn text(headers: &HeaderMap, name: impl AsHeaderName) -> &str {
    headers.get(name).and_then(utf8).unwrap_or_default()
}

/// The items of a header that is a list, over all of its lines.
pub fn items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(name).into_iter().filter_map(utf8);
    lines.flat_map(|line| line.split(',')).map(str::trim).filter(|item| !item.is_empty())
}

/// Whether a header that is a list has this item, in any case.
pub fn lists(headers: &HeaderMap, name: HeaderName, item: &str) -> bool {
    items(headers, name).any(|listed| listed.eq_ignore_ascii_case(item))
}

/// Whether `Content-Type`, without its parameters, is one of these. Of several, browsers take the last.
pub fn has_type(headers: &HeaderMap, types: &[&str]) -> bool {
    let essence = items(headers, CONTENT_TYPE).last().unwrap_or_default().split(';').next().unwrap_or_default().trim();
    types.iter().any(|name| name.eq_ignore_ascii_case(essence))
}

/// The `charset` parameter of `Content-Type`.
pub fn charset(headers: &HeaderMap) -> Option<&str> {
    let parameters =
        items(headers, CONTENT_TYPE).flat_map(|item| item.split(';')).filter_map(|one| one.split_once('='));
    let charsets = parameters.filter(|(name, _)| name.trim().eq_ignore_ascii_case("charset"));
    charsets.last().map(|(_, value)| value.trim_matches('"'))
}

/// `HeaderValue::to_str` takes only ASCII, and would hide a whole policy for one letter in its `report-uri`.
fn utf8(value: &HeaderValue) -> Option<&str> {
    str::from_utf8(value.as_bytes()).ok()
}
