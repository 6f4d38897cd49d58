//! Stands between hyper and a socket to an app, to see what passes and to take the socket back.

use std::{
    io::{self, ErrorKind, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// An app that sends informational heads without end must not fill the record.
const RECORD_BYTES: usize = 256 << 10;

trait Io: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Io for T {}

/// TCP, with or without TLS.
pub struct Socket(Pin<Box<dyn Io>>);

/// The proxy's view of a socket that hyper uses.
pub struct Wire(Arc<Mutex<Traffic>>);

/// hyper's end. The socket closes with it.
pub struct Plug(Arc<Mutex<Traffic>>);

/// What has passed since the present request began.
#[derive(Default)]
struct Traffic {
    socket: Option<Socket>,
    has_received: bool,
    /// A copy of all that was read.
    record: Option<Vec<u8>>,
    /// hyper holds nothing that it has yet to write.
    is_flushed: bool,
}

impl Socket {
    pub fn new(io: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        Self(Box::pin(io))
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        match ready!(self.0.as_mut().poll_read(cx, buffer)) {
            // Many servers close without TLS's `close_notify`, and browsers take that for the end.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            read => Poll::Ready(read),
        }
    }
}

impl Wire {
    pub fn new(socket: Socket) -> (Self, Plug) {
        let traffic = Arc::new(Mutex::new(Traffic { socket: Some(socket), ..Traffic::default() }));
        (Self(traffic.clone()), Plug(traffic))
    }

    pub fn begin_request(&self, keeps_record: bool) {
        let mut traffic = self.0.lock();
        traffic.has_received = false;
        traffic.record = keeps_record.then(Vec::new);
    }

    pub fn has_received(&self) -> bool {
        self.0.lock().has_received
    }

    /// Ends the record. If `resume` finds a place in it to read on from, hyper loses the socket.
    pub fn unplug<T>(&self, resume: impl FnOnce(&[u8]) -> Option<T>) -> Option<(Socket, T)> {
        let mut traffic = self.0.lock();
        let record = traffic.record.take().filter(|_| traffic.is_flushed)?;
        let place = resume(&record)?;
        Some((traffic.socket.take()?, place))
    }
}

impl Plug {
    /// An app may answer early, as with 413, and close while the upload goes on. hyper would give up at the failed write,
    /// with the answer unread. So that write waits instead, and reading finds the answer or the end.
    fn write<T>(
        &self,
        is_flush: bool,
        write: impl FnOnce(Pin<&mut dyn Io>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let mut traffic = self.0.lock();
        let written = traffic.socket.as_mut().map_or(Poll::Pending, |socket| write(socket.0.as_mut()));
        let has_succeeded = matches!(written, Poll::Ready(Ok(_)));
        traffic.is_flushed = is_flush && has_succeeded;
        if has_succeeded { written } else { Poll::Pending }
    }
}

impl AsyncRead for Plug {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let traffic = &mut *self.0.lock();
        let Some(socket) = &mut traffic.socket else { return Poll::Pending };
        let before = buffer.filled().len();
        let outcome = ready!(Pin::new(socket).poll_read(cx, buffer));
        let read = &buffer.filled()[before..];
        traffic.has_received |= !read.is_empty();
        traffic.record.take_if(|record| outcome.is_err() || record.len() > RECORD_BYTES);
        if let Some(record) = &mut traffic.record {
            record.extend_from_slice(read);
        }
        Poll::Ready(outcome)
    }
}

impl AsyncWrite for Plug {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.write(false, |socket| socket.poll_write(cx, bytes))
    }

    fn poll_write_vectored(self: Pin<&mut Self>, cx: &mut Context<'_>, slices: &[IoSlice]) -> Poll<io::Result<usize>> {
        self.write(false, |socket| socket.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write(true, |socket| socket.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.lock().socket.as_mut().map_or(Poll::Ready(Ok(())), |socket| socket.0.as_mut().poll_shutdown(cx))
    }
}

impl Drop for Plug {
    fn drop(&mut self) {
        self.0.lock().socket = None;
    }
}
