//! Tells an answer that holds a connection from one that does not: by its head, and then by what its body does.

use std::time::Duration;

use axum::{
    body::Body,
    http::{
        HeaderMap,
        header::{
            CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, LOCATION, SET_COOKIE,
            WWW_AUTHENTICATE,
        },
    },
    response::Response,
};
use futures::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};
use url::Url;

use crate::headers;

const EVENT_STREAM: &str = "text/event-stream";

/// How the types begin that are made for streams. `www/src/proxy/page/routes.js` has the same list.
const STREAM_TYPES: [&str; 5] =
    [EVENT_STREAM, "application/x-ndjson", "application/jsonl", "application/grpc-web", "application/connect+"];

/// How long a body may take to end and still go back whole. The first event of a stream waits for this.
const STREAM_PATIENCE: Duration = Duration::from_millis(5);
const OTHER_PATIENCE: Duration = Duration::from_millis(100);

/// An answer of no stream's type that is this long, or sends this much at once, is a download.
const DOWNLOAD_BYTES: usize = 256 << 10;

/// The most of an event stream that is copied into its ticket. These bytes travel twice.
const OPENING_BYTES: usize = 4 << 10;

pub fn has_stream_type(answer: &HeaderMap) -> bool {
    let content_type = headers::text(answer, CONTENT_TYPE).as_bytes();
    let begins = |name: &str| content_type.get(..name.len()).is_some_and(|it| it.eq_ignore_ascii_case(name.as_bytes()));
    STREAM_TYPES.into_iter().any(begins)
}

pub fn is_event_stream(answer: &HeaderMap) -> bool {
    headers::has_type(answer, &[EVENT_STREAM])
}

/// Whether the head allows that the body is a stream.
pub fn may_go_on(answer: &Response) -> bool {
    let headers = answer.headers();
    let is_open_ended = matches!(answer.status().as_u16(), 200..=203) && !headers.contains_key(CONTENT_LENGTH);
    is_open_ended && !is_download(headers) && (has_stream_type(headers) || !is_cacheable(headers))
}

/// Watches the start of the body. If it goes on, gives its first bytes. The answer comes back as it was.
pub async fn goes_on(answer: Response) -> (Response, Option<Vec<u8>>) {
    let (head, body) = answer.into_parts();
    let is_stream = has_stream_type(&head.headers);
    let deadline = Instant::now() + if is_stream { STREAM_PATIENCE } else { OTHER_PATIENCE };
    let mut rest = body.into_data_stream().fuse();
    let mut start = Vec::new();
    let mut length = 0;
    let verdict = loop {
        let Ok(next) = timeout_at(deadline, rest.next()).await else { break true };
        let Some(chunk) = next else { break false };
        let chunk_length = chunk.as_ref().map(|bytes| bytes.len()).ok();
        start.push(chunk);
        // A break goes on the link too: in a response that has not begun, it would take the head with it.
        let Some(chunk_length) = chunk_length else { break true };
        length += chunk_length;
        if length >= DOWNLOAD_BYTES {
            break is_stream;
        }
    };
    let opening = verdict.then(|| start.iter().flatten().flatten().copied().take(OPENING_BYTES).collect());
    (Response::from_parts(head, Body::from_stream(stream::iter(start).chain(rest))), opening)
}

/// Whether an `EventSource` would open on this answer, and can read its bytes as they are.
pub fn is_plain_event_stream(answer: &Response) -> bool {
    answer.status() == 200 && is_event_stream(answer.headers()) && !answer.headers().contains_key(CONTENT_ENCODING)
}

pub fn can_inflate(answer: &HeaderMap) -> bool {
    ["", "identity", "gzip"].iter().any(|name| headers::text(answer, CONTENT_ENCODING).eq_ignore_ascii_case(name))
}

/// Whether a late answer cannot go on a link: it is a download, or the browser acts on it only in a real response.
pub fn needs_response(answer: &Response) -> bool {
    let headers = answer.headers();
    let changes_storage = headers.contains_key(SET_COOKIE) || headers.contains_key("clear-site-data");
    is_redirect(answer) || is_challenge(answer) || changes_storage || is_download(headers) || !can_inflate(headers)
}

pub fn is_redirect(answer: &Response) -> bool {
    matches!(answer.status().as_u16(), 301..=303 | 307 | 308) && answer.headers().contains_key(LOCATION)
}

/// Whether a redirect's target is on the request's own origin, whatever that is.
pub fn stays_on_origin(answer: &HeaderMap) -> bool {
    let stays = |base: &str| {
        let base = Url::parse(base).expect("it is a URL");
        let target = answer.get(LOCATION).and_then(|location| base.join(location.to_str().ok()?).ok());
        target.is_some_and(|target| target.origin() == base.origin())
    };
    stays("http://one.invalid/") && stays("https://two.invalid/")
}

/// Whether the browser would sign in by itself, and ask again.
pub fn is_challenge(answer: &Response) -> bool {
    let is_the_browsers = |challenge: &str| {
        let scheme = challenge.split(' ').next().unwrap_or_default();
        ["basic", "digest", "ntlm", "negotiate"].iter().any(|name| scheme.eq_ignore_ascii_case(name))
    };
    answer.status() == 401 && headers::items(answer.headers(), WWW_AUTHENTICATE).any(is_the_browsers)
}

fn is_download(answer: &HeaderMap) -> bool {
    let is_long = headers::text(answer, CONTENT_LENGTH).parse().is_ok_and(|length: usize| length >= DOWNLOAD_BYTES);
    let is_attachment = headers::text(answer, CONTENT_DISPOSITION).to_ascii_lowercase().starts_with("attachment");
    is_long || is_attachment || answer.contains_key("x-accel-redirect")
}

fn is_cacheable(answer: &HeaderMap) -> bool {
    headers::items(answer, CACHE_CONTROL).any(|item| item.strip_prefix("max-age=").is_some_and(|age| age != "0"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_relative_redirect_is_sure_to_stay_on_its_origin() {
        let stays = |location: &str| stays_on_origin(&HeaderMap::from_iter([(LOCATION, location.parse().unwrap())]));
        assert!(["next", "/next?a=//b", "../next", ""].into_iter().all(stays));
        assert!(!["//cdn.test/", "/\\cdn.test", "https://one.invalid/", "http:next"].into_iter().any(stays));
    }
}
