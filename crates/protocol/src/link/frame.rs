//! What the bridge sends down a link: blocks that end in a blank line, each named by its first line.

use super::Streams;

/// Far above the largest frame that a bridge sends, which is one event or one roster.
pub const MAX_FRAME_BYTES: usize = 16 << 20;

#[derive(Clone, PartialEq, Eq)]
pub enum Frame {
    /// The first frame. Every POST to the link must carry the secret.
    Hello {
        version: u32,
        secret: String,
    },
    /// One SSE block, with its blank line, for these streams to read unchanged.
    To {
        streams: Streams,
        block: Vec<u8>,
    },
    /// These streams end, as a direct response would.
    End(Streams),
    Heartbeat,
}

impl Frame {
    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Hello { version, secret } => format!("link: {version} {secret}\n\n").into_bytes(),
            Self::To { streams, block } => [Self::address(streams).as_bytes(), block].concat(),
            Self::End(streams) => format!("end: {streams}\n\n").into_bytes(),
            Self::Heartbeat => b":\n\n".to_vec(),
        }
    }

    /// The line that makes a [`Frame::To`] of the block after it, for a sender that shares the block's bytes.
    pub fn address(streams: &Streams) -> String {
        format!("to: {streams}\n")
    }

    fn parse(frame: &[u8]) -> Option<Self> {
        let (line, rest) = frame.split_at(frame.iter().position(|byte| *byte == b'\n')?);
        Some(match std::str::from_utf8(line).ok()?.split_once(':')? {
            ("", _) => Self::Heartbeat,
            ("link", hello) => {
                let (version, secret) = hello.strip_prefix(' ')?.split_once(' ')?;
                Self::Hello { version: version.parse().ok()?, secret: secret.into() }
            }
            ("to", streams) => {
                Self::To { streams: Streams::parse(streams.strip_prefix(' ')?)?, block: rest[1..].into() }
            }
            ("end", streams) => Self::End(Streams::parse(streams.strip_prefix(' ')?)?),
            _ => return None,
        })
    }
}

impl std::fmt::Debug for Frame {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Hello { version, .. } => write!(f, "link: {version}"),
            other => String::from_utf8_lossy(&other.encode()).fmt(f),
        }
    }
}

/// The bytes are not a link of this version, or a frame is above [`MAX_FRAME_BYTES`]. The link is useless after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MalformedFrame;

/// Splits a link's bytes into frames, however the network chunked them.
#[derive(Default)]
pub struct Decoder {
    partial: Vec<u8>,
}

impl Decoder {
    /// Returns the frames that this chunk completes.
    pub fn push(&mut self, chunk: &[u8]) -> Result<Vec<Frame>, MalformedFrame> {
        let mut frames = Vec::new();
        for line in chunk.split_inclusive(|byte| *byte == b'\n') {
            self.partial.extend_from_slice(line);
            if self.partial.len() > MAX_FRAME_BYTES {
                return Err(MalformedFrame);
            }
            if self.partial.ends_with(b"\n\n") {
                frames.push(Frame::parse(&self.partial).ok_or(MalformedFrame)?);
                self.partial.clear();
            }
        }
        Ok(frames)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::sse::encoder::Event;

    fn frames() -> impl Strategy<Value = Frame> {
        let streams = || vec(0..40u32, 1..20).prop_map(Streams::from_iter);
        let block = "[a-z:é \r\n]{0,30}".prop_map(|data| Event { data: &data, ..Event::default() }.encode().into());
        prop_oneof![
            "[0-9a-f]{40}".prop_map(|secret| Frame::Hello { version: 1, secret }),
            (streams(), block).prop_map(|(streams, block)| Frame::To { streams, block }),
            streams().prop_map(Frame::End),
            Just(Frame::Heartbeat),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn frames_survive_any_chunking(sent in vec(frames(), 0..10), size in 1..64usize) {
            let bytes: Vec<u8> = sent.iter().flat_map(Frame::encode).collect();
            let mut decoder = Decoder::default();
            let read: Vec<Frame> = bytes.chunks(size).flat_map(|chunk| decoder.push(chunk).unwrap()).collect();
            prop_assert_eq!(read, sent);
        }
    }

    #[test]
    fn an_ordinary_event_stream_is_not_a_link() {
        assert_eq!(Decoder::default().push(b"data: x\n\n"), Err(MalformedFrame));
    }

    #[test]
    fn an_endless_frame_is_refused() {
        assert_eq!(Decoder::default().push(&vec![b'x'; MAX_FRAME_BYTES + 1]), Err(MalformedFrame));
    }
}
