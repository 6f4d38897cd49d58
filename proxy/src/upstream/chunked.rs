//! Finds the data in an HTTP/1.1 body of no stated length (RFC 9112, sections 6.3 and 7.1). It accepts what hyper accepts.

use std::io::{self, ErrorKind};

use bytes::{Bytes, BytesMut};

/// The limit on a chunk's size line, and on a trailer.
const LINE_BYTES: usize = 16 << 10;

/// What comes next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    UntilClose,
    ChunkSize,
    ChunkData(u64),
    ChunkEnd,
    Trailer,
    Done,
}

impl Framing {
    /// Takes the next piece of the body from `unread`, if it has one.
    pub fn decode(&mut self, unread: &mut BytesMut) -> io::Result<Option<Bytes>> {
        while !unread.is_empty() {
            match *self {
                Self::Done => break,
                Self::UntilClose => return Ok(Some(unread.split().freeze())),
                Self::ChunkData(left) => {
                    let length = left.min(unread.len() as u64);
                    *self = if length == left { Self::ChunkEnd } else { Self::ChunkData(left - length) };
                    return Ok(Some(unread.split_to(length as usize).freeze()));
                }
                Self::ChunkSize | Self::ChunkEnd | Self::Trailer => {
                    let end = unread.iter().take(LINE_BYTES).position(|byte| *byte == b'\n');
                    if end.is_none() && unread.len() < LINE_BYTES {
                        break;
                    }
                    let next = end.and_then(|end| self.after(&unread.split_to(end + 1)));
                    *self = next.ok_or_else(|| io::Error::new(ErrorKind::InvalidData, "a chunk is malformed"))?;
                }
            }
        }
        Ok(None)
    }

    /// Takes note that the connection has closed.
    pub fn close(&mut self) -> io::Result<()> {
        if !matches!(self, Self::UntilClose | Self::Done) {
            return Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection closed before the last chunk"));
        }
        *self = Self::Done;
        Ok(())
    }

    fn after(self, line: &[u8]) -> Option<Self> {
        let text = line.strip_suffix(b"\r\n").filter(|text| !text.contains(&b'\r'))?;
        match self {
            Self::ChunkSize => {
                chunk_size(text).map(|size| if size == 0 { Self::Trailer } else { Self::ChunkData(size) })
            }
            Self::ChunkEnd if text.is_empty() => Some(Self::ChunkSize),
            Self::Trailer if text.is_empty() => Some(Self::Done),
            Self::Trailer => is_header(line).then_some(Self::Trailer),
            _ => None,
        }
    }
}

fn chunk_size(text: &[u8]) -> Option<u64> {
    let (digits, rest) = text.split_at(text.iter().take_while(|byte| byte.is_ascii_hexdigit()).count());
    let extension = rest.iter().find(|byte| !matches!(byte, b' ' | b'\t'));
    let size = u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?;
    matches!(extension, None | Some(b';')).then_some(size)
}

fn is_header(line: &[u8]) -> bool {
    let block = [line, b"\r\n"].concat();
    httparse::parse_headers(&block, &mut [httparse::EMPTY_HEADER]).is_ok_and(|status| status.is_complete())
}
