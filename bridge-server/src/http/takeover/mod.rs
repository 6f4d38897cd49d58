//! Takes a socket from the HTTP server, once its response's head is settled, so that it costs none of the server's
//! buffers while it is idle.

mod pipe;

use std::sync::Arc;

use axum::{
    http::{StatusCode, Version, header::CONTENT_LENGTH},
    response::Response,
};
use scopeguard::ScopeGuard;

use crate::{shard::Handle, transport::Socket};

/// Is given the socket, the head to write first, and whether the rest goes in chunks.
type Taker = Box<dyn FnOnce(Box<dyn Socket>, Vec<u8>, bool) + Send + Sync>;

/// A response with this extension has no body of its own: whoever takes the socket writes the rest.
#[derive(Clone)]
pub struct Takeover(Arc<Taker>);

impl Takeover {
    pub fn new(taker: impl FnOnce(Box<dyn Socket>, Vec<u8>, bool) + Send + Sync + 'static) -> Self {
        Self(Arc::new(Box::new(taker)))
    }

    /// The connection is closed if its request is dropped before it gets the socket.
    pub(crate) fn by(connection: Handle) -> Self {
        let connection = scopeguard::guard(connection, |connection| connection.close());
        Self::new(|socket, head, is_chunked| ScopeGuard::into_inner(connection).attach(socket, head, is_chunked))
    }

    pub fn complete(self, socket: Box<dyn Socket>, response: &Response, version: Version) {
        let is_stream = response.status() != StatusCode::SWITCHING_PROTOCOLS;
        // A bare nginx `proxy_pass` speaks HTTP/1.0, which has no chunks.
        let is_chunked = is_stream && version == Version::HTTP_11;
        let mut head = format!("{version:?} {}\r\n", response.status()).into_bytes();
        for (name, value) in response.headers().iter().filter(|(name, _)| *name != CONTENT_LENGTH) {
            head.extend([name.as_ref(), b": ".as_slice(), value.as_bytes(), b"\r\n"].concat());
        }
        if is_chunked {
            head.extend(b"transfer-encoding: chunked\r\n");
        }
        if is_stream {
            head.extend(b"connection: close\r\n");
        }
        head.extend(b"\r\n");
        self.give(socket, head, is_chunked);
    }

    fn give(self, socket: Box<dyn Socket>, head: Vec<u8>, is_chunked: bool) {
        if let Some(taker) = Arc::into_inner(self.0) {
            taker(socket, head, is_chunked);
        }
    }
}

/// The same response with an ordinary body, for a connection that cannot be taken over.
pub fn into_body(mut response: Response) -> Response {
    let Some(takeover) = response.extensions_mut().remove::<Takeover>() else { return response };
    let (socket, body) = pipe::open();
    takeover.give(Box::new(socket), Vec::new(), false);
    // axum has given it the length of its empty body.
    response.headers_mut().remove(CONTENT_LENGTH);
    response.map(|_| body)
}
