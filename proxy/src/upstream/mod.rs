//! Chooses a request's app, and passes the request and its answer on.

mod dedicated;
mod lean_body;

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::Context;
use axum::{
    BoxError,
    body::Body,
    extract::Request,
    http::{
        HeaderMap, HeaderValue, Method, StatusCode, Uri, Version,
        header::{CONNECTION, HOST, TRANSFER_ENCODING, UPGRADE},
        uri::{Authority, Scheme},
    },
    response::{IntoResponse, Response},
};
use hyper::upgrade::OnUpgrade;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use ipnet::IpNet;
use rustls::{ClientConfig, RootCertStore};
use tabwire_common::refusal::Cause;
use tower::ServiceExt;

use crate::{Config, Peer, Target, forwarded, headers, metrics::Metrics};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Shorter than any common server's own. A request that meets the app closing an idle connection would fail, and
/// cannot safely be sent again.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

/// The most that is read from an app at once, which is also the limit on the head of its answer.
const READ_BYTES: usize = 128 << 10;

pub struct Upstream {
    /// The most specific first.
    apps: Vec<App>,
    trusted_proxies: Vec<IpNet>,
    connector: HttpsConnector<HttpConnector>,
    pool: Client<HttpsConnector<HttpConnector>, Body>,
    metrics: Metrics,
}

struct App {
    host: Option<String>,
    path: String,
    scheme: Scheme,
    authority: Authority,
    is_down: AtomicBool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expected {
    Anything,
    Stream,
}

enum Failure {
    Connect(BoxError),
    Exchange(BoxError),
}

/// The app gave no answer.
#[derive(Clone, Copy, Debug)]
pub struct Unreachable;

impl Upstream {
    pub fn new(config: &Config, metrics: &Metrics) -> anyhow::Result<Self> {
        let mut apps = config.targets.iter().map(App::new).collect::<anyhow::Result<Vec<_>>>()?;
        apps.sort_by_key(|app| std::cmp::Reverse((app.host.is_some(), app.path.len())));
        let connector = connector(apps.iter().any(|app| app.scheme == Scheme::HTTPS))?;
        let pool = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .http1_max_buf_size(READ_BYTES)
            .build(connector.clone());
        Ok(Self { apps, trusted_proxies: config.trusted_proxies.clone(), connector, pool, metrics: metrics.clone() })
    }

    pub fn targets(&self) -> Vec<String> {
        self.apps.iter().map(|app| format!("{}://{}/", app.scheme, app.authority)).collect()
    }

    pub async fn send(&self, mut request: Request, peer: Peer, expected: Expected) -> Result<Response, Unreachable> {
        if request.method() == Method::CONNECT {
            return Ok(Cause::MethodNotAllowed.because("the proxy opens no tunnels").into_response());
        }
        let host = host_name(request.headers());
        let Some(app) = self.apps.iter().find(|app| app.serves(host, request.uri().path())) else {
            return Ok(Cause::NotFound.because("no target of the proxy has this host and path").into_response());
        };
        *request.uri_mut() = app.address_of(request.uri());
        *request.version_mut() = Version::HTTP_11;

        let is_chunked = request.headers().contains_key(TRANSFER_ENCODING);
        let is_websocket = headers::text(request.headers(), UPGRADE).eq_ignore_ascii_case("websocket");
        let visitor = request.extensions_mut().remove::<OnUpgrade>().filter(|_| is_websocket);
        let peer = Peer { address: peer.address.to_canonical(), ..peer };
        let is_trusted = self.trusted_proxies.iter().any(|network| network.contains(&peer.address));
        forwarded::remove_hop_by_hop(request.headers_mut());
        forwarded::add_forwarded(request.headers_mut(), peer, is_trusted);
        if is_chunked {
            // hyper would otherwise take a GET to have no body.
            request.headers_mut().insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        if visitor.is_some() {
            name_websocket(request.headers_mut());
        }

        let answer = match expected {
            Expected::Stream if visitor.is_none() => Box::pin(self.send_dedicated(request)).await,
            _ => self.send_pooled(request).await,
        };
        app.note(answer.as_ref().err());
        let Ok(mut response) = answer else {
            self.metrics.unreachable.inc();
            return Err(Unreachable);
        };
        *response.version_mut() = Version::HTTP_11;
        forwarded::remove_hop_by_hop(response.headers_mut());
        if let Some(visitor) = visitor.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
            name_websocket(response.headers_mut());
            tokio::spawn(tunnel(visitor, hyper::upgrade::on(&mut response)));
        }
        Ok(response)
    }

    async fn send_pooled(&self, request: Request) -> Result<Response, Failure> {
        match self.pool.request(request).await {
            Ok(response) => Ok(response.map(Body::new)),
            Err(error) if error.is_connect() => Err(Failure::Connect(error.into())),
            Err(error) => Err(Failure::Exchange(error.into())),
        }
    }

    async fn send_dedicated(&self, mut request: Request) -> Result<Response, Failure> {
        let path = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
        let address = std::mem::replace(request.uri_mut(), path);
        let answer = match self.connector.clone().oneshot(address).await.map_err(Failure::Connect)? {
            // Apart, so that a plain socket does not take the room of one with TLS.
            MaybeHttpsStream::Http(socket) => dedicated::send(socket.into_inner(), request).await,
            MaybeHttpsStream::Https(socket) => dedicated::send(socket.into_inner(), request).await,
        };
        answer.map_err(|error| Failure::Exchange(error.into()))
    }
}

impl App {
    fn new(target: &Target) -> anyhow::Result<Self> {
        let (host, path) = target.claim();
        let scheme = target.url.scheme().parse()?;
        Ok(Self { host, path, scheme, authority: target.url.authority().parse()?, is_down: AtomicBool::new(false) })
    }

    fn serves(&self, host: &str, path: &str) -> bool {
        let is_below = |rest: &str| self.path.is_empty() || rest.is_empty() || rest.starts_with('/');
        self.host.as_ref().is_none_or(|own| own.eq_ignore_ascii_case(host))
            && path.strip_prefix(&self.path).is_some_and(is_below)
    }

    /// Only the path and the query come from the visitor.
    fn address_of(&self, uri: &Uri) -> Uri {
        let path = uri.path_and_query().cloned().unwrap_or_else(|| "/".parse().expect("it is a path"));
        let builder = Uri::builder().scheme(self.scheme.clone()).authority(self.authority.clone());
        builder.path_and_query(path).build().expect("it has all three parts")
    }

    /// Logs when the app goes away and when it returns, and not for each request in between.
    fn note(&self, failure: Option<&Failure>) {
        let app = &self.authority;
        match failure {
            Some(Failure::Exchange(error)) => tracing::debug!(%app, ?error, "the app did not answer a request"),
            Some(Failure::Connect(error)) if !self.is_down.swap(true, Ordering::Relaxed) => {
                let causes = anyhow::Chain::new(&**error).last().map(ToString::to_string);
                tracing::warn!(%app, cause = causes.unwrap_or_default(), "cannot connect to the app");
            }
            None if self.is_down.load(Ordering::Relaxed) && self.is_down.swap(false, Ordering::Relaxed) => {
                tracing::info!(%app, "the app answers again");
            }
            _ => {}
        }
    }
}

/// A machine with no certificate authorities can still stand before an app that needs none.
fn connector(needs_tls: bool) -> anyhow::Result<HttpsConnector<HttpConnector>> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(Duration::from_secs(45)));
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let builder = if needs_tls {
        let builder = HttpsConnectorBuilder::new().with_provider_and_platform_verifier(provider);
        builder.context("cannot load the certificate authorities that an https:// target needs")?
    } else {
        let tls = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
        let tls = tls.with_root_certificates(RootCertStore::empty()).with_no_client_auth();
        HttpsConnectorBuilder::new().with_tls_config(tls)
    };
    Ok(builder.https_or_http().enable_http1().wrap_connector(tcp))
}

/// `Host`, without its port.
fn host_name(headers: &HeaderMap) -> &str {
    let host = headers::text(headers, HOST);
    host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(host, |(name, _)| name)
}

/// No other protocol is upgraded to: after one such as `h2c`, requests would reach the app unseen.
fn name_websocket(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

async fn tunnel(visitor: OnUpgrade, app: OnUpgrade) -> anyhow::Result<()> {
    let (visitor, app) = tokio::try_join!(visitor, app)?;
    tokio::io::copy_bidirectional(&mut TokioIo::new(visitor), &mut TokioIo::new(app)).await?;
    Ok(())
}
