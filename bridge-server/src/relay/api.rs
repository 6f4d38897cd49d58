//! Passes API requests to the upstream, signed afresh, and hands back its answer.

use axum::{
    http::{Method, Uri, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use url::Url;

use super::CurrentSigner;
use crate::{
    auth::ApiRequest,
    clock, outbound,
    refusal::{Cause, Result},
};

const MAX_ANSWER_BYTES: usize = 16 << 20;

pub struct UpstreamApi {
    client: reqwest::Client,
    /// May end in a proxy's prefix, which is not signed.
    base: String,
    app_id: String,
    signer: CurrentSigner,
}

impl UpstreamApi {
    pub(super) fn new(url: &Url, app_id: &str, signer: CurrentSigner) -> anyhow::Result<Self> {
        Ok(Self {
            client: outbound::client()?,
            base: url.as_str().trim_end_matches('/').into(),
            app_id: app_id.into(),
            signer,
        })
    }

    pub async fn get(&self, uri: &Uri) -> Result<Response> {
        self.pass(Method::GET, uri.path(), uri.query().unwrap_or_default(), String::new()).await
    }

    /// `route` is what follows `/apps/{id}/`.
    pub async fn post(&self, route: &str, body: String) -> Result<Response> {
        self.pass(Method::POST, &format!("/apps/{}/{route}", self.app_id), "", body).await
    }

    async fn pass(&self, method: Method, path: &str, query: &str, body: String) -> Result<Response> {
        let unsigned = ApiRequest { method: method.as_str(), path, query, body: body.as_bytes() };
        let query = self.signer.load().sign_request(unsigned, clock::now().as_secs());
        let url = format!("{}{path}?{query}", self.base);
        let request = self.client.request(method, url).header(CONTENT_TYPE, "application/json").body(body);
        let (status, answer) = outbound::fetch(request, MAX_ANSWER_BYTES).await.map_err(|error| {
            tracing::warn!(app = self.app_id, error = format!("{error:#}"), "upstream.api_url failed");
            Cause::BadGateway.because("the upstream's API did not answer; the bridge's log has the cause")
        })?;
        // Hosted Pusher's errors are plain text.
        let is_json = serde_json::from_slice::<serde::de::IgnoredAny>(&answer).is_ok();
        Ok((status, [(CONTENT_TYPE, if is_json { "application/json" } else { "text/plain" })], answer).into_response())
    }
}
