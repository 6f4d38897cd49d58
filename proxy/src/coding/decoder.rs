//! Inflates a body as browsers do, a bounded piece at a time.

use std::io::{self, ErrorKind};

use brotli_decompressor::{BrotliDecompressStream, BrotliResult, BrotliState, StandardAlloc};
use bytes::{Buf, Bytes, BytesMut};
use flate2::{Decompress, FlushDecompress, Status, bufread::GzDecoder};
use zstd::stream::raw::{self, DParameter, Operation};

use super::Coding;

const PIECE_BYTES: usize = 64 << 10;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const GZIP_TRAILER_BYTES: usize = 8;

/// 8 MiB, the most that RFC 9659 allows.
const ZSTD_WINDOW_LOG: u32 = 23;

pub struct Decoder {
    next: Next,
    input: BytesMut,
}

/// What the input holds next.
enum Next {
    GzipHeader,
    /// Servers send `deflate` both with zlib's header and without.
    ZlibHeader,
    Deflate(Decompress),
    /// Browsers do without it, so it is not checked. Another gzip member may follow.
    Trailer,
    Brotli(Box<BrotliState<StandardAlloc, StandardAlloc, StandardAlloc>>),
    Zstd {
        decoder: raw::Decoder<'static>,
        is_between_frames: bool,
    },
    Nothing,
}

/// The body was complete, and its deflate stream had no last block. Browsers show what they got, and other clients fail.
#[derive(Debug, thiserror::Error)]
#[error("the compressed data has no end")]
pub struct Unfinished;

impl Decoder {
    /// An uncoded body needs none.
    pub fn new(coding: Coding) -> Option<Self> {
        let next = match coding {
            Coding::Identity => return None,
            Coding::Gzip => Next::GzipHeader,
            Coding::Deflate => Next::ZlibHeader,
            Coding::Brotli => {
                let allocator = StandardAlloc::default;
                Next::Brotli(Box::new(BrotliState::new_strict(allocator(), allocator(), allocator())))
            }
            Coding::Zstd => {
                let mut decoder = raw::Decoder::new().expect("it needs no dictionary");
                decoder.set_parameter(DParameter::WindowLogMax(ZSTD_WINDOW_LOG)).expect("the size is in range");
                Next::Zstd { decoder, is_between_frames: false }
            }
        };
        Some(Self { next, input: BytesMut::new() })
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
    }

    /// The next piece, which is empty if it takes more input.
    pub fn read(&mut self) -> io::Result<Bytes> {
        let mut piece = vec![0; PIECE_BYTES];
        loop {
            if let Some(length) = self.step(&mut piece)? {
                return Ok(Bytes::copy_from_slice(&piece[..length]));
            }
        }
    }

    /// Whether the coded data has ended, and nothing that could hold more text has come after it.
    pub fn is_spent(&self) -> bool {
        match self.next {
            Next::Trailer => self.input.len() <= GZIP_TRAILER_BYTES,
            Next::Zstd { is_between_frames, .. } => is_between_frames && self.input.is_empty(),
            _ => matches!(self.next, Next::Nothing),
        }
    }

    /// Judges the end of the input.
    pub fn finish(&self) -> io::Result<()> {
        match self.next {
            Next::Trailer | Next::Nothing | Next::Zstd { is_between_frames: true, .. } => Ok(()),
            Next::Deflate(_) => Err(io::Error::other(Unfinished)),
            _ => Err(io::Error::new(ErrorKind::UnexpectedEof, "the compressed data is cut short")),
        }
    }

    /// Gives how much it wrote, or nothing if it only moved on and can go further.
    fn step(&mut self, output: &mut [u8]) -> io::Result<Option<usize>> {
        let input = &self.input[..];
        let mut read = 0;
        let mut written = 0;
        let next = match &mut self.next {
            Next::GzipHeader => {
                let mut rest = input;
                if GzDecoder::new(&mut rest).header().is_none() {
                    return if rest.is_empty() { Ok(Some(0)) } else { Err(invalid("gzip")) };
                }
                read = input.len() - rest.len();
                Some(Next::Deflate(Decompress::new(false)))
            }
            Next::ZlibHeader => input.first_chunk().map(|header| {
                let is_zlib = header[0] & 0x8f == 8 && u16::from_be_bytes(*header).is_multiple_of(31);
                read = if is_zlib { header.len() } else { 0 };
                Next::Deflate(Decompress::new(false))
            }),
            Next::Deflate(inflater) => {
                let read_before = inflater.total_in();
                let written_before = inflater.total_out();
                let status = inflater.decompress(input, output, FlushDecompress::None)?;
                read = (inflater.total_in() - read_before) as usize;
                written = (inflater.total_out() - written_before) as usize;
                (status == Status::StreamEnd).then_some(Next::Trailer)
            }
            Next::Trailer => input.get(GZIP_TRAILER_BYTES..GZIP_TRAILER_BYTES + GZIP_MAGIC.len()).map(|following| {
                read = GZIP_TRAILER_BYTES;
                if following == GZIP_MAGIC { Next::GzipHeader } else { Next::Nothing }
            }),
            Next::Brotli(state) => {
                let unread = &mut input.len();
                let room = &mut output.len();
                match BrotliDecompressStream(unread, &mut read, input, room, &mut written, output, &mut 0, state) {
                    BrotliResult::ResultFailure => return Err(invalid("Brotli")),
                    BrotliResult::ResultSuccess => Some(Next::Nothing),
                    BrotliResult::NeedsMoreInput | BrotliResult::NeedsMoreOutput => None,
                }
            }
            Next::Zstd { decoder, is_between_frames } => {
                let status = decoder.run_on_buffers(input, output)?;
                read = status.bytes_read;
                written = status.bytes_written;
                if read + written > 0 {
                    *is_between_frames = status.remaining == 0;
                }
                None
            }
            Next::Nothing => {
                read = input.len();
                None
            }
        };
        let has_moved = read > 0 || next.is_some();
        self.input.advance(read);
        if let Some(next) = next {
            self.next = next;
        }
        Ok((written > 0 || !has_moved).then_some(written))
    }
}

fn invalid(coding: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("the body is not valid {coding}"))
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use flate2::{Compression, read};

    use super::*;

    const TEXT: &[u8] = b"<!doctype html><p>some text, some text";

    fn all(mut encoder: impl Read) -> Vec<u8> {
        let mut bytes = Vec::new();
        encoder.read_to_end(&mut bytes).unwrap();
        bytes
    }

    fn decode(coding: Coding, wire: &[u8], piece_bytes: usize) -> io::Result<Vec<u8>> {
        let mut decoder = Decoder::new(coding).unwrap();
        let mut text = Vec::new();
        for piece in wire.chunks(piece_bytes) {
            decoder.feed(piece);
            while let Some(piece) = Some(decoder.read()?).filter(|piece| !piece.is_empty()) {
                text.extend(piece);
            }
        }
        decoder.finish().map(|()| text)
    }

    #[test]
    fn whatever_browsers_read_is_read_however_it_is_split() {
        let gzip = all(read::GzEncoder::new(TEXT, Compression::fast()));
        let zstd = zstd::encode_all(TEXT, 1).unwrap();
        let cases = [
            (Coding::Gzip, gzip.clone(), 1),
            (Coding::Gzip, gzip[..gzip.len() - 8].to_vec(), 1),
            (Coding::Gzip, [&gzip[..], b"\n<!-- 3 ms -->"].concat(), 1),
            (Coding::Gzip, gzip.repeat(2), 2),
            (Coding::Deflate, all(read::ZlibEncoder::new(TEXT, Compression::fast())), 1),
            (Coding::Deflate, all(read::DeflateEncoder::new(TEXT, Compression::fast())), 1),
            (Coding::Zstd, zstd.repeat(3), 3),
        ];
        for (coding, wire, copies) in cases {
            for piece_bytes in 1..=wire.len() {
                assert_eq!(decode(coding, &wire, piece_bytes).unwrap(), TEXT.repeat(copies), "{coding:?}");
            }
        }
    }

    #[test]
    fn data_that_is_cut_is_never_complete() {
        let gzip = all(read::GzEncoder::new(TEXT, Compression::fast()));
        let zstd = zstd::encode_all(TEXT, 1).unwrap();
        for (coding, wire) in [(Coding::Gzip, &gzip[..gzip.len() - 8]), (Coding::Zstd, &zstd)] {
            for length in 0..wire.len() {
                assert!(decode(coding, &wire[..length], 7).is_err(), "{coding:?} at {length}");
            }
        }
    }
}
