//! `/_tabwire/link`, where a browser POSTs all that it has to say about links and tickets.

use std::{net::IpAddr, time::Duration};

use axum::{
    body::{Body, Bytes, to_bytes},
    extract::Request,
    http::{
        HeaderMap, HeaderName, HeaderValue, Method, StatusCode,
        header::{CACHE_CONTROL, CONNECTION, CONTENT_TYPE, ORIGIN, X_CONTENT_TYPE_OPTIONS},
    },
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use tabwire_common::refusal::Cause;
use tokio::time::timeout;

use super::{
    Links,
    cors::{self, Reader},
    frame::StreamId,
    mark::Mark,
    reason::Reason,
    token::Token,
    visitor::Visitor,
};
use crate::headers;

/// `ok`, `elsewhere` or `refused`. A response without it came from some other server.
pub const ANSWER: HeaderName = HeaderName::from_static("tabwire-answer");

const MESSAGE_BYTES: usize = 16 << 10;
const MESSAGE_TIME: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
struct Message {
    node: Option<Token>,
    #[serde(flatten)]
    call: Call,
}

#[derive(Deserialize)]
#[serde(tag = "call", rename_all = "snake_case")]
enum Call {
    Open { link: Token },
    Resume { link: Token, received: u64, changes: Vec<Change> },
    Acknowledge { link: Token, received: u64, changes: Vec<Change> },
    Collect { ticket: Token, whole: bool },
    Cancel { tickets: Vec<Token> },
}

/// Each may be repeated, and arrive late.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Claim(StreamId, Token),
    /// Claims a ticket again, since the hub that claimed it has died.
    Move(StreamId, Token, Former),
    Allow(StreamId, u64),
    Close(StreamId),
}

/// Where a stream was, and how many of its frames the page got there.
#[derive(Deserialize)]
pub struct Former {
    pub link: Token,
    pub stream: StreamId,
    pub received: u64,
}

pub async fn serve<F>(links: &Links, request: Request, client: IpAddr, pass_on: impl FnOnce(Request) -> F) -> Response
where
    F: Future<Output = Option<Response>>,
{
    let (head, body) = request.into_parts();
    match head.method {
        Method::POST => {}
        Method::OPTIONS => return cors::answer_preflight(&head.headers),
        // After any other status, the service worker of 0.2.0 would go on alone, and might merge its tabs' streams.
        _ => return Cause::Unavailable.because("a link takes POST; if this is a page, reload it").into_response(),
    }
    let message = read(body).await;
    let (mut response, answer) = match call(links, &message, &head.headers, client).await {
        Ok(response) => (response, "ok"),
        Err(Reason::OtherNode) => match pass_on(Request::from_parts(head.clone(), message.into())).await {
            Some(response) if response.headers().get(ANSWER).is_some_and(|it| it != "elsewhere") => return response,
            _ => (refuse(links, Reason::OtherNode), "elsewhere"),
        },
        Err(reason) => (refuse(links, reason), "refused"),
    };
    response.headers_mut().insert(ANSWER, HeaderValue::from_static(answer));
    // A collected answer says by itself who may read it. For the rest, knowing a token is all the right there is.
    if response.extensions().get::<Collected>().is_none() {
        Reader::of_origin(&head.headers).admit(response.headers_mut());
    }
    if cors::is_cross_origin(&head.headers) {
        cors::expose(response.headers_mut(), "Tabwire-Answer");
    }
    response
}

#[derive(Clone, Copy)]
struct Collected;

/// A message that is too long or too slow reads as empty.
async fn read(body: Body) -> Bytes {
    timeout(MESSAGE_TIME, to_bytes(body, MESSAGE_BYTES)).await.ok().and_then(Result::ok).unwrap_or_default()
}

async fn call(links: &Links, message: &[u8], request: &HeaderMap, client: IpAddr) -> Result<Response, Reason> {
    let message: Message = serde_json::from_slice(message).map_err(|_| Reason::Malformed)?;
    if message.node.is_some_and(|node| node != links.tickets.node) {
        return Err(Reason::OtherNode);
    }
    match message.call {
        Call::Open { link } => Ok(frames(links.open(link, client)?.connect(0)?)),
        Call::Resume { link, received, changes } => {
            let link = links.find(link)?;
            let body = link.connect(received)?;
            links.budget.metrics.resumes.inc();
            links.apply(&link, changes)?;
            Ok(frames(body))
        }
        Call::Acknowledge { link, received, changes } => {
            let link = links.find(link)?;
            link.acknowledge(received)?;
            links.apply(&link, changes)?;
            Ok(StatusCode::NO_CONTENT.into_response())
        }
        Call::Collect { ticket, whole } => {
            let visitor = Visitor::of(request, client);
            let mut answer = links.tickets.collect(ticket, whole, &visitor, |mark| comes_from(request, mark)).await?;
            answer.extensions_mut().insert(Collected);
            Ok(answer)
        }
        Call::Cancel { tickets } => {
            tickets.into_iter().for_each(|ticket| links.tickets.cancel(ticket));
            Ok(StatusCode::NO_CONTENT.into_response())
        }
    }
}

/// Whether a request is from the origin that the ticket was given to. If any would do, another site could make a
/// visitor's browser collect that site's own answer, and keep its cookies. No preflight here allows the type of JSON.
fn comes_from(request: &HeaderMap, mark: &Mark) -> bool {
    match &mark.reader {
        Reader::SameOrigin => headers::has_type(request, &["application/json"]),
        Reader::OtherOrigin { origin, .. } => request.get(ORIGIN) == Some(origin),
    }
}

/// The link is binary. But it must pass wherever the app's own streams do, and this type is how proxies know those.
fn frames(body: Body) -> Response {
    let head = [
        (CONTENT_TYPE, "text/event-stream"),
        (CACHE_CONTROL, "no-store, no-transform"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (head, [("x-accel-buffering", "no")], body).into_response()
}

/// Never a 5xx, for which a balancer might count the node as failed.
fn refuse(links: &Links, reason: Reason) -> Response {
    links.budget.metrics.count_refusal(reason);
    let refusal = |cause: Cause| cause.because(reason.sentence());
    match reason {
        Reason::Malformed => refusal(Cause::BadRequest).into_response(),
        Reason::UnknownLink | Reason::UnknownTicket => refusal(Cause::NotFound).into_response(),
        // On this connection the next attempt would come here too.
        Reason::OtherNode => ([(CONNECTION, "close")], refusal(Cause::Conflict)).into_response(),
        _ => refusal(Cause::RateLimited).into_response(),
    }
}
