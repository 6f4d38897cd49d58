//! Why a request was not carried out, in words that are safe to show its sender.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};

/// Serialises as the body of every HTTP error: `{error, message}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    #[serde(rename = "error")]
    pub cause: Cause,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    BadRequest,
    Unauthorized,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    Timeout,
    Conflict,
    TooLarge,
    UriTooLong,
    RateLimited,
    BadGateway,
    Unavailable,
}

impl Cause {
    pub fn because(self, message: impl ToString) -> Refusal {
        Refusal { cause: self, message: message.to_string() }
    }

    pub fn status(self) -> u16 {
        match self {
            Self::BadRequest => 400,
            Self::Unauthorized => 401,
            Self::Forbidden => 403,
            Self::NotFound => 404,
            Self::MethodNotAllowed => 405,
            Self::Timeout => 408,
            Self::Conflict => 409,
            Self::TooLarge => 413,
            Self::UriTooLong => 414,
            Self::RateLimited => 429,
            Self::BadGateway => 502,
            Self::Unavailable => 503,
        }
    }

    /// Whether the same request may succeed later.
    pub fn is_temporary(self) -> bool {
        matches!(self, Self::Timeout | Self::RateLimited | Self::BadGateway | Self::Unavailable)
    }
}

impl From<tabwire_protocol::channel::InvalidChannel> for Refusal {
    fn from(invalid: tabwire_protocol::channel::InvalidChannel) -> Self {
        Cause::BadRequest.because(invalid)
    }
}

/// The response also holds the refusal as an extension, for a layer that counts or logs it.
impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.cause.status()).expect("every cause has a standard status");
        let mut response = (status, Json(&self)).into_response();
        response.extensions_mut().insert(self);
        response
    }
}

pub type Result<T, E = Refusal> = std::result::Result<T, E>;
