use std::path::PathBuf;

/// A fault of the outbox or of its set-up. A receiver's failure is not one: it goes to the delivery log.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{place} holds webhook outbox format {found}, and this release reads format {known}: upgrade tabwire")]
    NewerFormat { place: String, found: u32, known: u32 },
    #[error("cannot open the webhook outbox {}: {cause}", path.display())]
    Open { path: PathBuf, cause: String },
    #[error("the webhook outbox failed: {0}")]
    Sqlite(#[from] rusqlite::Error),
    #[error("the webhook outbox in Redis failed: {0}")]
    Redis(#[from] redis::RedisError),
    #[error("the webhook outbox holds a record that cannot be read: {0}")]
    Corrupt(#[from] serde_json::Error),
    #[error("the webhook outbox did not answer")]
    NoAnswer,
    #[error("cannot set up the webhook HTTP client: {0}")]
    Client(String),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
