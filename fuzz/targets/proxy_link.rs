//! The proxy link's decoder reads the same frames however they are chunked, and neither end panics on any input.
#![no_main]

use libfuzzer_sys::fuzz_target;
use tabwire_fuzz::chunks;
use tabwire_protocol::proxy_link::{Ack, Decoder, MalformedFrame, Receiver, Sender, StreamId};

const WINDOW: usize = 256;

/// The fields of an `Ack`, as a tuple, which the fuzzer knows how to make.
type AckFields = (u64, StreamId, Vec<(StreamId, u64)>);

fuzz_target!(|input: (Vec<AckFields>, [u8; 4], &[u8])| {
    let (acks, sizes, bytes) = input;

    let whole = encode_again([bytes]);
    assert_eq!(encode_again(chunks(bytes, sizes)), whole);
    assert_eq!(encode_again(bytes.chunks(1)), whole);
    assert!(bytes.starts_with(&whole.unwrap_or_default()));

    let mut receiver = Receiver::default();
    let stream = receiver.open();
    receiver.receive(bytes).ok();
    receiver.read(stream);

    let mut sender = Sender::default();
    sender.open(stream);
    for (received, last_stream, streams) in acks {
        sender.send(stream, bytes, WINDOW);
        sender.transmit();
        sender.acknowledge(&Ack { received, last_stream, streams }).ok();
        sender.connect(received).ok();
        assert!(sender.buffered() <= 2 * WINDOW);
    }
});

fn encode_again<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<u8>, MalformedFrame> {
    let mut decoder = Decoder::default();
    let mut encoded = Vec::new();
    for chunk in chunks {
        decoder.push(chunk);
        while let Some(frame) = decoder.next_frame()? {
            encoded.extend(frame.encode());
        }
    }
    Ok(encoded)
}
