//! What the bridge, its outbox and the proxy share.

pub mod clock;
pub mod disk;
pub mod json;
pub mod refusal;
pub mod secret;
