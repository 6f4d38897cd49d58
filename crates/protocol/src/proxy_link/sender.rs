//! The proxy's end of a link. It keeps each frame until it is acknowledged, and says how much each stream may send.

use std::collections::{BTreeMap, VecDeque};

use super::{Ack, Ending, Frame, MAX_DATA_BYTES, STREAM_WINDOW, StreamId};

/// What keeping a frame costs beyond its bytes. Without it, tiny events would take many times their window.
const FRAME_OVERHEAD: usize = 64;

/// Frames are joined into writes of about this size.
const WRITE_BYTES: usize = 32 << 10;

#[derive(Debug, Default)]
pub struct Sender {
    streams: BTreeMap<StreamId, Stream>,
    unacknowledged: VecDeque<Kept>,
    /// How many frames came before the first of `unacknowledged`.
    acknowledged: u64,
    /// How many of `unacknowledged` the present connection has been given.
    written: usize,
    buffered: usize,
    is_heartbeat_due: bool,
    has_asked_for_room: bool,
}

#[derive(Debug)]
struct Stream {
    sent: u64,
    allowed: u64,
    buffered: usize,
}

#[derive(Debug)]
struct Kept {
    stream: StreamId,
    bytes: Vec<u8>,
}

/// The gateway names a frame that was never sent, or wants one again that it has acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnknownPosition;

impl Kept {
    fn cost(&self) -> usize {
        self.bytes.len() + FRAME_OVERHEAD
    }
}

impl Sender {
    /// The memory that unacknowledged frames take.
    pub fn buffered(&self) -> usize {
        self.buffered
    }

    pub fn open(&mut self, id: StreamId) {
        self.streams.insert(id, Stream { sent: 0, allowed: STREAM_WINDOW, buffered: 0 });
    }

    /// Forgets a stream without a word to the gateway, which has had its answer another way.
    pub fn forget(&mut self, id: StreamId) {
        self.streams.remove(&id);
    }

    /// Takes as much of `data` as there is room for, and says how much that was. `window` bounds [`Self::buffered`].
    ///
    /// Half of the window goes to whichever streams come first. The other half is divided equally, so that fast
    /// streams cannot hold up a quiet one.
    pub fn send(&mut self, id: StreamId, data: &[u8], window: usize) -> usize {
        let share = (window / 2).div_ceil(self.streams.len().max(1));
        let mut taken = 0;
        while let Some(stream) = self.streams.get_mut(&id) {
            let wanted = (data.len() - taken).min((stream.allowed - stream.sent).min(MAX_DATA_BYTES as u64) as usize);
            if wanted == 0 {
                break;
            }
            let common_room = (window / 2).saturating_sub(self.buffered);
            let own_room = share.saturating_sub(stream.buffered).min(window.saturating_sub(self.buffered));
            let length = wanted.min(common_room.max(own_room));
            if length == 0 {
                self.is_heartbeat_due |= !self.has_asked_for_room;
                self.has_asked_for_room = true;
                break;
            }
            stream.sent += length as u64;
            self.keep(id, Frame::Data(id, &data[taken..taken + length]));
            taken += length;
        }
        taken
    }

    /// Tells the gateway that a pending answer can be collected.
    pub fn ready(&mut self, id: StreamId) {
        if self.streams.contains_key(&id) {
            self.keep(id, Frame::Ready(id));
        }
    }

    pub fn end(&mut self, id: StreamId, ending: Ending) {
        if self.streams.remove(&id).is_some() {
            self.keep(id, Frame::End(id, ending));
        }
    }

    pub fn heartbeat(&mut self) {
        self.is_heartbeat_due = true;
    }

    /// Applies an acknowledgement, and returns the streams that it closes.
    pub fn acknowledge(&mut self, ack: &Ack) -> Result<Vec<StreamId>, UnknownPosition> {
        self.release(ack.received)?;
        let allowed: BTreeMap<StreamId, u64> = ack.streams.iter().copied().collect();
        let mut closed = Vec::new();
        self.streams.retain(|id, stream| {
            match allowed.get(id) {
                Some(&allowed) => stream.allowed = stream.allowed.max(allowed),
                None if *id <= ack.last_stream => closed.push(*id),
                None => {}
            }
            closed.last() != Some(id)
        });
        Ok(closed)
    }

    /// Starts a new connection, for a gateway that has `received` frames. It begins with a heartbeat.
    pub fn connect(&mut self, received: u64) -> Result<(), UnknownPosition> {
        if received < self.acknowledged {
            return Err(UnknownPosition);
        }
        self.release(received)?;
        self.written = 0;
        self.is_heartbeat_due = true;
        Ok(())
    }

    /// The next bytes to write to the connection.
    pub fn transmit(&mut self) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        while let Some(frame) = self.unacknowledged.get(self.written).filter(|_| bytes.len() < WRITE_BYTES) {
            bytes.extend_from_slice(&frame.bytes);
            self.written += 1;
        }
        if std::mem::take(&mut self.is_heartbeat_due) {
            bytes.extend(Frame::Heartbeat.encode());
        }
        Some(bytes).filter(|bytes| !bytes.is_empty())
    }

    fn keep(&mut self, id: StreamId, frame: Frame<'_>) {
        let kept = Kept { stream: id, bytes: frame.encode() };
        self.buffered += kept.cost();
        if let Some(stream) = self.streams.get_mut(&id) {
            stream.buffered += kept.cost();
        }
        self.unacknowledged.push_back(kept);
    }

    fn release(&mut self, received: u64) -> Result<(), UnknownPosition> {
        let count = usize::try_from(received.saturating_sub(self.acknowledged)).ok();
        let count = count.filter(|&count| count <= self.unacknowledged.len()).ok_or(UnknownPosition)?;
        for kept in self.unacknowledged.drain(..count) {
            self.buffered -= kept.cost();
            if let Some(stream) = self.streams.get_mut(&kept.stream) {
                stream.buffered = stream.buffered.saturating_sub(kept.cost());
            }
        }
        if self.unacknowledged.is_empty() {
            self.unacknowledged.shrink_to_fit();
        }
        self.acknowledged += count as u64;
        self.written = self.written.saturating_sub(count);
        self.has_asked_for_room = false;
        Ok(())
    }
}
