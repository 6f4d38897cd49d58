//! The gateway's own requests, all to one path: to open or resume a link, to acknowledge, and to collect an answer.

use std::{str::FromStr, sync::Arc, time::Duration};

use axum::{
    body::{Body, to_bytes},
    extract::Request,
    http::{
        HeaderMap, Method, StatusCode,
        header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS},
    },
    response::{IntoResponse, Response},
};
use tabwire_common::refusal::Cause;
use tabwire_protocol::proxy_link::{Answer, MEDIA_TYPE, header};
use tokio::time::timeout;

use super::{Denial, LinkId, Links, answer};
use crate::headers;

/// Enough for an acknowledgement that lists the most streams that a link may have.
const ACK_BYTES: usize = 80 << 10;
const ACK_TIME: Duration = Duration::from_secs(10);

pub async fn serve(links: &Arc<Links>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let served = match head.method {
        Method::GET if head.headers.contains_key(header::STREAM) => collect(links, &head.headers).await,
        Method::GET => connect(links, &head.headers),
        Method::POST => acknowledge(links, &head.headers, body).await,
        _ => return Cause::MethodNotAllowed.because("a link takes GET and POST").into_response(),
    };
    served.unwrap_or_else(|denial| answer::label(links.refuse(denial).into_response(), Answer::Refused))
}

fn connect(links: &Arc<Links>, request: &HeaderMap) -> Result<Response, Denial> {
    let id = LinkId::of(request)?;
    if headers::text(request, ACCEPT) != MEDIA_TYPE {
        return Err(Denial::UnknownVersion);
    }
    let body = if request.contains_key(header::RECEIVED) {
        let body = links.find(id)?.connect(number(request, header::RECEIVED)?)?;
        links.node.metrics.resumes.inc();
        body
    } else {
        links.open(id)?.connect(0)?
    };
    // The link is binary. But it must pass wherever the app's own streams do, and this type is how proxies know those.
    let head = [
        (CONTENT_TYPE, "text/event-stream"),
        (CACHE_CONTROL, "no-store, no-transform"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    Ok(answer::label((head, [("x-accel-buffering", "no")], body).into_response(), Answer::Link))
}

async fn acknowledge(links: &Links, request: &HeaderMap, body: Body) -> Result<Response, Denial> {
    let link = links.find(LinkId::of(request)?)?;
    let Ok(Ok(bytes)) = timeout(ACK_TIME, to_bytes(body, ACK_BYTES)).await else { return Err(Denial::Malformed) };
    link.acknowledge(&serde_json::from_slice(&bytes).map_err(|_| Denial::Malformed)?)?;
    Ok(answer::label(StatusCode::NO_CONTENT.into_response(), Answer::Link))
}

async fn collect(links: &Links, request: &HeaderMap) -> Result<Response, Denial> {
    let link = links.find(LinkId::of(request)?)?;
    link.collect(number(request, header::STREAM)?).await
}

pub(super) fn number<T: FromStr>(request: &HeaderMap, name: &str) -> Result<T, Denial> {
    headers::text(request, name).parse().map_err(|_| Denial::Malformed)
}
