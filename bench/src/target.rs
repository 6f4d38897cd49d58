//! The server under load, and the requests that it understands.

use std::net::{Ipv4Addr, SocketAddr};

use clap::{Args, ValueEnum};

/// The name of every event published to a bridge.
pub const EVENT: &str = "bench";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Dialect {
    Tabwire,
    Nchan,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Transport {
    Sse,
    Websocket,
}

#[derive(Args)]
pub struct Target {
    #[arg(long)]
    pub dialect: Dialect,
    #[arg(long, default_value = "sse")]
    pub transport: Transport,
    /// A node's port on 127.0.0.1. Clients are dealt out among several.
    #[arg(long = "port", required = true)]
    ports: Vec<u16>,
    /// A process whose CPU time and memory count as the server's. May be repeated.
    #[arg(long = "pid", required = true)]
    pub pids: Vec<i32>,
    #[arg(long, default_value = "1")]
    app_id: String,
    #[arg(long, default_value = "app-key")]
    app_key: String,
    /// The app's `api_token`.
    #[arg(long, default_value = "")]
    token: String,
}

impl Target {
    pub fn address(&self, client: usize) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.ports[client % self.ports.len()]).into()
    }

    pub fn subscribe_request(&self, channel: usize, cursor: Option<&str>) -> String {
        let path = match (self.dialect, self.transport) {
            (Dialect::Nchan, _) => format!("/sub/c{channel}"),
            (Dialect::Tabwire, Transport::Sse) => format!("/app/{}/sse?channel=c{channel}", self.app_key),
            (Dialect::Tabwire, Transport::Websocket) => format!("/app/{}?protocol=7", self.app_key),
        };
        let headers = match self.transport {
            Transport::Sse => "Accept: text/event-stream\r\n",
            Transport::Websocket => {
                "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
                 Sec-WebSocket-Key: dGFid2lyZS1iZW5jaC0xNg==\r\n"
            }
        };
        let cursor = cursor.map(|id| format!("Last-Event-ID: {id}\r\n")).unwrap_or_default();
        format!("GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n{headers}{cursor}\r\n")
    }

    /// What a client says once its WebSocket is open, where the URL does not name the channel.
    pub fn subscribe_message(&self, channel: usize) -> Option<String> {
        (self.dialect == Dialect::Tabwire && self.transport == Transport::Websocket)
            .then(|| format!(r#"{{"event":"pusher:subscribe","data":{{"channel":"c{channel}"}}}}"#))
    }

    /// `payload` needs no escaping in JSON.
    pub fn publish_request(&self, channel: usize, payload: &str) -> String {
        let post = |path: &str, headers: &str, body: &str| {
            format!("POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
        };
        match self.dialect {
            Dialect::Nchan => post(&format!("/pub/c{channel}"), "", payload),
            Dialect::Tabwire => post(
                &format!("/apps/{}/events", self.app_id),
                &format!("Authorization: Bearer {}\r\nContent-Type: application/json\r\n", self.token),
                &format!(r#"{{"name":"{EVENT}","channel":"c{channel}","data":"{payload}"}}"#),
            ),
        }
    }
}
