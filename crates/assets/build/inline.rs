//! Writes bytes as a JavaScript expression that is pure ASCII, so no charset can damage it, and that gzips well.
//!
//! Base64 hides repeats from gzip, because a byte's spelling depends on its offset. Here it has one spelling: the
//! commonest bytes take one digit, and the rest a page mark and a digit.

use std::cmp::Reverse;

/// Digits run from `#` to `z`, less the backslash. The page marks are `{` and `|`.
const DIGITS: usize = 87;

const DECODER: &str = "((bytes, ranked, text) => {
  let page = 0;
  for (let from = 0, to = 0; from < text.length; from++) {
    const code = text.charCodeAt(from);
    if (code > 122) page = code - 122;
    else {
      bytes[to++] = ranked[page * 87 + code - (code > 92 ? 36 : 35)];
      page = 0;
    }
  }
  return bytes;
})";

/// An expression whose value is a `Uint8Array` of `bytes`.
pub fn expression(bytes: &[u8]) -> String {
    let mut counts = [0_usize; 256];
    for &byte in bytes {
        counts[usize::from(byte)] += 1;
    }
    let mut ranked: Vec<usize> = (0..256).collect();
    ranked.sort_by_key(|&byte| Reverse(counts[byte]));

    let digits: Vec<char> = ('#'..='z').filter(|&digit| digit != '\\').collect();
    let mut spellings = vec![String::new(); 256];
    for (rank, &byte) in ranked.iter().enumerate() {
        spellings[byte] = format!("{}{}", ["", "{", "|"][rank / DIGITS], digits[rank % DIGITS]);
    }
    let text: String = bytes.iter().map(|&byte| spellings[usize::from(byte)].as_str()).collect();
    format!("{DECODER}(new Uint8Array({}), {ranked:?}, \"{text}\")", bytes.len())
}
