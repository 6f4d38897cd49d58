//! The other end of one connection to the proxy.

use std::{net::IpAddr, sync::Arc};

use crate::upstream::SignIns;

/// A browser, or another proxy in front of this one.
#[derive(Clone)]
pub struct Peer {
    pub(crate) address: IpAddr,
    pub(crate) is_tls: bool,
    pub(crate) sign_ins: Arc<SignIns>,
}

impl Peer {
    /// To be called once for each connection, whose requests get clones. Whoever has a clone may use the connections
    /// to apps that this peer has signed in.
    pub fn new(address: IpAddr, is_tls: bool) -> Self {
        Self { address: address.to_canonical(), is_tls, sign_ins: Arc::default() }
    }
}
