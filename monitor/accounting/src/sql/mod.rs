//! The little that the accounts need of a database, in SQL that SQLite and PostgreSQL both take.

mod postgres;
mod sqlite;

use std::{fmt, path::PathBuf};

use crate::Error;

/// A connection. Parameters are `$1`, `$2` and so on, and first appear in that order.
pub trait Sql {
    /// Runs statements that have no parameters.
    fn batch(&mut self, statements: &str) -> Result<(), Error>;

    fn execute(&mut self, statement: &str, parameters: &[Value<'_>]) -> Result<(), Error>;

    /// Streams the rows to `each`, until it fails.
    fn query(
        &mut self,
        query: &str,
        parameters: &[Value<'_>],
        each: &mut EachRow<'_>,
    ) -> Result<(), Error>;

    /// The statement that starts a transaction in which all reads see one moment.
    fn begin(&self) -> &'static str;

    /// Whether it groups a million rows sooner than it hands them over.
    fn groups_quickly(&self) -> bool;
}

pub(crate) type EachRow<'a> = dyn FnMut(&dyn Row) -> Result<(), Error> + 'a;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Value<'a> {
    Integer(i64),
    Text(&'a str),
    Bytes(&'a [u8]),
}

/// Only tampering puts a null or another type in a column. It reads as zero or empty, so that an
/// audit can go on and name the record.
pub trait Row {
    fn integer(&self, column: usize) -> i64;
    fn text(&self, column: usize) -> &str;
    fn bytes(&self, column: usize) -> &[u8];
}

/// Where an aggregator keeps its books.
#[derive(Clone)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres(Box<::postgres::Config>),
}

impl Location {
    pub fn postgres(url: &str) -> Result<Self, Error> {
        Ok(Self::Postgres(Box::new(url.parse()?)))
    }

    pub fn has_password(&self) -> bool {
        matches!(self, Self::Postgres(config) if config.get_password().is_some())
    }

    pub(crate) fn connect(&self) -> Result<Box<dyn Sql + Send>, Error> {
        Ok(match self {
            Self::Sqlite(path) => Box::new(sqlite::open(path)?),
            Self::Postgres(config) => Box::new(postgres::Postgres::connect(config)?),
        })
    }
}

/// Never shows a password.
impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => path.fmt(f),
            Self::Postgres(config) => {
                write!(f, "PostgreSQL's {:?}", config.get_dbname().unwrap_or_default())
            }
        }
    }
}

/// All of `work` or none of it.
pub(crate) fn transaction<T>(
    sql: &mut dyn Sql,
    work: impl FnOnce(&mut dyn Sql) -> Result<T, Error>,
) -> Result<T, Error> {
    sql.batch(sql.begin())?;
    let done = work(sql).and_then(|done| sql.batch("COMMIT").map(|()| done));
    // If this fails too, the connection is gone and the transaction with it.
    done.inspect_err(|_| _ = sql.batch("ROLLBACK"))
}

/// The rows of a query that has few.
pub(crate) fn collect<T>(
    sql: &mut dyn Sql,
    query: &str,
    parameters: &[Value<'_>],
    read: impl Fn(&dyn Row) -> T,
) -> Result<Vec<T>, Error> {
    let mut rows = Vec::new();
    sql.query(query, parameters, &mut |row| {
        rows.push(read(row));
        Ok(())
    })?;
    Ok(rows)
}
