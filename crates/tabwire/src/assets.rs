//! The embedded browser files.

use axum::{
    http::{HeaderMap, Uri, header},
    response::{IntoResponse, Redirect, Response},
};
use tabwire_assets::StaticFile;
use tabwire_common::refusal::{Cause, Result};

const PAGE_POLICY: &str =
    "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub async fn file(uri: Uri, request: HeaderMap) -> Result<Response> {
    let path = format!("{}{}", &uri.path()[1..], if uri.path().ends_with('/') { "index.html" } else { "" });
    let file = StaticFile::embedded(&path).ok_or_else(|| Cause::NotFound.because("there is no such file"))?;
    // On sw.js a policy would govern the worker, and with it the streams of every page.
    let policy = path.ends_with(".html").then_some([(header::CONTENT_SECURITY_POLICY, PAGE_POLICY)]);
    Ok((policy, file.respond(&request).await).into_response())
}

// These targets are relative, so that they hold under a proxy's path prefix.

pub async fn to_console() -> Redirect {
    Redirect::temporary("console/")
}

pub async fn to_demo() -> Redirect {
    Redirect::temporary("demo/")
}
