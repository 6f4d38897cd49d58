//! The server under load, and the requests that it understands.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::SystemTime;

use clap::{Args, ValueEnum};
use hmac::{Hmac, KeyInit, Mac};
use md5::{Digest, Md5};
use sha2::Sha256;

/// The name of every event published to a Pusher server.
pub const EVENT: &str = "bench";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Dialect {
    /// Pusher's API and WebSocket protocol. Over SSE, the bridge's stream route.
    Pusher,
    Nchan,
    /// Over SSE only.
    Pushpin,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Transport {
    Sse,
    Websocket,
}

#[derive(Args, Clone)]
pub struct Target {
    #[arg(long)]
    pub dialect: Dialect,
    #[arg(long, default_value = "sse")]
    pub transport: Transport,
    /// A node's port on 127.0.0.1. Clients are dealt out among several.
    #[arg(long = "port", required = true)]
    ports: Vec<u16>,
    /// The port that takes publishes, if it is another.
    #[arg(long)]
    publish_port: Option<u16>,
    /// A process whose CPU time and memory count as the server's. May be repeated.
    #[arg(long = "pid", required = true)]
    pub pids: Vec<i32>,
    /// The app's id. Its key is `key-ID`, and its secret `secret-ID`.
    #[arg(long, default_value = "1")]
    app: String,
    /// What the names of the channels start with.
    #[arg(skip = "c")]
    prefix: &'static str,
}

impl Target {
    /// The same app, on channels of its own.
    pub fn aside(&self) -> Self {
        Self { prefix: "aside", ..self.clone() }
    }

    pub fn of_app(&self, id: &str) -> Self {
        Self { app: id.into(), ..self.clone() }
    }

    /// Clients that may wait for their subscription at a time: few enough for any listen queue. Pushpin refuses some
    /// of a hundred.
    pub fn window(&self) -> usize {
        if self.dialect == Dialect::Pushpin { 1 } else { 100 }
    }

    pub fn address(&self, client: usize) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.ports[client % self.ports.len()]).into()
    }

    pub fn publish_address(&self, publisher: usize) -> SocketAddr {
        self.publish_port.map_or_else(|| self.address(publisher), |port| (Ipv4Addr::LOCALHOST, port).into())
    }

    pub fn subscribe_request(&self, channel: usize, cursor: Option<&str>) -> String {
        let Self { app, prefix, .. } = self;
        let path = match (self.dialect, self.transport) {
            (Dialect::Nchan, _) => format!("/sub/{prefix}{channel}"),
            (Dialect::Pushpin, _) => format!("/stream?channel={prefix}{channel}"),
            (Dialect::Pusher, Transport::Sse) => format!("/app/key-{app}/sse?channel={prefix}{channel}"),
            (Dialect::Pusher, Transport::Websocket) => format!("/app/key-{app}?protocol=7"),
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
        (self.dialect == Dialect::Pusher && self.transport == Transport::Websocket)
            .then(|| format!(r#"{{"event":"pusher:subscribe","data":{{"channel":"{}{channel}"}}}}"#, self.prefix))
    }

    /// `payload` needs no escaping in JSON.
    pub fn publish_request(&self, channel: usize, payload: &str) -> String {
        let post = |url: &str, headers: &str, body: &str| {
            format!("POST {url} HTTP/1.1\r\nHost: 127.0.0.1\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
        };
        let prefix = self.prefix;
        match self.dialect {
            Dialect::Nchan => post(&format!("/pub/{prefix}{channel}"), "", payload),
            Dialect::Pushpin => {
                let formats = format!(r#"{{"http-stream":{{"content":"data: {payload}\n\n"}}}}"#);
                post(
                    "/publish/",
                    "",
                    &format!(r#"{{"items":[{{"channel":"{prefix}{channel}","formats":{formats}}}]}}"#),
                )
            }
            Dialect::Pusher => {
                let body = format!(r#"{{"name":"{EVENT}","channel":"{prefix}{channel}","data":"{payload}"}}"#);
                post(&self.signed_url(&body), "Content-Type: application/json\r\n", &body)
            }
        }
    }

    /// As Pusher's server SDKs sign a publish.
    fn signed_url(&self, body: &str) -> String {
        let app = &self.app;
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let digest = hex::encode(Md5::digest(body));
        let path = format!("/apps/{app}/events");
        let query = format!("auth_key=key-{app}&auth_timestamp={time}&auth_version=1.0&body_md5={digest}");
        let mac = Hmac::<Sha256>::new_from_slice(format!("secret-{app}").as_bytes()).expect("a key has any length");
        let signature = hex::encode(mac.chain_update(format!("POST\n{path}\n{query}")).finalize().into_bytes());
        format!("{path}?{query}&auth_signature={signature}")
    }
}
