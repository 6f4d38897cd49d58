//! Accepts connections and serves HTTP/1.1 on them, until a response takes the connection over.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use axum::{
    Router,
    http::{Method, Request},
    response::IntoResponse,
};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::ServiceExt;

use super::takeover::Takeover;
use crate::{
    config::{Config, Limits, Tls},
    transport::Socket,
};

/// The limit on a request's head: its URL and headers together.
const HEAD_BYTES: usize = 128 << 10;
/// Connections that are sending a request, or idle between two, may outnumber `limits.connections` by this many.
const SPARE_CONNECTIONS: usize = 1024;

pub struct Server {
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    limits: Limits,
}

struct Shared {
    router: Router,
    tls: Option<TlsAcceptor>,
    limits: Limits,
    stopping: CancellationToken,
}

impl Server {
    pub fn bind(config: &Config) -> anyhow::Result<Self> {
        let listener =
            listen(config.listen.addresses()?[0]).with_context(|| format!("cannot listen on {}", config.listen))?;
        Ok(Self { listener, tls: config.tls.as_ref().map(Self::tls).transpose()?, limits: config.limits })
    }

    pub fn tls(Tls { cert, key }: &Tls) -> anyhow::Result<TlsAcceptor> {
        let chain = CertificateDer::pem_file_iter(cert).and_then(Iterator::collect);
        let chain = chain.with_context(|| format!("cannot read tls.cert {}", cert.display()))?;
        let key =
            PrivateKeyDer::from_pem_file(key).with_context(|| format!("cannot read tls.key {}", key.display()))?;
        let builder = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let config = builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key);
        Ok(Arc::new(config.context("tls.cert and tls.key are not a certificate and its key")?).into())
    }

    pub fn url(&self) -> std::io::Result<String> {
        Ok(format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.listener.local_addr()?))
    }

    /// Serves until `stop`. The future that it returns ends when the requests then under way have been answered.
    pub async fn serve(self, router: Router, stop: impl Future<Output = ()>) -> impl Future<Output = ()> {
        let Self { listener, tls, limits } = self;
        let shared = Arc::new(Shared { router, tls, limits, stopping: CancellationToken::new() });
        let connections = TaskTracker::new();
        let accept = async {
            let mut is_failing = false;
            loop {
                let accepted = listener.accept().await;
                let was_failing = std::mem::replace(&mut is_failing, accepted.is_err());
                match accepted {
                    Ok(_) if connections.len() >= limits.connections + SPARE_CONNECTIONS => {}
                    Ok((stream, _)) => drop(connections.spawn(shared.clone().connection(stream))),
                    // Most likely there are no file descriptors, and one will be free soon.
                    Err(error) => {
                        if !was_failing {
                            tracing::error!(%error, "cannot accept connections");
                        }
                        sleep(Duration::from_millis(50)).await;
                    }
                }
            }
        };
        tokio::select! {
            () = stop => {}
            () = accept => {}
        }
        shared.stopping.cancel();
        connections.close();
        async move { connections.wait().await }
    }
}

impl Shared {
    async fn connection(self: Arc<Self>, stream: TcpStream) -> std::io::Result<()> {
        let patience = Duration::from_secs(self.limits.request_seconds);
        stream.set_nodelay(true)?;
        // A peer that vanished would otherwise keep its presence for the quarter of an hour that TCP retries.
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(Duration::from_secs(60)))?;
        let socket: Box<dyn Socket> = match &self.tls {
            Some(tls) => Box::new(timeout(patience, tls.accept(stream)).await??),
            None => Box::new(stream),
        };

        let (hand_over, mut handed_over) = mpsc::channel(1);
        let (shared, hand_over) = (&*self, &hand_over);
        let service = service_fn(|request: Request<Incoming>| async move {
            let (is_get, version) = (request.method() == Method::GET, request.version());
            if let Err(refusal) = shared.limits.check_url(request.uri().path_and_query().map_or("", |url| url.as_str()))
            {
                return Ok(refusal.into_response());
            }
            let mut response = shared.router.clone().oneshot(request).await?;
            match response.extensions_mut().remove::<Takeover>().filter(|_| is_get) {
                Some(takeover) => {
                    hand_over.try_send((takeover, response, version)).ok();
                    std::future::pending().await
                }
                None => Ok::<_, Infallible>(response),
            }
        });
        let mut http = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(patience)
            .max_buf_size(HEAD_BYTES)
            .serve_connection(TokioIo::new(socket), service);
        tokio::select! {
            _ = &mut http => {}
            Some((takeover, response, version)) = handed_over.recv() => {
                takeover.complete(http.into_parts().io.into_inner(), &response, version);
            }
            () = self.stopping.cancelled() => {
                std::pin::Pin::new(&mut http).graceful_shutdown();
                http.await.ok();
            }
        }
        Ok(())
    }
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    // Every client comes back within seconds of a restart.
    socket.listen(16_384)
}
