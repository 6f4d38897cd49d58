//! Cuts a response body into messages, in place where it can. It shares no code with the servers that it checks.

use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use memchr::memmem::Finder;

static BLANK_LINE: LazyLock<Finder> = LazyLock::new(|| Finder::new("\n\n"));

#[derive(Clone, Copy)]
pub enum Framing {
    /// SSE in a body that ends with its connection.
    Plain,
    Chunked(Chunks),
    WebSocket,
}

pub struct Body {
    framing: Framing,
    /// The start of a message whose end has not come.
    partial: Vec<u8>,
    /// The server sent its last chunk, or a close frame.
    pub ended: bool,
}

impl Body {
    pub fn new(framing: Framing) -> Self {
        Self { framing, partial: Vec::new(), ended: false }
    }

    /// Calls `each` with every SSE block or WebSocket text message that `input` completes.
    pub fn feed(&mut self, mut input: &[u8], mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let Self { framing, partial, ended } = self;
        match framing {
            Framing::Plain => carry(partial, input, |bytes| blocks(bytes, &mut each)),
            Framing::WebSocket => carry(partial, input, |bytes| frames(bytes, ended, &mut each)),
            Framing::Chunked(chunks) => {
                while let Some(data) = chunks.next(&mut input)? {
                    carry(partial, data, |bytes| blocks(bytes, &mut each))?;
                }
                *ended = matches!(chunks, Chunks::Done);
                Ok(())
            }
        }
    }
}

/// Offers `take` the bytes that it left last time and then `input`, and keeps what it leaves now.
fn carry(partial: &mut Vec<u8>, input: &[u8], take: impl FnOnce(&[u8]) -> Result<usize>) -> Result<()> {
    if partial.is_empty() {
        let taken = take(input)?;
        partial.extend_from_slice(&input[taken..]);
    } else {
        partial.extend_from_slice(input);
        let taken = take(partial)?;
        partial.drain(..taken);
    }
    Ok(())
}

fn blocks(bytes: &[u8], each: &mut impl FnMut(&[u8]) -> Result<()>) -> Result<usize> {
    let mut taken = 0;
    while let Some(length) = BLANK_LINE.find(&bytes[taken..]) {
        each(&bytes[taken..=taken + length])?;
        taken += length + 2;
    }
    Ok(taken)
}

fn frames(bytes: &[u8], ended: &mut bool, each: &mut impl FnMut(&[u8]) -> Result<()>) -> Result<usize> {
    let mut rest = bytes;
    while let Some((kind, payload, after)) = frame(rest) {
        match kind {
            0x81 => each(payload)?,
            0x88 => *ended = true,
            // No run is long enough for an unanswered ping to matter.
            0x89 | 0x8a => {}
            _ => bail!("a WebSocket frame starts with {kind:#04x}"),
        }
        rest = after;
    }
    Ok(bytes.len() - rest.len())
}

/// A whole frame's first byte and payload, and what follows it.
fn frame(bytes: &[u8]) -> Option<(u8, &[u8], &[u8])> {
    let (&[kind, length], rest) = bytes.split_first_chunk()?;
    let (length, rest) = match length {
        126 => rest.split_first_chunk().map(|(length, rest)| (u16::from_be_bytes(*length).into(), rest))?,
        127 => rest.split_first_chunk().map(|(length, rest)| (u64::from_be_bytes(*length) as usize, rest))?,
        _ => (length.into(), rest),
    };
    let (payload, rest) = rest.split_at_checked(length)?;
    Some((kind, payload, rest))
}

/// A client's text frame of under 126 bytes. Its mask is zero, which leaves the text as it is.
pub fn text_frame(text: &str) -> Vec<u8> {
    assert!(text.len() < 126, "the generator sends only short messages");
    [&[0x81, 0x80 | text.len() as u8, 0, 0, 0, 0], text.as_bytes()].concat()
}

/// A position in a chunked body.
#[derive(Clone, Copy)]
pub enum Chunks {
    /// In a size line, with the value of its digits so far.
    Size(usize),
    /// In a chunk, with this much of it to come.
    Data(usize),
    /// In the line end after a chunk.
    Between,
    Done,
}

impl Chunks {
    pub const START: Self = Self::Size(0);

    /// Takes bytes from `input` up to the end of its next run of data.
    fn next<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<&'a [u8]>> {
        while let Some((&byte, rest)) = input.split_first() {
            *self = match (*self, byte) {
                (Self::Data(left), _) => {
                    let (data, rest) = input.split_at(left.min(input.len()));
                    *input = rest;
                    *self = if data.len() == left { Self::Between } else { Self::Data(left - data.len()) };
                    return Ok(Some(data));
                }
                (Self::Done, _) | (_, b'\r') => *self,
                (Self::Size(0), b'\n') => Self::Done,
                (Self::Size(size), b'\n') => Self::Data(size),
                (Self::Size(size), _) => {
                    Self::Size(size << 4 | char::from(byte).to_digit(16).context("a chunk's size is not hex")? as usize)
                }
                (Self::Between, b'\n') => Self::START,
                (Self::Between, _) => bail!("a chunk is longer than its size"),
            };
            *input = rest;
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks that reads of any size give these messages.
    fn assert_messages(framing: Framing, bytes: &[u8], expected: &[&str], ended: bool) {
        for size in 1..=bytes.len() {
            let mut body = Body::new(framing);
            let mut messages = Vec::new();
            for read in bytes.chunks(size) {
                body.feed(read, |message| {
                    messages.push(String::from_utf8(message.to_vec())?);
                    Ok(())
                })
                .unwrap();
            }
            assert_eq!(messages, expected, "reads of {size}");
            assert_eq!(body.ended, ended);
        }
    }

    #[test]
    fn a_plain_body_gives_whole_blocks() {
        assert_messages(Framing::Plain, b": hi\n\nid: 1\ndata: a\n\ndata", &[": hi\n", "id: 1\ndata: a\n"], false);
    }

    #[test]
    fn blocks_may_straddle_chunks() {
        let bytes = b"B\r\ndata: a\n\nda\r\n7\r\nta: b\n\n\r\n0\r\n\r\n";
        assert_messages(Framing::Chunked(Chunks::START), bytes, &["data: a\n", "data: b\n"], true);
    }

    #[test]
    fn a_websocket_gives_its_text_frames() {
        let long = "x".repeat(300);
        let bytes = [b"\x81\x02hi\x89\x00\x81\x7e\x01\x2c", long.as_bytes(), b"\x88\x00"].concat();
        assert_messages(Framing::WebSocket, &bytes, &["hi", &long], true);
    }
}
