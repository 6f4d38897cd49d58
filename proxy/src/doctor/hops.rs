//! Tries what lies between a browser and the proxy, with the requests that a page would make.

use std::time::Duration;

use axum::http::{
    Method,
    header::{ACCEPT_ENCODING, ACCESS_CONTROL_ALLOW_ORIGIN, CONTENT_ENCODING, ORIGIN},
};
use reqwest::Response;
use serde_json::{Value, json};
use tokio::time::timeout;
use url::Url;

use super::{
    client::{self, Client},
    report::Problem,
};
use crate::headers;

/// A proxy writes to a link as soon as it has opened it.
const FIRST_FRAME_TIME: Duration = Duration::from_secs(5);

/// A balancer that chooses between two nodes by chance passes once in 4,096 runs.
const CALLS: usize = 12;

/// An origin that no app knows.
const STRANGER: &str = "https://doctor.invalid";

/// A link that a browser might have opened.
pub struct Link<'a> {
    client: &'a Client,
    url: &'a Url,
    id: String,
    affinity: String,
}

impl<'a> Link<'a> {
    pub fn new(client: &'a Client, url: &'a Url) -> Self {
        let id = hex::encode(rand::random::<[u8; 16]>());
        Self { client, url, id, affinity: hex::encode(rand::random::<[u8; 2]>()) }
    }

    /// The link lasts as long as the response that this gives.
    pub async fn open(&self) -> Result<Response, Problem> {
        let buffered = "A hop holds the link's bytes back. Have it pass text/event-stream on as it comes, with no \
                        buffering and no compression. For nginx, that is proxy_buffering off.";
        let opened = timeout(FIRST_FRAME_TIME, self.call(json!({ "call": "open", "link": self.id })));
        let mut response = opened.await.map_err(|_| buffered)??;
        let status = response.status();
        match headers::text(response.headers(), "tabwire-answer") {
            "ok" => {}
            "" => return Err(format!("A POST to {} gets {status}, and not from the proxy. Route it there.", self.url)),
            _ => {
                let refusal = client::read(&mut response).await?;
                return Err(format!("The proxy refuses a link: {}", String::from_utf8_lossy(&refusal)));
            }
        }
        if response.headers().contains_key(CONTENT_ENCODING) {
            return Err(
                "A hop compresses the link, which delays events and lets the size of one stream reveal the text \
                        of another. Leave text/event-stream out of its compression."
                    .into(),
            );
        }
        match timeout(FIRST_FRAME_TIME, response.chunk()).await {
            Ok(Ok(Some(_))) => Ok(response),
            _ => Err(buffered.into()),
        }
    }

    pub async fn check_affinity(&self) -> Result<(), Problem> {
        for _ in 0..CALLS {
            let response = self.call(json!({ "call": "acknowledge", "link": self.id, "received": 0, "changes": [] }));
            if !response.await?.status().is_success() {
                return Err(
                    "A balancer sends one browser's requests to several nodes. Have it choose the node by the \
                            header Tabwire-Link. For nginx, that is hash $http_tabwire_link consistent."
                        .into(),
                );
            }
        }
        Ok(())
    }

    /// The proxy answers a marked request by itself if the app does not let that origin read the answer. An app that
    /// does leaves nothing to tell by, which is `Ok(false)`.
    pub async fn check_mark(&self, page: &Url) -> Result<bool, Problem> {
        let mut uncached = page.clone();
        uncached.query_pairs_mut().append_pair("tabwire-doctor", &self.affinity);
        let request = self.client.request(Method::GET, &uncached).header(ORIGIN, STRANGER);
        let request = request.header("tabwire-link", &self.affinity).header("tabwire-cors", "include");
        let response = client::send(request).await?;
        if response.headers().contains_key("tabwire-ticket") {
            return Ok(true);
        }
        if headers::text(response.headers(), ACCESS_CONTROL_ALLOW_ORIGIN) == STRANGER {
            return Ok(false);
        }
        Err("A request that the page marks does not reach the proxy with its mark. Have each hop pass on the headers \
             Tabwire-Link, Tabwire-Cors and Tabwire-Ticket, and send requests with Tabwire-Link to the proxy."
            .into())
    }

    async fn call(&self, call: Value) -> Result<Response, Problem> {
        let request = self.client.request(Method::POST, self.url).header(ACCEPT_ENCODING, "gzip, deflate, br, zstd");
        client::send(request.header("tabwire-link", &self.affinity).body(call.to_string())).await
    }
}
