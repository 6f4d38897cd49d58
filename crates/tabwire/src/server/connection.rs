//! One connection: its TLS handshake, its choice of protocol, and what both protocols need.

use std::{
    io,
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
use tabwire_common::{diagnosis::Subject, refusal::Refusal};
use tabwire_proxy::Peer;
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};

use super::{Shared, http1, http2};
use crate::site::Destination;

/// How long a connection that is only to be refused may take to send its request.
const REFUSAL_TIME: Duration = Duration::from_secs(1);

pub(super) struct Connection {
    shared: Arc<Shared>,
    peer: Peer,
    pub has_room: bool,
    pub keep_alive: Duration,
    /// For the TLS handshake, and again for the first request's head.
    patience: Duration,
    allows_http2: bool,
    was_used: AtomicBool,
}

pub(super) enum Ending {
    /// After the requests that are under way.
    Graceful,
    Abrupt,
}

impl Connection {
    pub fn new(shared: Arc<Shared>, address: SocketAddr, has_room: bool) -> Arc<Self> {
        let config = shared.site.node.config();
        Arc::new(Self {
            peer: Peer::new(address.ip(), config.tls.is_some()),
            has_room,
            keep_alive: if has_room { Duration::from_secs(config.keep_alive_seconds) } else { REFUSAL_TIME },
            patience: if has_room { Duration::from_secs(config.limits.request_seconds) } else { REFUSAL_TIME },
            allows_http2: config.http2,
            was_used: false.into(),
            shared,
        })
    }

    /// TLS and HTTP/2 are boxed, so that a connection which needs neither does not pay for their state.
    pub async fn serve(self: Arc<Self>, stream: TcpStream) -> io::Result<()> {
        let (socket, is_http2): (Box<dyn Socket>, bool) = match self.shared.site.node.certificate.load_full() {
            Some(certificate) => {
                let handshake = Box::pin(timeout(self.patience, certificate.0.accept(stream)));
                let tls = Box::new(handshake.await??);
                let is_http2 = tls.get_ref().1.alpn_protocol() == Some(b"h2");
                (tls, is_http2)
            }
            None => (Box::new(stream), false),
        };
        let http2 = if is_http2 { Some((socket, Bytes::new())) } else { http1::serve(&self, socket).await };
        if let Some((socket, preface)) = http2.filter(|_| self.allows_http2) {
            Box::pin(http2::serve(&self, socket, preface)).await;
        }
        Ok(())
    }

    pub fn destination(&self, request: &Request<Incoming>) -> Destination {
        self.was_used.store(true, Ordering::Relaxed);
        self.shared.site.destination(request.uri().path())
    }

    pub async fn respond(&self, destination: Destination, request: Request<Body>) -> Response {
        match self.has_room {
            true => self.shared.site.respond(destination, request, self.peer.clone()).await,
            false => self.shared.site.refuse_for_room(&request),
        }
    }

    /// For a refusal that came before any route.
    pub fn record(&self, refusal: &Refusal) {
        self.shared.site.node.refusals.record(refusal, Subject::default());
    }

    /// Waits until the connection should close. It has tokens of its own, because polling a token takes its lock.
    pub async fn ending(&self) -> Ending {
        let stopping = self.shared.stopping.child_token();
        let shed = async {
            sleep(self.patience).await;
            if !self.was_used.load(Ordering::Relaxed) {
                return Ending::Abrupt;
            }
            if self.has_room {
                let shedding = self.shared.shedding.lock().0.child_token();
                shedding.cancelled().await;
            }
            Ending::Graceful
        };
        tokio::select! {
            biased;
            () = stopping.cancelled() => Ending::Graceful,
            ending = shed => ending,
        }
    }
}
