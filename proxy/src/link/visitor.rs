//! Tells whether the request that collects an answer comes from the browser that asked for it. A script can hand its
//! ticket to a program elsewhere, which would read the cookies that a browser keeps from scripts.

use std::{
    hash::{BuildHasher, RandomState},
    net::IpAddr,
    sync::LazyLock,
};

use axum::http::{HeaderMap, header::COOKIE};

/// What a script can neither read nor choose of a request.
#[derive(Clone)]
pub struct Visitor {
    address: IpAddr,
    /// A hash of each.
    cookies: Box<[u64]>,
}

impl Visitor {
    pub fn of(request: &HeaderMap, address: IpAddr) -> Self {
        static KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let cookies = request.get_all(COOKIE).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
        Self { address, cookies: cookies.map(|cookie| KEYS.hash_one(cookie.trim_ascii())).collect() }
    }

    /// Either sign is enough: a phone changes its address, and a cookie with a path is not sent to the link's.
    pub fn is_continued_by(&self, later: &Self) -> bool {
        self.address == later.address || self.cookies.iter().all(|cookie| later.cookies.contains(cookie))
    }
}
