//! Signatures on requests to Pusher's HTTP API.

use axum::http::{HeaderMap, header::AUTHORIZATION};
use md5::{Digest, Md5};
use percent_encoding::percent_decode_str;

use super::{SignedQuery, Signer};
use crate::refusal::{Cause, Result};

/// How far `auth_timestamp` may be from our clock.
const MAX_SKEW_SECONDS: u64 = 600;

#[derive(Clone, Copy)]
pub struct ApiRequest<'a> {
    pub method: &'a str,
    pub path: &'a str,
    pub query: &'a str,
    pub body: &'a [u8],
}

/// The token of an `Authorization: Bearer` header.
pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

impl Signer {
    pub fn verify_request(&self, request: ApiRequest<'_>, unix_seconds: u64) -> Result<()> {
        let refuse = |problem: String| Err(Cause::Unauthorized.because(problem));
        let query = SignedQuery::parse(request.query);
        let Some(signature) = query.get("auth_signature") else {
            return refuse("the request has no auth_signature, and no Authorization: Bearer header".into());
        };
        if query.get("auth_key") != Some(&self.key) {
            return refuse("auth_key is not this app's key".into());
        }
        // The signed form is not escaped, so without this a signed filter could be folded into its neighbour.
        if query.get("auth_version") != Some("1.0")
            || query.pairs().any(|(k, v)| k.contains(['&', '=']) || v.contains('&'))
        {
            return refuse("auth_version must be 1.0, and no parameter may hold an escaped &".into());
        }
        let timestamp = query.get("auth_timestamp").and_then(|text| text.parse::<u64>().ok());
        if timestamp.is_none_or(|timestamp| timestamp.abs_diff(unix_seconds) > MAX_SKEW_SECONDS) {
            return refuse(format!("auth_timestamp must be within {MAX_SKEW_SECONDS} s of our time, {unix_seconds}"));
        }
        let digest = body_md5(request.body);
        if !query.get("body_md5").map_or(request.body.is_empty(), |given| given.eq_ignore_ascii_case(&digest)) {
            return refuse(format!("body_md5 must be the MD5 of the body, {digest}"));
        }
        // Pusher's Node SDK signs the path before it is escaped.
        let decoded = percent_decode_str(request.path).decode_utf8_lossy();
        let message = |path, lower_case| [request.method, path, &query.canonical(lower_case)].join("\n");
        let readings = [(request.path, true), (request.path, false), (&decoded, true), (&decoded, false)];
        if readings.into_iter().any(|(path, lower_case)| self.verifies(&message(path, lower_case), signature)) {
            return Ok(());
        }
        refuse(format!("auth_signature is wrong; expected the hex HMAC-SHA256 of {}", message(request.path, true)))
    }

    /// The request's query, with any earlier signature replaced by ours.
    pub fn sign_request(&self, request: ApiRequest<'_>, unix_seconds: u64) -> String {
        let is_own = |pair: &&str| !pair.is_empty() && !pair.starts_with("auth_") && !pair.starts_with("body_md5=");
        let mut query = format!("auth_key={}&auth_timestamp={unix_seconds}&auth_version=1.0", self.key);
        // Sockudo refuses a `body_md5` on a GET.
        if !request.body.is_empty() {
            query += &format!("&body_md5={}", body_md5(request.body));
        }
        query.extend(request.query.split('&').filter(is_own).flat_map(|pair| ["&", pair]));
        let message = format!("{}\n{}\n{}", request.method, request.path, SignedQuery::parse(&query).canonical(true));
        format!("{query}&auth_signature={}", self.sign(&message))
    }
}

fn body_md5(body: &[u8]) -> String {
    hex::encode(Md5::digest(body))
}

#[cfg(test)]
mod tests {
    use super::{super::signer::tests::signer, *};

    const THEN: u64 = 1_353_088_179;
    const EXAMPLE: ApiRequest = ApiRequest {
        method: "POST",
        path: "/apps/3/events",
        query: "auth_key=278d425bdf160c739803&auth_timestamp=1353088179&auth_version=1.0\
                &body_md5=ec365a775a4cd0599faeb73354201b6f\
                &auth_signature=da454824c97ba181a32ccc17a72625ba02771f50b50e1e7430e47a1f3f457e6c",
        body: br#"{"name":"foo","channels":["project-3"],"data":"{\"some\":\"data\"}"}"#,
    };

    #[test]
    fn pushers_example_is_accepted_and_reproduced() {
        assert_eq!(signer().verify_request(EXAMPLE, THEN + 600), Ok(()));
        assert_eq!(signer().sign_request(EXAMPLE, THEN), EXAMPLE.query);
    }

    #[test]
    fn each_alteration_is_refused_by_name() {
        let refusal = |request: ApiRequest, now| signer().verify_request(request, now).unwrap_err().message;
        assert!(refusal(EXAMPLE, THEN + 601).starts_with("auth_timestamp"));
        let folded = EXAMPLE.query.replace("1.0&", "1.0%26");
        assert!(refusal(ApiRequest { query: &folded, ..EXAMPLE }, THEN).starts_with("auth_version"));
        assert!(refusal(ApiRequest { body: b"{}", ..EXAMPLE }, THEN).starts_with("body_md5"));
        assert!(refusal(ApiRequest { path: "/apps/4/events", ..EXAMPLE }, THEN).contains("POST\n/apps/4/events\n"));
    }
}
