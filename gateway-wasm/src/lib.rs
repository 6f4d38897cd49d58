//! The gateway: a service worker that lets every tab of an origin share its event streams.
//!
//! [`engine`] decides everything and does nothing: inputs and the time go in, actions come out. `browser` is the shell
//! that connects it to a service worker. `docs/gateway.md` describes the behaviour.

#[cfg(target_arch = "wasm32")]
pub mod browser;
pub mod config;
pub mod engine;
pub mod mark;
pub mod request;
