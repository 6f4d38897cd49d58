//! Stands in for a socket, where a stream is the body of an ordinary response.
//!
//! It holds one small chunk. Whatever else a reader has not taken stays in its connection's queue, where
//! `limits.buffer_bytes` counts it.

use std::{
    convert::Infallible,
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
};

use axum::body::{Body, Bytes};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::{mpsc, oneshot},
};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tokio_util::sync::PollSender;

const CHUNK_BYTES: usize = 4 << 10;

pub struct Pipe {
    chunks: PollSender<Bytes>,
    /// Closes when the body is dropped.
    reader: oneshot::Receiver<Infallible>,
}

/// The body has what is written to the pipe, and ends when that is shut down or dropped.
pub fn open() -> (Pipe, Body) {
    let (sender, receiver) = mpsc::channel(1);
    let (is_reading, reader) = oneshot::channel();
    let chunks = ReceiverStream::new(receiver).map(move |chunk| {
        let _held = &is_reading;
        Ok::<_, Infallible>(chunk)
    });
    (Pipe { chunks: PollSender::new(sender), reader }, Body::from_stream(chunks))
}

/// There is no input, but its end tells that the reader has gone.
impl AsyncRead for Pipe {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, _: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if !self.reader.is_terminated() {
            ready!(Pin::new(&mut self.reader).poll(cx)).ok();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.chunks.poll_reserve(cx)).map_err(|_| io::ErrorKind::BrokenPipe)?;
        let length = slices.iter().map(|slice| slice.len()).sum::<usize>().min(CHUNK_BYTES);
        let mut chunk = Vec::with_capacity(length);
        for slice in slices {
            chunk.extend_from_slice(&slice[..slice.len().min(length - chunk.len())]);
        }
        self.chunks.send_item(chunk.into()).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.chunks.close();
        Poll::Ready(Ok(()))
    }
}
