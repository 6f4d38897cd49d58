//! The engine, driven natively with a clock of the test's own.
#![cfg(not(target_arch = "wasm32"))]

mod admission;
mod arrival;
mod auto;
mod carried;
mod handover;
mod lifetime;
mod link;
mod model;
mod rig;
mod simulation;
