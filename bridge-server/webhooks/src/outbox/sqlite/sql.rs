//! Cached statements whose rows are read as tuples.

use rusqlite::{Connection, Params, Row};

use crate::error::Result;

#[derive(Clone, Copy)]
pub struct Sql<'a>(pub &'a Connection);

impl Sql<'_> {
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

    pub fn one<T>(self, statement: &str, params: impl Params) -> Result<Option<T>>
    where
        T: for<'r> TryFrom<&'r Row<'r>, Error = rusqlite::Error>,
    {
        Ok(self.all(statement, params)?.pop())
    }
}
