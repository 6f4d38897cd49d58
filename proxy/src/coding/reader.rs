//! Reads the text of a coded body. Until it commits, it can still give the body back as it came.

use std::io;

use axum::{
    body::{Body, Bytes},
    http::HeaderMap,
};
use futures::{FutureExt, StreamExt, stream};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::Frame;
use tokio::task::yield_now;

use super::{Coding, decoder::Decoder, in_turn};

/// Coded data may go on without yielding any text.
const KEPT_BYTES: usize = 512 << 10;

pub struct Reader {
    body: Body,
    decoder: Option<Decoder>,
    /// The decoder may have more to give.
    is_fed: bool,
    /// All that has been taken from the body, until the reader commits.
    kept: Option<Vec<u8>>,
    trailers: Option<HeaderMap>,
}

impl Reader {
    pub fn new(body: Body, coding: Coding) -> Self {
        Self { body, decoder: Decoder::new(coding), is_fed: false, kept: Some(Vec::new()), trailers: None }
    }

    /// The next piece of text, or nothing at the end.
    pub async fn next(&mut self) -> io::Result<Option<Bytes>> {
        loop {
            if let Some(decoder) = self.decoder.as_mut().filter(|_| self.is_fed) {
                let piece = in_turn(|| decoder.read()).await?;
                if !piece.is_empty() {
                    return Ok(Some(piece));
                }
                self.is_fed = false;
            }
            match (self.next_coded().await?, &mut self.decoder) {
                (piece, None) => return Ok(piece),
                (None, Some(decoder)) => return decoder.finish().map(|()| None),
                (Some(piece), Some(_)) => self.feed(&piece),
            }
        }
    }

    /// The body as it came.
    pub fn rewind(self) -> Body {
        let kept = Frame::data(Bytes::from(self.kept.unwrap_or_default()));
        let taken = [Some(kept), self.trailers.map(Frame::trailers)].into_iter().flatten().map(Ok);
        Body::new(StreamBody::new(stream::iter(taken).chain(BodyStream::new(self.body))))
    }

    /// A body of `start`, and then the text that has not been read. If there is none, its length is known.
    pub fn commit(mut self, start: Bytes) -> Body {
        self.kept = None;
        if self.has_ended() {
            return start.into();
        }
        let rest = stream::try_unfold(self, async |mut reader| {
            let piece = reader.next().await?;
            let frame = piece.map(Frame::data).or_else(|| reader.trailers.take().map(Frame::trailers));
            Ok::<_, io::Error>(frame.map(|frame| (frame, reader)))
        });
        let start = (!start.is_empty()).then(|| Ok(Frame::data(start)));
        Body::new(StreamBody::new(stream::iter(start).chain(rest)))
    }

    /// Whether a coded body has given all of its text. It waits for nothing.
    fn has_ended(&mut self) -> bool {
        if !self.decoder.as_ref().is_some_and(Decoder::is_spent) {
            return false;
        }
        let Some(Ok(next)) = self.next_coded().now_or_never() else { return false };
        self.feed(next.as_deref().unwrap_or_default());
        next.is_none() && self.trailers.is_none()
    }

    fn feed(&mut self, coded: &[u8]) {
        self.decoder.as_mut().expect("only a coded body is fed").feed(coded);
        self.is_fed = true;
    }

    async fn next_coded(&mut self) -> io::Result<Option<Bytes>> {
        if self.kept.as_ref().is_some_and(|kept| kept.len() > KEPT_BYTES) {
            return Err(io::Error::other("the compressed data holds no text"));
        }
        match self.body.frame().await.transpose().map(|frame| frame.map(Frame::into_data)) {
            Ok(Some(Ok(piece))) => {
                if let Some(kept) = &mut self.kept {
                    kept.extend_from_slice(&piece);
                }
                return Ok(Some(piece));
            }
            Ok(Some(Err(frame))) => self.trailers = frame.into_trailers().ok(),
            Ok(None) => {}
            Err(error) => {
                // Whoever reads on meets the same failure, once what came before it has been written.
                self.body = Body::from_stream(stream::once(async {
                    yield_now().await;
                    Err::<Bytes, _>(error)
                }));
                return Err(io::Error::other("the body broke off"));
            }
        }
        self.body = Body::empty();
        Ok(None)
    }
}
