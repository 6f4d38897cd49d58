//! Works within a page's Content-Security-Policy, which is never changed. A policy that only reports counts as much as
//! one that blocks, since the site's reports are not ours to fill.
//!
//! `www/src/proxy/service-worker/tag.js` does the same for a page that the app's own worker serves.

use axum::http::{
    HeaderMap,
    header::{CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY_REPORT_ONLY},
};

use super::PAGE_SCRIPT_PATH;
use crate::headers;

// In each list, the first directive that a policy has is the one that applies.
const FOR_TAGS: &[&str] = &["script-src-elem", "script-src", "default-src"];
const FOR_WORKERS: &[&str] = &["worker-src", "child-src", "script-src", "default-src"];
const FOR_REQUESTS: &[&str] = &["connect-src", "default-src"];

/// What the page script needs to know, to tell whether it may start a worker and open a link.
const COPIED: &[&str] = &[
    "worker-src",
    "child-src",
    "script-src",
    "default-src",
    "connect-src",
    "trusted-types",
    "require-trusted-types-for",
];

/// Something that a page loads.
#[derive(Clone, Copy)]
pub struct Resource<'a> {
    pub host: &'a str,
    pub path: &'a str,
    /// Whether it is on the page's own origin.
    pub is_own: bool,
}

/// The attributes with which the tag may run on this page, if there are any such.
pub fn attributes(page: &HeaderMap, host: &str) -> Option<String> {
    let nonce = directives(page, FOR_TAGS).find_map(|directive| sources(directive).find_map(nonce_of));
    if !admits_tag(page, Resource { host, path: PAGE_SCRIPT_PATH, is_own: true }, nonce) {
        return None;
    }
    let mut attributes = nonce.map(|nonce| format!(r#" nonce="{nonce}""#)).unwrap_or_default();
    let summaries: Vec<String> = policies(page).map(summary).filter(|summary| !summary.is_empty()).collect();
    if !summaries.is_empty() {
        let escaped = summaries.join(",").replace('&', "&amp;").replace('"', "&quot;").replace('<', "&lt;");
        attributes += &format!(r#" data-policy="{escaped}""#);
    }
    Some(attributes)
}

pub fn admits_tag(page: &HeaderMap, script: Resource, nonce: Option<&str>) -> bool {
    let admits = |directive: &str| {
        let has_nonce = nonce.is_some() && sources(directive).any(|source| nonce_of(source) == nonce);
        has_nonce || !has(directive, "'strict-dynamic'") && lists(directive, script)
    };
    directives(page, FOR_TAGS).all(admits) && directives(page, &["sandbox"]).all(|flags| has(flags, "allow-scripts"))
}

pub fn admits_request(page: &HeaderMap, resource: Resource) -> bool {
    directives(page, FOR_REQUESTS).all(|directive| lists(directive, resource))
}

/// As `www/src/proxy/page/environment.js` judges it. A worker from another origin is started from a `data:` URL.
pub fn admits_worker(page: &HeaderMap, script: Resource) -> bool {
    let admits = |directive: &str| {
        let is_for_scripts = is_named(directive, "script-src") || is_named(directive, "default-src");
        let is_listed = if script.is_own { lists(directive, script) } else { has(directive, "data:") };
        is_listed || is_for_scripts && has(directive, "'strict-dynamic'")
    };
    let needs_trusted_types = directives(page, &["require-trusted-types-for"]).next().is_some();
    let may_make_policy = directives(page, &["trusted-types"]).all(|names| has(names, "tabwire") || has(names, "*"));
    directives(page, FOR_WORKERS).all(admits) && (may_make_policy || !needs_trusted_types)
}

fn policies(page: &HeaderMap) -> impl Iterator<Item = &str> {
    headers::items(page, CONTENT_SECURITY_POLICY).chain(headers::items(page, CONTENT_SECURITY_POLICY_REPORT_ONLY))
}

/// The directive of each policy that applies, of those that `names` lists.
fn directives<'a>(page: &'a HeaderMap, names: &'static [&str]) -> impl Iterator<Item = &'a str> {
    policies(page).filter_map(|policy| directive(policy, names))
}

fn has(directive: &str, word: &str) -> bool {
    sources(directive).any(|source| source.eq_ignore_ascii_case(word))
}

fn lists(directive: &str, resource: Resource) -> bool {
    resource.is_own && has(directive, "'self'") || sources(directive).any(|source| covers(source, resource))
}

/// It has no nonce, which a style sheet could read from an attribute, and no hashes.
fn summary(policy: &str) -> String {
    let is_secret = |word: &&str| ["'nonce-", "'sha"].iter().any(|start| word.to_ascii_lowercase().starts_with(start));
    let shorten = |directive: &str| {
        directive.split_ascii_whitespace().filter(|word| !is_secret(word)).collect::<Vec<_>>().join(" ")
    };
    let copied = policy.split(';').filter(|directive| COPIED.iter().any(|name| is_named(directive, name)));
    copied.map(shorten).collect::<Vec<_>>().join(";")
}

fn directive<'a>(policy: &'a str, names: &[&str]) -> Option<&'a str> {
    names.iter().find_map(|name| policy.split(';').find(|directive| is_named(directive, name)))
}

fn is_named(directive: &str, name: &str) -> bool {
    directive.split_ascii_whitespace().next().is_some_and(|first| first.eq_ignore_ascii_case(name))
}

fn sources(directive: &str) -> impl Iterator<Item = &str> {
    directive.split_ascii_whitespace().skip(1)
}

/// Only base64 is a nonce, which also makes it safe in an attribute.
fn nonce_of(source: &str) -> Option<&str> {
    let nonce = source.strip_prefix("'nonce-")?.strip_suffix('\'')?;
    nonce.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/-_=".contains(&byte)).then_some(nonce)
}

/// The page's scheme is not compared: a policy that excluded it would block the page's own scripts too.
fn covers(source: &str, resource: Resource) -> bool {
    let source = source.to_ascii_lowercase();
    if ["*", "http:", "https:"].contains(&source.as_str()) {
        return true;
    }
    let address = source.strip_prefix("https://").or(source.strip_prefix("http://")).unwrap_or(&source);
    let (authority, path) = address.split_at(address.find('/').unwrap_or(address.len()));
    let host = resource.host.to_ascii_lowercase();
    let (own_name, own_port) = name_and_port(&host);
    let (name, port) = name_and_port(authority);
    let is_host = name.strip_prefix('*').map_or(name == own_name, |domain| own_name.ends_with(domain));
    let is_path = path.is_empty() || path == resource.path || path.ends_with('/') && resource.path.starts_with(path);
    is_host && (port == "*" || port == own_port) && is_path
}

fn name_and_port(authority: &str) -> (&str, &str) {
    match authority.rsplit_once(':') {
        Some((name, "80" | "443")) => (name, ""),
        Some((name, port)) => (name, port),
        None => (authority, ""),
    }
}
