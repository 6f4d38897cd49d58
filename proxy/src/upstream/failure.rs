//! Why a request got no answer from its app.

use std::{error::Error, time::Duration};

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use tabwire_common::refusal::Cause;

/// As much as a visitor is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreachable {
    NoConnection,
    /// The app closed the connection before its head was complete.
    Closed,
    Malformed,
    Late,
    UploadStalled,
    UploadBroken,
}

/// What the operator is told.
pub struct Failure {
    pub kind: Unreachable,
    pub cause: String,
}

impl Unreachable {
    pub fn status(self) -> StatusCode {
        match self {
            Self::NoConnection | Self::Closed | Self::Malformed => StatusCode::BAD_GATEWAY,
            Self::Late => StatusCode::GATEWAY_TIMEOUT,
            Self::UploadStalled => StatusCode::REQUEST_TIMEOUT,
            Self::UploadBroken => StatusCode::BAD_REQUEST,
        }
    }
}

impl IntoResponse for Unreachable {
    fn into_response(self) -> Response {
        let refusal = match self {
            Self::NoConnection | Self::Closed => Cause::BadGateway.because("the app is not answering"),
            Self::Malformed => Cause::BadGateway.because("the app's answer cannot be read as HTTP"),
            Self::Late => Cause::Timeout.because("the app did not answer within proxy.timeouts.answer_seconds"),
            Self::UploadStalled => Cause::Timeout.because("the body stalled for proxy.timeouts.upload_seconds"),
            Self::UploadBroken => Cause::BadRequest.because("the request's body broke off"),
        };
        (self.status(), refusal).into_response()
    }
}

impl Failure {
    pub fn new(kind: Unreachable, error: &(dyn Error + 'static)) -> Self {
        Self { kind, cause: causes(error) }
    }

    pub fn late(limit: Duration) -> Self {
        Self { kind: Unreachable::Late, cause: format!("proxy.timeouts.answer_seconds is {}", limit.as_secs()) }
    }

    pub fn unasked_upgrade() -> Self {
        Self { kind: Unreachable::Malformed, cause: "101 answers a request that asked for no WebSocket".into() }
    }

    pub fn summary(&self) -> &'static str {
        match self.kind {
            Unreachable::NoConnection => "cannot connect to the app",
            Unreachable::Closed => "the app closed the connection without an answer",
            Unreachable::Malformed => "the app's answer cannot be read as HTTP",
            Unreachable::Late => "the app did not answer in time",
            Unreachable::UploadStalled | Unreachable::UploadBroken => "a visitor's upload failed",
        }
    }
}

/// An error and each of its sources, on one line.
pub fn causes(error: &(dyn Error + 'static)) -> String {
    let mut causes: Vec<String> = anyhow::Chain::new(error).map(ToString::to_string).collect();
    causes.dedup();
    causes.join(": ")
}
