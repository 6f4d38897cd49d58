//! HTTP/1.1. A stream of the bridge takes its socket away from hyper, and so costs none of hyper's buffers.

use std::{
    convert::Infallible,
    future::poll_fn,
    pin::{Pin, pin},
    task::Poll,
};

use axum::{
    body::Body,
    http::{Method, Request, Version},
    response::Response,
};
use bytes::Bytes;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tabwire_bridge::{Socket, http::takeover::Takeover};
use tabwire_common::refusal::Cause;

use super::{
    HEAD_BYTES,
    connection::{Connection, Ending},
    half_close::{HalfClosable, HalfClose, RequestBody},
};
use crate::site::Destination;

/// What the request being answered tells its connection.
#[derive(Default)]
struct Exchange {
    half_close: HalfClose,
    takeover: Mutex<Option<Box<(Takeover, Response, Version)>>>,
}

/// Gives the socket back, with what was read from it, if the client turns out to speak HTTP/2.
pub(super) async fn serve(connection: &Connection, socket: Box<dyn Socket>) -> Option<(Box<dyn Socket>, Bytes)> {
    let exchange = Exchange::default();
    let mut http = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(connection.keep_alive)
        .keep_alive(connection.has_room)
        .max_buf_size(HEAD_BYTES)
        .serve_connection(
            TokioIo::new(HalfClosable { socket, half_close: exchange.half_close.clone() }),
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
    let error = outcome.await.err();
    let is_http2 = error.as_ref().is_some_and(hyper::Error::is_parse_version_h2);
    if let Some(error) = error.filter(|error| error.is_parse() && !is_http2) {
        let cause = if error.is_parse_too_large() { Cause::TooLarge } else { Cause::BadRequest };
        connection.record(&cause.because(format!("the request cannot be read as HTTP: {error}")));
    }

    let parts = http.into_parts()?;
    let socket = parts.io.into_inner().socket;
    let Some(takeover) = exchange.takeover.lock().take() else { return is_http2.then_some((socket, parts.read_buf)) };
    let (takeover, response, version) = *takeover;
    takeover.complete(socket, &response, version);
    None
}

/// A half-close is hidden at once, since hyper reads on before it first polls the future.
fn respond(
    connection: &Connection,
    exchange: &Exchange,
    request: Request<Incoming>,
) -> impl Future<Output = Result<Response, Infallible>> {
    let (is_get, version) = (request.method() == Method::GET, request.version());
    let destination = connection.destination(&request);
    // A proxied request may last for ever, so its app must learn at once that the client has gone.
    if destination != Destination::Proxy {
        exchange.half_close.hide();
    }
    let request = request.map(|incoming| Body::new(RequestBody { incoming, half_close: exchange.half_close.clone() }));
    async move {
        let mut response = connection.respond(destination, request).await;
        exchange.half_close.reveal();
        let Some(takeover) = response.extensions_mut().remove::<Takeover>().filter(|_| is_get) else {
            return Ok(response);
        };
        *exchange.takeover.lock() = Some(Box::new((takeover, response, version)));
        std::future::pending().await
    }
}
