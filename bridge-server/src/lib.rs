//! The bridge: Pusher channels over Server-Sent Events, the link and WebSocket.
//!
//! Data flows one way: `http` takes a request, `auth` checks it, `log` orders it, `hub` applies it, and a `shard` tells
//! each `connection`. `app` ties one app's parts together, and [`Bridge`] starts, changes and stops the apps of a node.
//! `docs/architecture.md` has the reasons.

mod admin;
mod app;
mod auth;
mod bridge;
mod census;
mod config;
mod connection;
pub mod http;
mod hub;
mod log;
mod metrics;
mod model;
mod outbound;
mod publisher;
mod relay;
mod shard;
mod transport;

pub use app::App;
pub use auth::{ApiRequest, Signer, bearer};
pub use bridge::Bridge;
pub use config::{AppConfig, Config, Limits, Retention};
pub use model::Event;
use tabwire_common::{clock, diagnosis, json, refusal, secret};
pub use transport::Socket;
