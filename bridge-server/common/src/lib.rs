//! What the bridge, its webhooks and the proxy share.

pub mod clock;
pub mod disk;
pub mod json;
pub mod redis;
pub mod refusal;
pub mod secret;
