//! A WebSocket between a visitor and an app. No other protocol is upgraded to: after one such as `h2c`, requests would
//! reach the app unseen.

use std::{io, pin::pin, time::Duration};

use axum::{
    extract::Request,
    http::{
        HeaderMap, HeaderValue, Response,
        header::{CONNECTION, UPGRADE},
    },
};
use futures::future::{Either, select};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use prometheus_client::metrics::gauge::Gauge;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy, split},
    time::timeout,
};

use crate::headers;

/// How long one side may go on after the other has ended.
const CLOSING_TIME: Duration = Duration::from_secs(5);

pub struct Tunnel {
    visitor: OnUpgrade,
}

impl Tunnel {
    pub fn asked_by(request: &mut Request) -> Option<Self> {
        let visitor = request.extensions_mut().remove::<OnUpgrade>()?;
        headers::lists(request.headers(), UPGRADE, "websocket").then_some(Self { visitor })
    }

    /// Joins the two sockets once the visitor has had this response.
    pub fn open<B>(self, response: &mut Response<B>, open_tunnels: Gauge) {
        name_protocol(response.headers_mut());
        let app = hyper::upgrade::on(response);
        tokio::spawn(async move {
            let Ok((visitor, app)) = tokio::try_join!(self.visitor, app) else { return };
            open_tunnels.inc();
            join(TokioIo::new(visitor), TokioIo::new(app)).await;
            open_tunnels.dec();
        });
    }
}

pub fn name_protocol(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

async fn join<S: AsyncRead + AsyncWrite>(visitor: S, app: S) {
    let (from_visitor, to_visitor) = split(visitor);
    let (from_app, to_app) = split(app);
    let inward = pin!(relay(from_visitor, to_app));
    let outward = pin!(relay(from_app, to_visitor));
    let (Either::Left((_, other)) | Either::Right((_, other))) = select(inward, outward).await;
    timeout(CLOSING_TIME, other).await.ok();
}

/// However `from` ends, `to` is told.
async fn relay(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    copy(&mut from, &mut to).await.ok();
    timeout(CLOSING_TIME, to.shutdown()).await?
}
