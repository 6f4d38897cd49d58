//! The headers that change from one hop to the next.

use axum::http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{CONNECTION, FORWARDED, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING, UPGRADE},
};

use crate::{Peer, headers};

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// Removes the headers that speak only of the connection that they came on (RFC 9110, section 7.6.1).
pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let is_named = |name: &HeaderName| {
        name != HOST && headers::items(headers, CONNECTION).any(|item| item.eq_ignore_ascii_case(name.as_str()))
    };
    let is_standard = |name: &HeaderName| {
        matches!(*name, CONNECTION | PROXY_AUTHENTICATE | PROXY_AUTHORIZATION | TE | TRANSFER_ENCODING | UPGRADE)
            || matches!(name.as_str(), "keep-alive" | "proxy-connection")
    };
    let doomed = headers.keys().filter(|name| is_standard(name) || is_named(name)).cloned().collect();
    remove_all(headers, doomed);
}

/// Says who asked. What an untrusted peer says about that is dropped.
pub fn add_forwarded(headers: &mut HeaderMap, peer: Peer, is_trusted: bool) {
    if !is_trusted {
        let is_claim = |name: &&HeaderName| {
            *name == FORWARDED || *name == "x-real-ip" || name.as_str().starts_with("x-forwarded-")
        };
        let doomed = headers.keys().filter(is_claim).cloned().collect();
        remove_all(headers, doomed);
    }
    let mut chain: String = headers::items(headers, FORWARDED_FOR).flat_map(|address| [address, ", "]).collect();
    chain.push_str(&peer.address.to_string());
    headers.insert(FORWARDED_FOR, chain.try_into().expect("it is made of a header's text and an address"));
    headers.entry(FORWARDED_PROTO).or_insert(HeaderValue::from_static(if peer.is_tls { "https" } else { "http" }));
    if let Some(host) = headers.get(HOST).cloned() {
        headers.entry(FORWARDED_HOST).or_insert(host);
    }
}

/// Whether another proxy passed this request on.
pub fn is_forwarded(headers: &HeaderMap) -> bool {
    [FORWARDED, FORWARDED_FOR, FORWARDED_PROTO].iter().any(|name| headers.contains_key(name))
}

fn remove_all(headers: &mut HeaderMap, names: Vec<HeaderName>) {
    for name in names {
        headers.remove(name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn forward(is_trusted: bool) -> HeaderMap {
        let claims = [
            ("host", "app.test"),
            ("x-forwarded-for", "192.0.2.1"),
            ("x-forwarded-proto", "https"),
            ("x-forwarded-prefix", "/other"),
            ("forwarded", "for=192.0.2.1"),
        ];
        let mut headers =
            claims.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).into_iter().collect();
        add_forwarded(&mut headers, Peer { address: [192, 0, 2, 9].into(), is_tls: false }, is_trusted);
        headers
    }

    #[test]
    fn a_trusted_peer_is_believed() {
        let headers = forward(true);
        assert_eq!(headers[FORWARDED_FOR], "192.0.2.1, 192.0.2.9");
        assert_eq!(headers[FORWARDED_PROTO], "https");
    }

    #[test]
    fn any_other_peer_cannot_say_who_asked() {
        let headers = forward(false);
        assert_eq!(headers[FORWARDED_FOR], "192.0.2.9");
        assert_eq!(headers[FORWARDED_PROTO], "http");
        assert_eq!(headers[FORWARDED_HOST], "app.test");
        assert_eq!(headers.len(), 4);
    }
}
