use std::path::{Path, PathBuf};

use futures::future::BoxFuture;
use tabwire_common::refusal::{Cause, Refusal};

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
    #[error("a key for Web Push cannot be used")]
    Key,
    #[error("cannot set up the webhook HTTP client: {0}")]
    Client(String),
}

impl Error {
    /// Whether the disk, or Redis's memory, has no room.
    pub(crate) fn is_full(&self) -> bool {
        match self {
            Self::Sqlite(error) => error.sqlite_error_code() == Some(rusqlite::ErrorCode::DiskFull),
            Self::Redis(error) => error.code() == Some("OOM"),
            _ => false,
        }
    }

    /// Names the file, which SQLite's own errors do not.
    pub(crate) fn opening(self, path: &Path) -> Self {
        match self {
            Self::Sqlite(error) => Self::Open { path: path.to_owned(), cause: error.to_string() },
            other => other,
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Cause::Unavailable.because(error)
    }
}

/// Refuses bad input.
pub(crate) fn invalid(message: impl ToString) -> Refusal {
    Cause::BadRequest.because(message)
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
pub(crate) type Reply<'a, T> = BoxFuture<'a, Result<T>>;
