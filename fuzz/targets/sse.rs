//! The SSE decoder reads any bytes as the HTML standard says, however they are chunked, and reads what the encoder wrote.
#![no_main]

use libfuzzer_sys::fuzz_target;
use tabwire_fuzz::chunks;
use tabwire_protocol::sse::decoder::{Decoder, Event};
use tabwire_protocol::sse::encoder;

fuzz_target!(|input: (u8, [u8; 4], &[u8])| {
    let (limit, sizes, bytes) = input;
    let text = String::from_utf8_lossy(bytes);

    for decoder in [Decoder::default(), Decoder::with_limit(limit.into())] {
        let whole = decode(decoder.clone(), [bytes]);
        assert_eq!(decode(decoder.clone(), chunks(bytes, sizes)), whole);
        assert_eq!(decode(decoder, bytes.chunks(1)), whole);
    }
    assert_eq!(Decoder::default().push(bytes), by_the_standard(&text));

    let block = encoder::Event { id: Some(&text), name: Some(&text), data: &text }.encode();
    let data: Vec<_> = Decoder::default().push(block.as_bytes()).into_iter().map(|event| event.data).collect();
    assert_eq!(data, [with_lf(&text)]);
});

/// The events, and all that the decoder shows of its state after them.
fn decode<'a>(
    mut decoder: Decoder,
    chunks: impl IntoIterator<Item = &'a [u8]>,
) -> (Vec<Event>, String, Option<u32>, bool) {
    let events = chunks.into_iter().flat_map(|chunk| decoder.push(chunk)).collect();
    (events, decoder.last_event_id().into(), decoder.retry(), decoder.is_between_events())
}

/// "Interpreting an event stream", step by step, over the whole text at once.
fn by_the_standard(text: &str) -> Vec<Event> {
    let text = with_lf(text.strip_prefix('\u{feff}').unwrap_or(text));
    let mut events = Vec::new();
    let (mut id, mut name, mut data) = ("", "", Vec::new());
    for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
        let (field, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        match field {
            "data" => data.push(value),
            "event" => name = value,
            "id" if !value.contains('\0') => id = value,
            _ if line.is_empty() => {
                if !data.is_empty() {
                    let name = if name.is_empty() { "message" } else { name };
                    events.push(Event { id: id.into(), name: name.into(), data: data.join("\n"), truncated: false });
                }
                (name, data) = ("", Vec::new());
            }
            _ => {}
        }
    }
    events
}

fn with_lf(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}
