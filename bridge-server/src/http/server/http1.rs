//! HTTP/1.1. A stream of the bridge takes its socket away from hyper, and so costs none of hyper's buffers.

use std::{
    convert::Infallible,
    future::poll_fn,
    io,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, Waker, ready},
};

use axum::{
    http::{Method, Request, Version},
    response::Response,
};
use bytes::Bytes;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{
    HEAD_BYTES,
    connection::{Connection, Ending},
};
use crate::{
    http::{front::Destination, takeover::Takeover},
    transport::Socket,
};

/// What the request being answered tells its connection.
#[derive(Default)]
struct Exchange {
    owes_answer: AtomicBool,
    /// Waits to learn that the client's input has ended.
    reader: Mutex<Option<Waker>>,
    takeover: Mutex<Option<Box<(Takeover, Response, Version)>>>,
}

/// Gives the socket back, with what was read from it, if the client turns out to speak HTTP/2.
pub(super) async fn serve(connection: &Connection, socket: Box<dyn Socket>) -> Option<(Box<dyn Socket>, Bytes)> {
    let exchange = Arc::new(Exchange::default());
    let mut http = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(connection.keep_alive)
        .keep_alive(connection.has_room)
        .max_buf_size(HEAD_BYTES)
        .serve_connection(
            TokioIo::new(HalfClosable { socket, exchange: exchange.clone() }),
            service_fn(|request| respond(connection, &exchange, request)),
        )
        .with_upgrades();

    let mut ending = pin!(connection.ending());
    let mut is_ending = false;
    let outcome = poll_fn(|cx| {
        if !is_ending && let Poll::Ready(ending) = ending.as_mut().poll(cx) {
            is_ending = true;
            match ending {
                Ending::Graceful => Pin::new(&mut http).graceful_shutdown(),
                Ending::Abrupt => return Poll::Ready(Ok(())),
            }
        }
        match Pin::new(&mut http).poll(cx) {
            Poll::Pending if exchange.takeover.lock().is_some() => Poll::Ready(Ok(())),
            polled => polled,
        }
    });
    let is_http2 = outcome.await.is_err_and(|error| error.is_parse_version_h2());

    let parts = http.into_parts()?;
    let socket = parts.io.into_inner().socket;
    let Some(takeover) = exchange.takeover.lock().take() else { return is_http2.then_some((socket, parts.read_buf)) };
    let (takeover, response, version) = *takeover;
    takeover.complete(socket, &response, version);
    None
}

/// `owes_answer` is set at once, since hyper reads on before it first polls the future.
fn respond(
    connection: &Connection,
    exchange: &Exchange,
    request: Request<Incoming>,
) -> impl Future<Output = Result<Response, Infallible>> {
    let (is_get, version) = (request.method() == Method::GET, request.version());
    let destination = connection.destination(&request);
    // A proxied request may last for ever, so its app must learn at once that the client has gone.
    exchange.owes_answer.store(destination != Destination::Proxy, Ordering::Relaxed);
    async move {
        let mut response = connection.respond(destination, request).await;
        exchange.owes_answer.store(false, Ordering::Relaxed);
        if let Some(reader) = exchange.reader.lock().take() {
            reader.wake();
        }
        let Some(takeover) = response.extensions_mut().remove::<Takeover>().filter(|_| is_get) else {
            return Ok(response);
        };
        *exchange.takeover.lock() = Some(Box::new((takeover, response, version)));
        std::future::pending().await
    }
}

/// Hides the end of a client's input while it is owed an answer, since it may have closed only its sending half.
/// hyper's own `half_close` would hide it for the whole of a streamed response too.
struct HalfClosable {
    socket: Box<dyn Socket>,
    exchange: Arc<Exchange>,
}

impl AsyncRead for HalfClosable {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let filled = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(cx, buffer))?;
        let is_end = buffer.filled().len() == filled;
        if is_end && self.exchange.owes_answer.load(Ordering::Relaxed) {
            *self.exchange.reader.lock() = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for HalfClosable {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
