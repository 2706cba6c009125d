//! Files by content: lists of them, the cache that holds them, and the streams that move them.

mod bulk;
pub mod bundle;
mod cache;
mod manifest;
mod merging;
mod tree;

use std::{io, path::Path};

use sord_profiles::Text;
use sord_protocol::Digest;

pub(crate) use self::{
    cache::make_readable,
    tree::{LONGEST_PATH, is_too_long, lay_out_copy, missing, walk, without_dots},
};
pub use self::{
    cache::{Cache, Copies, hash_file},
    manifest::{Entry, Kind, Manifest},
    tree::{finish_folder, lay_out},
};

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("`{0}` is not a plain relative path")]
    Path(Text),
    #[error("`{0}` is listed twice, or lies beneath a file or a link")]
    Clash(Text),
    #[error("there are more than {} files", Manifest::MOST_ENTRIES)]
    TooMany,
    #[error(
        "file {0:.12} does not match its hash: it changed while it was sent, or a disk damaged it"
    )]
    Mismatch(Digest),
    #[error("file {0:.12} has not been sent, or has been cleared")]
    Missing(Digest),
    #[error("the transfer broke off: {0}")]
    Transfer(io::Error),
    #[error("{path}: {error}")]
    Disk { path: Text, error: io::Error },
}

impl FileError {
    /// Whether the files themselves are at fault, and not a disk or a link that may mend.
    pub fn is_damage(&self) -> bool {
        !matches!(self, Self::Transfer(_) | Self::Disk { .. })
    }

    pub(crate) fn is_for_want_of_space(&self) -> bool {
        matches!(self, Self::Disk { error, .. } if is_for_want_of_space(error))
    }
}

pub(crate) fn is_for_want_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// Names the file in an I/O error.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T, FileError>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T, FileError> {
        self.map_err(|error| FileError::Disk { path: path.into(), error: error.into() })
    }
}
