//! HTTP/2. Its streams share a socket, so each is an ordinary streamed body.

use std::{
    convert::Infallible,
    io::Cursor,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use axum::{
    body::Body,
    http::{HeaderValue, Request, header},
    response::Response,
};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tabwire_bridge::{
    Socket,
    http::{SharedConnection, takeover},
};
use tokio::{io::AsyncReadExt, time::sleep};

use super::{
    HEAD_BYTES,
    connection::{Connection, Ending},
};

const MAX_STREAMS: u32 = 1000;
/// What one stream may have queued in hyper, beyond what its own limits count.
const SEND_BUFFER_BYTES: usize = 64 << 10;
/// How long a client may ignore the notice that its idle connection is closing.
const GOODBYE_TIME: Duration = Duration::from_secs(5);

/// Each request holds a clone until its response's body ends. The flag says that one began since the last look.
type Activity = Arc<AtomicBool>;

/// `preface` is what has been read from the socket already.
pub(super) async fn serve(connection: &Arc<Connection>, socket: Box<dyn Socket>, preface: Bytes) {
    let (reader, writer) = tokio::io::split(socket);
    let socket = tokio::io::join(Cursor::new(preface).chain(reader), writer);
    let activity = Activity::default();
    let id = SharedConnection(rand::random());
    let service = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(id);
        respond(connection.clone(), activity.clone(), request)
    });
    let mut http = pin!(
        http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(HEAD_BYTES as u32)
            .max_send_buf_size(SEND_BUFFER_BYTES)
            .serve_connection(TokioIo::new(socket), service)
    );
    let ending = tokio::select! {
        _ = &mut http => return,
        ending = connection.ending() => ending,
        () = idle_for(connection.keep_alive, &activity) => Ending::Graceful,
    };
    if let Ending::Graceful = ending {
        http.as_mut().graceful_shutdown();
        tokio::select! {
            _ = http => {}
            () = idle_for(GOODBYE_TIME, &activity) => {}
        }
    }
}

/// Ends when no request has been under way for between one and two periods.
async fn idle_for(period: Duration, activity: &Activity) {
    loop {
        activity.store(Arc::strong_count(activity) > 1, Ordering::Relaxed);
        sleep(period).await;
        if !activity.load(Ordering::Relaxed) {
            return;
        }
    }
}

async fn respond(
    connection: Arc<Connection>,
    activity: Activity,
    mut request: Request<Incoming>,
) -> Result<Response, Infallible> {
    activity.store(true, Ordering::Relaxed);
    restore_headers(&mut request);
    let destination = connection.destination(&request);
    let response = takeover::into_body(connection.respond(destination, request.map(Body::new)).await);
    // Unlike other adapters, `map_err` keeps the body's length known.
    Ok(response.map(|body| {
        Body::new(body.map_err(move |error| {
            let _held = &activity;
            error
        }))
    }))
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
