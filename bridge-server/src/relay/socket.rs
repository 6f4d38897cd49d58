//! One upstream WebSocket, kept open: dials, drives a [`Client`], and backs off by the close code.

use std::{
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{SinkExt, StreamExt, stream};
use tokio::{
    sync::mpsc,
    time::{interval, sleep, timeout},
};
use tokio_tungstenite::tungstenite::{self, Message, client::ClientRequestBuilder, protocol::WebSocketConfig};

use super::{
    CurrentSigner,
    client::{Client, Command, Report},
};
use crate::{
    config::{AppConfig, Upstream},
    model::UserId,
};

const DIAL_TIME: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(250);
/// A connection that lasted this long starts the back-off afresh.
const STABLE: Duration = Duration::from_secs(10);
const MAX_FRAME_BYTES: usize = 8 << 20;

/// Tells a socket's reports from those of an earlier one for the same user.
pub type Serial = u64;

/// A report, with the socket that makes it.
pub struct SocketReport {
    pub user: Option<UserId>,
    pub serial: Serial,
    pub report: Report,
}

pub struct Dialer {
    pub app_id: String,
    url: String,
    origin: Option<String>,
    signer: CurrentSigner,
}

/// Why a connection ended.
struct Fault {
    code: Option<u16>,
    reason: String,
}

impl<E: std::fmt::Display> From<E> for Fault {
    fn from(error: E) -> Self {
        Self { code: None, reason: error.to_string() }
    }
}

impl Dialer {
    pub fn new(upstream: &Upstream, app: &AppConfig, signer: CurrentSigner) -> Arc<Self> {
        let base = upstream.url.as_str().trim_end_matches('/');
        let version = env!("CARGO_PKG_VERSION");
        let url = format!("{base}/app/{}?protocol=7&client=tabwire&version={version}", app.key);
        Arc::new(Self { app_id: app.id.clone(), url, origin: upstream.origin.clone(), signer })
    }

    /// The socket closes when the sender is dropped.
    pub fn dial(
        self: &Arc<Self>,
        user: Option<UserId>,
        serial: Serial,
        reports: mpsc::Sender<SocketReport>,
    ) -> mpsc::UnboundedSender<Command> {
        let (sender, commands) = mpsc::unbounded_channel();
        let client = Client::new(self.signer.clone(), user.clone(), Instant::now());
        tokio::spawn(Socket { dialer: self.clone(), user, serial, client, commands, reports }.run());
        sender
    }
}

struct Socket {
    dialer: Arc<Dialer>,
    user: Option<UserId>,
    serial: Serial,
    client: Client,
    commands: mpsc::UnboundedReceiver<Command>,
    reports: mpsc::Sender<SocketReport>,
}

impl Socket {
    async fn run(mut self) {
        let mut failures = 0;
        while !self.commands.is_closed() {
            let started = Instant::now();
            let Err(Fault { code, reason }) = self.converse().await else { return };
            let reason = code.map_or(reason.clone(), |code| format!("{reason} (code {code})"));
            self.report(Report::Disconnected(reason)).await;
            failures = if started.elapsed() > STABLE { 0 } else { failures + 1 };
            sleep(back_off(code, failures).mul_f64(rand::random_range(1.0..2.0))).await;
            self.catch_up();
        }
    }

    /// Takes the commands that came while there was no connection. Their client events are stale, and are dropped.
    fn catch_up(&mut self) {
        self.client.restart(Instant::now());
        while let Ok(command) = self.commands.try_recv() {
            self.client.obey(command, Instant::now());
        }
    }

    /// It fails only once the owner has ended, and then the commands end too.
    async fn report(&self, report: Report) {
        self.reports.send(SocketReport { user: self.user.clone(), serial: self.serial, report }).await.ok();
    }

    /// Succeeds only when the socket is no longer wanted.
    async fn converse(&mut self) -> Result<(), Fault> {
        let mut request = ClientRequestBuilder::new(self.dialer.url.parse()?);
        if let Some(origin) = &self.dialer.origin {
            request = request.with_header("Origin", origin);
        }
        let config = WebSocketConfig::default().read_buffer_size(4096).max_message_size(Some(MAX_FRAME_BYTES));
        let dial = tokio_tungstenite::connect_async_with_config(request, Some(config), true);
        let (mut socket, _) = timeout(DIAL_TIME, dial).await.map_err(|_| "it did not accept the connection")??;
        self.catch_up();
        let mut ticks = interval(TICK);
        loop {
            let client = &mut self.client;
            tokio::select! {
                command = self.commands.recv() => match command {
                    Some(command) => client.obey(command, Instant::now()),
                    None => {
                        timeout(DIAL_TIME, socket.close(None)).await.ok();
                        return Ok(());
                    }
                },
                message = socket.next() => match message {
                    Some(Ok(Message::Text(text))) => client.receive(&text, Instant::now()),
                    Some(Ok(Message::Close(frame))) => return Err(closed(frame, client.last_error.take())),
                    Some(Ok(_)) => {}
                    Some(Err(_)) | None => return Err(closed(None, client.last_error.take())),
                },
                _ = ticks.tick() => client.tick(Instant::now())?,
            }
            for report in mem::take(&mut self.client.reports) {
                self.report(report).await;
            }
            if !self.client.frames.is_empty() {
                let mut frames = stream::iter(mem::take(&mut self.client.frames)).map(Message::from).map(Ok);
                timeout(DIAL_TIME, socket.send_all(&mut frames)).await.map_err(|_| "it stopped reading")??;
            }
        }
    }
}

/// The close code decides. An error frame stands in only for a close that has none of Pusher's.
fn closed(frame: Option<tungstenite::protocol::CloseFrame>, last_error: Option<(Option<u16>, String)>) -> Fault {
    let code = frame.map(|frame| u16::from(frame.code));
    match last_error {
        Some((said, reason)) if said == code || code.is_none_or(|code| code < 4000) => {
            Fault { code: said.or(code), reason }
        }
        _ => Fault { code, reason: "it closed the connection".into() },
    }
}

/// The least wait before the next dial. A browser gives up after 4000-4099, but a key or a quota can be mended
/// upstream, and a relay has nobody to reload it.
fn back_off(code: Option<u16>, failures: u32) -> Duration {
    let growing = Duration::from_millis(100 << failures.min(5));
    match code {
        Some(4000..4100) => Duration::from_secs(15),
        Some(4100..4200) => growing.max(Duration::from_secs(1)),
        _ => growing,
    }
}
