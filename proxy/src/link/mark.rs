//! The headers with which a page says that the answer to its request may be carried.

use std::{
    hash::{BuildHasher, RandomState},
    net::IpAddr,
    sync::{Arc, LazyLock},
};

use axum::{
    extract::Request,
    http::{
        HeaderMap, HeaderName, HeaderValue, Method,
        header::{ACCEPT_ENCODING, ORIGIN},
    },
};
use percent_encoding::percent_decode;

use super::{cors::Reader, routes, token::Token, visitor::Visitor};
use crate::coding;

/// Four hexadecimal digits that a browser keeps, by which a balancer sends all of its requests to one node.
pub const LINK: HeaderName = HeaderName::from_static("tabwire-link");

/// On a request to another origin: `include` if it has credentials, and otherwise `omit`.
const CORS: HeaderName = HeaderName::from_static("tabwire-cors");

/// Asks for an event stream's first bytes with its ticket. The value is a nonce, by which the page knows them for its own.
const OPENING: HeaderName = HeaderName::from_static("tabwire-opening");

/// Where marked requests come from. Its streams count as one connection's, since they meet on one link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Browser {
    pub(super) address: IpAddr,
    pub(super) affinity: u16,
}

/// What is kept of a marked request.
#[derive(Clone)]
pub struct Mark {
    pub browser: Browser,
    pub visitor: Visitor,
    pub reader: Reader,
    pub route: Arc<str>,
    pub path: Box<str>,
    /// Whether the page could ask again.
    pub is_repeatable: bool,
    pub opening_nonce: Option<Token>,
}

impl Browser {
    /// Stands for it within this process.
    pub fn number(self) -> u128 {
        static KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        KEYS.hash_one(self).into()
    }
}

impl Mark {
    /// Removes the mark's headers, and offers the app only a coding that the page can inflate.
    pub fn take(request: &mut Request, address: IpAddr) -> Option<Self> {
        let headers = request.headers_mut();
        let cors = headers.remove(CORS);
        let opening = headers.remove(OPENING);
        let link = headers.remove(LINK)?;
        unescape_event_id(headers);
        let affinity = u16::from_str_radix(link.to_str().ok()?, 16).ok()?;
        let reader = match cors {
            Some(cors) => Reader::OtherOrigin {
                origin: HeaderValue::from_bytes(headers.get(ORIGIN)?.as_bytes()).ok()?,
                has_credentials: cors == "include",
            },
            None => Reader::SameOrigin,
        };
        if coding::accepts_gzip(headers) {
            headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        Some(Self {
            browser: Browser { address, affinity },
            visitor: Visitor::of(request.headers(), address),
            reader,
            route: routes::name(request.method(), request.uri().path()),
            path: request.uri().path().into(),
            is_repeatable: request.method() == Method::GET,
            opening_nonce: opening.and_then(|nonce| nonce.to_str().ok()?.to_owned().try_into().ok()),
        })
    }
}

/// In WebKit a script cannot send an id that is not ASCII as the browser's own `EventSource` does.
fn unescape_event_id(request: &mut HeaderMap) -> Option<()> {
    let value = request.get_mut("last-event-id")?;
    let id: Vec<u8> = percent_decode(value.as_bytes().strip_prefix(b"tabwire-escaped:")?).collect();
    *value = id.try_into().ok()?;
    Some(())
}
