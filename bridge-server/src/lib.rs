//! The bridge: Pusher channels over Server-Sent Events, the link and WebSocket.
//!
//! Data flows one way: `http` and `api` take a request, `auth` checks it, `history` orders it, `hub` decides who is
//! told, and `transport` tells them. `app` ties one app's parts together. `docs/architecture.md` has the reasons.

mod admin;
mod app;
mod auth;
mod bridge;
pub mod cli;
mod config;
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
mod shared_hub;
mod transport;

use model as event;
use model as ids;
use tabwire_common::{clock, json, refusal, secret};
