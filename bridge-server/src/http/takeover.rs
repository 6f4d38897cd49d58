//! Takes a connection from the HTTP server for a [`Wire`], once its response's head is settled.

use std::sync::Arc;

use axum::{
    http::{StatusCode, Version},
    response::Response,
};

use crate::transport::{Socket, Wire};

/// A response with this extension has no body of its own: its wire carries the rest.
#[derive(Clone)]
pub struct Takeover(Arc<Unclaimed>);

/// Closes a wire whose request was dropped before the wire got its socket.
struct Unclaimed(Option<Arc<Wire>>);

impl Takeover {
    pub fn new(wire: Arc<Wire>) -> Self {
        Self(Arc::new(Unclaimed(Some(wire))))
    }

    pub(super) fn complete(self, socket: Box<dyn Socket>, response: &Response, version: Version) {
        let is_stream = response.status() != StatusCode::SWITCHING_PROTOCOLS;
        // A bare nginx `proxy_pass` speaks HTTP/1.0, which has no chunks.
        let is_chunked = is_stream && version == Version::HTTP_11;
        let mut head = format!("{version:?} {}\r\n", response.status()).into_bytes();
        for (name, value) in response.headers().iter().filter(|(name, _)| *name != "content-length") {
            head.extend([name.as_ref(), b": ".as_slice(), value.as_bytes(), b"\r\n"].concat());
        }
        if is_chunked {
            head.extend(b"transfer-encoding: chunked\r\n");
        }
        if is_stream {
            head.extend(b"connection: close\r\n");
        }
        head.extend(b"\r\n");
        if let Some(wire) = Arc::into_inner(self.0).and_then(|mut unclaimed| unclaimed.0.take()) {
            wire.attach(socket, head, is_chunked);
        }
    }
}

/// The same response with an ordinary body, for a connection that cannot be taken over.
pub fn into_body(mut response: Response) -> Response {
    let Some(takeover) = response.extensions_mut().remove::<Takeover>() else { return response };
    let (socket, reader) = tokio::io::duplex(16 << 10);
    if let Some(wire) = Arc::into_inner(takeover.0).and_then(|mut unclaimed| unclaimed.0.take()) {
        wire.attach(Box::new(socket), Vec::new(), false);
    }
    response.map(|_| {
        axum::body::Body::from_stream(futures::stream::try_unfold(reader, async |mut reader| {
            let mut chunk = Vec::with_capacity(4096);
            let count = tokio::io::AsyncReadExt::read_buf(&mut reader, &mut chunk).await?;
            std::io::Result::Ok((count > 0).then_some((chunk, reader)))
        }))
    })
}

impl Drop for Unclaimed {
    fn drop(&mut self) {
        self.0.iter().for_each(|wire| wire.close());
    }
}
