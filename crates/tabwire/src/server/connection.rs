//! One connection: its TLS handshake, its choice of protocol, and what both protocols need.

use std::{
    future::pending,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use axum::{body::Body, http::Request, response::Response};
use bytes::Bytes;
use hyper::body::Incoming;
use tabwire_bridge::Socket;
use tabwire_proxy::Peer;
use tokio::{net::TcpStream, time::sleep};
use tokio_rustls::server::TlsStream;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{Shared, http1, http2};
use crate::site::{Destination, Site};

/// How long a connection that is only to be refused may take to send its request.
const REFUSAL_TIME: Duration = Duration::from_secs(1);
/// How long a connection that is to close may take to finish its handshake.
const HANDSHAKE_TIME: Duration = Duration::from_secs(2);

/// It counts as open until it is dropped.
pub struct Connection {
    pub address: SocketAddr,
    pub has_room: bool,
    pub keep_alive: Duration,
    shared: Arc<Shared>,
    peer: Peer,
    /// For the TLS handshake, and again for the first request's head.
    patience: Duration,
    allows_http2: bool,
    was_used: AtomicBool,
    _open: TaskTrackerToken,
}

#[derive(PartialEq)]
pub enum Ending {
    /// After the requests that are under way.
    Graceful,
    Abrupt,
}

impl Connection {
    pub(super) fn new(shared: Arc<Shared>, address: SocketAddr, has_room: bool) -> Arc<Self> {
        let config = shared.site.node.config();
        Arc::new(Self {
            address,
            has_room,
            keep_alive: if has_room { Duration::from_secs(config.keep_alive_seconds) } else { REFUSAL_TIME },
            peer: Peer::new(address.ip(), shared.site.is_tls),
            patience: if has_room { Duration::from_secs(config.limits.request_seconds) } else { REFUSAL_TIME },
            allows_http2: config.http2,
            was_used: false.into(),
            _open: shared.connections.token(),
            shared,
        })
    }

    pub fn site(&self) -> &Site {
        &self.shared.site
    }

    /// TLS and HTTP/2 are boxed, so that a connection which needs neither does not pay for their state.
    pub async fn serve(self: Arc<Self>, stream: TcpStream) {
        let (socket, is_http2): (Box<dyn Socket>, bool) = if self.site().is_tls {
            let Some(tls) = Box::pin(self.handshake(stream)).await else { return };
            let is_http2 = tls.get_ref().1.alpn_protocol() == Some(b"h2");
            (tls, is_http2)
        } else {
            (Box::new(stream), false)
        };
        let http2 = if is_http2 { Some((socket, Bytes::new())) } else { http1::serve(&self, socket).await };
        if let Some((socket, preface)) = http2.filter(|_| self.allows_http2) {
            Box::pin(http2::serve(&self, socket, preface)).await;
        }
    }

    async fn handshake(&self, stream: TcpStream) -> Option<Box<TlsStream<TcpStream>>> {
        let handshake = self.site().node.certificate.load().as_ref()?.0.accept(stream);
        let too_late = async {
            if self.ending().await == Ending::Graceful {
                sleep(HANDSHAKE_TIME).await;
            }
        };
        tokio::select! {
            tls = handshake => tls.ok().map(Box::new),
            () = too_late => None,
        }
    }

    pub fn destination(&self, request: &Request<Incoming>) -> Destination {
        self.was_used.store(true, Ordering::Relaxed);
        self.site().destination(request.uri().path())
    }

    pub async fn respond(&self, destination: Destination, request: Request<Body>) -> Response {
        let _unanswered = (destination == Destination::Node).then(|| self.shared.own_requests.token());
        match self.has_room {
            true => self.shared.site.respond(destination, request, self.peer.clone()).await,
            false => self.site().refuse_for_room(&request),
        }
    }

    /// Whether a request's head has arrived.
    pub fn was_used(&self) -> bool {
        self.was_used.load(Ordering::Relaxed)
    }

    /// Waits until the connection should close. It has tokens of its own, because polling a token takes its lock.
    pub async fn ending(&self) -> Ending {
        let stopping = self.shared.stopping.child_token();
        let shed = async {
            loop {
                let shedding = self.shared.shedding.lock().0.child_token();
                shedding.cancelled().await;
                if self.was_used() {
                    break;
                }
            }
        };
        let silent = async {
            sleep(self.patience).await;
            if self.was_used() {
                pending().await
            }
        };
        tokio::select! {
            biased;
            () = stopping.cancelled() => Ending::Graceful,
            () = shed => Ending::Graceful,
            () = silent => Ending::Abrupt,
        }
    }
}
