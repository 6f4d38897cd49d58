//! Answers requests for a file that is held in memory.

use std::{
    collections::HashMap,
    sync::{LazyLock, OnceLock},
};

use axum::{
    Router,
    body::Body,
    http::{HeaderMap, HeaderValue, Request, header::X_CONTENT_TYPE_OPTIONS},
    response::Response,
};
use memory_serve::{CacheControl, MemoryServe};
use sha2::{Digest, Sha256};
use tower::ServiceExt;

use crate::ASSETS;

static EMBEDDED: LazyLock<HashMap<&str, StaticFile>> = LazyLock::new(|| {
    ASSETS.iter().map(|asset| (asset.path, StaticFile::new(asset.content_type, asset.body))).collect()
});

/// A file with an ETag, which browsers revalidate on each use. It is compressed once, when it is first asked for, and
/// kept until the process ends.
pub struct StaticFile {
    content_type: &'static str,
    body: &'static [u8],
    router: OnceLock<Router>,
}

impl StaticFile {
    pub fn new(content_type: &'static str, body: &'static [u8]) -> Self {
        Self { content_type, body, router: OnceLock::new() }
    }

    /// One of [`ASSETS`], by its path.
    pub fn embedded(path: &str) -> Option<&'static Self> {
        EMBEDDED.get(path)
    }

    /// Answers a GET that has these headers.
    pub async fn respond(&self, headers: &HeaderMap) -> Response {
        let mut request = Request::new(Body::empty());
        *request.headers_mut() = headers.clone();
        let Ok(mut response) = self.router.get_or_init(|| self.compress()).clone().oneshot(request).await;
        response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        response
    }

    fn compress(&self) -> Router {
        let asset = memory_serve::Asset {
            route: "/",
            path: "",
            etag: hex::encode(&Sha256::digest(self.body)[..8]).leak(),
            content_type: self.content_type,
            bytes: Some(self.body),
            is_compressed: false,
            should_compress: true,
        };
        MemoryServe::new(vec![asset].leak())
            .index_file(None)
            .enable_gzip(true)
            .enable_brotli(false)
            .cache_control(CacheControl::NoCache)
            .html_cache_control(CacheControl::NoCache)
            .into_router()
    }
}
