//! Where one pool's things are kept.

use std::path::PathBuf;

use sord_protocol::User;
use sord_runner::Cache;
use sord_trust::PoolId;

#[derive(Debug, Clone)]
pub(crate) struct PoolFolder {
    pub(crate) id: PoolId,
    pub(super) path: PathBuf,
}

impl PoolFolder {
    pub(crate) fn identity(&self) -> PathBuf {
        self.path.join("identity")
    }

    pub(crate) fn authority(&self) -> PathBuf {
        self.path.join("authority.key")
    }

    pub(crate) fn store(&self) -> PathBuf {
        self.path.join("store.sqlite")
    }

    pub(crate) fn books(&self) -> PathBuf {
        self.path.join("accounts.sqlite")
    }

    pub(crate) fn attempts(&self) -> PathBuf {
        self.path.join("attempts")
    }

    pub(crate) fn results(&self) -> PathBuf {
        self.path.join("results")
    }

    pub(crate) fn checkpoints(&self) -> PathBuf {
        self.path.join("checkpoints")
    }

    pub(crate) fn loans(&self) -> PathBuf {
        self.path.join("loans")
    }

    pub(crate) fn caches(&self) -> PathBuf {
        self.path.join("files")
    }

    pub(crate) fn cache(&self, user: &User) -> Cache {
        Cache::of(&self.caches(), user)
    }
}
