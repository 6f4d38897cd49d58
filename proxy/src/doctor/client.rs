//! Makes the doctor's requests, each on a new connection, so that a balancer is free to choose again.

use std::time::Duration;

use axum::http::{HeaderMap, Method};
use reqwest::{RequestBuilder, Response};
use url::{Origin, Url};

use super::report::Problem;

/// How much of a body is read.
const BODY_BYTES: usize = 2 << 20;

const REQUEST_TIME: Duration = Duration::from_secs(20);

pub struct Client {
    http: reqwest::Client,
    /// The user's headers hold credentials, so they go only to the origin that the user named.
    named_origin: Origin,
    headers: HeaderMap,
}

impl Client {
    pub fn new(page: &Url, headers: HeaderMap) -> reqwest::Result<Self> {
        let http = reqwest::Client::builder()
            .user_agent(concat!("Mozilla/5.0 (compatible; tabwire-doctor/", env!("CARGO_PKG_VERSION"), ")"))
            .redirect(reqwest::redirect::Policy::none())
            .pool_max_idle_per_host(0)
            .no_proxy()
            .timeout(REQUEST_TIME)
            .build()?;
        Ok(Self { http, named_origin: page.origin(), headers })
    }

    pub fn request(&self, method: Method, url: &Url) -> RequestBuilder {
        let request = self.http.request(method, url.clone());
        if url.origin() == self.named_origin { request.headers(self.headers.clone()) } else { request }
    }
}

pub async fn send(request: RequestBuilder) -> Result<Response, Problem> {
    request.send().await.map_err(describe)
}

pub async fn read(response: &mut Response) -> Result<Vec<u8>, Problem> {
    let mut body = Vec::new();
    while body.len() < BODY_BYTES {
        let Some(piece) = response.chunk().await.map_err(describe)? else { break };
        body.extend(piece);
    }
    Ok(body)
}

fn describe(error: reqwest::Error) -> Problem {
    format!("There is no answer: {:#}.", anyhow::Error::new(error))
}
