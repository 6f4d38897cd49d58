//! An HTTP/1.1 response body that holds no buffer while it waits.

use std::{
    io,
    mem::MaybeUninit,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Bytes, BytesMut};
use futures::Stream;
use tokio::io::{AsyncRead, ReadBuf};

use super::chunked::Framing;

const READ_BYTES: usize = 16 << 10;

pub struct LeanBody<S> {
    socket: S,
    framing: Framing,
    unread: BytesMut,
}

impl<S> LeanBody<S> {
    /// `start` is what has been read from the socket already.
    pub fn new(socket: S, framing: Framing, start: &[u8]) -> Self {
        Self { socket, framing, unread: start.into() }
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
                [] => framing.close()?,
                bytes => unread.extend_from_slice(bytes),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::ErrorKind;

    use futures::TryStreamExt;
    use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::IndexedRandom};

    use super::*;
    use crate::upstream::chunked_oracle::assert_agreement;

    const WIRE: &[u8] = b"3\r\none\r\nA ;name=value\r\n\r\n0\r\n\r\ntwo\r\n00\r\nTrailer: x\r\n\r\n";

    async fn read(wire: &[u8], framing: Framing, split: usize) -> Result<Vec<u8>, ErrorKind> {
        let pieces: io::Result<Vec<Bytes>> = LeanBody::new(&wire[split..], framing, &wire[..split]).try_collect().await;
        pieces.map(|pieces| pieces.concat()).map_err(|error| error.kind())
    }

    #[tokio::test]
    async fn a_body_is_the_same_wherever_it_is_split() {
        for split in 0..=WIRE.len() {
            assert_eq!(read(WIRE, Framing::ChunkSize, split).await.unwrap(), b"one\r\n0\r\n\r\ntwo");
            assert_eq!(read(WIRE, Framing::UntilClose, split).await.unwrap(), WIRE);
        }
    }

    #[tokio::test]
    async fn a_body_that_is_cut_anywhere_is_an_error() {
        for length in 0..WIRE.len() {
            assert_eq!(read(&WIRE[..length], Framing::ChunkSize, 0).await, Err(ErrorKind::UnexpectedEof));
        }
    }

    #[tokio::test]
    async fn a_line_without_end_is_an_error() {
        let endless = [&b"1;"[..], &[b'x'; 4 * READ_BYTES]].concat();
        assert_eq!(read(&endless, Framing::ChunkSize, 0).await, Err(ErrorKind::InvalidData));
    }

    #[tokio::test]
    async fn damaged_bodies_are_read_as_hyper_reads_them() {
        let damage: [&[u8]; 14] = [
            b"",
            b"\r",
            b"\n",
            b"\r\n",
            b"0",
            b"0\r\n",
            b"1",
            b"fffffffffffffff",
            b";",
            b" ",
            b"\t",
            b":",
            b"+",
            b"\0",
        ];
        let mut random = SmallRng::seed_from_u64(1);
        for _ in 0..10_000 {
            let mut wire = WIRE.to_vec();
            for _ in 0..random.random_range(1..=3) {
                let start = random.random_range(0..=wire.len());
                let end = wire.len().min(start + random.random_range(0..3));
                wire.splice(start..end, damage.choose(&mut random).unwrap().iter().copied());
            }
            let pieces: Vec<&[u8]> = wire.chunks(random.random_range(1..=wire.len())).collect();
            assert_agreement(&pieces).await;
        }
    }
}
