//! Server-Sent Events, as the HTML standard defines them.

pub mod decoder;
pub mod encoder;
