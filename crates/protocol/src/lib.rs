//! The wire formats that the gateway and the bridge share. Nothing here does IO or reads a clock.

pub mod channel;
pub mod cursor;
pub mod link;
pub mod sse;
