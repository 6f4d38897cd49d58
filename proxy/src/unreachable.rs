//! What a visitor gets when the app gives no answer.

use std::io;

use axum::{
    body::{Body, Bytes},
    extract::Request,
    http::{
        Method, StatusCode,
        header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE},
    },
    response::{Html, IntoResponse, Response},
};
use futures::stream;
use tabwire_common::refusal::Cause;

use crate::{forwarded, headers, upstream::Unreachable};

#[derive(Clone, Copy)]
pub enum Asker {
    Person,
    /// It retries after a network error, and gives up for good after a 502.
    EventSource,
    /// The same, behind another proxy, which would turn a network error into a 502.
    ForwardedEventSource,
    Program,
}

impl Asker {
    pub fn of(request: &Request) -> Self {
        match headers::text(request.headers(), ACCEPT) {
            accept if accept.starts_with("text/html") => Self::Person,
            accept if !accept.starts_with("text/event-stream") || request.method() != Method::GET => Self::Program,
            _ if forwarded::is_forwarded(request.headers()) => Self::ForwardedEventSource,
            _ => Self::EventSource,
        }
    }

    pub fn answer(self, _: Unreachable) -> Response {
        let uncached = [(CACHE_CONTROL, "no-store")];
        let stream_type = [(CONTENT_TYPE, "text/event-stream")];
        match self {
            Self::Person => (StatusCode::BAD_GATEWAY, uncached, Html(include_str!("unreachable.html"))).into_response(),
            // A body that fails at once closes the connection before the head is written.
            Self::EventSource => {
                let failure = stream::iter([Err::<Bytes, io::Error>(io::ErrorKind::ConnectionRefused.into())]);
                (uncached, stream_type, Body::from_stream(failure)).into_response()
            }
            Self::ForwardedEventSource => (uncached, stream_type).into_response(),
            Self::Program => (uncached, Cause::BadGateway.because("the app is not answering")).into_response(),
        }
    }
}
