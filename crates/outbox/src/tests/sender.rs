//! The HTTP client, against a listener of the test's own on loopback.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, SystemTime},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use crate::{
    Config,
    http::sender::{HttpSender, Message, Response, Sender, client, parse_retry_after, root_cause},
};

/// Long enough that a test which waits for it has failed.
const FOREVER: Duration = Duration::from_secs(600);

struct Listener {
    port: u16,
    connections: Arc<AtomicUsize>,
}

impl Listener {
    /// Answers each connection with `head` and then with `filler` for as long as it is read.
    async fn start(head: &'static str, filler: &'static [u8]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let this = Self { port: listener.local_addr().unwrap().port(), connections: Arc::default() };
        let connections = this.connections.clone();
        tokio::spawn(async move {
            let mut open = Vec::new();
            while let Ok((mut socket, _)) = listener.accept().await {
                connections.fetch_add(1, Ordering::SeqCst);
                _ = socket.read(&mut [0; 4096]).await;
                _ = socket.write_all(head.as_bytes()).await;
                while !filler.is_empty() && socket.write_all(filler).await.is_ok() {}
                open.push(socket);
            }
        });
        this
    }

    async fn send(&self, scheme: &str, allow_private_targets: bool, timeout: Duration) -> Result<Response, String> {
        let sender = HttpSender::new(Config { allow_private_targets, ..Config::default() }.into()).unwrap();
        let url = format!("{scheme}://127.0.0.1:{}/?token=hidden", self.port).parse().unwrap();
        sender.send(url, Message::default(), timeout).await
    }

    fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }
}

const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n";

#[tokio::test]
async fn a_stored_private_url_is_refused_without_connecting() {
    let listener = Listener::start(OK, b"").await;
    for scheme in ["http", "https"] {
        assert!(listener.send(scheme, false, FOREVER).await.unwrap_err().contains("allow_private_targets"));
    }
    assert_eq!(listener.connections(), 0);
    assert_eq!(listener.send("http", true, FOREVER).await.unwrap().status, 200);
}

#[tokio::test]
async fn a_name_that_resolves_to_a_private_address_is_refused_without_connecting() {
    let listener = Listener::start(OK, b"").await;
    let url = format!("http://localhost:{}/", listener.port);
    let error = client(Config::default().into()).build().unwrap().post(&url).send().await.unwrap_err();
    assert!(root_cause(&error).starts_with("localhost resolves to an address that is not public"));
    assert_eq!(listener.connections(), 0);
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let head = "HTTP/1.1 307 Moved\r\nlocation: /next\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
    let listener = Listener::start(head, b"").await;
    assert_eq!(listener.send("http", true, FOREVER).await.unwrap().status, 307);
    assert_eq!(listener.connections(), 1);
}

#[tokio::test]
async fn an_endless_reply_is_cut_short() {
    let listener = Listener::start("HTTP/1.1 200 OK\r\n\r\n", &[b'x'; 4096]).await;
    let response = tokio::time::timeout(FOREVER / 20, listener.send("http", true, FOREVER)).await.unwrap();
    assert_eq!(response, Ok(Response { status: 200, excerpt: "x".repeat(256), retry_after: None }));
}

#[tokio::test]
async fn silence_ends_at_the_timeout() {
    let listener = Listener::start("", b"").await;
    let response = listener.send("http", true, Duration::from_millis(100)).await;
    assert_eq!(response, Err("no response within 0.1 s".into()));
}

#[tokio::test]
async fn an_error_does_not_repeat_the_url() {
    let listener = Listener::start("not HTTP\r\n\r\n", b"").await;
    let error = listener.send("http", true, FOREVER).await.unwrap_err();
    assert!(error.contains("HTTP") && !error.contains("hidden"), "{error}");
}

#[test]
fn retry_after_is_seconds_or_a_date_and_a_day_at_most() {
    let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1_767_225_600);
    for (value, seconds) in [
        ("6", Some(6)),
        ("Thu, 01 Jan 2026 00:01:30 GMT", Some(90)),
        ("99999999999", Some(86_400)),
        ("Wed, 31 Dec 2025 00:00:00 GMT", None),
        ("-1", None),
        ("soon", None),
    ] {
        assert_eq!(parse_retry_after(value, now), seconds.map(Duration::from_secs), "{value}");
    }
}
