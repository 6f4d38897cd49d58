//! The cross-site rules: which pages may use an app, and whose cookies count.

use axum::http::HeaderMap;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::config::AllowedOrigin;

/// Where a request came from, as far as an app is concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Site {
    /// The bridge's own origin, an exactly listed one, or no browser at all.
    Trusted,
    /// May connect, but never with the viewer's credentials.
    Anonymous,
    Refused,
}

impl Site {
    pub fn of(headers: &HeaderMap, allowed: Option<&[AllowedOrigin]>) -> Self {
        let header = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        // An image or a no-cors fetch has no `Origin`, and still carries cookies.
        let referrer =
            header("referer").and_then(|url| Url::parse(url).ok()).map(|url| url.origin().ascii_serialization());
        let origin = header("origin").or(referrer.as_deref());
        // `Sec-Fetch-Site` survives a proxy that rewrites `Host`, but browsers send it only to secure origins.
        let is_own = match header("sec-fetch-site") {
            Some(site) => matches!(site, "same-origin" | "none"),
            None => origin.is_none_or(|origin| origin.split_once("://").is_some_and(|o| Some(o.1) == header("host"))),
        };
        let lists = |entry| allowed.is_some_and(|allowed| allowed.contains(&entry));
        if is_own || origin.is_some_and(|origin| lists(AllowedOrigin::Exactly(origin.into()))) {
            Self::Trusted
        } else if allowed.is_none() || lists(AllowedOrigin::Any) {
            Self::Anonymous
        } else {
            Self::Refused
        }
    }
}

/// The headers that tell an auth endpoint who is watching. It has no `Debug`, because they are credentials.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Viewer(Vec<(String, Vec<u8>)>);

impl Viewer {
    pub fn of(headers: &HeaderMap, site: Site) -> Self {
        if site != Site::Trusted {
            return Self::default();
        }
        let mut kept = Vec::new();
        for name in ["cookie", "authorization", "origin", "referer"] {
            kept.extend(headers.get_all(name).iter().map(|value| (name.to_owned(), value.as_bytes().to_vec())));
        }
        // Laravel's CSRF check wants this cookie repeated in a header.
        let mut cookies = headers.get_all("cookie").iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
        let xsrf = cookies.find_map(|cookie| cookie.trim_ascii().strip_prefix(b"XSRF-TOKEN="));
        kept.extend(xsrf.map(|token| ("x-xsrf-token".to_owned(), percent_encoding::percent_decode(token).collect())));
        Self(kept)
    }

    pub(super) fn headers(&self) -> HeaderMap {
        let parse = |(name, value): &(String, Vec<u8>)| Some((name.parse().ok()?, value.as_slice().try_into().ok()?));
        self.0.iter().filter_map(parse).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn only_our_own_and_listed_origins_are_trusted() {
        let site = |pairs: &[_], allowed: Option<&str>| {
            let allowed = allowed.map(|origin| [origin.to_owned().try_into().unwrap()]);
            Site::of(&headers(pairs), allowed.as_ref().map(|list| &list[..]))
        };
        let other = [("origin", "https://app.example"), ("host", "bridge.example")];
        assert_eq!(site(&[], None), Site::Trusted);
        assert_eq!(site(&[("origin", "http://a:1"), ("host", "a:1")], None), Site::Trusted);
        assert_eq!(site(&[other[0], other[1], ("sec-fetch-site", "same-origin")], None), Site::Trusted);
        assert_eq!(site(&other, Some("https://APP.example:443/")), Site::Trusted);
        assert_eq!(site(&other, None), Site::Anonymous);
        assert_eq!(site(&other, Some("*")), Site::Anonymous);
        assert_eq!(site(&[("sec-fetch-site", "same-site")], None), Site::Anonymous);
        assert_eq!(site(&[("referer", "http://b/page"), ("host", "a")], None), Site::Anonymous);
        assert_eq!(site(&[("origin", "null")], None), Site::Anonymous);
        assert_eq!(site(&other, Some("https://app.example.org")), Site::Refused);
    }

    #[test]
    fn credentials_are_kept_only_for_a_trusted_site() {
        let request = headers(&[("cookie", "a=1; XSRF-TOKEN=x%3D"), ("x-other", "1")]);
        let expected = headers(&[("cookie", "a=1; XSRF-TOKEN=x%3D"), ("x-xsrf-token", "x=")]);
        assert_eq!(Viewer::of(&request, Site::Trusted).headers(), expected);
        assert!(Viewer::of(&request, Site::Anonymous).headers().is_empty());
    }
}
