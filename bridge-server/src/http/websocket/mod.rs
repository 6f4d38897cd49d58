//! `GET /app/{key}`: the WebSocket handshake. As with Pusher, refusals come after it, as close codes.

mod connection;

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::{Request, State},
    http::{HeaderValue, header::SEC_WEBSOCKET_PROTOCOL},
    response::Response,
};
use connection::Connection;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;

use super::{app_segment, takeover::Takeover, visit};
use crate::{
    bridge::Bridge,
    refusal::{Cause, Refusal, Result},
    transport::{Transport, Wire, pusher},
};

const PROTOCOLS: RangeInclusive<u32> = 5..=7;
/// Pusher's Swift client offers it.
const SUBPROTOCOL: &str = "pusher-channels-protocol-7";

/// A close code and its reason.
type Rejection = (u16, String);

pub async fn open(State(bridge): State<Arc<Bridge>>, request: Request) -> Result<Response> {
    let mut response = create_response_with_body(&request, Body::empty)
        .map_err(|error| Cause::BadRequest.because(format!("{error}; this route is a WebSocket, and /sse a stream")))?;
    let offered = request.headers().get(SEC_WEBSOCKET_PROTOCOL).and_then(|value| value.to_str().ok());
    if offered.is_some_and(|offered| offered.split(',').any(|name| name.trim() == SUBPROTOCOL)) {
        response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(SUBPROTOCOL));
    }
    let wire = accept(&bridge, &request).or_else(|(code, reason)| {
        let wire = bridge.refused.open()?;
        pusher::refuse(&wire, code, &reason);
        let watched = wire.clone();
        tokio::spawn(async move { watched.closed().await });
        Ok::<_, Refusal>(wire)
    })?;
    response.extensions_mut().insert(Takeover::new(wire));
    Ok(response)
}

fn accept(bridge: &Bridge, request: &Request) -> Result<Arc<Wire>, Rejection> {
    let with = |code| move |refusal: Refusal| (code, refusal.message);
    let app = bridge.app_with_key(app_segment(request.uri().path())).map_err(with(pusher::UNKNOWN_APP))?;
    check_protocol(request.uri().query().unwrap_or_default())?;
    visit::site(&app, request.headers()).map_err(with(pusher::UNAUTHORIZED))?;
    let wire = app.wire(Transport::WebSocket).map_err(with(pusher::OVER_CAPACITY))?;
    let session = app.open_socket(wire.clone()).map_err(|refusal| {
        wire.close();
        with(if refusal.cause == Cause::RateLimited { pusher::OVER_QUOTA } else { pusher::OVER_CAPACITY })(refusal)
    })?;
    let activity_timeout = Duration::from_secs(bridge.config().activity_timeout);
    tokio::spawn(Connection { app: app.clone(), wire: wire.clone(), session }.run(activity_timeout));
    Ok(wire)
}

fn check_protocol(query: &str) -> Result<(), Rejection> {
    let protocol = url::form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "protocol");
    let code = match protocol.map(|(_, version)| version.parse()) {
        Some(Ok(version)) if PROTOCOLS.contains(&version) => return Ok(()),
        Some(Ok(_)) => pusher::UNSUPPORTED_PROTOCOL,
        Some(Err(_)) => pusher::MALFORMED_PROTOCOL,
        None => pusher::NO_PROTOCOL,
    };
    Err((code, format!("the query needs a protocol of {} to {}", PROTOCOLS.start(), PROTOCOLS.end())))
}
