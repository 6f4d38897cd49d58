//! A page's request for a stream, and the key that says which requests may share one.

use percent_encoding::percent_decode_str;

use crate::config::{Mode, Rule};

/// Headers that tracers add to every request, with a new value each time.
const TRACING_HEADERS: &str = "traceparent tracestate baggage sentry-trace b3 newrelic uber-trace-id request-id \
    request-context x-request-id x-correlation-id x-amzn-trace-id x-cloud-trace-context elastic-apm-traceparent \
    x-dtpc x-dtc sw8";
const TRACING_PREFIXES: [&str; 4] = ["x-b3-", "x-datadog-", "x-instana-", "ot-tracer-"];

pub const LAST_EVENT_ID: &str = "last-event-id";

pub type Headers = Vec<(String, String)>;

/// A `Last-Event-ID`, as the bytes of the header. Empty for none.
pub type Cursor = Vec<u8>;

/// What it takes to send the request again. It has no `Debug`, because headers hold credentials.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Request {
    pub method: String,
    /// Absolute, with no fragment.
    pub url: String,
    /// The headers that the app set, but `Last-Event-ID`: in lower case and sorted.
    pub headers: Headers,
    /// The Fetch standard's `credentials`, `mode`, `redirect`, `referrer` and `referrerPolicy`.
    pub credentials: String,
    pub mode: String,
    pub redirect: String,
    pub referrer: String,
    pub referrer_policy: String,
    pub same_origin: bool,
    /// Whether it is a GET that accepts only a stream and bypasses the cache, as `EventSource` and its polyfills send.
    pub like_event_source: bool,
}

/// Streams with equal keys may share an upstream.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    pub url: String,
    pub mode: Mode,
    pub cookies: bool,
    pub headers: Headers,
    /// Present if the URL looks like a bridge's. Only the server's answer can say that it is one.
    pub bridge: Option<BridgeKey>,
    follows_redirects: bool,
    origin_length: usize,
}

impl Key {
    pub fn origin(&self) -> &str {
        &self.url[..self.origin_length]
    }
}

/// Streams of one app on what may be a bridge. They may share a link.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct BridgeKey {
    /// Ends in `/app/{key}`.
    pub app_url: String,
    pub cookies: bool,
}

impl Request {
    pub fn origin_of(url: &str) -> &str {
        url.match_indices('/').nth(2).map_or(url, |(path, _)| &url[..path])
    }

    pub fn query(&self) -> &str {
        split_query(&self.url).1
    }

    /// Only a GET can be sent again, or for several streams.
    pub fn is_get(&self) -> bool {
        self.method == "GET"
    }

    /// Whether a redirect can bring this request back to the worker, or on to the browser.
    pub fn can_redirect(&self) -> bool {
        self.redirect == "follow"
    }

    /// Whether the URL holds a user name or a password, which script may not fetch.
    pub fn has_userinfo(&self) -> bool {
        Self::origin_of(&self.url).contains('@')
    }

    pub fn key(&self, rule: &Rule) -> Key {
        let (resource, query) = split_query(&self.url);
        let mut url = String::from(resource);
        let is_ignored = |name| is_cursor_param(name, rule) || rule.ignore_params.iter().any(|ignored| ignored == name);
        let kept = query.split('&').filter(|pair| !pair.is_empty() && !is_ignored(split_param(pair).0));
        for (index, pair) in kept.enumerate() {
            url.extend([if index == 0 { "?" } else { "&" }, pair]);
        }
        let mut headers = self.headers.clone();
        headers.retain(|(name, _)| {
            !is_tracing_header(name) && !rule.ignore_headers.iter().any(|ignored| ignored.eq_ignore_ascii_case(name))
        });
        Key {
            origin_length: Self::origin_of(&url).len(),
            url,
            mode: rule.mode.unwrap_or_default(),
            cookies: self.sends_cookies(),
            headers,
            bridge: self.bridge(),
            follows_redirects: self.redirect == "follow",
        }
    }

    /// The cursor that a polyfill put in the query, since it cannot set a header. Empty for none.
    pub fn query_cursor(&self, rule: &Rule) -> Cursor {
        let found = self.query().split('&').map(split_param).rfind(|(name, _)| is_cursor_param(name, rule));
        found.map(|(_, value)| percent_decode_str(value).collect()).unwrap_or_default()
    }

    fn bridge(&self) -> Option<BridgeKey> {
        let app_url = split_query(&self.url).0.strip_suffix("/sse")?;
        let (parent, key) = app_url.rsplit_once('/')?;
        let fits = !key.is_empty() && parent.get(Self::origin_of(app_url).len()..)?.ends_with("/app");
        fits.then(|| BridgeKey { app_url: app_url.into(), cookies: self.sends_cookies() })
    }

    fn sends_cookies(&self) -> bool {
        self.credentials == "include" || (self.credentials == "same-origin" && self.same_origin)
    }
}

/// The URL without its password and its query's values, which often hold tokens.
pub fn redact(url: &str) -> String {
    let (resource, query) = split_query(url);
    let mut redacted = String::from(resource);
    if let (Some(slashes), Some(at)) = (url.find("//"), Request::origin_of(url).rfind('@')) {
        redacted.replace_range(slashes + 2..=at, "");
    }
    for (index, pair) in query.split('&').filter(|pair| !pair.is_empty()).enumerate() {
        let name = pair.find('=').map_or("", |equals| &pair[..=equals]);
        redacted.extend([if index == 0 { "?" } else { "&" }, name, "***"]);
    }
    redacted
}

fn split_query(url: &str) -> (&str, &str) {
    url.split_once('?').unwrap_or((url, ""))
}

fn split_param(pair: &str) -> (&str, &str) {
    pair.split_once('=').unwrap_or((pair, ""))
}

/// Polyfills spell it `lastEventId`, `lastEventID`, `last-event-id` or `evs_last_event_id`.
fn is_cursor_param(name: &str, rule: &Rule) -> bool {
    let letters = name.strip_prefix("evs_").unwrap_or(name).bytes().filter(u8::is_ascii_alphanumeric);
    letters.map(|letter| letter.to_ascii_lowercase()).eq(*b"lasteventid")
        || rule.cursor_params.iter().any(|named| named == name)
}

fn is_tracing_header(name: &str) -> bool {
    TRACING_HEADERS.split(' ').any(|known| known == name)
        || TRACING_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(url: &str) -> Request {
        let (method, credentials) = ("GET".into(), "same-origin".into());
        Request { method, url: url.into(), credentials, same_origin: true, ..Request::default() }
    }

    #[test]
    fn only_the_named_parameters_are_ignored() {
        let rule = Rule { ignore_params: vec!["_".into()], ..Rule::default() };
        assert_eq!(request("https://a.test/t?_=1&id=2&_x=3&_").key(&rule).url, "https://a.test/t?id=2&_x=3");
    }

    #[test]
    fn a_cursor_in_the_query_is_read_and_left_out_of_the_key() {
        let rule = Rule { cursor_params: vec!["since".into()], ..Rule::default() };
        for name in ["lastEventId", "lastEventID", "last_event_id", "Last-Event-ID", "evs_last_event_id", "since"] {
            let request = request(&format!("https://a.test/t?{name}=a%3A1&topic=x"));
            assert_eq!(request.key(&rule).url, "https://a.test/t?topic=x");
            assert_eq!(request.query_cursor(&rule), b"a:1");
        }
    }

    #[test]
    fn tracing_headers_and_named_ones_are_left_out_of_the_key() {
        let names = ["authorization", "baggage", "request-context", "sentry-trace", "x-datadog-trace-id", "x-tab"];
        let headers = names.map(|name| (name.into(), "1".into())).into();
        let rule = Rule { ignore_headers: vec!["X-Tab".into()], ..Rule::default() };
        let key = Request { headers, ..request("https://a.test/") }.key(&rule);
        assert_eq!(key.headers, [("authorization".into(), "1".into())]);
    }

    #[test]
    fn credentials_count_by_their_effect() {
        let key = |credentials: &str, same_origin| {
            Request { credentials: credentials.into(), same_origin, ..request("https://a.test/") }.key(&Rule::default())
        };
        assert!(key("include", true) == key("same-origin", true));
        assert!(key("omit", false) == key("same-origin", false));
        assert!(key("include", false) != key("same-origin", false));
        assert!(key("omit", true) != key("same-origin", true));
    }

    #[test]
    fn a_bridge_is_suspected_under_any_prefix() {
        let app = |url| request(url).bridge().map(|bridge| bridge.app_url);
        assert_eq!(app("https://a.test/rt/app/k/sse?channel=a").as_deref(), Some("https://a.test/rt/app/k"));
        for url in ["https://app/k/sse", "https://sse", "https://a.test/sse", "https://a.test/x?/app/k/sse"] {
            assert_eq!(app(url), None, "{url}");
        }
    }

    #[test]
    fn redaction_leaves_no_value() {
        assert_eq!(redact("https://a.test/s?token=abc&secret"), "https://a.test/s?token=***&***");
        assert_eq!(redact("https://ann:secret@a.test/@s"), "https://a.test/@s");
    }
}
