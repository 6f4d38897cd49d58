//! The bridge's routes. The node's server brings them their requests.

mod admin;
mod api;
mod api_guard;
mod beams;
mod body;
mod routes;
mod streams;
pub mod takeover;
mod visit;
mod websocket;

pub use admin::admin_router;
pub use api_guard::{is_publish, publish};
use axum::http::StatusCode;
pub use body::read_body;
pub use routes::{router, wrong_method};
use streams::event_stream;
pub use streams::refusal_response;

/// In the extensions of each request of a connection that carries many, as HTTP/2 does. They share its budgets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SharedConnection(pub u128);

fn status(code: u16) -> StatusCode {
    StatusCode::from_u16(code).expect("we use only standard statuses")
}

/// The app's key or id: the second segment of `/app/{key}/…` and `/apps/{id}/…`.
fn app_segment(path: &str) -> &str {
    path.split('/').nth(2).unwrap_or_default()
}
