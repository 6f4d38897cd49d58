//! `GET /app/{key}`: the WebSocket handshake. As with Pusher, refusals come after it, as close codes.

mod reader;

use std::{net::SocketAddr, ops::RangeInclusive, sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::{ConnectInfo, Request, State},
    http::{HeaderValue, header::SEC_WEBSOCKET_PROTOCOL},
    response::Response,
};
use reader::Reader;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::Semaphore,
    time::timeout,
};
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;

use super::{app_segment, takeover::Takeover, visit};
use crate::{
    app::{App, Client},
    bridge::Bridge,
    diagnosis::Subject,
    model::{Fingerprint, Message, code},
    refusal::{Cause, Refusal, Result},
    transport::Format,
};

const PROTOCOLS: RangeInclusive<u32> = 5..=7;
/// Pusher's Swift client offers it.
const SUBPROTOCOL: &str = "pusher-channels-protocol-7";
/// How long a refused client has to read why, and hang up.
const LINGER: Duration = Duration::from_secs(2);

/// The sockets that stay only to hear why they are refused. They have room when others have none.
static REFUSED: Semaphore = Semaphore::const_new(256);

/// A close code and its reason.
type Rejection = (u16, Refusal);

pub async fn open(State(bridge): State<Arc<Bridge>>, request: Request) -> Result<Response> {
    let mut response = handshake(&request)?;
    let app = bridge.app_with_key(app_segment(request.uri().path()));
    let takeover = match app.map_err(without_app).and_then(|app| accept(app, &request)) {
        Ok(takeover) => takeover,
        Err((code, refusal)) => {
            let takeover = refuse(code, refusal.clone())?;
            bridge.refusals_at(request.uri().path()).record(&refusal, Subject::default());
            takeover
        }
    };
    response.extensions_mut().insert(takeover);
    Ok(response)
}

fn handshake(request: &Request) -> Result<Response> {
    let mut response = create_response_with_body(request, Body::empty)
        .map_err(|error| Cause::BadRequest.because(format!("{error}; this route is a WebSocket, and /sse a stream")))?;
    let offered = request.headers().get(SEC_WEBSOCKET_PROTOCOL).and_then(|value| value.to_str().ok());
    if offered.is_some_and(|offered| offered.split(',').any(|name| name.trim() == SUBPROTOCOL)) {
        response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(SUBPROTOCOL));
    }
    Ok(response)
}

/// A client stays away from a key that is unknown, and comes back to an app that is not running yet.
fn without_app(refusal: Refusal) -> Rejection {
    (if refusal.cause.is_temporary() { code::OVER_CAPACITY } else { code::UNKNOWN_APP }, refusal)
}

fn accept(app: Arc<App>, request: &Request) -> Result<Takeover, Rejection> {
    let parameter = |name: &str| {
        let mut pairs = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        pairs.find(|(key, _)| key == name).map(|(_, value)| value)
    };
    check_protocol(parameter("protocol").as_deref())?;
    visit::site(&app, request.headers()).map_err(|refusal| (code::UNAUTHORIZED, refusal))?;
    let fingerprint = fingerprint(request);
    let stream = app.opener.websocket(fingerprint).map_err(|refusal| match refusal.cause {
        Cause::RateLimited => (code::OVER_QUOTA, refusal),
        _ => (code::OVER_CAPACITY, refusal),
    })?;
    let client = if parameter("client").as_deref() == Some("java-client") { Client::Java } else { Client::Other };
    let takeover = Takeover::by(stream.connection.clone());
    tokio::spawn(Reader { app, stream, client }.run(fingerprint));
    Ok(takeover)
}

/// It grants nothing, so a forged `X-Forwarded-For` gains nothing. Behind a balancer the peer's address may vary.
fn fingerprint(request: &Request) -> Fingerprint {
    let header = |name| request.headers().get(name).map(HeaderValue::as_bytes);
    let peer = request.extensions().get::<ConnectInfo<SocketAddr>>().map(|peer| peer.ip().to_string());
    let peer = peer.unwrap_or_default();
    let forwarded = header("x-forwarded-for").and_then(|list| list.split(|byte| *byte == b',').next());
    let query = request.uri().query().unwrap_or_default();
    Fingerprint::of(&[
        forwarded.map_or(peer.as_bytes(), without_port),
        header("user-agent").unwrap_or_default(),
        header("origin").unwrap_or_default(),
        query.as_bytes(),
    ])
}

/// Some balancers forward the client's port too, which is new with each connection.
fn without_port(address: &[u8]) -> &[u8] {
    let has_port = str::from_utf8(address).is_ok_and(|text| text.parse::<SocketAddr>().is_ok());
    let colon = address.iter().rposition(|byte| *byte == b':').filter(|_| has_port);
    &address[..colon.unwrap_or(address.len())]
}

fn check_protocol(version: Option<&str>) -> Result<(), Rejection> {
    let code = match version.map(str::parse) {
        Some(Ok(version)) if PROTOCOLS.contains(&version) => return Ok(()),
        Some(Ok(_)) => code::UNSUPPORTED_PROTOCOL,
        Some(Err(_)) => code::MALFORMED_PROTOCOL,
        None => code::NO_PROTOCOL,
    };
    let problem = format!("the query needs a protocol of {} to {}", PROTOCOLS.start(), PROTOCOLS.end());
    Err((code, Cause::BadRequest.because(problem)))
}

/// Sends an error, for old clients, and a close with the same code.
fn refuse(code: u16, refusal: Refusal) -> Result<Takeover> {
    let permit = REFUSED.try_acquire().map_err(|_| refusal.clone())?;
    let error = Format::WebSocket.encode(&Message::Error { code: Some(code), message: refusal.message.clone() });
    let close = Format::WebSocket.encode(&Message::Close { code, reason: refusal.message });
    Ok(Takeover::new(|mut socket, head, _| {
        tokio::spawn(timeout(LINGER, async move {
            let _permit = permit;
            socket.write_all(&[head, error, close].concat()).await?;
            // Firefox drops the frames of a socket that has ended before it opened, so its answer is awaited first.
            socket.read_u8().await?;
            socket.shutdown().await?;
            tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
        }));
    }))
}
