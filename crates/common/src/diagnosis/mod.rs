//! Answers "why does this user get nothing?": every refusal is counted, logged at a bounded rate, and kept for a while.

mod journal;
mod refusals;

pub use journal::{Entry, Incident, Subject};
pub use refusals::{AppRefusals, Refusals};
