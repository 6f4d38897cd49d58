//! Every cursor has exactly one spelling.
#![no_main]

use libfuzzer_sys::fuzz_target;
use tabwire_protocol::cursor::Cursor;

fuzz_target!(|input: (u32, u64, &str)| {
    let (epoch, seq, text) = input;
    let cursor = Cursor { epoch, seq };
    assert_eq!(cursor.to_string().parse(), Ok(cursor));

    if let Ok(cursor) = text.parse::<Cursor>() {
        assert_eq!(cursor.to_string(), text);
        assert!(text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-'));
    }
});
