//! Turns the app's answer into the one that the gateway gets. The gateway turns it back for the page.

use axum::{
    body::Body,
    http::{
        HeaderMap, HeaderName, HeaderValue, StatusCode,
        header::{CACHE_CONTROL, Entry, LOCATION, SET_COOKIE},
    },
    response::{IntoResponse, Response},
};
use tabwire_protocol::proxy_link::{Answer, header};

use crate::{coding::Coding, headers};

/// The page script's `stream-finder.js` has the same list.
const STREAM_TYPES: &[&str] = &["text/event-stream", "application/x-ndjson"];

/// What describes the app's body would be false of an empty one.
const OF_THE_BODY: &[&str] = &["content-length", "content-encoding"];

/// A cache that kept the gateway's answer would give it to a browser that cannot use it.
const FOR_CACHES: &[&str] = &[
    "cache-control",
    "expires",
    "cdn-cache-control",
    "cloudflare-cdn-cache-control",
    "surrogate-control",
    "x-accel-expires",
];

pub fn label(mut response: Response, answer: Answer) -> Response {
    response.headers_mut().insert(header::ANSWER, HeaderValue::from_static(answer.as_str()));
    response
}

/// An answer that holds nothing of the app's.
pub fn notice(answer: Answer) -> Response {
    label([(CACHE_CONTROL, "no-store")].into_response(), answer)
}

/// Gives the gateway's answer, and the body that is to follow on the link if it is a stream and `has_link`.
pub fn split(response: Response, has_link: bool) -> (Response, Option<Body>) {
    let (mut head, body) = response.into_parts();
    let is_redirect = matches!(head.status.as_u16(), 301..=303 | 307 | 308) && head.headers.contains_key(LOCATION);
    if is_redirect {
        head.headers.insert(header::STATUS, head.status.as_u16().into());
        head.status = StatusCode::OK;
        hide(&mut head.headers, &[OF_THE_BODY, FOR_CACHES, &["location"]].concat());
        return (label(Response::from_parts(head, Body::empty()), Answer::Redirect), None);
    }
    let is_stream = matches!(head.status.as_u16(), 200..=203) && headers::has_type(&head.headers, STREAM_TYPES);
    let Some(coding) = Coding::of(&head.headers).filter(|_| is_stream && has_link) else {
        return (label(Response::from_parts(head, body), Answer::Whole), None);
    };
    hide(&mut head.headers, &[OF_THE_BODY, FOR_CACHES].concat());
    (label(Response::from_parts(head, Body::empty()), Answer::Carried), Some(coding.decode(body)))
}

/// Makes a response fit to be collected from the link's path, though it answers a request for `path`.
pub fn readdress(headers: &mut HeaderMap, path: &str) {
    if headers::text(headers, header::ANSWER) == Answer::Whole.as_str() {
        hide(headers, FOR_CACHES);
    }
    // A cookie that names no path gets the folder of the request's (RFC 6265, section 5.1.4). The last path named wins.
    let folder = path.rsplit_once('/').map(|(folder, _)| folder).filter(|folder| !folder.is_empty()).unwrap_or("/");
    let folder = folder.split(';').next().unwrap_or_default();
    let Entry::Occupied(mut cookies) = headers.entry(SET_COOKIE) else { return };
    for cookie in cookies.iter_mut() {
        let text = String::from_utf8_lossy(cookie.as_bytes()).to_ascii_lowercase().replace(' ', "");
        if !text.contains(";path=/") {
            let scoped = [cookie.as_bytes(), b"; Path=", folder.as_bytes()].concat();
            *cookie = HeaderValue::from_bytes(&scoped).expect("a path is fit for a header");
        }
    }
}

/// Renames headers, so that only the page sees them, and forbids caching.
fn hide(headers: &mut HeaderMap, names: &[&'static str]) {
    for name in names {
        let Entry::Occupied(entry) = headers.entry(*name) else { continue };
        let values: Vec<HeaderValue> = entry.remove_entry_mult().1.collect();
        let hidden = HeaderName::try_from([header::APP_PREFIX, name].concat()).expect("both parts are fit for a name");
        for value in values {
            headers.append(&hidden, value);
        }
    }
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
}
