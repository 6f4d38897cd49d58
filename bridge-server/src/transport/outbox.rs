//! What one connection has yet to write, and its HTTP framing.

use std::{
    collections::VecDeque,
    io::{self, Write},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};

use super::Socket;

/// The most that is written to one connection in one sweep.
const WRITE_BYTES: usize = 256 << 10;

/// Bytes that many queues share. It is one word, not the four of `Bytes`, so a burst's queues stay in the CPU's cache.
#[derive(Clone)]
pub struct Part(Arc<Vec<u8>>);

impl<T: Into<Vec<u8>>> From<T> for Part {
    fn from(bytes: T) -> Self {
        Self(Arc::new(bytes.into()))
    }
}

#[derive(Default)]
pub struct Outbox {
    is_chunked: bool,
    phase: Phase,
    /// Framed, and not yet taken by the socket.
    unsent: Bytes,
    queue: VecDeque<Part>,
    queued_bytes: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Open,
    /// Takes no more, and writes what it has.
    Ending,
    /// Has framed its last byte.
    Finishing,
    Finished,
}

impl Outbox {
    /// One that takes and writes nothing.
    pub fn finished() -> Self {
        Self { phase: Phase::Finished, ..Self::default() }
    }

    /// The response's `head` goes out before whatever is queued.
    pub fn begin(&mut self, head: Vec<u8>, is_chunked: bool) {
        (self.unsent, self.is_chunked) = (head.into(), is_chunked);
    }

    pub fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    pub fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    /// Whether the socket refused the last write.
    pub fn is_blocked(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn push(&mut self, part: Part) {
        self.queued_bytes += part.0.len();
        self.queue.push_back(part);
    }

    pub fn end(&mut self) {
        self.phase = Phase::Ending;
    }

    /// Writes the front of the queue with one call. `buffer` is the caller's, so that an idle connection has none.
    pub fn poll_write(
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
            self.phase = Phase::Finished;
        }
        Poll::Ready(Ok(()))
    }

    /// Moves the front of the queue into the buffer, as one chunk.
    fn frame(&mut self, buffer: &mut Vec<u8>) {
        buffer.clear();
        let (mut parts, mut bytes) = (0, 0);
        while bytes < WRITE_BYTES && parts < self.queue.len() {
            (parts, bytes) = (parts + 1, bytes + self.queue[parts].0.len());
        }
        let is_chunk = self.is_chunked && bytes > 0;
        if is_chunk {
            write!(buffer, "{bytes:x}\r\n").expect("a Vec takes any write");
        }
        self.queue.drain(..parts).for_each(|part| buffer.extend_from_slice(&part.0));
        self.queued_bytes -= bytes;
        if is_chunk {
            buffer.extend_from_slice(b"\r\n");
        }
        if self.queue.is_empty() {
            // A burst keeps its room for the next pile, and the first small write after it gives the room back.
            self.queue.shrink_to((2 * parts).max(4));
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
