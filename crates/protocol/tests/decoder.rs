use proptest::{collection::vec, option, prelude::*, sample::select, test_runner::RngSeed};
use tabwire_protocol::sse::{
    decoder::{BOM, Decoder, Event},
    encoder,
};

fn decode(chunks: &[&[u8]]) -> Vec<(String, String, String)> {
    let mut decoder = Decoder::default();
    chunks.iter().flat_map(|chunk| decoder.push(chunk)).map(|event| (event.id, event.name, event.data)).collect()
}

fn event(id: &str, name: &str, data: &str) -> (String, String, String) {
    (id.into(), name.into(), data.into())
}

#[test]
fn a_crlf_split_between_chunks_is_one_line_end() {
    assert_eq!(decode(&[b"data: x\r", b"", b"\ndata: y\r\n\r\n"]), [event("", "message", "x\ny")]);
}

#[test]
fn a_bare_cr_dispatches_without_waiting_for_more() {
    assert_eq!(decode(&[b"event: a\rdata: x\r\r"]), [event("", "a", "x")]);
}

#[test]
fn only_the_first_byte_order_mark_is_ignored() {
    let stream = [BOM, b"data: 1\n\n", BOM, b"data: 2\n\n"].concat();
    assert_eq!(decode(&[&stream[..1], &stream[1..]]), [event("", "message", "1")]);
}

#[test]
fn one_space_is_stripped_and_a_bare_field_is_empty() {
    assert_eq!(decode(&[b"data:  a\ndata\ndata:b\n\n"]), [event("", "message", " a\n\nb")]);
}

#[test]
fn an_id_lasts_until_another_and_needs_no_data() {
    let stream = b"id: 1\n\ndata: a\n\nid: 2\0\ndata: b\n\nid\ndata: c\n\n";
    assert_eq!(decode(&[stream]), [event("1", "message", "a"), event("1", "message", "b"), event("", "message", "c")]);
}

#[test]
fn the_id_of_half_an_event_is_not_the_cursor() {
    let mut decoder = Decoder::default();
    decoder.push(b"id: 1\ndata: a\n\nid: 2\ndata: b\n");
    assert_eq!(decoder.last_event_id(), "1");
}

#[test]
fn a_name_without_data_does_not_reach_the_next_event() {
    assert_eq!(decode(&[b"event: a\n\ndata: x\n\n"]), [event("", "message", "x")]);
}

#[test]
fn retry_takes_only_digits() {
    let mut decoder = Decoder::default();
    decoder.push(b"retry: 250\nretry: +1\nretry: 1s\nretry:\n");
    assert_eq!(decoder.retry(), Some(250));
}

#[test]
fn a_comment_needs_no_blank_line_to_end_between_events() {
    for (stream, between) in [(":\n", true), ("\u{feff}", true), (":", false), ("data: a\n:\n", false)] {
        let mut decoder = Decoder::default();
        decoder.push(stream.as_bytes());
        assert_eq!(decoder.is_between_events(), between, "{stream:?}");
    }
}

#[test]
fn an_event_above_the_limit_is_cut_and_keeps_its_id() {
    let mut decoder = Decoder::with_limit(8);
    let events = decoder.push(format!("data: {}\ndata: more\nid: 7\n\ndata: 12345678\n\n", "x".repeat(999)).as_bytes());
    let summary: Vec<_> = events.iter().map(|event| (&*event.id, &*event.data, event.truncated)).collect();
    assert_eq!(summary, [("7", "xxxxxxxx", true), ("7", "12345678", false)]);
}

fn streams() -> impl Strategy<Value = Vec<u8>> {
    let words = ["data", "data: ", "event:", "id: ", "retry:", ":", " ", "\n", "\n\n", "\r", "\r\n", "7", "é😀", "\0"];
    let words: Vec<&[u8]> = words.map(str::as_bytes).into_iter().chain([BOM, b"\xFF", b"\xF0\x9F"]).collect();
    vec(select(words), 0..60).prop_map(|words| words.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn chunking_changes_nothing(stream in streams(), sizes in vec(1..9usize, 1..9), limit in select(&[4, 999][..])) {
        let (mut whole, mut chunked) = (Decoder::with_limit(limit), Decoder::with_limit(limit));
        let (mut rest, mut events) = (&stream[..], Vec::new());
        for size in sizes.iter().cycle().take(stream.len()) {
            let (chunk, after) = rest.split_at(rest.len().min(*size));
            events.extend(chunked.push(chunk));
            rest = after;
        }
        prop_assert_eq!(events, whole.push(&stream));
        prop_assert_eq!(chunked.last_event_id(), whole.last_event_id());
        prop_assert_eq!(chunked.retry(), whole.retry());
        prop_assert_eq!(chunked.is_between_events(), whole.is_between_events());
    }

    #[test]
    fn any_text_survives_the_encoder(
        id in option::of("[^\r\n\0]{0,8}"),
        name in option::of("[^\r\n]{1,8}"),
        data in "(?s)(.|[\r\n: \u{feff}]|data:){0,40}",
    ) {
        let block = encoder::Event { id: id.as_deref(), name: name.as_deref(), data: &data }.encode();
        let expected = Event {
            id: id.unwrap_or_default(),
            name: name.unwrap_or("message".into()),
            data: data.replace("\r\n", "\n").replace('\r', "\n"),
            truncated: false,
        };
        prop_assert_eq!(Decoder::default().push(block.as_bytes()), [expected]);
    }
}
