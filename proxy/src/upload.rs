//! Tells when a request's body has been sent.

use axum::body::{Body, HttpBody};
use http_body_util::BodyExt;

/// Drops `guard` when the body has been sent, which for an empty one is now.
pub fn hold_until_sent(body: Body, guard: impl Send + 'static) -> Body {
    if body.is_end_stream() {
        return body;
    }
    Body::new(body.inspect_frame(move |_| {
        let _held = &guard;
    }))
}
