use std::error::Error as _;

use sord_trust::PoolId;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("SQLite failed: {0}")]
    Sqlite(#[from] rusqlite::Error),
    #[error("PostgreSQL failed: {}", with_cause(.0))]
    Postgres(#[from] postgres::Error),
    #[error("this machine has no certificate authorities with which to check PostgreSQL's server")]
    NoAuthorities,
    #[error("the database holds the accounts of pool {0:.8}; give each pool a database of its own")]
    OtherPool(PoolId),
    #[error("the accounts were written by a newer version of sord; upgrade this machine")]
    Newer,
    #[error("the accounts are damaged: {0}; `sord audit` says more")]
    Damaged(&'static str),
    #[error("the shipment does not follow the {0} records that are held of its chain")]
    OutOfTurn(u64),
    #[error("the records are not the ones that their node signed")]
    Forged,
}

fn with_cause(error: &postgres::Error) -> String {
    error.source().map_or(error.to_string(), |cause| format!("{error}: {cause}"))
}
