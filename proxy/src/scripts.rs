//! The worker and the page script, as this proxy serves them.

use std::sync::Arc;

use axum::{
    body::Bytes,
    http::{HeaderValue, Method, header::CACHE_CONTROL, request::Parts},
    response::{IntoResponse, Response},
};
use serde_json::json;
use sha2::{Digest, Sha256};
use tabwire_assets::{ASSETS, StaticFile};
use tabwire_common::refusal::Cause;

use crate::Config;

pub const WORKER_PATH: &str = "/_tabwire/sw.js";
pub const PAGE_SCRIPT_PATH: &str = "/_tabwire/tabwire.js";

pub struct Scripts {
    worker: StaticFile,
    /// The query that makes the page script's URL stand for this version alone.
    page_script_query: String,
    /// The attributes of the page script's tag.
    pub tag_attributes: String,
    /// What goes in front of an app's own service worker.
    pub worker_prefix: Bytes,
    /// Changes whenever what is added to a page or a worker does.
    pub version: String,
}

impl Scripts {
    /// Gives `present` back if it would be the same, since a served file is never freed.
    pub fn new(config: &Config, present: Option<&Arc<Self>>) -> Arc<Self> {
        let page_script_query = format!("v={}", fingerprint(embedded("tabwire.js")));
        let pusher = if config.pusher { " data-pusher" } else { "" };
        let tag_attributes =
            format!(r#"src="{PAGE_SCRIPT_PATH}?{page_script_query}" data-scope="/" data-proxy{pusher}"#);
        let worker = |is_composed: bool| {
            let resume_seconds = config.limits.resume_seconds;
            let proxy = json!({ "composed": is_composed, "resumeSeconds": resume_seconds, "tag": tag_attributes });
            let gateway = json!(config.gateway);
            format!("self.tabwireProxy = {proxy};\nself.tabwireConfig = {gateway};\n{}", embedded("sw.js"))
        };
        // The function keeps our names from the app's. The condition keeps us out of a page that loads the same file.
        let worker_prefix = format!("if (self.registration) (() => {{\n{}\n}})();\n", worker(true));
        let version = fingerprint(&worker_prefix);
        if let Some(present) = present.filter(|present| present.version == version) {
            return present.clone();
        }
        let worker = StaticFile::new("text/javascript; charset=utf-8", worker(false).leak().as_bytes());
        Arc::new(Self { worker, page_script_query, tag_attributes, worker_prefix: worker_prefix.into(), version })
    }

    pub async fn serve(&self, request: Parts) -> Response {
        if !matches!(request.method, Method::GET | Method::HEAD) {
            return Cause::MethodNotAllowed.because("this is a file: use GET").into_response();
        }
        if request.uri.path() == WORKER_PATH {
            return ([("service-worker-allowed", "/")], self.worker.respond(&request.headers).await).into_response();
        }
        let page_script = StaticFile::embedded("tabwire.js").expect("the page script is embedded");
        let mut response = page_script.respond(&request.headers).await;
        // The tag blocks the page, so it must not cost a round trip each time.
        if request.uri.query() == Some(&self.page_script_query) {
            response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("max-age=31536000, immutable"));
        }
        response
    }
}

fn embedded(path: &str) -> &'static str {
    let asset = ASSETS.iter().find(|asset| asset.path == path).expect("the browser files are embedded");
    str::from_utf8(asset.body).expect("a script is UTF-8")
}

fn fingerprint(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..6])
}
