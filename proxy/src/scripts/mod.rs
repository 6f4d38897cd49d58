//! The browser's files as this proxy serves them, and the tag that loads them. Their source is `www/src/proxy`.

pub mod csp;
mod streams;

use std::sync::{Arc, Once};

use axum::{
    body::Bytes,
    http::{
        HeaderMap, HeaderValue, Method,
        header::{ACCESS_CONTROL_ALLOW_ORIGIN, CACHE_CONTROL},
        request::Parts,
    },
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
pub use streams::Streams;
use tabwire_assets::{ASSETS, StaticFile};
use tabwire_common::refusal::Cause;

use crate::Config;

pub const PAGE_SCRIPT_PATH: &str = "/_tabwire/tabwire.js";
pub const LINK_SCRIPT_PATH: &str = "/_tabwire/link.js";
const EXTRAS_PATH: &str = "/_tabwire/extras.js";
const WORKER_PATH: &str = "/_tabwire/sw.js";

/// Where a bridge's streams are, by themselves or under a prefix.
const BRIDGE_ROUTES: [&str; 2] = ["/app/*/sse", "/*/app/*/sse"];

pub struct Scripts {
    page: Script,
    link: Script,
    extras: Script,
    worker: Script,
    /// What goes in front of an app's own service worker.
    pub worker_prefix: Bytes,
    /// Changes whenever what is added to a page or a worker does.
    pub version: String,
}

struct Script {
    file: StaticFile,
    hash: Hash,
}

#[derive(PartialEq, Eq)]
struct Hash([u8; 32]);

impl Scripts {
    /// Gives `present` back if it would be the same, since a served file is never freed.
    pub fn new(config: &Config, present: Option<&Arc<Self>>) -> Arc<Self> {
        let link = Script::new(embedded("proxy/link.js"));
        let extras = Script::new(embedded("proxy/extras.js"));
        let settings = json!({
            "version": env!("CARGO_PKG_VERSION"),
            "link": link.url(LINK_SCRIPT_PATH),
            "linkIntegrity": link.hash.integrity(),
            "extras": extras.url(EXTRAS_PATH),
            "report": config.gateway.get("report"),
            "origins": config.streams.origins,
            "hosts": config.targets.iter().filter_map(|target| target.host.as_ref()).collect::<Vec<_>>(),
            "routes": routes(config),
            "pusher": config.pusher,
        });
        let (page, worker) = match gateway_options(config) {
            Some(options) => {
                ("proxy/with-gateway.js", format!("self.tabwireConfig = {options};\n{}", embedded("sw.js")))
            }
            None => ("proxy/page.js", embedded("proxy/push-only.js").into()),
        };
        let page = format!("((tabwireSettings) => {{\n\"use strict\";\n{}}})({settings});\n", embedded(page));
        let is_same =
            |present: &&Arc<Self>| present.page.hash == Hash::of(&page) && present.worker.hash == Hash::of(&worker);
        if let Some(present) = present.filter(is_same) {
            return present.clone();
        }
        let prefix = embedded("proxy/prefix.js");
        let version = Hash::of(&[&page, prefix].concat()).fingerprint();
        let page = Script::new(page.leak());
        Arc::new(Self { page, link, extras, worker: Script::new(worker.leak()), worker_prefix: prefix.into(), version })
    }

    pub fn owns(path: &str) -> bool {
        [PAGE_SCRIPT_PATH, LINK_SCRIPT_PATH, EXTRAS_PATH, WORKER_PATH].contains(&path)
    }

    /// The page script's tag for a page with these headers, unless its policy would block the tag or report it.
    pub fn tag(&self, page: &HeaderMap, host: &str) -> Option<String> {
        let Some(mut attributes) = csp::attributes(page, host) else {
            static WARNING: Once = Once::new();
            WARNING.call_once(|| {
                tracing::warn!(
                    "a page's Content-Security-Policy admits scripts neither by 'self' nor by a nonce, so such pages get \
                     no page script, and their streams keep connections of their own"
                );
            });
            return None;
        };
        if page.contains_key("integrity-policy") || page.contains_key("integrity-policy-report-only") {
            attributes += &format!(r#" integrity="{}" crossorigin"#, self.page.hash.integrity());
        }
        Some(format!(r#"<script src="{}"{attributes}></script>"#, self.page.url(PAGE_SCRIPT_PATH)))
    }

    pub async fn serve(&self, request: Parts) -> Response {
        if !matches!(request.method, Method::GET | Method::HEAD) {
            return Cause::MethodNotAllowed.because("this is a file: use GET").into_response();
        }
        let script = match request.uri.path() {
            PAGE_SCRIPT_PATH => &self.page,
            LINK_SCRIPT_PATH => &self.link,
            EXTRAS_PATH => &self.extras,
            _ => {
                return ([("service-worker-allowed", "/")], self.worker.file.respond(&request.headers).await)
                    .into_response();
            }
        };
        let mut response = script.file.respond(&request.headers).await;
        // The tag blocks the page, so it must not cost a round trip each time, even if it names no version.
        let is_versioned =
            request.uri.query().and_then(|query| query.strip_prefix("v=")) == Some(&script.hash.fingerprint());
        let caching =
            if is_versioned { "max-age=31536000, immutable" } else { "max-age=60, stale-while-revalidate=604800" };
        let headers = response.headers_mut();
        headers.insert(CACHE_CONTROL, HeaderValue::from_static(caching));
        // A page on a static host loads them from here.
        headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
        headers.insert("cross-origin-resource-policy", HeaderValue::from_static("cross-origin"));
        response
    }
}

impl Script {
    fn new(text: &'static str) -> Self {
        Self { file: StaticFile::new("text/javascript; charset=utf-8", text.as_bytes()), hash: Hash::of(text) }
    }

    /// A URL that stands for this version alone.
    fn url(&self, path: &str) -> String {
        format!("{path}?v={}", self.hash.fingerprint())
    }
}

impl Hash {
    fn of(text: &str) -> Self {
        Self(Sha256::digest(text).into())
    }

    fn fingerprint(&self) -> String {
        hex::encode(&self.0[..6])
    }

    fn integrity(&self) -> String {
        format!("sha256-{}", BASE64_STANDARD.encode(self.0))
    }
}

/// Who is to serve each pattern of routes. The first that matches decides.
fn routes(config: &Config) -> Vec<(&str, &'static str)> {
    let server = |mode: &str| match mode {
        _ if is_merging(mode) => "gateway",
        "direct" => "never",
        _ => "auto",
    };
    let never = config.streams.never.iter().map(|route| (route.as_str(), "never"));
    let always = config.streams.always.iter().map(|route| (route.as_str(), "always"));
    let ruled = rules(config).map(|rule| (rule["path"].as_str().unwrap_or_default(), server(mode_of(rule, config))));
    never.chain(always).chain(ruled).chain([("/*", server(mode_of(&Value::Null, config)))]).collect()
}

/// The options of a gateway, if the config asks for one. It is to merge what a rule says, and to guess at nothing.
fn gateway_options(config: &Config) -> Option<Value> {
    let settled =
        |rule: &Value| Some(mode_of(rule, config)).filter(|mode| is_merging(mode)).unwrap_or("direct").to_owned();
    if !config.pusher && rules(config).chain([&Value::Null]).all(|rule| settled(rule) == "direct") {
        return None;
    }
    let with_mode = |rule: &Value| {
        let mut fields = rule.as_object().cloned().unwrap_or_default();
        fields.insert("mode".into(), settled(rule).into());
        Value::from(fields)
    };
    let for_bridges =
        BRIDGE_ROUTES.iter().filter(|_| config.pusher).map(|path| json!({ "path": path, "mode": "auto" }));
    let mut options: Map<String, Value> = config.gateway.clone();
    options.insert("rules".into(), rules(config).map(with_mode).chain(for_bridges).collect());
    options.insert("mode".into(), settled(&Value::Null).into());
    options.entry("staticRoutes").or_insert(true.into());
    Some(options.into())
}

fn rules(config: &Config) -> impl Iterator<Item = &Value> {
    config.gateway.get("rules").and_then(Value::as_array).into_iter().flatten()
}

fn mode_of<'a>(rule: &'a Value, config: &'a Config) -> &'a str {
    rule.get("mode").or(config.gateway.get("mode")).and_then(Value::as_str).unwrap_or("auto")
}

fn is_merging(mode: &str) -> bool {
    matches!(mode, "share" | "live")
}

fn embedded(path: &str) -> &'static str {
    let asset = ASSETS.iter().find(|asset| asset.path == path).expect("the browser files are embedded");
    str::from_utf8(asset.body).expect("a script is UTF-8")
}
