//! The memory that the unanswered requests of HTTP/2 connections may take: their heads, and the part of their bodies
//! that may arrive before anything reads it.
//!
//! A few bytes of compressed headers can stand for a large head, and a connection has many requests. So each connection
//! has a small share of its own, which no other can take, and borrows the rest from a pool of the whole process.

use std::sync::Arc;

use axum::{body::HttpBody, http::Request};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

/// How much of one request's body may be on its way, or unread.
pub const STREAM_WINDOW: u32 = 256 << 10;
/// It has room for every body that the budget admits, so one that is not read never holds up another.
pub const CONNECTION_WINDOW: u32 = OWN_BYTES + BORROWED_BYTES;

/// Two uploads, and the ordinary requests beside them.
const OWN_BYTES: u32 = 2 * STREAM_WINDOW + (128 << 10);
/// As many uploads as a browser makes at once.
const BORROWED_BYTES: u32 = 256 * STREAM_WINDOW;
/// What a header takes beside its text.
const HEADER_BYTES: usize = 64;

static POOL: Semaphore = Semaphore::const_new(128 << 20);

/// One connection's.
pub struct Budget {
    own: Arc<Semaphore>,
    borrowed: Arc<Semaphore>,
}

/// One request's bytes, which are given back on drop.
pub struct Charge {
    _connection: OwnedSemaphorePermit,
    _pool: Option<SemaphorePermit<'static>>,
}

impl Budget {
    pub fn new() -> Self {
        Self {
            own: Semaphore::new(OWN_BYTES as usize).into(),
            borrowed: Semaphore::new(BORROWED_BYTES as usize).into(),
        }
    }

    /// None if there is no room for it.
    pub fn charge(&self, request: &Request<impl HttpBody>) -> Option<Charge> {
        let bytes = weight(request);
        if let Ok(own) = self.own.clone().try_acquire_many_owned(bytes) {
            return Some(Charge { _connection: own, _pool: None });
        }
        let borrowed = self.borrowed.clone().try_acquire_many_owned(bytes).ok()?;
        Some(Charge { _connection: borrowed, _pool: Some(POOL.try_acquire_many(bytes).ok()?) })
    }
}

fn weight(request: &Request<impl HttpBody>) -> u32 {
    let url = request.uri().path_and_query().map_or(0, |url| url.as_str().len());
    let headers = request.headers().iter().map(|(name, value)| name.as_str().len() + value.len() + HEADER_BYTES);
    let body = match request.body() {
        body if body.is_end_stream() => 0,
        body => body.size_hint().upper().unwrap_or(u64::MAX).min(STREAM_WINDOW.into()),
    };
    (url + headers.sum::<usize>()) as u32 + body as u32
}
