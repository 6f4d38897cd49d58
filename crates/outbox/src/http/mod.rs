//! The requests that webhooks and push messages travel in.

pub mod sender;
pub mod target;
pub mod vapid;
