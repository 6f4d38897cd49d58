//! The gateway's end of a link. It holds each stream's bytes until the page reads them, and says when to acknowledge.

use super::{Ack, Decoder, Ending, Frame, MalformedFrame, STREAM_WINDOW, StreamId};

/// Acknowledging well before a window is full keeps a fast stream from ever waiting.
const ACK_BYTES: u64 = STREAM_WINDOW / 4;

#[derive(Debug, Default)]
pub struct Receiver {
    decoder: Decoder,
    /// In the order of their numbers.
    streams: Vec<Stream>,
    last_stream: StreamId,
    received: u64,
    arrived_since_ack: u64,
    read_since_ack: u64,
    is_ack_due: bool,
}

#[derive(Debug, Default)]
struct Stream {
    id: StreamId,
    unread: Vec<u8>,
    read: u64,
    is_ready: bool,
    ending: Option<Ending>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Read {
    Data(Vec<u8>),
    Nothing,
    End(Ending),
}

impl Receiver {
    /// How many streams are open.
    pub fn streams(&self) -> usize {
        self.streams.len()
    }

    /// Numbers a new stream. Its frames may arrive before the answer to its request does.
    pub fn open(&mut self) -> StreamId {
        self.last_stream += 1;
        self.streams.push(Stream { id: self.last_stream, ..Stream::default() });
        self.last_stream
    }

    /// Drops a stream. If the proxy may still have it, the next acknowledgement closes it there.
    pub fn close(&mut self, id: StreamId) {
        self.is_ack_due |= self.stream(id).is_some_and(|stream| stream.ending.is_none());
        self.forget(id);
    }

    /// Drops a stream that the proxy does not have.
    pub fn forget(&mut self, id: StreamId) {
        self.streams.retain(|stream| stream.id != id);
    }

    /// Starts a new connection, and returns the count of frames that it is to follow.
    pub fn connect(&mut self) -> u64 {
        self.decoder = Decoder::default();
        self.received
    }

    /// Takes bytes from the connection.
    pub fn receive(&mut self, bytes: &[u8]) -> Result<(), MalformedFrame> {
        self.decoder.push(bytes);
        self.arrived_since_ack += bytes.len() as u64;
        while let Some(frame) = self.decoder.next_frame()? {
            let (Frame::Data(id, _) | Frame::End(id, _) | Frame::Ready(id)) = frame else {
                self.is_ack_due = true;
                continue;
            };
            self.received += 1;
            let Some(index) = position(&self.streams, id) else { continue };
            let stream = &mut self.streams[index];
            match frame {
                Frame::Data(_, data) if (stream.unread.len() + data.len()) as u64 > STREAM_WINDOW => {
                    return Err(MalformedFrame);
                }
                Frame::Data(_, data) => stream.unread.extend_from_slice(data),
                Frame::End(_, ending) => stream.ending = Some(ending),
                _ => stream.is_ready = true,
            }
        }
        Ok(())
    }

    /// The link is lost. Each stream breaks once the page has read what did arrive.
    pub fn break_all(&mut self) {
        for stream in &mut self.streams {
            stream.ending.get_or_insert(Ending::Broken);
        }
    }

    pub fn is_open(&self, id: StreamId) -> bool {
        self.stream(id).is_some()
    }

    /// Whether a pending stream need wait no longer: it has an answer to collect, or has ended.
    pub fn is_answered(&self, id: StreamId) -> bool {
        self.stream(id).is_none_or(|stream| stream.is_ready || stream.ending.is_some())
    }

    /// Whether [`Self::read`] would give something.
    pub fn is_readable(&self, id: StreamId) -> bool {
        self.stream(id).is_none_or(|stream| !stream.unread.is_empty() || stream.ending.is_some())
    }

    /// Takes what has arrived on a stream, which makes room for more.
    pub fn read(&mut self, id: StreamId) -> Read {
        let Some(index) = position(&self.streams, id) else { return Read::End(Ending::Broken) };
        let stream = &mut self.streams[index];
        if stream.unread.is_empty() {
            return stream.ending.map_or(Read::Nothing, Read::End);
        }
        stream.read += stream.unread.len() as u64;
        self.read_since_ack += stream.unread.len() as u64;
        Read::Data(std::mem::take(&mut stream.unread))
    }

    /// The acknowledgement to send now, if one is due.
    pub fn take_ack(&mut self) -> Option<Ack> {
        if !self.is_ack_due && self.arrived_since_ack.max(self.read_since_ack) < ACK_BYTES {
            return None;
        }
        self.is_ack_due = false;
        self.arrived_since_ack = 0;
        self.read_since_ack = 0;
        let streams = self.streams.iter().map(|stream| (stream.id, stream.read + STREAM_WINDOW)).collect();
        Some(Ack { received: self.received, last_stream: self.last_stream, streams })
    }

    /// The last acknowledgement may not have arrived.
    pub fn ack_failed(&mut self) {
        self.is_ack_due = true;
    }

    fn stream(&self, id: StreamId) -> Option<&Stream> {
        Some(&self.streams[position(&self.streams, id)?])
    }
}

fn position(streams: &[Stream], id: StreamId) -> Option<usize> {
    streams.binary_search_by_key(&id, |stream| stream.id).ok()
}
