//! HTTP/2. Its streams share a socket, so each is an ordinary streamed body.

use std::{
    convert::Infallible,
    hash::{DefaultHasher, Hash, Hasher},
    io::Cursor,
    net::IpAddr,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use axum::{
    body::Body,
    http::{HeaderValue, Request, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tabwire_bridge::{
    Socket,
    http::{SharedConnection, takeover},
};
use tabwire_common::refusal::Cause;
use tokio::{io::AsyncReadExt, time::sleep};

use super::{
    HEAD_BYTES,
    activity::{Activity, holding},
    budget::{Budget, CONNECTION_WINDOW, STREAM_WINDOW},
    connection::{Connection, Ending},
};

const MAX_STREAMS: u32 = 1000;
/// A stream that has this much queued in hyper is given no more. No other limit counts those bytes.
const SEND_BUFFER_BYTES: usize = 4 << 10;
/// How long a client may ignore the notice that its idle connection is closing.
const GOODBYE_TIME: Duration = Duration::from_secs(5);

/// What the requests of one connection share.
struct Session<'a> {
    connection: &'a Arc<Connection>,
    id: u128,
    activity: Activity,
    budget: Budget,
}

/// `preface` is what has been read from the socket already.
pub(super) async fn serve(connection: &Arc<Connection>, socket: Box<dyn Socket>, preface: Bytes) {
    let (reader, writer) = tokio::io::split(socket);
    let socket = tokio::io::join(Cursor::new(preface).chain(reader), writer);
    let session = Session { connection, id: rand::random(), activity: Activity::new(), budget: Budget::new() };
    let mut http = pin!(
        http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(HEAD_BYTES as u32)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_send_buf_size(SEND_BUFFER_BYTES)
            .serve_connection(TokioIo::new(socket), service_fn(|request| session.respond(request)))
    );
    let ending = tokio::select! {
        biased;
        _ = &mut http => return,
        ending = connection.ending() => ending,
        () = session.activity.idle_for(connection.keep_alive) => Ending::Graceful,
    };
    if ending == Ending::Graceful {
        http.as_mut().graceful_shutdown();
        let ignored = async {
            sleep(GOODBYE_TIME).await;
            session.activity.idle_for(GOODBYE_TIME).await;
        };
        tokio::select! {
            _ = http => {}
            () = ignored => {}
        }
    }
}

impl Session<'_> {
    /// A request that has no room is dropped at once, and not when its task first runs.
    fn respond(&self, mut request: Request<Incoming>) -> impl Future<Output = Result<Response, Infallible>> + use<> {
        let connection = self.connection.clone();
        let busy = self.activity.begin();
        let destination = connection.destination(&request);
        let admitted = match self.budget.charge(&request).map(Arc::new) {
            Some(charge) => {
                restore_headers(&mut request);
                let id = self.client_of(&request);
                request.extensions_mut().insert(id);
                Ok((request.map(|body| holding(Body::new(body), charge.clone())), charge))
            }
            None => {
                let refusal = Cause::Unavailable.because("too many large requests are under way on this connection");
                Err(([(header::RETRY_AFTER, "1")], connection.site().refuse(request.uri().path(), refusal)))
            }
        };
        async move {
            let response = match admitted {
                Ok((request, _charge)) => takeover::into_body(connection.respond(destination, request).await),
                Err(refused) => refused.into_response(),
            };
            Ok(busy.until_end_of(response))
        }
    }

    /// A connection is one client, unless it is a balancer's. That comes from the node's own network, carries many
    /// clients, and names each.
    fn client_of(&self, request: &Request<Incoming>) -> SharedConnection {
        let is_neighbour = match self.connection.address.ip().to_canonical() {
            IpAddr::V4(address) => address.is_loopback() || address.is_private(),
            IpAddr::V6(address) => address.is_loopback() || address.is_unique_local(),
        };
        let list = request.headers().get_all("x-forwarded-for").iter().next_back().filter(|_| is_neighbour);
        let mut hasher = DefaultHasher::new();
        list.and_then(|list| list.as_bytes().rsplit(|byte| *byte == b',').next()).hash(&mut hasher);
        SharedConnection(self.id ^ u128::from(hasher.finish()))
    }
}

/// HTTP/2 sends the host apart from the headers, and each cookie as a header of its own.
fn restore_headers(request: &mut Request<Incoming>) {
    let host = request.uri().authority().and_then(|authority| HeaderValue::from_str(authority.as_str()).ok());
    let headers = request.headers_mut();
    if let Some(host) = host {
        headers.insert(header::HOST, host);
    }
    let cookies: Vec<&[u8]> = headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1 {
        let joined = HeaderValue::from_bytes(&cookies.join(b"; ".as_slice())).expect("header values, joined");
        headers.insert(header::COOKIE, joined);
    }
}
