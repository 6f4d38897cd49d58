//! A frame is its kind in one byte, a stream number in four and a length in two, big-endian, and then that many bytes.

use super::StreamId;

pub const MAX_DATA_BYTES: usize = 16 << 10;

const HEAD_BYTES: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    /// Asks for an acknowledgement. It is the one frame that is neither counted nor sent again.
    Heartbeat,
    Data(StreamId, &'a [u8]),
    End(StreamId, Ending),
    /// The app has answered a request that was pending.
    Ready(StreamId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The body is whole.
    Complete,
    /// The body broke off.
    Broken,
}

/// The bytes are not a link's, or break its rules. Nothing after them can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MalformedFrame;

impl Frame<'_> {
    pub fn encode(self) -> Vec<u8> {
        let (kind, stream, data): (u8, StreamId, &[u8]) = match self {
            Self::Heartbeat => (b'h', 0, &[]),
            Self::Data(stream, data) => (b'd', stream, data),
            Self::End(stream, Ending::Complete) => (b'c', stream, &[]),
            Self::End(stream, Ending::Broken) => (b'b', stream, &[]),
            Self::Ready(stream) => (b'r', stream, &[]),
        };
        assert!(data.len() <= MAX_DATA_BYTES, "the sender splits data into frames");
        [&[kind][..], &stream.to_be_bytes(), &(data.len() as u16).to_be_bytes(), data].concat()
    }
}

/// Finds the frames of one connection, however its bytes are split.
#[derive(Debug, Default)]
pub struct Decoder {
    buffer: Vec<u8>,
    start: usize,
}

impl Decoder {
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.drain(..self.start);
        self.start = 0;
        self.buffer.extend_from_slice(bytes);
    }

    /// The next whole frame, if there is one.
    pub fn next_frame(&mut self) -> Result<Option<Frame<'_>>, MalformedFrame> {
        let Some((head, rest)) = self.buffer[self.start..].split_first_chunk::<HEAD_BYTES>() else { return Ok(None) };
        let stream = StreamId::from_be_bytes([head[1], head[2], head[3], head[4]]);
        let length = usize::from(u16::from_be_bytes([head[5], head[6]]));
        let frame = match (head[0], stream, length) {
            (b'h', 0, 0) => Frame::Heartbeat,
            (b'd', 1.., 1..=MAX_DATA_BYTES) if rest.len() < length => return Ok(None),
            (b'd', 1.., 1..=MAX_DATA_BYTES) => Frame::Data(stream, &rest[..length]),
            (b'c', 1.., 0) => Frame::End(stream, Ending::Complete),
            (b'b', 1.., 0) => Frame::End(stream, Ending::Broken),
            (b'r', 1.., 0) => Frame::Ready(stream),
            _ => return Err(MalformedFrame),
        };
        self.start += HEAD_BYTES + length;
        Ok(Some(frame))
    }
}
