use std::{borrow::Borrow, path::Path};

use rusqlite::{Connection, ToSql, params_from_iter, types::Assign};

use super::{EachRow, Row, Sql, Value};
use crate::Error;

/// A commit need not wait for the disk: nodes keep their ledgers, and ship again what a crash loses.
pub(super) fn open(path: &Path) -> Result<Connection, Error> {
    let connection = Connection::open(path)?;
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")?;
    Ok(connection)
}

/// Also for a reference, which is all that a transaction lends.
impl<C: Borrow<Connection>> Sql for C {
    fn batch(&mut self, statements: &str) -> Result<(), Error> {
        Ok(C::borrow(self).execute_batch(statements)?)
    }

    fn execute(&mut self, statement: &str, parameters: &[Value<'_>]) -> Result<(), Error> {
        C::borrow(self).prepare_cached(statement)?.execute(params_from_iter(parameters))?;
        Ok(())
    }

    fn query(
        &mut self,
        query: &str,
        parameters: &[Value<'_>],
        each: &mut EachRow<'_>,
    ) -> Result<(), Error> {
        let mut statement = C::borrow(self).prepare_cached(query)?;
        let mut rows = statement.query(params_from_iter(parameters))?;
        while let Some(row) = rows.next()? {
            each(row)?;
        }
        Ok(())
    }

    fn begin(&self) -> &'static str {
        "BEGIN"
    }

    /// It would sort them.
    fn groups_quickly(&self) -> bool {
        false
    }
}

impl ToSql for Value<'_> {
    fn to_sql(&self, place: Assign) -> rusqlite::Result<()> {
        match *self {
            Self::Integer(integer) => integer.to_sql(place),
            Self::Text(text) => text.to_sql(place),
            Self::Bytes(bytes) => bytes.to_sql(place),
        }
    }
}

impl Row for rusqlite::Row<'_> {
    fn integer(&self, column: usize) -> i64 {
        self.get_ref_unwrap(column).as_i64().unwrap_or_default()
    }

    fn text(&self, column: usize) -> &str {
        self.get_ref_unwrap(column).as_str().unwrap_or_default()
    }

    fn bytes(&self, column: usize) -> &[u8] {
        self.get_ref_unwrap(column).as_bytes().unwrap_or_default()
    }
}
