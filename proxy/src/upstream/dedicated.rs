//! A connection to the app for one request whose answer may be a stream.
//!
//! hyper keeps over 20 KB for each connection, which would be most of what an idle stream costs. So once it has parsed
//! the head of a stream, the socket is taken away from it.

use std::{
    io,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
};

use axum::{
    body::Body,
    extract::Request,
    http::{
        self, HeaderValue, Method, StatusCode,
        header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING},
    },
    response::Response,
};
use futures::future::{Either, select};
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{
    READ_BYTES,
    lean_body::{Framing, LeanBody},
};
use crate::{headers, upload::hold_until_sent};

/// As many as hyper takes.
const MAX_HEADERS: usize = 100;

/// Sends a request whose URI is a path.
pub async fn send<S>(socket: S, mut request: Request) -> hyper::Result<Response>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    request.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    let is_head = request.method() == Method::HEAD;
    let upload = Arc::new(());
    let request = request.map(|body| hold_until_sent(body, upload.clone()));

    let record = Arc::new(Mutex::new(Some(Record::default())));
    let io = TokioIo::new(Recorder { socket, record: record.clone() });
    let (mut sender, mut connection) = http1::Builder::new().max_buf_size(READ_BYTES).handshake(io).await?;
    let response = match select(pin!(sender.send_request(request)), &mut connection).await {
        Either::Left((response, _)) => response?,
        Either::Right((_, response)) => {
            drop(connection);
            return Ok(response.await?.map(Body::new));
        }
    };

    let is_sent = |record: &Record| record.is_flushed && Arc::strong_count(&upload) == 1;
    let start = record.lock().take().filter(is_sent).and_then(|record| body_start(&record.read));
    let Some((framing, start)) = open_ended(&response).filter(|_| !is_head).zip(start) else {
        tokio::spawn(connection);
        return Ok(response.map(Body::new));
    };
    let socket = connection.into_parts().io.into_inner().socket;
    Ok(response.map(|_| Body::from_stream(LeanBody::new(socket, framing, &start))))
}

/// How a body of no stated length ends.
fn open_ended(response: &http::Response<Incoming>) -> Option<Framing> {
    if response.status() != StatusCode::OK || response.headers().contains_key(CONTENT_LENGTH) {
        return None;
    }
    match headers::items(response.headers(), TRANSFER_ENCODING).last() {
        Some(coding) if coding.eq_ignore_ascii_case("chunked") => Some(Framing::ChunkSize),
        _ => Some(Framing::UntilClose),
    }
}

/// What follows the final head, which may come after others such as 103 Early Hints.
fn body_start(mut read: &[u8]) -> Option<Vec<u8>> {
    loop {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Response::new(&mut headers);
        let httparse::Status::Complete(length) = head.parse(read).ok()? else { return None };
        read = &read[length..];
        if head.code? >= 200 {
            return Some(read.to_vec());
        }
    }
}

/// Keeps a copy of what hyper reads, for as long as there is a record.
struct Recorder<S> {
    socket: S,
    record: Arc<Mutex<Option<Record>>>,
}

#[derive(Default)]
struct Record {
    read: Vec<u8>,
    /// hyper holds nothing that it has yet to write.
    is_flushed: bool,
}

impl<S> Recorder<S> {
    fn note(&self, change: impl FnOnce(&mut Record)) {
        // An app that sends informational heads without end gets hyper's body, and no record.
        let mut record = self.record.lock();
        record.take_if(|record| record.read.len() > 2 * READ_BYTES);
        if let Some(record) = record.as_mut() {
            change(record);
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Recorder<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(cx, buffer))?;
        self.note(|record| record.read.extend_from_slice(&buffer.filled()[before..]));
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Recorder<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.note(|record| record.is_flushed = false);
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.socket).poll_flush(cx))?;
        self.note(|record| record.is_flushed = true);
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
