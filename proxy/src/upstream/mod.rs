//! Passes a request on to its app, and the app's answer back.
//!
//! [`apps`] chooses the app. A [`pool`] lends a [`connection`] to it, on which the request and its [`upload`] are sent.
//! The body of the [`answer`] gives the connection back when it ends. What goes wrong is written in the [`journal`].

mod answer;
mod apps;
mod chunked;
#[cfg(test)]
mod chunked_oracle;
mod connection;
mod connector;
mod failure;
mod journal;
mod lean_body;
mod pool;
mod sign_in;
mod tunnel;
mod upload;
mod wire;

use std::{net::IpAddr, sync::Arc};

use axum::{
    body::HttpBody,
    extract::Request,
    http::{
        self, HeaderMap, HeaderValue, Method, StatusCode, Uri, Version,
        header::{CONNECTION, CONTENT_LENGTH, HOST, TE, TRANSFER_ENCODING},
    },
    response::{IntoResponse, Response},
};
pub use failure::Unreachable;
pub use journal::{Incident, Journal};
pub use sign_in::{SignIns, is_handshake};
use tabwire_common::refusal::{Cause, Refusal};
use url::Url;

use self::{
    answer::Answer,
    apps::{App, Apps},
    connection::Unanswered,
    connector::Connector,
    failure::Failure,
    pool::Pool,
    tunnel::Tunnel,
    upload::Upload,
};
use crate::{
    Config, Peer, Target, Timeouts,
    forwarded::{self, TrustedProxies},
    headers, path,
};

pub struct Upstream {
    apps: Apps,
    trusted_proxies: TrustedProxies,
    timeouts: Timeouts,
    connector: Connector,
    journal: Arc<Journal>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expected {
    Anything,
    /// An answer of no stated length may stay open for long. It then takes little memory, and loses its trailers.
    Stream,
}

impl Upstream {
    pub fn new(config: &Config, journal: Arc<Journal>) -> anyhow::Result<Self> {
        Ok(Self {
            apps: Apps::new(&config.targets)?,
            trusted_proxies: TrustedProxies::new(config.trusted_proxies.clone()),
            timeouts: config.timeouts,
            connector: Connector::new(config.targets.iter().any(|target| target.url.scheme() == "https"))?,
            journal,
        })
    }

    pub fn targets(&self) -> Vec<String> {
        self.apps.iter().map(|app| app.url.to_string()).collect()
    }

    /// The visitor's address, as far as trusted proxies vouch for it.
    pub fn client_address(&self, headers: &HeaderMap, peer: &Peer) -> IpAddr {
        self.trusted_proxies.client_address(headers, peer)
    }

    /// A request that is not fit to pass on is answered with a refusal.
    pub async fn send(&self, request: Request, peer: &Peer, expected: Expected) -> Result<Response, Unreachable> {
        self.journal.count_request();
        match check(&request).and_then(|()| self.apps.choose(&request)) {
            Ok(app) => self.send_to(app, request, peer, expected).await,
            Err(refusal) => Ok(refusal.into_response()),
        }
    }

    /// Passes a request to a server that is no target, on a connection of its own.
    pub async fn send_once(&self, url: Url, request: Request, peer: &Peer) -> Option<Response> {
        let server = App::new(&Target { url, host: None, path: None }).ok()?;
        self.send_to(&server, request, peer, Expected::Anything).await.ok()
    }

    async fn send_to(
        &self,
        app: &App,
        mut request: Request,
        peer: &Peer,
        expected: Expected,
    ) -> Result<Response, Unreachable> {
        let route = format!("{} {}", request.method(), path::shown(request.uri().path()));
        let tunnel = Tunnel::asked_by(&mut request);
        self.address(&mut request, app, peer);
        if tunnel.is_some() {
            tunnel::name_protocol(request.headers_mut());
        }
        let headers = request.headers();
        let client = || self.client_address(headers, peer);
        let pool = peer.sign_ins.pool(&app.url, headers, client).unwrap_or_else(|| app.pool.clone());

        let request = request.map(|body| Upload::new(body, self.timeouts.upload()));
        let progress = request.body().progress();
        let exchanged = tokio::select! {
            biased;
            exchanged = self.exchange(request, app, &pool, expected) => exchanged,
            failure = progress.overdue(self.timeouts.answer()) => Err(failure),
        };
        let opened = exchanged.and_then(|mut response| {
            describe(&mut response);
            if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                tunnel.ok_or_else(Failure::unasked_upgrade)?.open(&mut response, self.journal.tunnels.clone());
            }
            Ok(response)
        });
        match opened {
            Ok(response) => {
                self.journal.answered(app);
                let journal = self.journal.clone();
                let url = app.url.clone();
                Ok(response.map(|answer| {
                    answer.into_body(move |error| {
                        if progress.failure().is_none() {
                            journal.cut_short(&url, route, error);
                        }
                    })
                }))
            }
            Err(failure) => {
                let failure = progress.failure().unwrap_or(failure);
                self.journal.unanswered(app, route, &failure);
                Err(failure.kind)
            }
        }
    }

    /// Makes the visitor's request into the app's.
    fn address(&self, request: &mut Request, app: &App, peer: &Peer) {
        *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
        *request.version_mut() = Version::HTTP_11;
        let has_unknown_length = request.body().size_hint().exact().is_none() && !request.body().is_end_stream();
        let headers = request.headers_mut();
        let takes_trailers = headers::lists(headers, TE, "trailers");
        forwarded::remove_hop_by_hop(headers);
        self.trusted_proxies.add_forwarded(headers, peer);
        headers.entry(HOST).or_insert_with(|| app.own_host.clone());
        if has_unknown_length && !headers.contains_key(CONTENT_LENGTH) {
            // hyper would otherwise take a GET to have no body.
            headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        if takes_trailers {
            headers.insert(TE, HeaderValue::from_static("trailers"));
            headers.insert(CONNECTION, HeaderValue::from_static("TE"));
        }
    }

    /// An app may close an idle connection just as a request sets out on it. That request is sent again, on a new
    /// connection, if none of it had left or if sending it twice does no harm.
    async fn exchange(
        &self,
        mut request: http::Request<Upload>,
        app: &App,
        pool: &Arc<Pool>,
        expected: Expected,
    ) -> Result<http::Response<Answer>, Failure> {
        let is_repeatable = request.method().is_idempotent() && request.body().is_end_stream();
        if let Some(connection) = pool.take(is_repeatable).await {
            let (head, upload) = request.into_parts();
            let copy = is_repeatable.then(|| http::Request::from_parts(head.clone(), upload.without_body()));
            request =
                match (Answer::ask(connection, pool, http::Request::from_parts(head, upload), expected).await, copy) {
                    (Ok(response), _) => return Ok(response),
                    (Err(Unanswered::NotSent(unsent, _)), _) => *unsent,
                    (Err(Unanswered::Silent(_)), Some(copy)) => copy,
                    (Err(unanswered), _) => return Err(unanswered.into()),
                };
        }
        let connection = Box::pin(self.connector.connect(&app.url)).await?;
        Ok(Answer::ask(connection, pool, request, expected).await?)
    }
}

fn check(request: &Request) -> Result<(), Refusal> {
    if request.method() == Method::CONNECT {
        return Err(Cause::MethodNotAllowed.because("the proxy opens no tunnels"));
    }
    if headers::items(request.headers(), TRANSFER_ENCODING).any(|coding| !coding.eq_ignore_ascii_case("chunked")) {
        return Err(Cause::BadRequest.because("a request's only Transfer-Encoding may be chunked"));
    }
    Ok(())
}

/// Makes the app's head into the visitor's.
fn describe(response: &mut http::Response<Answer>) {
    *response.version_mut() = Version::HTTP_11;
    let headers = response.headers_mut();
    forwarded::remove_hop_by_hop(headers);
    // A length may be repeated (RFC 9110, section 8.6). hyper reads that, and will not write it.
    let repeated = headers::items(headers, CONTENT_LENGTH).nth(1).and_then(|length| length.parse().ok());
    if let Some(length) = repeated {
        headers.insert(CONTENT_LENGTH, length);
    }
}
