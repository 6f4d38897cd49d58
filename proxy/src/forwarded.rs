//! The headers that change from one hop to the next.

use std::{
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use axum::http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{CONNECTION, FORWARDED, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING, UPGRADE},
};
use ipnet::IpNet;

use crate::{Peer, headers, throttle::Throttle};

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// The peers that may say whom they ask for.
pub struct TrustedProxies {
    networks: Vec<IpNet>,
    warnings: Throttle,
}

impl TrustedProxies {
    pub fn new(networks: Vec<IpNet>) -> Self {
        Self { networks, warnings: Throttle::new(1, Duration::from_secs(60)) }
    }

    /// The nearest address on a request's way here that is not a trusted proxy's.
    pub fn client_address(&self, headers: &HeaderMap, peer: &Peer) -> IpAddr {
        let chain: Vec<&str> = headers::items(headers, FORWARDED_FOR).collect();
        let mut client = peer.address;
        for earlier in chain.into_iter().rev().map_while(parse_address) {
            if !self.includes(client) {
                break;
            }
            client = earlier;
        }
        client
    }

    /// Says who asked. What any other peer says about that is dropped.
    pub fn add_forwarded(&self, headers: &mut HeaderMap, peer: &Peer) {
        if !self.includes(peer.address) {
            if is_forwarded(headers) && self.warnings.admit(Instant::now()).is_some() {
                tracing::warn!(
                    peer = %peer.address,
                    "dropped the X-Forwarded-* headers of a peer that is not in proxy.trusted_proxies; if it is your \
                     load balancer, add it there, or the app sees neither the visitor's address nor HTTPS"
                );
            }
            let doomed = headers.keys().filter(|name| says_who_asked(name)).cloned().collect();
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

    fn includes(&self, address: IpAddr) -> bool {
        self.networks.iter().any(|network| network.contains(&address))
    }
}

/// Removes the headers that speak only of the connection that they came on (RFC 9110, section 7.6.1).
pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let is_named = |name: &HeaderName| name != HOST && headers::lists(headers, CONNECTION, name.as_str());
    let is_standard = |name: &HeaderName| {
        matches!(*name, CONNECTION | PROXY_AUTHENTICATE | PROXY_AUTHORIZATION | TE | TRANSFER_ENCODING | UPGRADE)
            || matches!(name.as_str(), "keep-alive" | "proxy-connection")
    };
    let doomed = headers.keys().filter(|name| is_standard(name) || is_named(name)).cloned().collect();
    remove_all(headers, doomed);
}

/// Whether another proxy passed this request on.
pub fn is_forwarded(headers: &HeaderMap) -> bool {
    [FORWARDED, FORWARDED_FOR, FORWARDED_PROTO].iter().any(|name| headers.contains_key(name))
}

/// CGI and WSGI give `X_Forwarded_For` the same name as `X-Forwarded-For`.
fn says_who_asked(name: &HeaderName) -> bool {
    let mut words = name.as_str().split(['-', '_']);
    name == FORWARDED
        || words.next() == Some("x")
            && matches!((words.next(), words.next()), (Some("forwarded"), _) | (Some("real"), Some("ip")))
}

/// Azure's balancers add the port.
fn parse_address(text: &str) -> Option<IpAddr> {
    let address = text.parse().or_else(|_| text.parse().map(|socket: SocketAddr| socket.ip()));
    address.ok().map(|address| address.to_canonical())
}

fn remove_all(headers: &mut HeaderMap, names: Vec<HeaderName>) {
    for name in names {
        headers.remove(name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn forward(trusted: &str) -> (IpAddr, HeaderMap) {
        let claims = [
            ("host", "app.test"),
            ("x-forwarded-for", "203.0.113.7, 198.51.100.1:4711, 192.0.2.1"),
            ("x_forwarded_for", "203.0.113.7"),
            ("x-forwarded-proto", "https"),
            ("x-forwarded-prefix", "/other"),
            ("x-real-ip", "203.0.113.7"),
            ("forwarded", "for=192.0.2.1"),
        ];
        let mut headers =
            claims.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).into_iter().collect();
        let proxies = TrustedProxies::new(vec![trusted.parse().unwrap()]);
        let peer = Peer::new([192, 0, 2, 9].into(), false);
        let client = proxies.client_address(&headers, &peer);
        proxies.add_forwarded(&mut headers, &peer);
        (client, headers)
    }

    #[test]
    fn a_trusted_peer_is_believed() {
        let (client, headers) = forward("192.0.2.0/24");
        assert_eq!(client.to_string(), "198.51.100.1");
        assert_eq!(headers[FORWARDED_FOR], "203.0.113.7, 198.51.100.1:4711, 192.0.2.1, 192.0.2.9");
        assert_eq!(headers[FORWARDED_PROTO], "https");
    }

    #[test]
    fn any_other_peer_cannot_say_who_asked() {
        let (client, headers) = forward("127.0.0.0/8");
        assert_eq!(client.to_string(), "192.0.2.9");
        assert_eq!(headers[FORWARDED_FOR], "192.0.2.9");
        assert_eq!(headers[FORWARDED_PROTO], "http");
        assert_eq!(headers[FORWARDED_HOST], "app.test");
        assert_eq!(headers.len(), 4);
    }
}
