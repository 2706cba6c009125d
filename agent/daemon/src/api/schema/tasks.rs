use serde::{Deserialize, Serialize};
use sord_profiles::NodeName;
use sord_protocol::{Ending, Job, JobState};
use sord_runner::TaskResult;
use utoipa::ToSchema;

use super::seconds;

/// How far an array or a workflow has come. A task is counted once its result is with the keeper.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ArrayProgress {
    /// Their numbers, such as `1-5000`.
    pub tasks: String,
    pub total: u32,
    pub succeeded: u32,
    pub failed: u32,
    /// Their nodes failed, so they may or may not have run.
    pub lost: u32,
    pub running: u32,
}

/// One task of an array or a workflow.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Task {
    pub task: u32,
    /// As for a job. A short task counts as running while the batch that has it is.
    pub state: String,
    /// Why it failed, for people.
    pub detail: Option<String>,
    pub node: Option<String>,
    pub exit_code: Option<u8>,
    pub cpu_seconds: Option<f64>,
    pub active_seconds: Option<f64>,
    /// The lengths of standard output and standard error.
    pub log_sizes: Option<[u64; 2]>,
    /// Present in a workflow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The numbers of the tasks that it follows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<u32>,
    /// In a workflow that has a deadline, while it has a job: when that is to have ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub due_at: Option<f64>,
}

impl ArrayProgress {
    pub(crate) fn of(job: &Job) -> Option<Self> {
        let (array, tasks) = job.array.as_ref().zip(job.tasks())?;
        Some(Self {
            tasks: tasks.to_string(),
            total: tasks.len(),
            succeeded: array.returns.succeeded.len(),
            failed: array.returns.failed.len(),
            lost: array.lost.len(),
            running: array.running,
        })
    }

    pub fn done(&self) -> u32 {
        self.succeeded + self.failed + self.lost
    }
}

impl Task {
    pub(crate) fn new(task: u32, state: JobState) -> Self {
        let (detail, node, exit_code, cpu_seconds, active_seconds, log_sizes) = Default::default();
        let state = state.to_string();
        Self {
            task,
            state,
            detail,
            node,
            exit_code,
            cpu_seconds,
            active_seconds,
            log_sizes,
            name: None,
            after: Vec::new(),
            due_at: None,
        }
    }

    pub(crate) fn place(&mut self, batch: &Job) {
        let state = if batch.conclusion().is_some() { JobState::Running } else { batch.state() };
        self.state = state.to_string();
        self.node = batch.placement().map(|placement| placement.name.to_string());
    }

    pub(crate) fn end(&mut self, result: &TaskResult, node: &NodeName) {
        let TaskResult { ending, logs, cpu, active, .. } = result;
        let state = match ending {
            Ending::Exited(0) => JobState::Succeeded,
            Ending::Cancelled => JobState::Cancelled,
            _ => JobState::Failed,
        };
        *self = Self {
            detail: (state == JobState::Failed).then(|| format!("it {ending}")),
            node: Some(node.to_string()),
            exit_code: ending.exit_code(),
            cpu_seconds: Some(seconds(*cpu)),
            active_seconds: Some(seconds(*active)),
            log_sizes: Some(*logs),
            ..Self::new(self.task, state)
        };
    }
}
