//! What one connection has yet to write, and its HTTP framing. Nothing is copied on the way to the socket.

use std::{
    collections::VecDeque,
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite};

use super::{Part, memory::Charge};

/// The most of each that goes into one chunk. A call to the kernel takes 1,024 slices.
const CHUNK_BYTES: usize = 256 << 10;
const CHUNK_PARTS: usize = 1000;
/// A queue with no more room than this is not worth counting.
const SMALL_QUEUE: usize = 64;

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

#[derive(Default)]
pub struct Output {
    queue: VecDeque<Part>,
    queue_charge: Charge,
    bytes: usize,
    /// How many of those are repeats of parts that it holds already, and so cost no memory.
    repeated_bytes: usize,
    /// How many of the queue's first parts are in the chunk that is being written, and how much of it has gone.
    chunk_parts: u32,
    chunk_written: u32,
    phase: Phase,
    is_chunked: bool,
    /// The first part is the response's head, which is not framed.
    has_head: bool,
    is_writable: bool,
    seconds: u8,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Open,
    /// Takes no more, and writes what it has.
    Ending,
    Ended,
}

impl Output {
    /// The response's `head` goes out before whatever is queued.
    pub fn begin(&mut self, head: Vec<u8>, is_chunked: bool) {
        self.is_chunked = is_chunked;
        if !head.is_empty() {
            self.has_head = true;
            self.bytes += head.len();
            self.queue.push_front(head.into());
        }
    }

    pub fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    /// Whether the socket refused the last write, or has yet to take its first.
    pub fn is_blocked(&self) -> bool {
        !self.is_writable
    }

    pub fn queued_bytes(&self) -> usize {
        self.bytes - self.repeated_bytes
    }

    pub fn push(&mut self, part: Part) {
        if self.is_open() && !part.is_empty() {
            self.enqueue(part);
        }
    }

    /// Queues a part again. One event that many streams of a link each need a copy of must not overrun its backlog.
    pub fn push_repeat(&mut self, part: Part) {
        if self.is_open() {
            self.repeated_bytes += part.len();
            self.push(part);
        }
    }

    pub fn end(&mut self) {
        if self.is_open() {
            self.phase = Phase::Ending;
            self.seconds = 0;
        }
    }

    /// To be called once a second. Returns for how long it has been ending or, while open, its socket has taken nothing.
    pub fn count_second(&mut self) -> u8 {
        let is_waiting = !self.is_open() || (self.is_blocked() && !self.queue.is_empty());
        self.seconds = if is_waiting { self.seconds.saturating_add(1) } else { 0 };
        self.seconds
    }

    /// Writes until the queue is empty or the socket refuses.
    pub fn poll_write(&mut self, socket: Pin<&mut dyn Socket>, context: &mut Context) -> Poll<io::Result<()>> {
        let written = self.poll_drain(socket, context);
        self.is_writable = written.is_ready();
        written
    }

    fn enqueue(&mut self, part: Part) {
        self.bytes += part.len();
        self.queue.push_back(part);
        if self.queue.capacity() > SMALL_QUEUE {
            self.queue_charge.set(self.queue.capacity() * size_of::<Part>());
        }
    }

    fn poll_drain(&mut self, mut socket: Pin<&mut dyn Socket>, context: &mut Context) -> Poll<io::Result<()>> {
        loop {
            while !self.queue.is_empty() {
                ready!(self.poll_chunk(socket.as_mut(), context))?;
            }
            if self.phase != Phase::Ending || !self.is_chunked {
                break;
            }
            self.is_chunked = false;
            self.enqueue("0\r\n\r\n".into());
        }
        self.queue.shrink_to_fit();
        self.queue_charge.set(0);
        ready!(socket.as_mut().poll_flush(context))?;
        if self.phase == Phase::Ending {
            ready!(socket.poll_shutdown(context))?;
            self.phase = Phase::Ended;
        }
        Poll::Ready(Ok(()))
    }

    /// Writes the front of the queue as one chunk, or what is left of it.
    fn poll_chunk(&mut self, mut socket: Pin<&mut dyn Socket>, context: &mut Context) -> Poll<io::Result<()>> {
        if self.chunk_parts == 0 {
            self.chunk_parts = self.parts_of_next_chunk() as u32;
        }
        let count = self.chunk_parts as usize;
        let bytes: usize = self.queue.range(..count).map(|part| part.len()).sum();
        let size_line = (self.is_chunked && !self.has_head).then(|| format!("{bytes:x}\r\n"));
        let mut slices = Vec::with_capacity(count + 2);
        slices.extend(size_line.iter().map(|line| IoSlice::new(line.as_bytes())));
        slices.extend(self.queue.range(..count).map(|part| IoSlice::new(part)));
        slices.extend(size_line.iter().map(|_| IoSlice::new(b"\r\n")));

        let mut rest = &mut slices[..];
        IoSlice::advance_slices(&mut rest, self.chunk_written as usize);
        while !rest.is_empty() {
            let written = ready!(socket.as_mut().poll_write_vectored(context, rest))?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.chunk_written += written as u32;
            if self.phase == Phase::Open {
                self.seconds = 0;
            }
            IoSlice::advance_slices(&mut rest, written);
        }
        self.queue.drain(..count);
        self.bytes -= bytes;
        self.repeated_bytes = self.repeated_bytes.saturating_sub(bytes);
        self.chunk_parts = 0;
        self.chunk_written = 0;
        self.has_head = false;
        Poll::Ready(Ok(()))
    }

    fn parts_of_next_chunk(&self) -> usize {
        let most = if self.has_head { 1 } else { CHUNK_PARTS.min(self.queue.len()) };
        let mut bytes = 0;
        let fills_chunk = |part: &Part| {
            bytes += part.len();
            bytes >= CHUNK_BYTES
        };
        self.queue.range(..most).position(fills_chunk).map_or(most, |last| last + 1)
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::io::{AsyncReadExt, duplex};

    use super::*;

    #[tokio::test]
    async fn what_piled_up_leaves_as_one_chunk_however_little_the_socket_takes() {
        let (mut ours, mut theirs) = duplex(3);
        let mut output = Output::default();
        for text in ["abcdefgh", "", "ij", "k"] {
            output.push(text.into());
        }
        output.begin("HEAD".into(), true);
        output.end();
        output.push("too late".into());
        let mut text = String::new();
        let write = poll_fn(|context| output.poll_write(Pin::new(&mut ours), context));
        tokio::try_join!(write, theirs.read_to_string(&mut text)).unwrap();
        assert_eq!(text, "HEADb\r\nabcdefghijk\r\n0\r\n\r\n");
        assert_eq!(output.queued_bytes(), 0);
    }
}
