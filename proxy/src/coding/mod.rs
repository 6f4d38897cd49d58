//! Decompresses and compresses bodies as they stream. Neither holds back bytes to wait for more.
//!
//! A small body can inflate to a huge one. So the work is done in pieces, between which other requests are served, and
//! the memory that it may take is reserved first.

mod decoder;
mod reader;

use std::{
    error::Error,
    io::{self, Write},
    sync::LazyLock,
    thread::available_parallelism,
};

use axum::{
    body::{Body, Bytes, HttpBody},
    http::{
        HeaderMap,
        header::{ACCEPT_ENCODING, CONTENT_ENCODING},
    },
};
use flate2::{Compression, write::GzEncoder};
use futures::{TryStreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use libdeflater::{CompressionLvl, Compressor};
pub use reader::Reader;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    task::yield_now,
};

use self::decoder::Unfinished;
use crate::headers;

const BUDGET_MIB: usize = 512;

/// The memory of all bodies that are being recoded, at a permit for each MiB.
static BUDGET: Semaphore = Semaphore::const_new(BUDGET_MIB);

/// The pieces that may be worked on at once. Bodies take turns.
static CORES: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(available_parallelism().map_or(1, usize::from)));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coding {
    Identity,
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

impl Coding {
    /// A response's coding, unless it is one that the proxy cannot read.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let names: Vec<&str> = headers::items(headers, CONTENT_ENCODING).collect();
        match names.join(",").to_ascii_lowercase().as_str() {
            "" | "identity" => Some(Self::Identity),
            "gzip" | "x-gzip" => Some(Self::Gzip),
            "deflate" => Some(Self::Deflate),
            "br" => Some(Self::Brotli),
            "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }

    /// Room for this coding's largest window and for compressing again, if the budget has it.
    pub fn reserve(self) -> Option<SemaphorePermit<'static>> {
        let mib = match self {
            Self::Identity => 0,
            Self::Gzip | Self::Deflate => 1,
            Self::Zstd => 10,
            Self::Brotli => 20,
        };
        BUDGET.try_acquire_many(mib).ok()
    }
}

/// Whether the budget is so low that apps should be offered only the coding that takes the least of it.
pub fn is_short_of_memory() -> bool {
    BUDGET.available_permits() < BUDGET_MIB / 2
}

pub fn accepts_gzip(request: &HeaderMap) -> bool {
    headers::items(request, ACCEPT_ENCODING).any(|item| {
        let (coding, weight) = item.split_once(';').unwrap_or((item, "q=1"));
        coding.trim().eq_ignore_ascii_case("gzip") && weight.contains(|digit| matches!(digit, '1'..='9'))
    })
}

/// Most pages are at hand whole. Compressing those at one go takes half the time, for about the same size.
pub async fn gzip(text: Body) -> Body {
    if text.size_hint().exact().is_none() {
        return gzip_stream(text);
    }
    let text = text.collect().await.expect("it is in memory").to_bytes();
    in_turn(|| gzip_whole(&text)).await.into()
}

fn gzip_whole(text: &[u8]) -> Vec<u8> {
    let mut compressor = Compressor::new(CompressionLvl::new(2).expect("it is a level"));
    let mut coded = vec![0; compressor.gzip_compress_bound(text.len())];
    let length = compressor.gzip_compress(text, &mut coded).expect("there is room for any text");
    coded.truncate(length);
    coded
}

/// Text that came with no last block goes on with none, so that each client judges it as it would have.
fn gzip_stream(text: Body) -> Body {
    let encoder = GzEncoder::new(Vec::new(), Compression::new(4));
    let frames = stream::try_unfold(Some((text, encoder)), async |state| -> io::Result<_> {
        let Some((mut text, mut encoder)) = state else { return Ok(None) };
        let last = match text.frame().await.transpose().map(|frame| frame.map(Frame::into_data)) {
            Ok(Some(Ok(piece))) => {
                let coded = in_turn(|| compress(&mut encoder, &piece)).await?;
                return Ok(Some((vec![Frame::data(coded)], Some((text, encoder)))));
            }
            Ok(Some(Err(trailers))) => Some(trailers),
            Ok(None) => None,
            Err(error) if is_unfinished(&error) => return Ok(None),
            Err(error) => return Err(io::Error::other(error)),
        };
        let end = Frame::data(encoder.finish()?.into());
        Ok(Some(([end].into_iter().chain(last).collect(), None)))
    });
    Body::new(StreamBody::new(
        frames.map_ok(|frames| stream::iter(frames.into_iter().map(io::Result::Ok))).try_flatten(),
    ))
}

fn compress(encoder: &mut GzEncoder<Vec<u8>>, piece: &[u8]) -> io::Result<Bytes> {
    encoder.write_all(piece)?;
    encoder.flush()?;
    Ok(std::mem::take(encoder.get_mut()).into())
}

fn is_unfinished(error: &(dyn Error + 'static)) -> bool {
    let mut inner = anyhow::Chain::new(error).filter_map(|cause| cause.downcast_ref::<io::Error>()?.get_ref());
    inner.any(|cause| cause.is::<Unfinished>())
}

/// Does a piece of work. Its core is not given to another piece until the other tasks that are ready have run.
async fn in_turn<T>(work: impl FnOnce() -> T) -> T {
    let _core = CORES.acquire().await;
    let result = work();
    yield_now().await;
    result
}
