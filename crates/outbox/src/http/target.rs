//! Where webhooks and push messages may go. Without `allow_private_targets` that is HTTPS on public addresses, so that
//! whoever names a URL cannot make the bridge call into its own network.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::LazyLock,
    time::Duration,
};

use ipnet::IpNet;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

use crate::{config::Config, live::Live};

const MAX_URL_BYTES: usize = 2048;
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
const REMEDY: &str = "set webhooks.allow_private_targets to permit it";

/// Checks the URL of a new or edited endpoint.
///
/// A name that does not resolve yet is accepted. Its addresses can change at any time, so the check that counts is
/// [`Resolver`]'s; this one only gives an earlier answer.
pub async fn admit(text: &str, allow_private: bool) -> Result<Url, String> {
    let url = parse(text)?;
    if !allow_private {
        check(&url)?;
        if let Some(name) = url.domain()
            && let Ok(Ok(addresses)) = tokio::time::timeout(LOOKUP_TIMEOUT, tokio::net::lookup_host((name, 0))).await
        {
            all_public(name, addresses.collect())?;
        }
    }
    Ok(url)
}

pub fn parse(text: &str) -> Result<Url, String> {
    if text.len() > MAX_URL_BYTES {
        return Err(format!("url has {} bytes; the limit is {MAX_URL_BYTES}", text.len()));
    }
    let url = Url::parse(text).map_err(|error| format!("url is not valid: {error}"))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(format!("url must be HTTP or HTTPS, not {}", url.scheme()));
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err("url may not hold a user name or password: verify the signature instead".to_owned());
    }
    Ok(url)
}

/// Refuses what the URL alone shows to be private. A literal address never reaches the resolver.
pub fn check(url: &Url) -> Result<(), String> {
    if url.scheme() != "https" {
        return Err(format!("url is not HTTPS; {REMEDY}"));
    }
    let public = match url.host() {
        Some(Host::Ipv4(address)) => is_public(address.into()),
        Some(Host::Ipv6(address)) => is_public(address.into()),
        Some(Host::Domain(name)) => name.trim_end_matches('.').rsplit('.').next() != Some("localhost"),
        None => false,
    };
    if public { Ok(()) } else { Err(format!("{} is not a public address; {REMEDY}", url.host_str().unwrap_or("url"))) }
}

/// Hands the HTTP client only public addresses, so the address checked is the address connected to.
pub struct Resolver(pub Live<Config>);

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let allow_private = self.0.load().allow_private_targets;
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            let addresses = if allow_private { found } else { all_public(name.as_str(), found)? };
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

/// The refusal leaves the address out, which would tell the caller how the network is laid out.
pub fn all_public(name: &str, addresses: Vec<SocketAddr>) -> Result<Vec<SocketAddr>, String> {
    if addresses.iter().all(|address| is_public(address.ip())) {
        return Ok(addresses);
    }
    Err(format!("{name} resolves to an address that is not public; {REMEDY}"))
}

pub fn is_public(address: IpAddr) -> bool {
    let is_in = |networks: &[IpNet]| networks.iter().any(|network| network.contains(&address));
    match address {
        IpAddr::V6(outer) if is_in(&CARRYING_IPV4) => is_public(Ipv4Addr::from_bits(outer.to_bits() as u32).into()),
        _ => !is_in(&NOT_PUBLIC),
    }
}

/// IPv4-mapped and NAT64 addresses, which lead to the IPv4 address that they end in.
static CARRYING_IPV4: LazyLock<Vec<IpNet>> = LazyLock::new(|| networks(&["::ffff:0:0/96", "64:ff9b::/96"]));

static NOT_PUBLIC: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    networks(&[
        "0.0.0.0/8",        // this network
        "10.0.0.0/8",       // private
        "100.64.0.0/10",    // carrier-grade NAT
        "127.0.0.0/8",      // loopback
        "168.63.129.16/32", // Azure's host services
        "169.254.0.0/16",   // link-local, cloud metadata
        "172.16.0.0/12",    // private
        "192.0.0.0/24",     // protocol assignments
        "192.0.2.0/24",     // documentation
        "192.88.99.0/24",   // 6to4 relays
        "192.168.0.0/16",   // private
        "198.18.0.0/15",    // benchmarking
        "198.51.100.0/24",  // documentation
        "203.0.113.0/24",   // documentation
        "224.0.0.0/3",      // multicast, reserved, broadcast
        "::/3",             // below global unicast: loopback, among others
        "2001::/23",        // protocol assignments, Teredo among them
        "2001:db8::/32",    // documentation
        "2002::/16",        // 6to4
        "3fff::/20",        // documentation
        "4000::/2",         // above global unicast
        "8000::/1",         // the same: unique local, link-local, multicast
    ])
});

fn networks(texts: &[&str]) -> Vec<IpNet> {
    texts.iter().map(|text| text.parse().expect("a network in CIDR notation")).collect()
}
