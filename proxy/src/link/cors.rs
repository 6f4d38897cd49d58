//! Who may read an answer. What travels on a link passes no check of the browser's, so the proxy makes the same one.

use axum::{
    http::{
        HeaderMap, HeaderName, HeaderValue, StatusCode,
        header::{
            ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_ORIGIN,
            ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, ACCESS_CONTROL_REQUEST_HEADERS,
            ACCESS_CONTROL_REQUEST_METHOD, HOST, ORIGIN, SET_COOKIE, VARY,
        },
    },
    response::{IntoResponse, Response},
};

use crate::headers;

/// The headers of a mark.
const OURS: [&str; 4] = ["tabwire-link", "tabwire-cors", "tabwire-opening", "tabwire-ticket"];

/// The browser's own `EventSource` sends it with no preflight.
const LAST_EVENT_ID: &str = "last-event-id";

/// What a page on another origin sees of any answer that it may read.
const SAFELISTED: [&str; 7] =
    ["cache-control", "content-language", "content-length", "content-type", "expires", "last-modified", "pragma"];

/// The page that made a request, by its own account. A ticket is readable only as it says, so the browser withholds
/// the ticket from a page that lies.
#[derive(Clone, PartialEq, Eq)]
pub enum Reader {
    SameOrigin,
    OtherOrigin { origin: HeaderValue, has_credentials: bool },
}

impl Reader {
    /// Any page that asks from another origin, with its cookies.
    pub fn of_origin(request: &HeaderMap) -> Self {
        let other = |origin: &HeaderValue| Self::OtherOrigin { origin: origin.clone(), has_credentials: true };
        request.get(ORIGIN).map_or(Self::SameOrigin, other)
    }

    /// The CORS check of the Fetch standard.
    pub fn may_read(&self, answer: &HeaderMap) -> bool {
        let Self::OtherOrigin { origin, has_credentials } = self else { return true };
        let is_only = |name: HeaderName, value: &[u8]| {
            answer.get_all(name).iter().map(HeaderValue::as_bytes).eq(std::iter::once(value))
        };
        let is_named = is_only(ACCESS_CONTROL_ALLOW_ORIGIN, origin.as_bytes());
        match has_credentials {
            true => is_named && is_only(ACCESS_CONTROL_ALLOW_CREDENTIALS, b"true"),
            false => is_named || is_only(ACCESS_CONTROL_ALLOW_ORIGIN, b"*"),
        }
    }

    /// Whether the page would see this header of the answer.
    pub fn may_see(&self, name: &HeaderName, answer: &HeaderMap) -> bool {
        if name == SET_COOKIE || name == "set-cookie2" {
            return false;
        }
        let Self::OtherOrigin { has_credentials, .. } = self else { return true };
        let exposes = |item: &str| item.eq_ignore_ascii_case(name.as_str()) || item == "*" && !has_credentials;
        SAFELISTED.contains(&name.as_str()) || headers::items(answer, ACCESS_CONTROL_EXPOSE_HEADERS).any(exposes)
    }

    /// Whether the browser would keep the cookies that an answer sets.
    pub fn takes_cookies(&self) -> bool {
        !matches!(self, Self::OtherOrigin { has_credentials: false, .. })
    }

    /// Lets this page, and no other, read one of the proxy's own responses.
    pub fn admit(&self, response: &mut HeaderMap) {
        response.remove(ACCESS_CONTROL_ALLOW_ORIGIN);
        response.remove(ACCESS_CONTROL_ALLOW_CREDENTIALS);
        let Self::OtherOrigin { origin, has_credentials } = self else { return };
        response.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
        if *has_credentials {
            response.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
        }
    }
}

/// It keeps to one line, since some servers on the way read only one.
pub fn expose(response: &mut HeaderMap, names: &'static str) {
    let all: Vec<&str> = headers::items(response, ACCESS_CONTROL_EXPOSE_HEADERS).chain([names]).collect();
    let exposed = all.join(", ").try_into().expect("it is a header's text");
    response.insert(ACCESS_CONTROL_EXPOSE_HEADERS, exposed);
}

pub fn is_cross_origin(request: &HeaderMap) -> bool {
    let origin = headers::text(request, ORIGIN);
    let is_own = origin.split_once("://").is_some_and(|(_, authority)| authority == headers::text(request, HOST));
    !origin.is_empty() && !is_own && headers::text(request, "sec-fetch-site") != "same-origin"
}

/// Whether this is the preflight of a marked request.
pub fn is_preflight(request: &HeaderMap) -> bool {
    headers::items(request, ACCESS_CONTROL_REQUEST_HEADERS).any(|name| name == OURS[0])
}

/// Makes a preflight what it would have been with no mark, and says whether there would have been one.
pub fn unmark_preflight(request: &mut HeaderMap) -> bool {
    let names = headers::items(request, ACCESS_CONTROL_REQUEST_HEADERS);
    let own: Vec<&str> = names.filter(|name| !OURS.contains(name)).collect();
    let is_simple = ["GET", "HEAD", "POST"].contains(&headers::text(request, ACCESS_CONTROL_REQUEST_METHOD));
    let is_needed = !is_simple || own.iter().any(|name| *name != LAST_EVENT_ID);
    match own.join(",") {
        own if own.is_empty() => request.remove(ACCESS_CONTROL_REQUEST_HEADERS),
        own => request.insert(ACCESS_CONTROL_REQUEST_HEADERS, own.try_into().expect("it is a header's text")),
    };
    is_needed
}

/// Adds the mark to what the app's answer to a preflight allows.
pub fn allow_mark(response: &mut HeaderMap) {
    let names: Vec<&str> = headers::items(response, ACCESS_CONTROL_ALLOW_HEADERS).chain(OURS).collect();
    let allowed = names.join(", ").try_into().expect("it is a header's text");
    response.insert(ACCESS_CONTROL_ALLOW_HEADERS, allowed);
}

/// Answers a preflight that only the mark caused. It allows nothing that a page could not have sent without one.
pub fn answer_preflight(request: &HeaderMap) -> Response {
    let head = [(ACCESS_CONTROL_ALLOW_HEADERS, LAST_EVENT_ID), (ACCESS_CONTROL_MAX_AGE, "7200"), (VARY, "Origin")];
    let mut response = (StatusCode::NO_CONTENT, head).into_response();
    allow_mark(response.headers_mut());
    Reader::of_origin(request).admit(response.headers_mut());
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(lines: &[(&'static str, &'static str)]) -> HeaderMap {
        lines.iter().map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value))).collect()
    }

    fn reader(has_credentials: bool) -> Reader {
        Reader::OtherOrigin { origin: HeaderValue::from_static("https://www.test"), has_credentials }
    }

    #[test]
    fn another_origin_reads_only_what_the_app_allows() {
        let named = ("access-control-allow-origin", "https://www.test");
        let any = ("access-control-allow-origin", "*");
        let credentials = ("access-control-allow-credentials", "true");
        let cases = [
            (map(&[]), [false, false]),
            (map(&[any]), [true, false]),
            (map(&[any, credentials]), [true, false]),
            (map(&[named]), [true, false]),
            (map(&[named, credentials]), [true, true]),
            (map(&[named, named, credentials]), [false, false]),
            (map(&[("access-control-allow-origin", "https://other.test"), credentials]), [false, false]),
        ];
        for (answer, expected) in cases {
            assert_eq!([false, true].map(|with| reader(with).may_read(&answer)), expected, "{answer:?}");
        }
    }

    #[test]
    fn a_page_sees_only_the_headers_that_it_would_natively() {
        let answer = map(&[("access-control-expose-headers", "X-Named, Set-Cookie, *")]);
        let seen = |reader: Reader| {
            ["content-type", "x-named", "x-other", "set-cookie"]
                .map(|name| reader.may_see(&HeaderName::from_static(name), &answer))
        };
        assert_eq!(seen(Reader::SameOrigin), [true, true, true, false]);
        assert_eq!(seen(reader(false)), [true, true, true, false]);
        assert_eq!(seen(reader(true)), [true, true, false, false]);
    }
}
