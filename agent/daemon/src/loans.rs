//! The files that a node holds for workflows, since later tasks on any node may need them.
//!
//! They are in their users' caches. A loan only keeps them from being cleared, until the workflow has
//! succeeded, or has not used this node for a month.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
    time::Duration,
};

use sord_protocol::{Digest, JobId, User};
use sord_runner::frame;

use crate::state::PoolFolder;

const TERM: Duration = Duration::from_secs(30 * 24 * 3600);

/// Its methods block.
#[derive(Debug, Clone)]
pub(crate) struct Loans(pub(crate) PoolFolder);

impl Loans {
    /// One that is not written costs at worst a task's running again.
    pub(crate) fn lend(
        &self,
        workflow: JobId,
        user: &User,
        lists: impl IntoIterator<Item = Digest>,
    ) {
        let notes: Vec<u8> =
            lists.into_iter().flat_map(|list| frame::encode(&(user, list))).collect();
        let write = || {
            fs::create_dir_all(self.folder(workflow))?;
            File::options()
                .create(true)
                .append(true)
                .open(self.file(workflow, user))?
                .write_all(&notes)
        };
        if let Some(Err(error)) = (!notes.is_empty()).then(write) {
            tracing::warn!(%workflow, %error, "cannot note which files a workflow still needs");
        }
    }

    pub(crate) fn has(&self, workflow: JobId, user: &User) -> bool {
        self.file(workflow, user).exists()
    }

    /// Ends one user's, or anyone's. Failing that, it only lasts for longer.
    pub(crate) fn end(&self, workflow: JobId, user: Option<&User>) {
        let _ = match user {
            Some(user) => fs::remove_file(self.file(workflow, user))
                .and_then(|()| fs::remove_dir(self.folder(workflow))),
            None => fs::remove_dir_all(self.folder(workflow)),
        };
    }

    /// The lists that are on loan, once those that have expired are ended.
    pub(crate) fn outstanding(&self) -> io::Result<Vec<(User, Digest)>> {
        let mut lists = Vec::new();
        for workflow in fs::read_dir(self.0.loans()).into_iter().flatten() {
            let folder = workflow?.path();
            for file in fs::read_dir(&folder).into_iter().flatten().flatten() {
                if file.metadata()?.modified()?.elapsed().is_ok_and(|age| age > TERM) {
                    fs::remove_file(file.path())?;
                    let _ = fs::remove_dir(&folder);
                } else {
                    let mut notes = io::Cursor::new(fs::read(file.path()).unwrap_or_default());
                    lists.extend(std::iter::from_fn(|| {
                        frame::read::<(User, Digest)>(&mut notes).ok()
                    }));
                }
            }
        }
        Ok(lists)
    }

    fn folder(&self, workflow: JobId) -> PathBuf {
        self.0.loans().join(workflow.to_string())
    }

    fn file(&self, workflow: JobId, user: &User) -> PathBuf {
        self.folder(workflow).join(&blake3::hash(user.0.as_bytes()).to_hex()[..32])
    }
}
