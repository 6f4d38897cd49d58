//! The address that a node listens on.

use std::{
    fmt, io,
    net::{SocketAddr, ToSocketAddrs},
};

use serde::Deserialize;
use url::Url;

/// An IP address or a host name, with a port.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Listen(String);

impl Listen {
    pub fn any_loopback_port() -> Self {
        Self("127.0.0.1:0".into())
    }

    /// A name may have several, as `localhost` does. IPv4 comes first.
    pub fn addresses(&self) -> io::Result<Vec<SocketAddr>> {
        let mut addresses: Vec<SocketAddr> = self.0.to_socket_addrs()?.collect();
        addresses.sort();
        addresses.dedup();
        Ok(addresses)
    }

    /// The host and port by which a client on the same machine reaches it.
    pub fn local_authority(&self) -> String {
        match self.0.parse::<SocketAddr>() {
            Ok(address) if address.ip().is_unspecified() => format!("127.0.0.1:{}", address.port()),
            _ => self.0.clone(),
        }
    }

    /// Whether a request for `url` is sure to arrive here. It looks up no name.
    pub fn is_named_by(&self, url: &Url) -> bool {
        let numeric = |authority: String| authority.replace("localhost:", "127.0.0.1:");
        let named = url.host_str().zip(url.port_or_known_default()).map(|(host, port)| format!("{host}:{port}"));
        named.map(numeric) == Some(numeric(self.local_authority()))
    }
}

impl Default for Listen {
    fn default() -> Self {
        Self("127.0.0.1:6001".into())
    }
}

impl TryFrom<String> for Listen {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_valid = |(host, port): (&str, &str)| url::Host::parse(host).is_ok() && port.parse::<u16>().is_ok();
        match text.parse::<SocketAddr>().is_ok() || text.rsplit_once(':').is_some_and(is_valid) {
            true => Ok(Self(text)),
            false => Err("listen must be a host and a port, such as localhost:6001 or 0.0.0.0:6001"),
        }
    }
}

impl fmt::Display for Listen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
