//! What the parts of a node share.

pub mod clock;
pub mod config;
pub mod descriptors;
pub mod diagnosis;
pub mod disk;
pub mod json;
pub mod metrics;
pub mod refusal;
pub mod secret;
