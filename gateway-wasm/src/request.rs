//! A tab's request for a stream, and the key that says which requests may share one.

pub type Headers = Vec<(String, String)>;

/// A `Last-Event-ID`, as the bytes of the header. Empty for none.
pub type Cursor = Vec<u8>;

/// What it takes to send the request again. It has no `Debug`, because headers hold credentials.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Request {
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
    /// Whether it bypasses the cache. `EventSource` and its polyfills do, and they reconnect after a clean end; other
    /// clients reconnect only after an error.
    pub like_event_source: bool,
}

/// Streams with equal keys may share an upstream.
#[derive(Clone, PartialEq, Eq)]
pub struct Key {
    pub url: String,
    pub cookies: bool,
    pub headers: Headers,
    follows_redirects: bool,
}

/// Streams of one app on what may be a bridge. They may share a link.
#[derive(Clone, PartialEq, Eq)]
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

    pub fn key(&self, ignore_params: &[String]) -> Key {
        let (resource, query) = split_query(&self.url);
        let mut url = String::from(resource);
        let kept = |pair: &&str| !pair.is_empty() && !ignore_params.iter().any(|name| name == param_name(pair));
        for (index, pair) in query.split('&').filter(kept).enumerate() {
            url.extend([if index == 0 { "?" } else { "&" }, pair]);
        }
        Key {
            url,
            cookies: self.sends_cookies(),
            headers: self.headers.clone(),
            follows_redirects: self.redirect == "follow",
        }
    }

    /// `Some` if the URL looks like a bridge's. Only the server's answer can say that it is one.
    pub fn bridge(&self) -> Option<BridgeKey> {
        let app_url = split_query(&self.url).0.strip_suffix("/sse")?;
        let (parent, key) = app_url.rsplit_once('/')?;
        let fits = !key.is_empty() && parent.get(Self::origin_of(app_url).len()..)?.ends_with("/app");
        fits.then(|| BridgeKey { app_url: app_url.into(), cookies: self.sends_cookies() })
    }

    /// Whether one POST can speak for both requests.
    pub fn has_identity_of(&self, other: &Self) -> bool {
        self.headers == other.headers && self.referrer == other.referrer
    }

    fn sends_cookies(&self) -> bool {
        self.credentials == "include" || (self.credentials == "same-origin" && self.same_origin)
    }
}

/// The URL without its query's values, which often hold tokens.
pub fn redact(url: &str) -> String {
    let (resource, query) = split_query(url);
    let mut redacted = String::from(resource);
    for (index, pair) in query.split('&').filter(|pair| !pair.is_empty()).enumerate() {
        let name = pair.find('=').map_or("", |equals| &pair[..=equals]);
        redacted.extend([if index == 0 { "?" } else { "&" }, name, "***"]);
    }
    redacted
}

fn split_query(url: &str) -> (&str, &str) {
    url.split_once('?').unwrap_or((url, ""))
}

fn param_name(pair: &str) -> &str {
    pair.split_once('=').map_or(pair, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(url: &str) -> Request {
        Request { url: url.into(), credentials: "same-origin".into(), same_origin: true, ..Request::default() }
    }

    #[test]
    fn only_the_named_parameters_are_ignored() {
        let key = request("https://a.test/t?_=1&lastEventId=2&_x=3&_").key(&["_".into()]);
        assert_eq!(key.url, "https://a.test/t?lastEventId=2&_x=3");
    }

    #[test]
    fn credentials_count_by_their_effect() {
        let key = |credentials: &str, same_origin| {
            Request { credentials: credentials.into(), same_origin, ..request("https://a.test/") }.key(&[])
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
    }
}
