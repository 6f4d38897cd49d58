//! A connection's socket, and the tasks that wait on it. An idle event stream has no task and no buffer of its own:
//! when its socket is ready, its slot is queued for the shard.

use std::{
    io, mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, ReadBuf};

use super::Slot;
use crate::{
    hub::Inbox,
    transport::{Output, Socket, Transport},
};

pub struct Wire {
    /// None until the HTTP server lets go of it.
    socket: Option<Box<dyn Socket>>,
    waker: Waker,
    /// The task that reads a WebSocket. With none, the shard reads, only to learn when the peer has gone.
    reader: Option<Waker>,
    /// Woken after each write.
    waiters: Vec<Waker>,
    written_at: Option<Instant>,
    may_have_input: bool,
}

/// The peer has gone.
pub struct Broken;

impl Wire {
    pub fn new(waker: Waker, transport: Transport) -> Self {
        let reader = (transport == Transport::WebSocket).then(|| Waker::noop().clone());
        Self { socket: None, waker, reader, waiters: Vec::new(), written_at: None, may_have_input: true }
    }

    pub fn attach(&mut self, socket: Box<dyn Socket>) {
        self.socket = Some(socket);
        self.reader.iter().for_each(Waker::wake_by_ref);
    }

    pub fn mark_ready(&mut self) {
        self.may_have_input = true;
    }

    pub fn was_written_within(&self, time: Duration, now: Instant) -> bool {
        self.written_at.is_some_and(|at| now < at + time)
    }

    /// Writes what the socket will take. A socket that refuses brings the shard back when it is ready.
    pub fn flush(&mut self, output: &mut Output, now: Instant) -> Result<(), Broken> {
        let Some(socket) = &mut self.socket else { return Ok(()) };
        let mut context = Context::from_waker(&self.waker);
        if let Poll::Ready(Err(_)) = output.poll_write(Pin::new(&mut **socket), &mut context) {
            return Err(Broken);
        }
        self.written_at = Some(now);
        if self.reader.is_none() && mem::take(&mut self.may_have_input) {
            discard_input(socket, &mut context)?;
        }
        Ok(())
    }

    pub fn poll_read(&mut self, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.reader = Some(context.waker().clone());
        self.socket.as_mut().map_or(Poll::Pending, |socket| Pin::new(socket).poll_read(context, buffer))
    }

    /// Gives the reading back to the shard.
    pub fn stop_reading(&mut self) {
        self.reader = None;
        self.may_have_input = true;
    }

    pub fn add_waiter(&mut self, waker: &Waker) {
        if !self.waiters.last().is_some_and(|last| last.will_wake(waker)) {
            self.waiters.push(waker.clone());
        }
    }

    pub fn has_waiters(&self) -> bool {
        !self.waiters.is_empty()
    }

    pub fn wake_waiters(&mut self) {
        mem::take(&mut self.waiters).into_iter().for_each(Waker::wake);
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        self.reader.iter().for_each(Waker::wake_by_ref);
        self.wake_waiters();
    }
}

/// Reads once and comes back later, so that a peer which sends without end takes only its turn.
fn discard_input(socket: &mut Box<dyn Socket>, context: &mut Context) -> Result<(), Broken> {
    let mut scratch = [0; 4096];
    let mut buffer = ReadBuf::new(&mut scratch);
    match Pin::new(socket).poll_read(context, &mut buffer) {
        Poll::Pending => Ok(()),
        Poll::Ready(Ok(())) if !buffer.filled().is_empty() => {
            context.waker().wake_by_ref();
            Ok(())
        }
        Poll::Ready(_) => Err(Broken),
    }
}

/// The slots whose sockets have become ready.
pub struct Wakeups {
    slots: Mutex<Vec<Slot>>,
    inbox: Arc<Inbox>,
}

struct SlotWaker(Slot, Arc<Wakeups>);

impl Wakeups {
    pub fn new(inbox: Arc<Inbox>) -> Arc<Self> {
        Arc::new(Self { slots: Mutex::default(), inbox })
    }

    pub fn waker(self: &Arc<Self>, slot: Slot) -> Waker {
        Arc::new(SlotWaker(slot, self.clone())).into()
    }

    pub fn take(&self) -> Vec<Slot> {
        mem::take(&mut self.slots.lock())
    }
}

impl Wake for SlotWaker {
    fn wake(self: Arc<Self>) {
        let Self(slot, wakeups) = &*self;
        wakeups.slots.lock().push(*slot);
        wakeups.inbox.has_work.notify_one();
    }
}
