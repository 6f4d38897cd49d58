//! What a visitor gets when the app gives no answer.

use std::io;

use axum::{
    body::{Body, Bytes},
    extract::Request,
    http::{
        Method,
        header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE},
    },
    response::{Html, IntoResponse, Response},
};
use futures::stream;

use crate::{forwarded, headers, upstream::Unreachable};

const PAGE: &str = include_str!("unreachable.html");

#[derive(Clone, Copy)]
pub enum Asker {
    Person {
        /// A form is never sent again unasked.
        may_reload: bool,
    },
    /// It retries after a network error, and gives up for good after a 502.
    EventSource,
    /// The same, behind another proxy, which would turn a network error into a 502.
    ForwardedEventSource,
    Program,
}

impl Asker {
    pub fn of(request: &Request) -> Self {
        let is_get = request.method() == Method::GET;
        match headers::text(request.headers(), ACCEPT) {
            accept if accept.starts_with("text/html") => Self::Person { may_reload: is_get },
            accept if !accept.starts_with("text/event-stream") || !is_get => Self::Program,
            _ if forwarded::is_forwarded(request.headers()) => Self::ForwardedEventSource,
            _ => Self::EventSource,
        }
    }

    pub fn answer(self, unreachable: Unreachable) -> Response {
        let uncached = [(CACHE_CONTROL, "no-store")];
        let stream_type = [(CONTENT_TYPE, "text/event-stream")];
        let is_down = matches!(unreachable, Unreachable::NoConnection | Unreachable::Closed);
        match self {
            Self::Person { may_reload } if unreachable.status().is_server_error() => {
                // An app that is up, and fails at this one page, would be asked for it without end.
                let page =
                    if may_reload && is_down { PAGE.replace("<body>", "<body data-reloads>") } else { PAGE.into() };
                (unreachable.status(), uncached, Html(page)).into_response()
            }
            // A body that fails at once closes the connection before the head is written.
            Self::EventSource => {
                let failure = stream::iter([Err::<Bytes, io::Error>(io::ErrorKind::ConnectionRefused.into())]);
                (uncached, stream_type, Body::from_stream(failure)).into_response()
            }
            Self::ForwardedEventSource => (uncached, stream_type).into_response(),
            Self::Person { .. } | Self::Program => (uncached, unreachable).into_response(),
        }
    }
}
