//! One HTTP request to a receiver, bounded in time and in what it reads.

use std::{
    error::Error as StdError,
    time::{Duration, SystemTime},
};

use futures::future::BoxFuture;
use reqwest::{Client, ClientBuilder, header::RETRY_AFTER, redirect};
use tokio::time::{Instant, timeout_at};
use url::Url;

use super::target::{self, Resolver};
use crate::{
    config::Config,
    error::{Error, Result},
    live::Live,
};

/// A reply up to this size is read to its end, so that its connection can be used again.
const MAX_REPLY_BYTES: usize = 64 * 1024;
const EXCERPT_BYTES: usize = 256;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(24 * 60 * 60);

pub trait Sender: Send + Sync {
    /// The error says, for the delivery log, why there was no response.
    fn send(&self, url: Url, message: Message, timeout: Duration) -> BoxFuture<'_, Result<Response, String>>;
}

/// It has no `Debug`, because headers can be credentials.
#[derive(Clone, Default)]
pub struct Message {
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Message {
    pub fn new(headers: Vec<(&str, String)>, body: Vec<u8>) -> Self {
        Self { headers: headers.into_iter().map(|(name, value)| (name.to_owned(), value)).collect(), body }
    }
}

#[derive(Debug, PartialEq)]
pub struct Response {
    pub status: u16,
    pub excerpt: String,
    pub retry_after: Option<Duration>,
}

pub struct HttpSender {
    client: Client,
    config: Live<Config>,
}

impl HttpSender {
    pub fn new(config: Live<Config>) -> Result<Self> {
        let client = client(config.clone()).build().map_err(|error| Error::Client(root_cause(&error)))?;
        Ok(Self { client, config })
    }
}

pub fn client(config: Live<Config>) -> ClientBuilder {
    Client::builder()
        .user_agent(concat!("Tabwire/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        // A proxy would resolve the name itself, out of the filter's sight.
        .no_proxy()
        // Shorter than the 5 s after which Node and Apache close an idle connection under a new request.
        .pool_idle_timeout(Duration::from_secs(4))
        // Pusher's PHP SDK looks up `X-Pusher-Key` in exactly this case.
        .http1_title_case_headers()
        .dns_resolver(Resolver(config))
}

impl Sender for HttpSender {
    fn send(&self, url: Url, message: Message, timeout: Duration) -> BoxFuture<'_, Result<Response, String>> {
        Box::pin(async move {
            if !self.config.load().allow_private_targets {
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
            let retry_after = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
            let retry_after = retry_after.and_then(|value| parse_retry_after(value, SystemTime::now()));

            // The status decides. A body that is endless, slow or cut off only shortens the excerpt.
            let mut body = Vec::new();
            while body.len() < MAX_REPLY_BYTES
                && let Ok(Ok(Some(chunk))) = timeout_at(deadline, response.chunk()).await
            {
                body.extend_from_slice(&chunk);
            }
            body.truncate(EXCERPT_BYTES);
            let excerpt = String::from_utf8_lossy(&body).into_owned();
            Ok(Response { status: response.status().as_u16(), excerpt, retry_after })
        })
    }
}

/// Reads a number of seconds or an HTTP date.
pub fn parse_retry_after(value: &str, now: SystemTime) -> Option<Duration> {
    let wait = match value.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(value).ok()?.duration_since(now).ok()?,
    };
    Some(wait.min(LONGEST_RETRY_AFTER))
}

/// The outer errors say only that a request failed.
pub fn root_cause(mut error: &dyn StdError) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
