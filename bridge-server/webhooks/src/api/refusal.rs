//! Errors, in the `{error, message}` form of the bridge's other routes.

use axum::{
    Json,
    extract::rejection::BytesRejection,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::json;

use crate::error::Error;

pub struct Refusal {
    status: StatusCode,
    message: String,
}

impl Refusal {
    pub fn no_endpoint() -> Self {
        Self { status: StatusCode::NOT_FOUND, message: "this app has no such webhook endpoint".to_owned() }
    }

    pub fn no_delivery() -> Self {
        let message = "this endpoint has no such delivery; it may have been pruned".to_owned();
        Self { status: StatusCode::NOT_FOUND, message }
    }

    pub fn no_route() -> Self {
        Self { status: StatusCode::NOT_FOUND, message: "there is no such webhook route".to_owned() }
    }

    pub fn wrong_method() -> Self {
        Self { status: StatusCode::METHOD_NOT_ALLOWED, message: "this route does not take that method".to_owned() }
    }

    pub fn backlog_full(limit: u32) -> Self {
        let message = format!("the endpoint's backlog is at webhooks.max_backlog ({limit}); try again once it drains");
        Self { status: StatusCode::TOO_MANY_REQUESTS, message }
    }
}

/// A plain message describes bad input.
impl From<String> for Refusal {
    fn from(message: String) -> Self {
        Self { status: StatusCode::BAD_REQUEST, message }
    }
}

impl From<BytesRejection> for Refusal {
    fn from(rejection: BytesRejection) -> Self {
        Self { status: rejection.status(), message: rejection.body_text() }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { status: StatusCode::SERVICE_UNAVAILABLE, message: error.to_string() }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let error = match self.status {
            StatusCode::NOT_FOUND => "not_found",
            StatusCode::PAYLOAD_TOO_LARGE => "too_large",
            StatusCode::TOO_MANY_REQUESTS => "rate_limited",
            StatusCode::SERVICE_UNAVAILABLE => "unavailable",
            _ => "bad_request",
        };
        (self.status, Json(json!({ "error": error, "message": self.message }))).into_response()
    }
}
