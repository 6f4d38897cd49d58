//! Works within a response's Content-Security-Policy. A page's policy is never changed.

use std::sync::Once;

use axum::http::{
    HeaderMap, HeaderName,
    header::{CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY_REPORT_ONLY, Entry},
};

use crate::headers;

/// In each list, the first directive that a policy has is the one that applies.
const FOR_TAGS: &[&str] = &["script-src-elem", "script-src", "default-src"];
const FOR_WEBASSEMBLY: &[&str] = &["script-src", "default-src"];

/// How a page's policies let the tag in.
#[derive(Debug, PartialEq, Eq)]
pub struct Admission<'a> {
    nonce: Option<&'a str>,
}

impl Admission<'_> {
    pub fn attribute(&self) -> String {
        self.nonce.map(|nonce| format!(r#" nonce="{nonce}""#)).unwrap_or_default()
    }
}

/// Whether a script from the page's own host may run. A tag that is blocked would only fill the site's reports.
pub fn admit_script<'a>(headers: &'a HeaderMap, host: &str) -> Option<Admission<'a>> {
    let directives = |name: HeaderName| headers::items(headers, name).filter_map(|policy| directive(policy, FOR_TAGS));
    let mut all = directives(CONTENT_SECURITY_POLICY).chain(directives(CONTENT_SECURITY_POLICY_REPORT_ONLY));
    let nonce = all.find_map(|directive| sources(directive).find_map(nonce_of));
    let admits = |directive: &str| {
        let has_nonce = nonce.is_some() && sources(directive).any(|source| nonce_of(source) == nonce);
        let is_strict = sources(directive).any(|source| source.eq_ignore_ascii_case("'strict-dynamic'"));
        has_nonce || !is_strict && sources(directive).any(|source| covers(source, host))
    };
    if directives(CONTENT_SECURITY_POLICY).all(admits) {
        return Some(Admission { nonce });
    }
    static WARNING: Once = Once::new();
    WARNING.call_once(|| {
        tracing::warn!(
            "a page's Content-Security-Policy admits scripts neither by 'self' nor by a nonce, so such pages get no \
             page script, and their streams may keep connections of their own"
        );
    });
    None
}

/// Lets a worker compile WebAssembly, which the gateway is. It allows no `eval` of JavaScript.
pub fn admit_webassembly(headers: &mut HeaderMap) {
    let amend = |policy: &str| match directive(policy, FOR_WEBASSEMBLY) {
        Some(found) => policy.replacen(found, &format!("{} 'wasm-unsafe-eval'", found.replace("'none'", "")), 1),
        None => policy.into(),
    };
    for name in [CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY_REPORT_ONLY] {
        let Entry::Occupied(mut lines) = headers.entry(name) else { continue };
        for line in lines.iter_mut() {
            let Ok(policies) = line.to_str() else { continue };
            let amended: Vec<String> = policies.split(',').map(amend).collect();
            *line = amended.join(",").try_into().expect("it is a header's text and a keyword");
        }
    }
}

fn directive<'a>(policy: &'a str, names: &[&str]) -> Option<&'a str> {
    let is_named = |directive: &str, name: &str| {
        directive.split_ascii_whitespace().next().is_some_and(|first| first.eq_ignore_ascii_case(name))
    };
    names.iter().find_map(|name| policy.split(';').find(|directive| is_named(directive, name)))
}

fn sources(directive: &str) -> impl Iterator<Item = &str> {
    directive.split_ascii_whitespace().skip(1)
}

/// Only base64 is a nonce, which also makes it safe in an attribute.
fn nonce_of(source: &str) -> Option<&str> {
    let nonce = source.strip_prefix("'nonce-")?.strip_suffix('\'')?;
    nonce.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/-_=".contains(&byte)).then_some(nonce)
}

fn covers(source: &str, host: &str) -> bool {
    let (source, host) = (source.to_ascii_lowercase(), host.to_ascii_lowercase());
    let address = source.split_once("://").map_or(source.as_str(), |(_, address)| address);
    let (name, path) = address.split_once('/').unwrap_or((address, ""));
    let is_host = match (name.strip_prefix('*'), name.strip_suffix(":*")) {
        (Some(domain), _) => host.ends_with(domain),
        (_, Some(name)) => host.split(':').next() == Some(name),
        _ => name == host,
    };
    ["'self'", "http:", "https:"].contains(&address) || is_host && (path.is_empty() || path.starts_with("_tabwire/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_policy(policy: &str) -> HeaderMap {
        HeaderMap::from_iter([(CONTENT_SECURITY_POLICY, policy.parse().unwrap())])
    }

    #[test]
    fn the_tag_goes_only_where_it_may_run() {
        let cases = [
            ("img-src 'none'", Some("")),
            ("default-src 'self'", Some("")),
            ("script-src https://*.example.com", Some("")),
            ("script-src app.example.com/_tabwire/", Some("")),
            ("default-src 'none'; script-src 'nonce-a+b=' 'strict-dynamic'", Some(r#" nonce="a+b=""#)),
            ("script-src 'nonce-old'; script-src-elem 'nonce-new'", Some(r#" nonce="new""#)),
            ("script-src 'self', script-src 'nonce-two'", Some(r#" nonce="two""#)),
            ("script-src 'nonce-one', script-src 'nonce-two'", None),
            ("script-src 'self' 'strict-dynamic' 'sha256-abc'", None),
            ("script-src app.example.com/static/", None),
            ("script-src 'nonce-\"><b>'", None),
            ("default-src 'none'", None),
        ];
        for (policy, expected) in cases {
            let attribute = admit_script(&with_policy(policy), "app.example.com").map(|found| found.attribute());
            assert_eq!(attribute.as_deref(), expected, "{policy}");
        }
    }

    #[test]
    fn a_worker_gains_webassembly_and_nothing_else() {
        let mut headers = with_policy("default-src 'self'; script-src 'self'; img-src *, connect-src *");
        admit_webassembly(&mut headers);
        let amended = "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; img-src *, connect-src *";
        assert_eq!(headers[CONTENT_SECURITY_POLICY], amended);
    }
}
