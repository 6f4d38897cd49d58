//! One HTTP request to a receiver, bounded in time and in what it reads.

use std::{error::Error as StdError, time::Duration};

use futures::future::BoxFuture;
use reqwest::{Client, ClientBuilder, redirect};
use tokio::time::{Instant, timeout_at};
use url::Url;

use crate::{
    config::Config,
    error::{Error, Result},
    message::Message,
    target::{self, PublicResolver},
};

/// A reply up to this size is read to its end, so that its connection can be used again.
const MAX_REPLY_BYTES: usize = 64 * 1024;
const EXCERPT_BYTES: usize = 256;

pub trait Sender: Send + Sync {
    /// The error says, for the delivery log, why there was no response.
    fn send(&self, url: Url, message: Message, timeout: Duration) -> BoxFuture<'_, Result<Response, String>>;
}

#[derive(Debug, PartialEq)]
pub struct Response {
    pub status: u16,
    pub excerpt: String,
}

pub struct HttpSender {
    client: Client,
    allow_private: bool,
}

impl HttpSender {
    pub fn new(config: &Config) -> Result<Self> {
        let allow_private = config.allow_private_targets;
        let client = client(allow_private).build().map_err(|error| Error::Client(root_cause(&error)))?;
        Ok(Self { client, allow_private })
    }
}

pub fn client(allow_private: bool) -> ClientBuilder {
    let builder = Client::builder()
        .user_agent(concat!("Tabwire/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        // A proxy would resolve the name itself, out of the filter's sight.
        .no_proxy()
        // Shorter than the 5 s after which Node and Apache close an idle connection under a new request.
        .pool_idle_timeout(Duration::from_secs(4))
        // Pusher's PHP SDK looks up `X-Pusher-Key` in exactly this case.
        .http1_title_case_headers();
    if allow_private { builder } else { builder.dns_resolver(PublicResolver) }
}

impl Sender for HttpSender {
    fn send(&self, url: Url, message: Message, timeout: Duration) -> BoxFuture<'_, Result<Response, String>> {
        Box::pin(async move {
            if !self.allow_private {
                target::check(&url)?;
            }
            let mut request = self.client.post(url).body(message.body);
            for (name, value) in message.headers {
                request = request.header(name, value);
            }
            let deadline = Instant::now() + timeout;
            let mut response = timeout_at(deadline, request.send())
                .await
                .map_err(|_| format!("no response within {} s", timeout.as_secs_f64()))?
                .map_err(|error| root_cause(&error.without_url()))?;

            // The status decides. A body that is endless, slow or cut off only shortens the excerpt.
            let mut body = Vec::new();
            while body.len() < MAX_REPLY_BYTES
                && let Ok(Ok(Some(chunk))) = timeout_at(deadline, response.chunk()).await
            {
                body.extend_from_slice(&chunk);
            }
            body.truncate(EXCERPT_BYTES);
            Ok(Response { status: response.status().as_u16(), excerpt: String::from_utf8_lossy(&body).into_owned() })
        })
    }
}

/// The outer errors say only that a request failed.
pub fn root_cause(mut error: &dyn StdError) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
