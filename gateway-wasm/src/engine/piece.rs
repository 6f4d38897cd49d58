//! Cuts a response into pieces as it arrives, holding nothing back.

use std::hash::{DefaultHasher, Hash, Hasher};

use tabwire_protocol::sse::decoder::{BOM, Decoder};

use crate::request::Cursor;

/// Events are told apart by this much of their data. The rest passes through without being kept.
const DIGESTED_BYTES: usize = 1 << 20;

/// A hash of an event's own id, its type and its data.
pub type Digest = u64;

/// A run of bytes that goes no further than the end of one block.
pub struct Piece {
    pub bytes: Vec<u8>,
    /// Part of a leading byte order mark, which would corrupt a stream that has already begun.
    pub is_bom: bool,
    pub ends_between_events: bool,
    /// The id that the block set, if this piece completes one.
    pub id: Option<Cursor>,
    pub retry: Option<u32>,
    pub event: Option<Digest>,
    /// The type of that event, unless it is `message`.
    pub name: Option<String>,
}

pub struct Cutter {
    decoder: Decoder,
    unseen_bom: &'static [u8],
}

impl Default for Cutter {
    fn default() -> Self {
        Self { decoder: Decoder::with_limit(DIGESTED_BYTES), unseen_bom: BOM }
    }
}

impl Cutter {
    /// Takes the next piece off `chunk`. Gives it, and the data of the event that it completes.
    pub fn cut(&mut self, chunk: &mut &[u8]) -> Option<(Piece, String)> {
        if chunk.is_empty() {
            return None;
        }
        let bom = chunk.iter().zip(self.unseen_bom).take_while(|(byte, expected)| byte == expected).count();
        self.unseen_bom = if bom > 0 { &self.unseen_bom[bom..] } else { &[] };
        let retry = self.decoder.retry();
        let (read, block) = self.decoder.step(if bom > 0 { &chunk[..bom] } else { chunk });
        let block = block.unwrap_or_default();
        // The block's own id counts, not the inherited one, which depends on when the connection began.
        let digest = block.event.as_ref().map(|event| hash((&block.id, &event.name, &event.data)));
        let event = block.event.unwrap_or_default();
        let piece = Piece {
            bytes: chunk[..read].into(),
            is_bom: bom > 0,
            ends_between_events: bom > 0 || self.decoder.is_between_events(),
            id: block.id.map(String::into_bytes),
            retry: self.decoder.retry().filter(|now| Some(*now) != retry),
            event: digest,
            name: Some(event.name).filter(|name| !name.is_empty() && name != "message"),
        };
        *chunk = &chunk[read..];
        Some((piece, event.data))
    }

    pub fn retry(&self) -> Option<u32> {
        self.decoder.retry()
    }
}

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
