//! Decompresses and compresses bodies as they stream. Neither holds back bytes to wait for more.

use std::io;

use async_compression::{Level, tokio::bufread};
use axum::{
    body::Body,
    http::{HeaderMap, header::CONTENT_ENCODING},
};
use futures::TryStreamExt;
use tokio::io::AsyncBufRead;
use tokio_util::io::{ReaderStream, StreamReader};

use crate::headers;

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

    pub fn decode(self, body: Body) -> Body {
        match self {
            Self::Identity => body,
            Self::Gzip => Body::from_stream(ReaderStream::new(bufread::GzipDecoder::new(reader(body)))),
            Self::Deflate => Body::from_stream(ReaderStream::new(bufread::ZlibDecoder::new(reader(body)))),
            Self::Brotli => Body::from_stream(ReaderStream::new(bufread::BrotliDecoder::new(reader(body)))),
            Self::Zstd => Body::from_stream(ReaderStream::new(bufread::ZstdDecoder::new(reader(body)))),
        }
    }
}

pub fn gzip(body: Body) -> Body {
    Body::from_stream(ReaderStream::new(bufread::GzipEncoder::with_quality(reader(body), Level::Precise(4))))
}

fn reader(body: Body) -> impl AsyncBufRead + Send {
    StreamReader::new(body.into_data_stream().map_err(io::Error::other))
}
