//! The HTTP server, and every route.

mod admin;
pub mod api;
mod api_guard;
pub mod assets;
mod beams;
mod body;
mod front;
mod operations;
mod routes;
mod server;
mod streams;
mod takeover;
mod visit;
mod websocket;

use axum::http::StatusCode;
pub use body::read_body;
pub use front::{Front, OWN_PREFIX};
pub use server::{Certificate, Server};
pub use streams::event_stream;

fn status(code: u16) -> StatusCode {
    StatusCode::from_u16(code).expect("we use only standard statuses")
}

/// The app's key or id: the second segment of `/app/{key}/…` and `/apps/{id}/…`.
pub fn app_segment(path: &str) -> &str {
    path.split('/').nth(2).unwrap_or_default()
}
