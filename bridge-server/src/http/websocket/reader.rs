//! Reads one WebSocket's frames, and has the app answer them. Its shard does the writing.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::time::timeout;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Error, Message as Frame,
        error::ProtocolError,
        protocol::{Role, WebSocketConfig},
    },
};

use crate::{
    app::{App, Client},
    connection::Command,
    diagnosis::Subject,
    model::{Fingerprint, Message, code},
    refusal::{Cause, Refusal},
    shard::{Handle, StreamHandle},
    transport::websocket_ping,
};

const PONG_TIME: Duration = Duration::from_secs(30);
const READ_BUFFER_BYTES: usize = 512;
/// How long the frames of a client that is expected to sign in wait for that, and how many bytes of them.
const SIGN_IN_TIME: Duration = Duration::from_secs(3);
const EARLY_BYTES: usize = 64 << 10;

pub struct Reader {
    pub app: Arc<App>,
    pub stream: StreamHandle,
    pub client: Client,
}

impl Reader {
    pub async fn run(self, fingerprint: Fingerprint) {
        let expects_sign_in = Box::pin(self.app.opener.follow_on(&self.stream, fingerprint)).await;
        if let Some((code, refusal)) = self.read(expects_sign_in).await {
            self.app
                .refusals
                .record(&refusal, Subject { socket: Some(self.stream.socket.into()), ..Subject::default() });
            if let Ok(mut locked) = self.stream.lock() {
                locked.refuse_stream(self.stream.id, code, &refusal.message);
            }
        }
        self.stream.connection.end();
    }

    /// Returns why this side is closing the socket, unless the other side did.
    async fn read(&self, expects_sign_in: bool) -> Option<(u16, Refusal)> {
        let limit = self.app.settings().limits.frame_bytes;
        let activity_timeout = Duration::from_secs(self.app.settings().rules.activity_timeout);
        let config = WebSocketConfig::default().read_buffer_size(READ_BUFFER_BYTES);
        let config = config.max_message_size(Some(limit)).max_frame_size(Some(limit));
        let connection = self.stream.connection.clone();
        let mut socket = WebSocketStream::from_raw_socket(connection, Role::Server, Some(config)).await;
        let early = if expects_sign_in { Box::pin(sign_in_first(&mut socket)).await } else { Vec::new() };
        let mut frames = stream::iter(early).chain(&mut socket);
        let mut is_pinged = false;
        loop {
            let patience = if is_pinged { PONG_TIME.min(activity_timeout) } else { activity_timeout };
            let Ok(frame) = timeout(patience, frames.next()).await else {
                if is_pinged {
                    return Some((code::NO_PONG, Cause::Timeout.because("no pong was received")));
                }
                is_pinged = true;
                self.stream.lock().ok()?.connection().outlet.output.push(websocket_ping().into());
                continue;
            };
            is_pinged = false;
            match frame? {
                // Boxed, so that an idle connection does not carry the room that a subscription needs.
                Ok(Frame::Text(text)) => {
                    Box::pin(self.app.commands.answer_frame(&self.stream, &text, self.client)).await
                }
                Ok(Frame::Binary(_)) => {
                    let error = Message::Error { code: None, message: "frames must be text".into() };
                    self.stream.lock().ok()?.send(self.stream.id, error);
                }
                Ok(_) => {}
                Err(error) => return reason_to_close(error, limit),
            }
        }
    }
}

/// Reads up to a sign-in, and puts that first. Pusher's clients sign in and subscribe side by side, and a subscription
/// that came first could not show whose bookmark it resumes.
async fn sign_in_first(socket: &mut WebSocketStream<Handle>) -> Vec<Result<Frame, Error>> {
    let mut frames = Vec::new();
    let read = async {
        let mut bytes = 0;
        while bytes < EARLY_BYTES
            && let Some(frame) = socket.next().await
        {
            let Ok(Frame::Text(text)) = &frame else { return frames.push(frame) };
            if matches!(Command::from_frame(text), Ok(Command::SignIn(_))) {
                return frames.insert(0, frame);
            }
            bytes += text.len() + size_of_val(&frame);
            frames.push(frame);
        }
    };
    timeout(SIGN_IN_TIME, read).await.ok();
    frames
}

fn reason_to_close(error: Error, limit: usize) -> Option<(u16, Refusal)> {
    match error {
        Error::Capacity(_) => Some((code::TOO_LARGE, Command::too_large(limit))),
        Error::Utf8(_) => Some((code::NOT_UTF8, Cause::BadRequest.because("a text frame is not UTF-8"))),
        Error::Protocol(ProtocolError::ResetWithoutClosingHandshake) => None,
        Error::Protocol(problem) => Some((code::PROTOCOL_ERROR, Cause::BadRequest.because(problem))),
        _ => None,
    }
}
