//! Cached statements whose rows are read as tuples.

use rusqlite::{Connection, Params, Row};

use crate::error::Result;

#[derive(Clone, Copy)]
pub struct Sql<'a>(pub &'a Connection);

/// Pages that are free and stay in the file, for the next writes to use.
const SPARE_PAGES: i64 = 256;
/// The most pages that one transaction gives back.
const PAGES_AT_ONCE: i64 = 4096;

impl Sql<'_> {
    pub fn transaction<T>(self, work: impl FnOnce(Sql) -> Result<T>) -> Result<T> {
        let transaction = self.0.unchecked_transaction()?;
        let value = work(self)?;
        transaction.commit()?;
        Ok(value)
    }

    /// Gives some of the file's free pages back to the disk. True if more are left.
    pub fn shrink(self) -> Result<bool> {
        let excess = self.row::<(i64,)>("PRAGMA freelist_count", [])?.0 - SPARE_PAGES;
        if excess > 0 {
            // Each step of the statement frees one page.
            self.0.pragma(None, "incremental_vacuum", excess.min(PAGES_AT_ONCE), |_| Ok(()))?;
        }
        Ok(excess > PAGES_AT_ONCE)
    }

    /// Gives the number of rows changed.
    pub fn run(self, statement: &str, params: impl Params) -> Result<usize> {
        Ok(self.0.prepare_cached(statement)?.execute(params)?)
    }

    pub fn all<T>(self, statement: &str, params: impl Params) -> Result<Vec<T>>
    where
        T: for<'r> TryFrom<&'r Row<'r>, Error = rusqlite::Error>,
    {
        let mut statement = self.0.prepare_cached(statement)?;
        Ok(statement.query_map(params, |row| T::try_from(row))?.collect::<Result<_, _>>()?)
    }

    /// For a statement that always gives a row.
    pub fn row<T>(self, statement: &str, params: impl Params) -> Result<T>
    where
        T: for<'r> TryFrom<&'r Row<'r>, Error = rusqlite::Error>,
    {
        Ok(self.0.prepare_cached(statement)?.query_row(params, |row| T::try_from(row))?)
    }

    pub fn one<T>(self, statement: &str, params: impl Params) -> Result<Option<T>>
    where
        T: for<'r> TryFrom<&'r Row<'r>, Error = rusqlite::Error>,
    {
        Ok(self.all(statement, params)?.pop())
    }
}
