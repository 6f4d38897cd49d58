//! The embedded browser files.

use std::sync::LazyLock;

use axum::{
    http::{HeaderMap, StatusCode, Uri, header},
    response::{IntoResponse, Redirect, Response},
};
use sha2::{Digest, Sha256};
use tabwire_assets::ASSETS;

use crate::refusal::{Cause, Result};

const PAGE_POLICY: &str =
    "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

static ETAGS: LazyLock<Vec<String>> = LazyLock::new(|| {
    ASSETS.iter().map(|asset| format!("\"{}\"", hex::encode(&Sha256::digest(asset.body)[..8]))).collect()
});

pub async fn file(uri: Uri, request: HeaderMap) -> Result<Response> {
    let path = format!("{}{}", &uri.path()[1..], if uri.path().ends_with('/') { "index.html" } else { "" });
    let found = ASSETS.iter().zip(&*ETAGS).find(|(asset, _)| asset.path == path);
    let (asset, etag) = found.ok_or_else(|| Cause::NotFound.because("there is no such file"))?;
    let headers = [
        (header::CONTENT_TYPE, asset.content_type),
        (header::CACHE_CONTROL, "no-cache"),
        (header::ETAG, etag),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    // On sw.js a policy would govern the worker, and with it the streams of every page.
    let policy = path.ends_with(".html").then_some([(header::CONTENT_SECURITY_POLICY, PAGE_POLICY)]);
    if request.get(header::IF_NONE_MATCH).is_some_and(|known| known == etag) {
        return Ok((StatusCode::NOT_MODIFIED, headers, policy, ()).into_response());
    }
    Ok((headers, policy, asset.body).into_response())
}

// These targets are relative, so that they hold under a proxy's path prefix.

pub async fn to_console() -> Redirect {
    Redirect::temporary("console/")
}

pub async fn to_demo() -> Redirect {
    Redirect::temporary("demo/")
}
