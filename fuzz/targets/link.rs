//! The link's decoder reads the same frames however they are chunked, and no event's text can forge a frame.
#![no_main]

use libfuzzer_sys::fuzz_target;
use tabwire_fuzz::chunks;
use tabwire_protocol::link::{Decoder, Frame, MalformedFrame, StreamId, Streams};
use tabwire_protocol::sse::encoder::Event;

fuzz_target!(|input: ([StreamId; 6], [u8; 4], &[u8])| {
    let ([probe, ids @ ..], sizes, bytes) = input;

    let whole = decode([bytes]);
    assert_eq!(decode(chunks(bytes, sizes)), whole);
    assert_eq!(decode(bytes.chunks(1)), whole);
    for frame in whole.unwrap_or_default() {
        assert_reads_back(frame);
    }

    let streams = Streams::from_iter(ids);
    assert!(ids.iter().all(|id| streams.contains(*id)));
    assert_eq!(streams.contains(probe), ids.contains(&probe));
    let text = String::from_utf8_lossy(bytes);
    let block = Event { id: Some(&text), name: Some(&text), data: &text }.encode().into();
    assert_reads_back(Frame::To { streams, block });
});

fn decode<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<Frame>, MalformedFrame> {
    let mut decoder = Decoder::default();
    let mut frames = Vec::new();
    for chunk in chunks {
        frames.extend(decoder.push(chunk)?);
    }
    Ok(frames)
}

fn assert_reads_back(frame: Frame) {
    assert_eq!(decode([frame.encode().as_slice()]), Ok(vec![frame]));
}
