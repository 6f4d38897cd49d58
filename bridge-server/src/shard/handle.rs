//! How other tasks reach a connection. Every method fails, or does nothing, once the connection has closed.

use std::{
    future::poll_fn,
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Instant,
};

use parking_lot::Mutex;
use tabwire_protocol::link::StreamId;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{Locked, Priority, Shard, Slot, connections::Entry};
use crate::{
    connection::Connection,
    hub::Rules,
    model::{SocketId, Token},
    refusal::Result,
    transport::Socket,
};

#[derive(Clone)]
pub struct Handle {
    pub(super) shard: Arc<Mutex<Shard>>,
    pub(super) slot: Slot,
    pub(super) serial: u64,
}

/// One stream of a connection. Its id could be used again on a link, but its socket id never is.
#[derive(Clone)]
pub struct StreamHandle {
    pub connection: Handle,
    pub id: StreamId,
    pub socket: SocketId,
}

impl Handle {
    pub fn lock(&self) -> Result<Locked<'_>> {
        let mut shard = self.shard.lock();
        let now = Instant::now();
        let (updates, census) = shard.context.hub.take_with_census(&shard.inbox);
        shard.apply(updates, now);
        self.entry(&mut shard).ok_or_else(Token::gone)?;
        Ok(Locked { shard, slot: self.slot, census, now, priority: Priority::Prompt })
    }

    /// Gives the connection its socket, and the head of its response.
    pub fn attach(&self, socket: Box<dyn Socket>, head: Vec<u8>, is_chunked: bool) {
        let Ok(mut locked) = self.lock() else { return };
        locked.entry().wire.attach(socket);
        locked.connection().outlet.output.begin(head, is_chunked);
    }

    /// Ends the response cleanly after what is queued.
    pub fn end(&self) {
        let Ok(mut locked) = self.lock() else { return };
        locked.shard.connections.remove_streams(self.slot);
        locked.connection().outlet.output.end();
        locked.entry().wire.stop_reading();
    }

    /// Drops the socket and whatever is queued.
    pub fn close(&self) {
        let mut shard = self.shard.lock();
        if self.entry(&mut shard).is_some() {
            shard.connections.close(self.slot);
        }
    }

    /// Waits until the queue is short, so that a sender with much to say does not overrun the backlog.
    pub async fn room(&self) -> Result<()> {
        self.wait_until(|connection, rules| connection.outlet.output.queued_bytes() <= rules.long_queue()).await
    }

    pub async fn closed(&self) {
        self.wait_until(|_, _| false).await.ok();
    }

    /// The condition is tested again after each write.
    async fn wait_until(&self, is_met: impl Fn(&Connection, &Rules) -> bool) -> Result<()> {
        poll_fn(|context| {
            let mut shard = self.shard.lock();
            let rules = shard.rules;
            let entry = self.entry(&mut shard).ok_or_else(Token::gone)?;
            if is_met(&entry.connection, &rules) {
                return Poll::Ready(Ok(()));
            }
            entry.wire.add_waiter(context.waker());
            Poll::Pending
        })
        .await
    }

    pub(super) fn entry<'a>(&self, shard: &'a mut Shard) -> Option<&'a mut Entry> {
        shard.connections.entries.get_mut(self.slot).filter(|entry| entry.serial == self.serial)
    }
}

impl StreamHandle {
    pub fn lock(&self) -> Result<Locked<'_>> {
        let mut locked = self.connection.lock()?;
        let is_open = locked.connection().outlet.stream(self.id).is_some_and(|stream| stream.socket == self.socket);
        if is_open { Ok(locked) } else { Err(Token::gone()) }
    }

    /// Waits until the stream has been sent its replay, or has ended.
    pub async fn caught_up(&self) {
        self.connection.wait_until(|connection, _| !connection.is_behind(self.id)).await.ok();
    }
}

/// For a WebSocket library: its reads are the socket's, and its writes join the queue.
impl AsyncRead for Handle {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let mut shard = self.shard.lock();
        self.entry(&mut shard).map_or(Poll::Ready(Ok(())), |entry| entry.wire.poll_read(context, buffer))
    }
}

impl AsyncWrite for Handle {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if let Ok(mut locked) = self.lock() {
            locked.connection().outlet.output.push(bytes.into());
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.end();
        Poll::Ready(Ok(()))
    }
}
