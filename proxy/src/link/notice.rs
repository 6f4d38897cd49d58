//! What a page gets in place of the app's answer, and the head that the link later gives it.

use axum::{
    body::Body,
    http::{
        HeaderMap, HeaderName, HeaderValue, StatusCode,
        header::{CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE, Entry, SET_COOKIE, VARY},
        response::Parts,
    },
    response::Response,
};
use hyper::ext::ReasonPhrase;
use serde::{Serialize, Serializer};

use super::{
    cors::{self, Reader},
    token::Token,
};
use crate::headers;

/// A notice is in a header, which a page can read at once whatever it has asked the body to be parsed as.
pub const TICKET: HeaderName = HeaderName::from_static("tabwire-ticket");

/// By this a page knows a notice whose headers the app's service worker has replaced. A ticket's id follows.
const BODY: &str = "tabwire-ticket\n";

/// Headers of the app's that would be false of a notice, or would let a cache keep it.
const WITHHELD: [&str; 15] = [
    "content-type",
    "content-length",
    "content-encoding",
    "content-digest",
    "etag",
    "last-modified",
    "vary",
    "cache-control",
    "expires",
    "cdn-cache-control",
    "cloudflare-cdn-cache-control",
    "surrogate-control",
    "x-accel-expires",
    "access-control-allow-origin",
    "access-control-allow-credentials",
];

#[derive(Serialize)]
#[serde(untagged)]
pub enum Notice {
    /// The answer waits at `node`, and survives a cut of `seconds`.
    Ticket {
        id: Token,
        node: Token,
        seconds: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        opening: Option<Opening>,
    },
    /// The page must go to `Location` by itself: the browser would take the mark along, and need a preflight for it.
    /// With 401, it must ask again with no mark, so that the browser can sign in. `get` says whether the
    /// request was a GET, which the page cannot know: an earlier redirect may have made it one.
    Redirect { redirect: u16, get: bool },
    /// The app does not let this page read its answer, or gave none.
    Failed { refused: bool },
}

/// A copy of an event stream's first bytes, which the page can play while its link opens. They end the notice's body.
#[derive(Serialize)]
pub struct Opening {
    pub nonce: Token,
    #[serde(rename = "length", serialize_with = "length")]
    pub bytes: Vec<u8>,
}

/// The first frame of a stream.
#[derive(Serialize)]
struct Head {
    status: u16,
    reason: String,
    headers: Vec<(String, String)>,
    gzip: bool,
}

impl Notice {
    /// The browser acts on `passed`, the headers of the app's that go along, as it would have on the app's answer.
    pub fn into_response(self, mut passed: HeaderMap, reader: &Reader) -> Response {
        for name in WITHHELD {
            passed.remove(name);
        }
        let notice = serde_json::to_string(&self).expect("it is plain data");
        passed.insert(TICKET, notice.try_into().expect("it is ASCII"));
        passed.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        passed.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        // A service worker that stores a notice all the same will not give it to a request that has no mark.
        passed.insert(VARY, HeaderValue::from_static("Tabwire-Link"));
        reader.admit(&mut passed);
        if matches!(reader, Reader::OtherOrigin { .. }) {
            let is_redirect = matches!(self, Self::Redirect { .. });
            cors::expose(&mut passed, if is_redirect { "Tabwire-Ticket, Location" } else { "Tabwire-Ticket" });
        }
        let mut body = Vec::from(BODY);
        if let Self::Ticket { id, opening, .. } = self {
            body.extend(String::from(id).bytes());
            body.extend(opening.into_iter().flat_map(|opening| opening.bytes));
        }
        let mut response = Response::new(Body::from(body));
        *response.status_mut() = StatusCode::ACCEPTED;
        *response.headers_mut() = passed;
        response
    }
}

/// The head of an answer as the page may see it. If the ticket has passed its headers, only the rest are in it.
pub fn head(answer: &Parts, reader: &Reader, has_passed: bool) -> Vec<u8> {
    let is_sent = |name: &HeaderName| !has_passed || WITHHELD.contains(&name.as_str());
    let visible = answer.headers.iter().filter(|(name, _)| is_sent(name) && reader.may_see(name, &answer.headers));
    let reason = answer.extensions.get::<ReasonPhrase>().map(|reason| latin1(reason.as_bytes()));
    let head = Head {
        status: answer.status.as_u16(),
        reason: reason.unwrap_or_else(|| answer.status.canonical_reason().unwrap_or_default().into()),
        headers: visible.map(|(name, value)| (name.to_string(), latin1(value.as_bytes()))).collect(),
        gzip: headers::text(&answer.headers, CONTENT_ENCODING).eq_ignore_ascii_case("gzip"),
    };
    serde_json::to_vec(&head).expect("it is plain data")
}

/// Makes an answer's cookies fit to be collected from the link's path, though it answers a request for `path`.
pub fn readdress(answer: &mut HeaderMap, path: &str) {
    // A cookie that names no path gets the folder of the request's (RFC 6265, section 5.1.4). The last path named wins.
    let folder = path.rsplit_once('/').map(|(folder, _)| folder).filter(|folder| !folder.is_empty()).unwrap_or("/");
    let folder = folder.split(';').next().unwrap_or_default();
    let Entry::Occupied(mut cookies) = answer.entry(SET_COOKIE) else { return };
    for cookie in cookies.iter_mut() {
        let text = String::from_utf8_lossy(cookie.as_bytes()).to_ascii_lowercase().replace(' ', "");
        if !text.contains(";path=/") {
            let scoped = [cookie.as_bytes(), b"; Path=", folder.as_bytes()].concat();
            *cookie = HeaderValue::from_bytes(&scoped).expect("a path is fit for a header");
        }
    }
}

fn length<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    bytes.len().serialize(serializer)
}

/// As a browser reads a header's bytes.
fn latin1(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}
