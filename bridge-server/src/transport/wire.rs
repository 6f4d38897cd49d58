//! One long-lived connection, taken from the HTTP server so that an idle one holds no buffers.
//!
//! Senders queue shared bytes and never wait; a [`Sweeper`] writes them.

use std::{
    future::poll_fn,
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, Wake, Waker, ready},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::Notify,
};

use super::{Outside, Part, Pool, Sweeper, outbox::Outbox};

/// How long a peer has to read what is left and hang up. Hanging up first could reset away our last words.
const LINGER: Duration = Duration::from_secs(2);
/// How long a replay waits for a reader that takes nothing.
const PATIENCE: Duration = Duration::from_secs(30);

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub struct Wire {
    pool: Arc<Pool>,
    sweeper: Arc<Sweeper>,
    state: Mutex<State>,
    is_due: AtomicBool,
    drained: Notify,
}

#[derive(Default)]
struct State {
    /// None until the HTTP server lets go of it, and again once it is closed.
    socket: Option<Box<dyn Socket>>,
    outbox: Outbox,
    reader: Option<Waker>,
    is_congested: bool,
    is_closed: bool,
}

impl Wire {
    pub(super) fn new(pool: Arc<Pool>, sweeper: Arc<Sweeper>) -> Arc<Self> {
        let (state, is_due, drained) = Default::default();
        Arc::new(Self { pool, sweeper, state, is_due, drained })
    }

    /// Gives the wire its socket, and the head of its response.
    pub fn attach(self: &Arc<Self>, socket: Box<dyn Socket>, head: Vec<u8>, is_chunked: bool) {
        let mut state = self.state.lock();
        if !state.is_closed {
            state.socket = Some(socket);
            state.outbox.begin(head, is_chunked);
            state.reader.iter().for_each(Waker::wake_by_ref);
            self.wake_by_ref();
        }
    }

    /// Queues the parts with nothing between them, or closes a reader that is `limits.backlog_bytes` behind.
    pub fn send<const N: usize>(self: &Arc<Self>, parts: [Part; N]) {
        let mut state = self.state.lock();
        let queued = state.outbox.queued_bytes();
        if !state.outbox.is_open() {
            return;
        }
        if queued > self.outside().limits.backlog_bytes {
            drop(state);
            return self.close_slow_reader();
        }
        parts.into_iter().for_each(|part| state.outbox.push(part));
        if queued == 0 {
            self.wake_by_ref();
        } else if queued > self.long_queue() {
            self.report_congestion(&mut state);
        }
    }

    /// Waits until the queue is short, so that a sender with much to say does not overrun the backlog.
    pub async fn room(&self) {
        loop {
            let drained = self.drained.notified();
            if self.state.lock().outbox.queued_bytes() <= self.long_queue() / 2 {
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
        if state.outbox.is_open() {
            state.outbox.end();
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
        let closed = State { is_closed: true, outbox: Outbox::finished(), ..State::default() };
        let mut old = std::mem::replace(&mut *self.state.lock(), closed);
        if !old.is_closed {
            self.outside().traffic.report(&mut old.is_congested, false);
            self.pool.release();
            self.drained.notify_waiters();
            old.reader.into_iter().for_each(Waker::wake);
        }
    }

    pub fn close_slow_reader(&self) {
        self.outside().metrics.slow_readers.inc();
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

    pub(super) fn outside(&self) -> &Outside {
        &self.pool.outside
    }

    /// Writes what the socket will take. The wire is its own waker, so a socket that refuses brings it back.
    pub(super) fn flush(self: Arc<Self>, buffer: &mut Vec<u8>) {
        self.is_due.store(false, Ordering::SeqCst);
        let waker = Waker::from(self.clone());
        let mut state = self.state.lock();
        let State { socket: Some(socket), outbox, .. } = &mut *state else { return };
        let written = outbox.poll_write(Pin::new(&mut **socket), &mut Context::from_waker(&waker), buffer);
        let is_congested = written.is_ready() && outbox.queued_bytes() > self.long_queue();
        self.outside().traffic.report(&mut state.is_congested, is_congested);
        drop(state);
        match written {
            Poll::Ready(Err(_)) => self.close(),
            _ => self.drained.notify_waiters(),
        }
    }

    /// Only a flush ends congestion, so one is made sure of.
    fn report_congestion(self: &Arc<Self>, state: &mut State) {
        if state.socket.is_some() && !state.outbox.is_blocked() {
            self.outside().traffic.report(&mut state.is_congested, true);
            self.wake_by_ref();
        }
    }

    fn long_queue(&self) -> usize {
        self.outside().limits.backlog_bytes / 8
    }

    fn poll_read(&self, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let state = &mut *self.state.lock();
        state.reader = Some(context.waker().clone());
        match &mut state.socket {
            Some(socket) => Pin::new(socket).poll_read(context, buffer),
            None if state.is_closed => Poll::Ready(Ok(())),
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
            self.sweeper.schedule(self.clone());
        }
    }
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
        self.0.send([bytes.into()]);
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
