//! The ways in which a history's file fails, told apart by what can be done about them.

use rusqlite::{Error as Sqlite, ErrorCode};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file's content is wrong. Trying again will not help.
    #[error("{0}")]
    Damaged(String),
    #[error("it has history format {0}, from a newer tabwire; this one reads format {FORMAT}", FORMAT = super::file::FORMAT)]
    Newer(u32),
    /// Such as a full disk, or no free file descriptor.
    #[error("{0}")]
    Unavailable(String),
}

impl From<Sqlite> for Error {
    fn from(error: Sqlite) -> Self {
        let is_damage = match &error {
            // `Unknown` is SQLite's general error, which for our fixed statements means a missing table or column.
            Sqlite::SqliteFailure(failure, _) | Sqlite::SqlInputError { error: failure, .. } => matches!(
                failure.code,
                ErrorCode::DatabaseCorrupt
                    | ErrorCode::NotADatabase
                    | ErrorCode::ConstraintViolation
                    | ErrorCode::Unknown
            ),
            // The rest are about a row that is missing or holds the wrong types.
            _ => true,
        };
        if is_damage { Self::Damaged(error.to_string()) } else { Self::Unavailable(error.to_string()) }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}
