//! Webhooks: the bridge's events, posted to the endpoints that an app has registered.
//!
//! `intake` matches each event with the endpoints of the `directory`, and enters it in their queues. `delivery` sends
//! what falls due, watches each endpoint's `health`, and has `dropped` tell an endpoint what it has missed.

pub mod api;
pub mod delivery;
pub mod directory;
mod dropped;
pub mod endpoint;
pub mod event;
mod filter;
mod headers;
pub mod health;
pub mod intake;
pub mod message;
pub mod notice;
pub mod routing;
pub mod signature;
