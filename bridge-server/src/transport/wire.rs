//! One long-lived connection, taken from the HTTP server so that an idle one holds no buffers.
//!
//! Senders queue shared bytes and never wait; the [`Sweeper`](super::Sweeper) writes them.

use std::{
    collections::VecDeque,
    future::poll_fn,
    io::{self, Write},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, Wake, Waker, ready},
    time::Duration,
};

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::Notify,
};

use super::Pool;
use crate::metrics::Metrics;

/// The most that is written to one wire in one sweep.
const WRITE_BYTES: usize = 256 << 10;
/// How long a peer has to read what is left and hang up. Hanging up first could reset away our last words.
const LINGER: Duration = Duration::from_secs(2);
/// How long a replay waits for a reader that takes nothing.
const PATIENCE: Duration = Duration::from_secs(30);

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub struct Wire {
    pool: Arc<Pool>,
    state: Mutex<State>,
    is_due: AtomicBool,
    drained: Notify,
}

#[derive(Default)]
struct State {
    /// None until the HTTP server lets go of it, and again once it is closed.
    socket: Option<Box<dyn Socket>>,
    is_chunked: bool,
    phase: Phase,
    /// Framed, and taken in part by the socket.
    unsent: Bytes,
    queue: VecDeque<Bytes>,
    queued_bytes: usize,
    reader: Option<Waker>,
}

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Phase {
    #[default]
    Open,
    /// Takes no more, and writes what it has.
    Ending,
    /// Has framed its last byte.
    Finishing,
    Lingering,
    Closed,
}

impl Wire {
    pub(super) fn new(pool: Arc<Pool>) -> Arc<Self> {
        Arc::new(Self { pool, state: Mutex::default(), is_due: AtomicBool::new(false), drained: Notify::new() })
    }

    /// Gives the wire its socket. The response's `head` goes out before whatever is queued.
    pub fn attach(self: &Arc<Self>, socket: Box<dyn Socket>, head: Vec<u8>, is_chunked: bool) {
        let mut state = self.state.lock();
        if state.phase != Phase::Closed {
            (state.socket, state.unsent, state.is_chunked) = (Some(socket), head.into(), is_chunked);
            state.reader.iter().for_each(Waker::wake_by_ref);
            self.wake_by_ref();
        }
    }

    /// Queues the parts with nothing between them, or closes a reader that is `limits.backlog_bytes` behind.
    pub fn send<const N: usize>(self: &Arc<Self>, parts: [Bytes; N]) {
        let mut state = self.state.lock();
        if state.phase != Phase::Open {
            return;
        }
        let is_first = state.queue.is_empty();
        for part in parts {
            state.queued_bytes += part.len();
            state.queue.push_back(part);
        }
        let is_behind = !is_first && state.queued_bytes > self.pool.outside.limits.backlog_bytes;
        drop(state);
        if is_behind {
            self.close_slow_reader();
        } else if is_first {
            self.wake_by_ref();
        }
    }

    /// Waits until the queue is short, so that a sender with much to say does not overrun the backlog.
    pub async fn room(&self) {
        loop {
            let drained = self.drained.notified();
            if self.state.lock().queued_bytes <= self.pool.outside.limits.backlog_bytes / 16 {
                return;
            }
            if tokio::time::timeout(PATIENCE, drained).await.is_err() {
                return self.close_slow_reader();
            }
        }
    }

    /// Ends the response cleanly after what is queued.
    pub fn end(self: &Arc<Self>) {
        let mut state = self.state.lock();
        if state.phase == Phase::Open {
            state.phase = Phase::Ending;
            self.wake_by_ref();
            let wire = Arc::downgrade(self);
            tokio::spawn(async move {
                tokio::time::sleep(LINGER).await;
                wire.upgrade().inspect(|wire| wire.close());
            });
        }
    }

    /// Drops the socket and whatever is queued.
    pub fn close(&self) {
        let old = std::mem::replace(&mut *self.state.lock(), State { phase: Phase::Closed, ..State::default() });
        if old.phase != Phase::Closed {
            self.pool.release();
            self.drained.notify_waiters();
            old.reader.into_iter().for_each(Waker::wake);
        }
    }

    pub fn close_slow_reader(&self) {
        self.metrics().slow_readers.inc();
        self.close();
    }

    /// Returns when either side has closed the connection, discarding whatever the peer sends until then.
    pub fn closed(&self) -> impl Future<Output = ()> {
        poll_fn(|context| {
            let mut scratch = [0; 1024];
            loop {
                let mut buffer = ReadBuf::new(&mut scratch);
                if ready!(self.poll_read(context, &mut buffer)).is_err() || buffer.filled().is_empty() {
                    self.close();
                    return Poll::Ready(());
                }
            }
        })
    }

    pub(super) fn metrics(&self) -> &Metrics {
        &self.pool.outside.metrics
    }

    /// Writes what the socket will take. The wire is its own waker, so a socket that refuses brings it back.
    pub(super) fn flush(self: Arc<Self>, buffer: &mut Vec<u8>) {
        self.is_due.store(false, Ordering::SeqCst);
        let waker = Waker::from(self.clone());
        let written = self.state.lock().poll_write(&mut Context::from_waker(&waker), buffer);
        match written {
            Poll::Ready(Err(_)) => self.close(),
            _ => self.drained.notify_waiters(),
        }
    }

    fn poll_read(&self, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let state = &mut *self.state.lock();
        state.reader = Some(context.waker().clone());
        match &mut state.socket {
            Some(socket) => Pin::new(socket).poll_read(context, buffer),
            None if state.phase == Phase::Closed => Poll::Ready(Ok(())),
            None => Poll::Pending,
        }
    }
}

impl Wake for Wire {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_due.swap(true, Ordering::SeqCst) {
            self.pool.outside.sweeper.schedule(self.clone());
        }
    }
}

impl State {
    fn poll_write(&mut self, context: &mut Context, buffer: &mut Vec<u8>) -> Poll<io::Result<()>> {
        let Some(mut socket) = self.socket.take() else { return Poll::Pending };
        let written = self.poll_write_to(Pin::new(&mut *socket), context, buffer);
        self.socket = Some(socket);
        written
    }

    fn poll_write_to(
        &mut self,
        mut socket: Pin<&mut dyn Socket>,
        context: &mut Context,
        buffer: &mut Vec<u8>,
    ) -> Poll<io::Result<()>> {
        ready!(write_all(socket.as_mut(), context, &mut self.unsent))?;
        self.frame(buffer);
        let mut rest = &buffer[..];
        let written = write_all(socket.as_mut(), context, &mut rest);
        self.unsent = Bytes::copy_from_slice(rest);
        ready!(written)?;
        ready!(socket.as_mut().poll_flush(context))?;
        if !self.queue.is_empty() {
            context.waker().wake_by_ref();
        } else if self.phase == Phase::Finishing {
            ready!(socket.poll_shutdown(context))?;
            self.phase = Phase::Lingering;
        }
        Poll::Ready(Ok(()))
    }

    /// Moves the front of the queue into the buffer, as one chunk.
    fn frame(&mut self, buffer: &mut Vec<u8>) {
        buffer.clear();
        let (mut parts, mut bytes) = (0, 0);
        while bytes < WRITE_BYTES && parts < self.queue.len() {
            (parts, bytes) = (parts + 1, bytes + self.queue[parts].len());
        }
        let is_chunk = self.is_chunked && bytes > 0;
        if is_chunk {
            write!(buffer, "{bytes:x}\r\n").expect("a Vec takes any write");
        }
        self.queue.drain(..parts).for_each(|part| buffer.extend_from_slice(&part));
        self.queued_bytes -= bytes;
        if is_chunk {
            buffer.extend_from_slice(b"\r\n");
        }
        if self.queue.is_empty() {
            self.queue.shrink_to(4);
            if self.phase == Phase::Ending {
                self.phase = Phase::Finishing;
                buffer.extend_from_slice(if self.is_chunked { b"0\r\n\r\n" } else { b"" });
            }
        }
    }
}

fn write_all(mut socket: Pin<&mut dyn Socket>, context: &mut Context, bytes: &mut impl Buf) -> Poll<io::Result<()>> {
    while bytes.has_remaining() {
        match ready!(socket.as_mut().poll_write(context, bytes.chunk()))? {
            0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
            written => bytes.advance(written),
        }
    }
    Poll::Ready(Ok(()))
}

/// A wire as a stream, for a WebSocket library: its reads are the socket's, and its writes join the queue.
pub struct WireIo(pub Arc<Wire>);

impl AsyncRead for WireIo {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.0.poll_read(context, buffer)
    }
}

impl AsyncWrite for WireIo {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.0.send([Bytes::copy_from_slice(bytes)]);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.0.end();
        Poll::Ready(Ok(()))
    }
}
