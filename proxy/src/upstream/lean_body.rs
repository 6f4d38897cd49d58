//! An HTTP/1.1 response body that holds no buffer while it waits.

use std::{
    io::{self, ErrorKind},
    mem::MaybeUninit,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes, BytesMut};
use futures::Stream;
use tokio::io::{AsyncRead, ReadBuf};

/// The most that is read at once, and the limit on a chunk's size line.
const READ_BYTES: usize = 16 << 10;

pub struct LeanBody<S> {
    socket: S,
    framing: Framing,
    unread: BytesMut,
}

/// What comes next (RFC 9112, sections 6.3 and 7.1).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    UntilClose,
    ChunkSize,
    ChunkData(u64),
    ChunkEnd,
    /// Any trailers are left unread, as the connection is not used again.
    Done,
}

impl<S> LeanBody<S> {
    /// `start` is what has been read from the socket already.
    pub fn new(socket: S, framing: Framing, start: &[u8]) -> Self {
        Self { socket, framing, unread: start.into() }
    }
}

impl Framing {
    /// Takes the next piece of the body from `unread`, if it has one.
    fn decode(&mut self, unread: &mut BytesMut) -> io::Result<Option<Bytes>> {
        while !unread.is_empty() {
            match *self {
                Self::UntilClose => return Ok(Some(unread.split().freeze())),
                Self::ChunkSize => match httparse::parse_chunk_size(unread) {
                    Ok(httparse::Status::Complete((length, size))) => {
                        unread.advance(length);
                        *self = if size == 0 { Self::Done } else { Self::ChunkData(size) };
                    }
                    Ok(httparse::Status::Partial) if unread.len() < READ_BYTES => break,
                    _ => return Err(ErrorKind::InvalidData.into()),
                },
                Self::ChunkData(left) => {
                    let length = left.min(unread.len() as u64);
                    *self = if length == left { Self::ChunkEnd } else { Self::ChunkData(left - length) };
                    return Ok(Some(unread.split_to(length as usize).freeze()));
                }
                Self::ChunkEnd if unread.starts_with(b"\r\n") => {
                    unread.advance(2);
                    *self = Self::ChunkSize;
                }
                Self::ChunkEnd if **unread != *b"\r" => return Err(ErrorKind::InvalidData.into()),
                Self::ChunkEnd | Self::Done => break,
            }
        }
        Ok(None)
    }
}

impl<S: AsyncRead + Unpin> Stream for LeanBody<S> {
    type Item = io::Result<Bytes>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { socket, framing, unread } = self.get_mut();
        loop {
            if let Some(data) = framing.decode(unread)? {
                return Poll::Ready(Some(Ok(data)));
            }
            if *framing == Framing::Done {
                return Poll::Ready(None);
            }
            if unread.is_empty() {
                *unread = BytesMut::new();
            }
            let mut space = [MaybeUninit::uninit(); READ_BYTES];
            let mut read = ReadBuf::uninit(&mut space);
            ready!(Pin::new(&mut *socket).poll_read(cx, &mut read))?;
            match read.filled() {
                [] if *framing == Framing::UntilClose => *framing = Framing::Done,
                [] => return Poll::Ready(Some(Err(ErrorKind::UnexpectedEof.into()))),
                bytes => unread.extend_from_slice(bytes),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;

    use super::*;

    async fn read(wire: &[u8], framing: Framing, split: usize) -> Result<Vec<u8>, ErrorKind> {
        let pieces: io::Result<Vec<Bytes>> = LeanBody::new(&wire[split..], framing, &wire[..split]).try_collect().await;
        pieces.map(|pieces| pieces.concat()).map_err(|error| error.kind())
    }

    #[tokio::test]
    async fn a_body_is_the_same_wherever_it_is_split() {
        let wire = b"3\r\none\r\nA;name=value\r\n\r\n0\r\n\r\ntwo\r\n0\r\nTrailer: x\r\n\r\n";
        for split in 0..=wire.len() {
            assert_eq!(read(wire, Framing::ChunkSize, split).await.unwrap(), b"one\r\n0\r\n\r\ntwo");
            assert_eq!(read(wire, Framing::UntilClose, split).await.unwrap(), wire);
        }
    }

    #[tokio::test]
    async fn a_body_that_breaks_off_or_breaks_the_rules_is_an_error() {
        assert_eq!(read(b"3\r\none\r\n", Framing::ChunkSize, 0).await, Err(ErrorKind::UnexpectedEof));
        let endless_line = [&b"1;"[..], &[b'x'; 2 * READ_BYTES]].concat();
        for wire in [&b"3\r\nfour\r\n"[..], b"x\r\n", b"11111111111111111\r\n", &endless_line] {
            assert_eq!(read(wire, Framing::ChunkSize, 0).await, Err(ErrorKind::InvalidData));
        }
    }
}
