//! HTTP/1.1. A stream of the bridge takes its socket away from hyper, and so costs none of hyper's buffers.

use std::{
    convert::Infallible,
    future::poll_fn,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::Poll,
    time::Duration,
};

use axum::{
    body::Body,
    extract::ConnectInfo,
    http::{HeaderValue, Method, Request, StatusCode, Version, header},
    response::Response,
};
use bytes::Bytes;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tabwire_bridge::{Socket, http::takeover::Takeover};
use tabwire_common::{diagnosis::Subject, refusal::Cause};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

use super::{
    HEAD_BYTES, QUIET,
    activity::Activity,
    connection::{Connection, Ending},
    input::{HalfClosable, Input},
};
use crate::site::Destination;

/// The headers of a request to a proxy. A node without one keeps hyper's 100, for which hyper allocates nothing.
const PROXY_HEADERS: usize = 1000;
/// How long a client that is still sending has to read its answer. Closing on it would reset that answer away.
const LINGER: Duration = Duration::from_secs(30);
/// A client that sends nothing for this long has finished.
const LINGER_PAUSE: Duration = Duration::from_secs(2);

/// What a connection and the request being answered tell each other.
struct Exchange {
    input: Input,
    activity: Activity,
    is_last: AtomicBool,
    takeover: Mutex<Option<Box<(Takeover, Response, Version)>>>,
}

/// Gives the socket back, with what was read from it, if the client turns out to speak HTTP/2.
pub(super) async fn serve(connection: &Arc<Connection>, socket: Box<dyn Socket>) -> Option<(Box<dyn Socket>, Bytes)> {
    let exchange =
        Exchange { input: Input::default(), activity: Activity::new(), is_last: false.into(), takeover: None.into() };
    let socket = HalfClosable { socket, input: exchange.input.clone(), _connection: connection.clone() };
    let service = service_fn(|request| respond(connection, &exchange, request));
    let mut http = builder(connection).serve_connection(TokioIo::new(socket), service).with_upgrades();

    // The next answer says that it is the last. A client that asks for none is closed on once it has gone quiet.
    let mut ending = pin!(async {
        if connection.ending().await == Ending::Graceful {
            exchange.is_last.store(true, Ordering::Relaxed);
            exchange.activity.idle_for(QUIET).await;
        }
    });
    let mut is_ending = false;
    let outcome = poll_fn(|cx| {
        // A request that has arrived is read first, however late this task runs.
        let mut polled = Pin::new(&mut http).poll(cx);
        if polled.is_pending() && !is_ending && ending.as_mut().poll(cx).is_ready() {
            if !connection.was_used() {
                return Poll::Ready(Ok(()));
            }
            is_ending = true;
            Pin::new(&mut http).graceful_shutdown();
            polled = Pin::new(&mut http).poll(cx);
        }
        match polled {
            Poll::Pending if exchange.takeover.lock().is_some() => Poll::Ready(Ok(())),
            polled => polled,
        }
    });
    let unreadable = outcome.await.err().filter(hyper::Error::is_parse);

    let parts = http.into_parts()?;
    let socket = parts.io.into_inner().socket;
    if let Some(takeover) = exchange.takeover.lock().take() {
        let (takeover, response, version) = *takeover;
        takeover.complete(socket, &response, version);
        return None;
    }
    if let Some(error) = &unreadable {
        if error.is_parse_version_h2() {
            return Some((socket, parts.read_buf));
        }
        let cause = if error.is_parse_too_large() { Cause::TooLarge } else { Cause::BadRequest };
        let refusal = cause.because(format!("the request cannot be read as HTTP: {error}"));
        connection.site().node.refusals.record(&refusal, Subject::default());
    }
    if unreadable.is_some() || exchange.input.has_unread_body() {
        Box::pin(timeout(LINGER.min(connection.keep_alive), discard_input(socket))).await.ok();
    }
    None
}

fn builder(connection: &Connection) -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(connection.keep_alive);
    builder.keep_alive(connection.has_room).max_buf_size(HEAD_BYTES);
    if connection.site().node.proxy.is_some() {
        builder.preserve_header_case(true).max_headers(PROXY_HEADERS);
    }
    builder
}

async fn discard_input(mut socket: Box<dyn Socket>) {
    socket.shutdown().await.ok();
    let mut scratch = [0; 8 << 10];
    while let Ok(Ok(1..)) = timeout(LINGER_PAUSE, socket.read(&mut scratch)).await {}
}

/// A half-close is hidden at once, since hyper reads on before it first polls the future.
fn respond(
    connection: &Connection,
    exchange: &Exchange,
    mut request: Request<Incoming>,
) -> impl Future<Output = Result<Response, Infallible>> {
    let busy = exchange.activity.begin();
    let is_get = request.method() == Method::GET;
    let version = request.version();
    let destination = connection.destination(&request);
    // A proxied request may last for ever, so its app must learn at once that the client has gone.
    if destination == Destination::Node {
        exchange.input.hide_end();
    }
    // Only the bridge's WebSockets ask for it, and it would cost every publish an allocation.
    if request.headers().contains_key(header::UPGRADE) {
        request.extensions_mut().insert(ConnectInfo(connection.address));
    }
    let request = request.map(|incoming| Body::new(exchange.input.body(incoming)));
    async move {
        let mut response = connection.respond(destination, request).await;
        exchange.input.reveal_end();
        if let Some(takeover) = response.extensions_mut().remove::<Takeover>().filter(|_| is_get) {
            *exchange.takeover.lock() = Some(Box::new((takeover, response, version)));
            return std::future::pending().await;
        }
        if exchange.is_last.load(Ordering::Relaxed) && response.status() != StatusCode::SWITCHING_PROTOCOLS {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(busy.until_end_of(response))
    }
}
