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

/// The first of these that a policy has is the one that applies to a tag.
const FOR_TAGS: &[&str] = &["script-src-elem", "script-src", "default-src"];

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

/// The attributes with which the tag may run on this page, if there are any such.
pub fn attributes(page: &HeaderMap, host: &str) -> Option<String> {
    let names = [CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY_REPORT_ONLY];
    let policies: Vec<&str> = names.into_iter().flat_map(|name| headers::items(page, name)).collect();
    let directives = |names: &'static [&str]| policies.iter().filter_map(move |policy| directive(policy, names));
    let has = |directive: &str, word: &str| sources(directive).any(|source| source.eq_ignore_ascii_case(word));

    let nonce = directives(FOR_TAGS).find_map(|directive| sources(directive).find_map(nonce_of));
    let admits = |directive: &str| {
        let has_nonce = nonce.is_some() && sources(directive).any(|source| nonce_of(source) == nonce);
        has_nonce || !has(directive, "'strict-dynamic'") && sources(directive).any(|source| covers(source, host))
    };
    if !directives(FOR_TAGS).all(admits) || !directives(&["sandbox"]).all(|flags| has(flags, "allow-scripts")) {
        return None;
    }
    let mut attributes = nonce.map(|nonce| format!(r#" nonce="{nonce}""#)).unwrap_or_default();
    let summaries: Vec<String> = policies.into_iter().map(summary).filter(|summary| !summary.is_empty()).collect();
    if !summaries.is_empty() {
        let escaped = summaries.join(",").replace('&', "&amp;").replace('"', "&quot;").replace('<', "&lt;");
        attributes += &format!(r#" data-policy="{escaped}""#);
    }
    Some(attributes)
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
fn covers(source: &str, host: &str) -> bool {
    let source = source.to_ascii_lowercase();
    if ["*", "'self'", "http:", "https:"].contains(&source.as_str()) {
        return true;
    }
    let address = source.strip_prefix("https://").or(source.strip_prefix("http://")).unwrap_or(&source);
    let (authority, path) = address.split_at(address.find('/').unwrap_or(address.len()));
    let host = host.to_ascii_lowercase();
    let (own_name, own_port) = name_and_port(&host);
    let (name, port) = name_and_port(authority);
    let is_host = name.strip_prefix('*').map_or(name == own_name, |domain| own_name.ends_with(domain));
    let is_path =
        path.is_empty() || path == PAGE_SCRIPT_PATH || path.ends_with('/') && PAGE_SCRIPT_PATH.starts_with(path);
    is_host && (port == "*" || port == own_port) && is_path
}

fn name_and_port(authority: &str) -> (&str, &str) {
    match authority.rsplit_once(':') {
        Some((name, "80" | "443")) => (name, ""),
        Some((name, port)) => (name, port),
        None => (authority, ""),
    }
}
