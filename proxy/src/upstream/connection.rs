//! One HTTP/1.1 connection to an app.

use axum::http::{
    Method, Request, Response, StatusCode,
    header::{CONTENT_LENGTH, TRANSFER_ENCODING},
};
use hyper::{
    body::Incoming,
    client::conn::http1::{Builder, SendRequest},
};
use hyper_util::rt::TokioIo;
use tokio::task::AbortHandle;

use super::{
    Expected,
    chunked::Framing,
    failure::{Failure, Unreachable},
    lean_body::LeanBody,
    upload::Upload,
    wire::{Socket, Wire},
};
use crate::headers;

/// The limit on the head of an answer, which is also the most that is read at once. Chromium has the same.
const HEAD_BYTES: usize = 256 << 10;
const HEAD_LINES: usize = 1000;

pub struct Connection {
    sender: SendRequest<Upload>,
    wire: Wire,
    task: AbortHandle,
    pub answers: u64,
}

/// Where the body of an answer is to be read.
pub enum Source {
    Hyper(Incoming, Connection),
    Lean(LeanBody<Socket>),
}

pub enum Unanswered {
    NotSent(Box<Request<Upload>>, hyper::Error),
    /// The connection ended before the first byte of an answer.
    Silent(hyper::Error),
    Garbled(hyper::Error),
}

impl Connection {
    /// Heads keep their spelling, and are read as leniently as browsers read them.
    pub async fn start(socket: Socket) -> hyper::Result<Self> {
        let (wire, plug) = Wire::new(socket);
        let (sender, connection) = Builder::new()
            .max_buf_size(HEAD_BYTES)
            .max_headers(HEAD_LINES)
            .preserve_header_case(true)
            .title_case_headers(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .handshake(TokioIo::new(plug))
            .await?;
        let task = tokio::spawn(connection.with_upgrades()).abort_handle();
        Ok(Self { sender, wire, task, answers: 0 })
    }

    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    pub fn is_ready(&self) -> bool {
        self.sender.is_ready()
    }

    /// Waits for the last exchange to finish. False if the connection has closed.
    pub async fn ready(&mut self) -> bool {
        self.sender.ready().await.is_ok()
    }

    pub async fn send(mut self, request: Request<Upload>, expected: Expected) -> Result<Response<Source>, Unanswered> {
        let progress = request.body().progress();
        self.wire.begin_request(expected == Expected::Stream && request.method() != Method::HEAD);
        let response = self.sender.try_send_request(request).await.map_err(|mut error| match error.take_message() {
            Some(request) => Unanswered::NotSent(Box::new(request), error.into_error()),
            None if self.wire.has_received() => Unanswered::Garbled(error.into_error()),
            None => Unanswered::Silent(error.into_error()),
        })?;
        self.answers += 1;

        // hyper keeps over 20 KB for each connection, which would be most of what an idle stream costs.
        let is_sent = progress.is_sent();
        let resume = |record: &[u8]| open_ended(&response).filter(|_| is_sent).zip(body_start(record));
        let Some((socket, (framing, start))) = self.wire.unplug(resume) else {
            return Ok(response.map(|body| Source::Hyper(body, self)));
        };
        self.task.abort();
        Ok(response.map(|_| Source::Lean(LeanBody::new(socket, framing, &start))))
    }
}

impl From<Unanswered> for Failure {
    fn from(unanswered: Unanswered) -> Self {
        let (Unanswered::NotSent(_, error) | Unanswered::Silent(error) | Unanswered::Garbled(error)) = unanswered;
        Self::new(if error.is_parse() { Unreachable::Malformed } else { Unreachable::Closed }, &error)
    }
}

/// How a body of no stated length ends.
fn open_ended(response: &Response<Incoming>) -> Option<Framing> {
    if response.status() != StatusCode::OK || response.headers().contains_key(CONTENT_LENGTH) {
        return None;
    }
    match headers::items(response.headers(), TRANSFER_ENCODING).last() {
        Some(coding) if coding.eq_ignore_ascii_case("chunked") => Some(Framing::ChunkSize),
        _ => Some(Framing::UntilClose),
    }
}

/// What follows the final head, which may come after others such as 103 Early Hints. A head that is not strictly valid
/// gives nothing, and so its body stays with hyper.
fn body_start(mut read: &[u8]) -> Option<Vec<u8>> {
    loop {
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut head = httparse::Response::new(&mut headers);
        let httparse::Status::Complete(length) = head.parse(read).ok()? else { return None };
        read = &read[length..];
        if head.code? >= 200 {
            return Some(read.to_vec());
        }
    }
}
