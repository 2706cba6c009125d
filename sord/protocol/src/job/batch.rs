//! The part of an array that one node runs at one go, and what comes of it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{AttemptId, Ending, JobId, TaskSet};

/// How often a job's command is run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Repeat {
    #[default]
    Once,
    /// Once for each task. Such a job is never placed itself: its keeper deals it out in batches.
    Array(TaskSet),
    Batch(Box<Batch>),
    /// Never: it is a workflow, whose tasks have commands of their own. Its inputs hold its graph.
    Graph,
}

/// Tasks that run one after another, lowest first, in one confinement.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub array: JobId,
    /// Counted within the array, from 1.
    pub number: u32,
    pub tasks: TaskSet,
    /// No task but the first begins later than this after the batch does.
    pub slice: Duration,
    /// The batch whose place in the node's plan this one takes.
    pub follows: Option<AttemptId>,
}

/// A node's word that a batch's slice is over, and no task after the running one will begin there.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Closure {
    pub running: u32,
    /// Where that task's output starts, in the batch's standard output and standard error.
    pub logs: [u64; 2],
}

/// How the tasks of a batch or of a whole array ended. Those in neither set never began.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Returns {
    pub succeeded: TaskSet,
    pub failed: TaskSet,
    /// The lowest of those that failed.
    pub first_failure: Option<(u32, Ending)>,
    pub has_files: bool,
    /// The length of the journal, which has each task's ending, output and files.
    pub journal: u64,
}

impl Batch {
    /// Their results fit in one frame.
    pub const MOST_TASKS: u32 = 4096;
}

impl Repeat {
    pub fn is_once(&self) -> bool {
        matches!(self, Self::Once)
    }
}

impl Returns {
    /// Tasks must come in ascending order.
    pub fn note(&mut self, task: u32, ending: &Ending) {
        if *ending == Ending::Exited(0) {
            self.succeeded.insert(task);
        } else {
            self.failed.insert(task);
            self.first_failure.get_or_insert_with(|| (task, ending.clone()));
        }
    }
}
