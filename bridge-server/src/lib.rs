//! The bridge: Pusher channels over Server-Sent Events, the link and WebSocket.
//!
//! Data flows one way: `http` and `api` take a request, `auth` checks it, `history` orders it, `hub` decides who is
//! told, and `transport` tells them. `app` ties one app's parts together. `docs/architecture.md` has the reasons.

mod api;
mod app;
mod auth;
mod bridge;
pub mod cli;
mod cluster;
mod config;
mod demo;
mod diagnosis;
mod event;
mod history;
mod http;
mod hub;
mod ids;
mod metrics;
mod outbound;
mod publisher;
mod relay;
mod shared_hub;
mod transport;

use tabwire_common::{clock, json, refusal, secret};
