//! The engine, driven natively with a clock of the test's own.
#![cfg(not(target_arch = "wasm32"))]

mod arrival;
mod cursors;
mod lag;
mod lifetime;
mod link;
mod merging;
mod mixing;
mod model;
mod rig;
mod room;
mod servers;
mod site;
