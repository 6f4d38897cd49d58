//! The bridge: Pusher channels over Server-Sent Events, the link and WebSocket.
//!
//! Data flows one way: `http` takes a request, `auth` checks it, `log` orders it, `hub` applies it, and a `shard` tells
//! each `connection`. `app` ties one app's parts together. `docs/architecture.md` has the reasons.

mod admin;
mod app;
mod auth;
mod bridge;
mod census;
pub mod cli;
mod config;
mod connection;
mod demo;
mod diagnosis;
mod fleet;
mod http;
mod hub;
mod log;
mod metrics;
mod model;
mod outbound;
mod publisher;
mod relay;
mod shard;
mod transport;

use tabwire_common::{clock, json, refusal, secret};
