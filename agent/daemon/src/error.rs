use std::{
    io,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use sord_trust::{PoolId, Rejection};

/// Why an agent cannot start or go on, or a state folder cannot be changed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {error}", path.display())]
    File { path: PathBuf, error: io::Error },
    #[error("an agent is already running on {}; stop it first, or choose another --state", .0.display())]
    Locked(PathBuf),
    #[error("{} was written by a newer version of sord; upgrade this machine", .0.display())]
    Newer(PathBuf),
    #[error("{} is damaged; restore it from a backup, or run `sord join` with a new invitation", .0.display())]
    Damaged(PathBuf),
    #[error("the store {} cannot be used: {error}", path.display())]
    Store { path: PathBuf, error: rusqlite::Error },
    #[error("the ledger cannot be used: {0}")]
    Ledger(#[from] sord_accounting::Error),
    #[error("cannot listen on {address}: {error}; choose another address with {flag}")]
    Listen { address: SocketAddr, flag: &'static str, error: io::Error },
    #[error("cannot join the pool: {0}")]
    Rejected(Rejection),
    #[error("this node was revoked from its pool; run `sord join` with a new invitation")]
    Revoked,
    #[error(
        "this node {why} in pool {pool:.8}; add --switch to leave it anyway, which deletes nothing, \
         or use another --state"
    )]
    Committed { pool: PoolId, why: &'static str },
    #[error("this node does not hold its pool's authority key; the founder does")]
    NoAuthority,
    #[error("this is not an authority key, or it is cut short; `sord authority export` prints one")]
    NotAnAuthorityKey,
    #[error(
        "a gateway has to be a member of its parent pool; run `sord join --parent` with a member's invitation"
    )]
    NoParent,
    #[error("the parent pool is this pool, or is nested in it, so this gateway would make a loop")]
    Loop,
    #[error("{0}")]
    Policy(String),
    #[error("this node has unfinished jobs {0}; start it with {1} until they have ended")]
    Unfinished(&'static str, &'static str),
    #[error("cannot {what}: {error}")]
    System { what: &'static str, error: io::Error },
}

/// Says what an I/O error was about.
pub(crate) trait Context<T> {
    fn at(self, path: &Path) -> Result<T, Error>;
    fn to(self, what: &'static str) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T, Error> {
        self.map_err(|error| Error::File { path: path.into(), error: error.into() })
    }

    fn to(self, what: &'static str) -> Result<T, Error> {
        self.map_err(|error| Error::System { what, error: error.into() })
    }
}
