use std::{collections::HashMap, time::Duration};

use postgres::{
    Client, Config, NoTls, Statement, config::SslMode, fallible_iterator::FallibleIterator,
    types::ToSql,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{EachRow, Row, Sql, Value};
use crate::Error;

const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Postgres {
    client: Client,
    prepared: HashMap<String, Statement>,
}

impl Postgres {
    /// With `sslmode=require`, the server must show a certificate that this machine trusts.
    pub(super) fn connect(config: &Config) -> Result<Self, Error> {
        let mut config = config.clone();
        config.application_name("sord").connect_timeout(PATIENCE).tcp_user_timeout(PATIENCE);
        let client = match config.get_ssl_mode() {
            SslMode::Require => {
                let (tls, _) =
                    MakeRustlsConnect::with_native_certs().map_err(|_| Error::NoAuthorities)?;
                config.connect(tls)?
            }
            _ => config.connect(NoTls)?,
        };
        Ok(Self { client, prepared: HashMap::new() })
    }

    fn prepare(&mut self, text: &str) -> Result<Statement, Error> {
        if !self.prepared.contains_key(text) {
            self.prepared.insert(text.into(), self.client.prepare(text)?);
        }
        Ok(self.prepared[text].clone())
    }
}

impl Sql for Postgres {
    fn batch(&mut self, statements: &str) -> Result<(), Error> {
        Ok(self.client.batch_execute(statements)?)
    }

    fn execute(&mut self, statement: &str, parameters: &[Value<'_>]) -> Result<(), Error> {
        self.query(statement, parameters, &mut |_| Ok(()))
    }

    fn query(
        &mut self,
        query: &str,
        parameters: &[Value<'_>],
        each: &mut EachRow<'_>,
    ) -> Result<(), Error> {
        let statement = self.prepare(query)?;
        let mut rows = self.client.query_raw(&statement, parameters.iter().map(parameter))?;
        while let Some(row) = rows.next()? {
            each(&row)?;
        }
        Ok(())
    }

    fn begin(&self) -> &'static str {
        "BEGIN ISOLATION LEVEL REPEATABLE READ"
    }

    fn groups_quickly(&self) -> bool {
        true
    }
}

fn parameter<'a>(value: &'a Value<'_>) -> &'a (dyn ToSql + Sync) {
    match value {
        Value::Integer(integer) => integer,
        Value::Text(text) => text,
        Value::Bytes(bytes) => bytes,
    }
}

impl Row for postgres::Row {
    fn integer(&self, column: usize) -> i64 {
        self.try_get(column).unwrap_or_default()
    }

    fn text(&self, column: usize) -> &str {
        self.try_get(column).unwrap_or_default()
    }

    fn bytes(&self, column: usize) -> &[u8] {
        self.try_get(column).unwrap_or_default()
    }
}
