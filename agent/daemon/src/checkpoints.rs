//! The copies of its jobs' checkpoints that a keeper holds: a folder of pieces for each job.

use std::{fs, io};

use sord_protocol::{Job, JobId};
use sord_runner::{Cache, Index};

use crate::state::PoolFolder;

#[derive(Debug, Clone)]
pub(crate) struct Checkpoints(pub(crate) PoolFolder);

impl Checkpoints {
    pub(crate) fn of(&self, job: JobId) -> Cache {
        Cache::at(self.0.checkpoints().join(job.to_string()))
    }

    /// The index of the one that a job has here. It blocks.
    pub(crate) fn kept(&self, job: &Job) -> Option<Index> {
        Index::read(&self.of(job.id), job.recovery.kept.as_ref()?.checkpoint.index).ok()
    }

    /// It blocks.
    pub(crate) fn discard(&self, job: JobId) {
        match fs::remove_dir_all(self.0.checkpoints().join(job.to_string())) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                tracing::warn!(%job, %error, "cannot delete a job's checkpoints")
            }
            _ => {}
        }
    }
}
