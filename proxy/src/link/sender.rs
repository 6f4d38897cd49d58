//! Keeps each frame of a link until it is acknowledged, and says how much each stream may send. It has no IO and no
//! clock.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Instant,
};

use super::{
    frame::{HEAD_BYTES, Kind, StreamId},
    window::{Sample, Window},
};

/// What a stream may send before its page has read anything. `www/src/proxy/protocol.js` has the same number.
const FIRST_CREDIT: u64 = 256 << 10;

const DATA_BYTES: usize = 16 << 10;

/// A stream with less than this unacknowledged is quiet, and does not wait for the fast ones.
const QUIET_BYTES: usize = 2 << 10;

/// What keeping a frame costs beyond its bytes. Without it, tiny events would take many times their window.
const FRAME_OVERHEAD: usize = 64;

/// Frames are joined into writes of about this size.
const WRITE_BYTES: usize = 32 << 10;

#[derive(Debug, Default)]
pub struct Sender {
    streams: BTreeMap<StreamId, Stream>,
    /// The streams that are not quiet. They divide the window equally.
    fast: BTreeSet<StreamId>,
    window: Window,
    unacknowledged: VecDeque<Kept>,
    /// How many frames came before the first of `unacknowledged`.
    acknowledged: u64,
    /// How many of `unacknowledged` the present connection has been given.
    written: usize,
    buffered: usize,
    bytes_since_ask: usize,
    /// A [`Kind::Full`] is on its way.
    is_full: bool,
    is_ping_due: bool,
    is_draining: bool,
}

#[derive(Debug, Default)]
struct Stream {
    sent: u64,
    allowed: u64,
    buffered: usize,
    /// How many frames it has had on this link.
    frames: u64,
}

#[derive(Debug)]
struct Kept {
    kind: Kind,
    stream: StreamId,
    /// How many of its stream's frames came before it.
    index: u64,
    bytes: Vec<u8>,
    kept_at: Instant,
    in_flight: usize,
}

/// What a stream takes along to another link: the frames that its page lacks, and its credit unless it has ended.
pub struct Remainder {
    frames: Vec<Kept>,
    stream: Option<Stream>,
}

/// The browser names a frame that was never sent, or wants one again that it has acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnknownPosition;

impl Sender {
    /// The memory that unacknowledged frames take.
    pub fn buffered(&self) -> usize {
        self.buffered
    }

    pub fn open(&mut self, id: StreamId) {
        self.streams.insert(id, Stream { sent: 0, allowed: FIRST_CREDIT, buffered: 0, frames: 0 });
    }

    /// Lets a stream send up to `total` bytes in all.
    pub fn allow(&mut self, id: StreamId, total: u64) {
        if let Some(stream) = self.streams.get_mut(&id) {
            stream.allowed = stream.allowed.max(total);
        }
    }

    /// Forgets a stream that the browser has closed.
    pub fn close(&mut self, id: StreamId) {
        self.streams.remove(&id);
        self.fast.remove(&id);
    }

    /// Sends a stream's head if there is any room, and says whether there was. `ceiling` bounds [`Self::buffered`].
    pub fn send_head(&mut self, id: StreamId, head: &[u8], ceiling: usize, now: Instant) -> bool {
        if self.make_room(id, ceiling, now) == 0 {
            return false;
        }
        self.keep(Kind::Head, id, head, now);
        // The first sample is taken before there can be a queue.
        if self.acknowledged == 0 {
            self.keep(Kind::Ask, 0, &[], now);
        }
        true
    }

    /// Takes as much of `data` as there is room for, and says how much that was.
    pub fn send_data(&mut self, id: StreamId, data: &[u8], ceiling: usize, now: Instant) -> usize {
        let mut rest = data;
        while let Some(stream) = self.streams.get(&id) {
            let credit = if self.is_draining { u64::MAX } else { stream.allowed - stream.sent };
            let wanted = rest.len().min(credit.min(DATA_BYTES as u64) as usize);
            let length = if wanted == 0 { 0 } else { wanted.min(self.make_room(id, ceiling, now)) };
            if length == 0 {
                break;
            }
            self.streams.entry(id).and_modify(|stream| stream.sent += length as u64);
            self.keep(Kind::Data, id, &rest[..length], now);
            rest = &rest[length..];
            if self.bytes_since_ask >= self.window(ceiling) / 4 {
                self.keep(Kind::Ask, 0, &[], now);
            }
        }
        data.len() - rest.len()
    }

    /// Sends a stream's last frame, which never waits for room.
    pub fn end(&mut self, id: StreamId, kind: Kind, now: Instant) {
        self.keep(kind, id, &[], now);
        self.close(id);
    }

    /// Removes a stream whose page has `received` of its frames. Gives nothing if the next one is no longer kept.
    /// The link's frames can no longer be counted, so it must get no further connection or acknowledgement.
    pub fn take_out(&mut self, id: StreamId, received: u64) -> Option<Remainder> {
        let (own, others): (VecDeque<_>, _) = self.unacknowledged.drain(..).partition(|kept| kept.stream == id);
        self.unacknowledged = others;
        self.written = 0;
        self.buffered -= own.iter().map(|kept| kept.bytes.len() + FRAME_OVERHEAD).sum::<usize>();
        self.fast.remove(&id);
        let stream = self.streams.remove(&id);
        let oldest = own.front().map(|kept| kept.index).or(stream.as_ref().map(|stream| stream.frames))?;
        let frames: Vec<_> = own.into_iter().filter(|kept| kept.index >= received).collect();
        (oldest <= received && (stream.is_some() || !frames.is_empty())).then_some(Remainder { frames, stream })
    }

    /// Goes on with a stream of another link, as stream `id` of this one.
    pub fn put_in(&mut self, id: StreamId, remainder: Remainder, now: Instant) {
        let stream = Stream { buffered: 0, frames: 0, ..remainder.stream.unwrap_or_default() };
        self.streams.insert(id, stream);
        for kept in remainder.frames {
            match kept.kind {
                Kind::Head | Kind::Data => self.keep(kept.kind, id, &kept.bytes[HEAD_BYTES..], now),
                last => self.end(id, last, now),
            }
        }
    }

    pub fn ping(&mut self) {
        self.is_ping_due = true;
    }

    /// From now on only the connection holds a stream back, since acknowledgements may go to the node's successor.
    pub fn drain(&mut self) {
        self.is_draining = true;
    }

    pub fn acknowledge(&mut self, received: u64, now: Instant) -> Result<(), UnknownPosition> {
        let count = self.count_before(received)?;
        if let Some(newest) = self.unacknowledged.range(..count).next_back() {
            let is_queued = self.unacknowledged.range(count..).any(|kept| kept.kind == Kind::Data);
            self.window.observe(Sample { in_flight: newest.in_flight, delay: now - newest.kept_at, is_queued });
        }
        self.release(count);
        Ok(())
    }

    /// Starts a new connection, for a browser that has `received` frames. It begins with a ping.
    pub fn connect(&mut self, received: u64) -> Result<(), UnknownPosition> {
        if received < self.acknowledged {
            return Err(UnknownPosition);
        }
        let count = self.count_before(received)?;
        self.window.reconnect(self.unacknowledged.range(..count).any(|kept| kept.kind == Kind::Full));
        self.release(count);
        self.written = 0;
        self.is_ping_due = true;
        Ok(())
    }

    /// The next bytes to write to the connection.
    pub fn transmit(&mut self) -> Option<Vec<u8>> {
        let mut bytes = if std::mem::take(&mut self.is_ping_due) { Kind::Ping.encode(0, &[]) } else { Vec::new() };
        while let Some(frame) = self.unacknowledged.get(self.written).filter(|_| bytes.len() < WRITE_BYTES) {
            bytes.extend_from_slice(&frame.bytes);
            self.written += 1;
        }
        Some(bytes).filter(|bytes| !bytes.is_empty())
    }

    /// Whether some of an app's answer has been given to no connection yet.
    pub fn has_unwritten_answer(&self) -> bool {
        self.unacknowledged.range(self.written..).any(|kept| matches!(kept.kind, Kind::Data | Kind::Complete))
    }

    fn window(&self, ceiling: usize) -> usize {
        self.window.bytes().min(ceiling / 2)
    }

    /// How much a stream may add. With none to give, it asks for the acknowledgement that would make some.
    fn make_room(&mut self, id: StreamId, ceiling: usize, now: Instant) -> usize {
        if self.is_draining && self.room(id, ceiling) == 0 {
            self.release(self.written);
        }
        let room = self.room(id, ceiling);
        if room == 0 && !self.is_full {
            self.is_full = true;
            self.keep(Kind::Full, 0, &[], now);
        }
        room
    }

    /// The fast streams divide one window, and the quiet ones have a second.
    fn room(&self, id: StreamId, ceiling: usize) -> usize {
        let window = self.window(ceiling);
        let own = self.streams.get(&id).map_or(0, |stream| stream.buffered);
        let (share, common) = match self.fast.contains(&id) {
            true => ((window / self.fast.len()).max(QUIET_BYTES), window + window / 2),
            false => (QUIET_BYTES, 2 * window),
        };
        share.saturating_sub(own).min(common.saturating_sub(self.buffered))
    }

    fn keep(&mut self, kind: Kind, id: StreamId, payload: &[u8], now: Instant) {
        let bytes = kind.encode(id, payload);
        let cost = bytes.len() + FRAME_OVERHEAD;
        self.buffered += cost;
        self.bytes_since_ask = if id == 0 { 0 } else { self.bytes_since_ask + cost };
        let mut index = 0;
        if let Some(stream) = self.streams.get_mut(&id) {
            index = stream.frames;
            stream.frames += 1;
            stream.buffered += cost;
            if stream.buffered >= QUIET_BYTES {
                self.fast.insert(id);
            }
        }
        self.unacknowledged.push_back(Kept { kind, stream: id, index, bytes, kept_at: now, in_flight: self.buffered });
    }

    /// How many of the kept frames a browser has, if it has `received` in all.
    fn count_before(&self, received: u64) -> Result<usize, UnknownPosition> {
        let count = usize::try_from(received.saturating_sub(self.acknowledged)).ok();
        count.filter(|&count| count <= self.unacknowledged.len()).ok_or(UnknownPosition)
    }

    fn release(&mut self, count: usize) {
        for kept in self.unacknowledged.drain(..count) {
            let cost = kept.bytes.len() + FRAME_OVERHEAD;
            self.buffered -= cost;
            self.is_full &= kept.kind != Kind::Full;
            let Some(stream) = self.streams.get_mut(&kept.stream) else { continue };
            stream.buffered -= cost;
            if stream.buffered < QUIET_BYTES {
                self.fast.remove(&kept.stream);
            }
        }
        if self.unacknowledged.is_empty() {
            self.unacknowledged.shrink_to_fit();
        }
        self.acknowledged += count as u64;
        self.written = self.written.saturating_sub(count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CEILING: usize = 8 << 20;
    static FLOOD: [u8; 1 << 20] = [0; 1 << 20];

    fn with_streams(count: StreamId) -> Sender {
        let mut sender = Sender::default();
        (1..=count).for_each(|id| sender.open(id));
        sender
    }

    fn acknowledge_all(sender: &mut Sender) {
        let received = sender.acknowledged + sender.unacknowledged.len() as u64;
        sender.acknowledge(received, Instant::now()).unwrap();
    }

    #[test]
    fn a_quiet_stream_does_not_wait_for_fast_ones() {
        let mut sender = with_streams(4);
        for id in [1, 2, 3, 1, 2, 3] {
            sender.send_data(id, &FLOOD, CEILING, Instant::now());
        }
        assert_eq!(sender.send_data(1, &FLOOD, CEILING, Instant::now()), 0);
        assert_eq!(sender.send_data(4, b"event", CEILING, Instant::now()), 5);
    }

    #[test]
    fn a_stream_sends_no_more_than_its_page_allows() {
        let mut sender = with_streams(1);
        let flood = |sender: &mut Sender| {
            let round = |_| {
                acknowledge_all(sender);
                sender.send_data(1, &FLOOD, CEILING, Instant::now()) as u64
            };
            (0..20).map(round).sum::<u64>()
        };
        assert_eq!(flood(&mut sender), FIRST_CREDIT);
        sender.allow(1, FIRST_CREDIT + 10);
        assert_eq!(flood(&mut sender), 10);
    }

    #[test]
    fn a_drain_waits_for_the_connection_and_not_for_acknowledgements() {
        let mut sender = with_streams(1);
        sender.drain();
        let mut sent = sender.send_data(1, &FLOOD, CEILING, Instant::now());
        assert_eq!(sender.send_data(1, &FLOOD[sent..], CEILING, Instant::now()), 0);
        while sender.transmit().is_some() {
            sent += sender.send_data(1, &FLOOD[sent..], CEILING, Instant::now());
        }
        assert_eq!(sent, FLOOD.len());
    }

    #[test]
    fn a_stream_moves_with_the_frames_that_its_page_lacks_or_not_at_all() {
        let moved = |received: u64| {
            let mut former = with_streams(2);
            for (id, word) in [(1, b"one"), (2, b"not"), (1, b"two"), (1, b"six")] {
                former.send_data(id, word, CEILING, Instant::now());
            }
            former.end(1, Kind::Complete, Instant::now());
            former.acknowledge(1, Instant::now()).unwrap();
            let mut sender = Sender::default();
            sender.put_in(7, former.take_out(1, received)?, Instant::now());
            sender.transmit()
        };
        assert_eq!(moved(0), None);
        assert_eq!(moved(2), Some([Kind::Data.encode(7, b"six"), Kind::Complete.encode(7, &[])].concat()));
    }

    #[test]
    fn a_connection_goes_on_only_from_a_frame_that_is_still_kept() {
        let mut sender = with_streams(1);
        for word in [b"one", b"two"] {
            sender.send_data(1, word, CEILING, Instant::now());
        }
        sender.acknowledge(1, Instant::now()).unwrap();
        assert_eq!([sender.connect(0), sender.connect(3)], [Err(UnknownPosition); 2]);
        sender.connect(1).unwrap();
        assert_eq!(sender.transmit(), Some([Kind::Ping.encode(0, &[]), Kind::Data.encode(1, b"two")].concat()));
    }
}
