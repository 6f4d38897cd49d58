//! Messages that are encoded once, however many connections they go to, live or in a replay.

use std::{
    cell::OnceCell,
    ops::Deref,
    sync::{Arc, OnceLock},
};

use super::{Format, memory::Charge};
use crate::model::Message;

/// About what the allocator and the pointers add to each value.
const OVERHEAD: usize = 64;

/// Bytes that many queues share. It is one word, not the four of `Bytes`, so a burst's queues stay in the CPU's cache.
#[derive(Clone)]
pub struct Part(Arc<(Vec<u8>, Charge)>);

impl<T: Into<Vec<u8>>> From<T> for Part {
    fn from(bytes: T) -> Self {
        let bytes = bytes.into();
        let charge = Charge::new(bytes.capacity() + OVERHEAD);
        Self(Arc::new((bytes, charge)))
    }
}

impl Deref for Part {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0.0
    }
}

/// A message, with its encoding in each format that has been asked for.
pub struct Packet {
    pub message: Message,
    parts: [OnceLock<Part>; Format::COUNT],
    /// The same event without an id, for the streams that need another id or none.
    without_id: OnceLock<Arc<Packet>>,
    _charge: Charge,
}

impl Packet {
    pub fn new(message: Message) -> Arc<Self> {
        let charge = Charge::new(size_of::<Self>() + message.size() + OVERHEAD);
        Arc::new(Self { message, parts: Default::default(), without_id: OnceLock::new(), _charge: charge })
    }

    /// Empty if the message means nothing in this format.
    pub fn encoded(&self, format: Format) -> &Part {
        self.parts[format as usize].get_or_init(|| format.encode(&self.message).into())
    }

    pub fn without_id(self: &Arc<Self>) -> &Arc<Self> {
        let Message::Event { event, id: Some(_) } = &self.message else { return self };
        self.without_id.get_or_init(|| Self::new(Message::Event { event: event.clone(), id: None }))
    }
}

/// Packets for the same streams. They can be queued as one part, so a burst costs a subscriber no more than an event.
pub struct Batch {
    packets: Vec<Arc<Packet>>,
    joined: [OnceCell<Part>; Format::COUNT],
}

impl Batch {
    pub fn new(packets: Vec<Arc<Packet>>) -> Self {
        Self { packets, joined: Default::default() }
    }

    pub fn packets(&self) -> &[Arc<Packet>] {
        &self.packets
    }

    pub fn encoded(&self, format: Format) -> &Part {
        if let [only] = &self.packets[..] {
            return only.encoded(format);
        }
        self.joined[format as usize].get_or_init(|| {
            let parts: Vec<&[u8]> = self.packets.iter().map(|packet| &**packet.encoded(format)).collect();
            parts.concat().into()
        })
    }
}
