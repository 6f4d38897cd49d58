//! What an HTTP/1.1 connection's socket and its request know of each other.
//!
//! A client may close its sending half after a request, and still wait for the answer. hyper takes that for a hang-up,
//! and its own `half_close` would also miss a real hang-up during a streamed response. So the end of the input is hidden
//! from it only while an answer is owed.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use axum::BoxError;
use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use parking_lot::Mutex;
use tabwire_bridge::Socket;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::connection::Connection;

#[derive(Clone, Default)]
pub struct Input(Arc<Mutex<Progress>>);

#[derive(Default)]
struct Progress {
    hides_end: bool,
    /// The input has ended, and this reader has not been told.
    reader: Option<Waker>,
    has_unread_body: bool,
}

impl Input {
    pub fn hide_end(&self) {
        self.0.lock().hides_end = true;
    }

    pub fn reveal_end(&self) {
        let mut progress = self.0.lock();
        progress.hides_end = false;
        if let Some(reader) = progress.reader.take() {
            reader.wake();
        }
    }

    /// Whether the client may still be sending its latest request.
    pub fn has_unread_body(&self) -> bool {
        self.0.lock().has_unread_body
    }

    pub fn body(&self, incoming: Incoming) -> RequestBody {
        self.0.lock().has_unread_body = !incoming.is_end_stream();
        RequestBody { incoming, input: self.clone() }
    }
}

/// The socket that hyper is given.
pub struct HalfClosable {
    pub socket: Box<dyn Socket>,
    pub input: Input,
    /// A socket that becomes a tunnel outlives its task, and must still count toward the limits and the drain.
    pub _connection: Arc<Connection>,
}

impl AsyncRead for HalfClosable {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let filled = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(cx, buffer))?;
        let mut progress = self.input.0.lock();
        if buffer.filled().len() == filled && progress.hides_end {
            progress.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for HalfClosable {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

/// Fails at once, where it would wait for input that has ended.
pub struct RequestBody {
    incoming: Incoming,
    input: Input,
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match Pin::new(&mut self.incoming).poll_frame(cx) {
            Poll::Pending if self.input.0.lock().reader.is_some() => {
                Poll::Ready(Some(Err(io::Error::from(io::ErrorKind::UnexpectedEof).into())))
            }
            polled => {
                if matches!(polled, Poll::Ready(None)) || self.incoming.is_end_stream() {
                    self.input.0.lock().has_unread_body = false;
                }
                polled.map_err(Into::into)
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.incoming.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.size_hint()
    }
}
