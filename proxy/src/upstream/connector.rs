//! Opens connections to apps.

use std::time::Duration;

use anyhow::Context;
use axum::http::Uri;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use rustls::{ClientConfig, RootCertStore};
use tokio::time::timeout;
use tower::ServiceExt;

use super::{
    connection::Connection,
    failure::{Failure, Unreachable},
    wire::Socket,
};

/// For TCP. It is divided among the addresses of the app's name.
const CONNECT_TIME: Duration = Duration::from_secs(5);

/// For the name's lookup, TCP and TLS together.
const SETUP_TIME: Duration = Duration::from_secs(10);

pub struct Connector(HttpsConnector<HttpConnector>);

impl Connector {
    /// A machine with no certificate authorities can still stand before an app that needs none.
    pub fn new(needs_tls: bool) -> anyhow::Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIME));
        tcp.set_keepalive(Some(Duration::from_secs(45)));
        tcp.set_keepalive_interval(Some(Duration::from_secs(15)));
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let builder = if needs_tls {
            let builder = HttpsConnectorBuilder::new().with_provider_and_platform_verifier(provider);
            builder.context("cannot load the certificate authorities that an https:// target needs")?
        } else {
            let tls = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
            let tls = tls.with_root_certificates(RootCertStore::empty()).with_no_client_auth();
            HttpsConnectorBuilder::new().with_tls_config(tls)
        };
        Ok(Self(builder.https_or_http().enable_http1().wrap_connector(tcp)))
    }

    pub async fn connect(&self, app: &Uri) -> Result<Connection, Failure> {
        let socket = match timeout(SETUP_TIME, self.0.clone().oneshot(app.clone())).await {
            // Apart, so that a plain socket does not take the room of one with TLS.
            Ok(Ok(MaybeHttpsStream::Http(socket))) => Socket::new(socket.into_inner()),
            Ok(Ok(MaybeHttpsStream::Https(socket))) => Socket::new(socket.into_inner()),
            Ok(Err(error)) => return Err(Failure::new(Unreachable::NoConnection, &*error)),
            Err(elapsed) => return Err(Failure::new(Unreachable::NoConnection, &elapsed)),
        };
        Connection::start(socket).await.map_err(|error| Failure::new(Unreachable::NoConnection, &error))
    }
}
