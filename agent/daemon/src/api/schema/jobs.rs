use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sord_profiles::{Basis, Bytes, Confidence, Cores, Money, Requirement, Text};
use sord_protocol::{Checkpointer, Digest, Sbatch, TaskSet};
use sord_runner::Manifest;
use utoipa::ToSchema;

use super::{Alert, ArrayProgress, EntrySchema, TextSchema, seconds};
use crate::clock::Clock;

/// They are large, and a workflow may have very many, so each stays where it was made.
pub type Tasks = Vec<Box<JobRequest>>;

/// A job to submit, or to ask for bids on. Only a submission needs a command.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobRequest {
    /// The program and its arguments. No shell reads them.
    #[schema(value_type = Vec<TextSchema>)]
    #[serde(skip_serializing_if = "is_default")]
    pub command: Vec<Text>,
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// Seconds from now.
    #[serde(skip_serializing_if = "is_default")]
    pub deadline: Option<f64>,
    /// The least chance of meeting the deadline that will do. The default is 0.9; 0 takes any.
    #[schema(value_type = Option<f64>, minimum = 0, maximum = 1)]
    #[serde(skip_serializing_if = "is_default")]
    pub confidence: Option<Confidence>,
    /// The expected wall time on idle reference cores. History corrects it.
    #[serde(skip_serializing_if = "is_default")]
    pub runtime: Option<f64>,
    /// A guaranteed share, not a cap. The default is 1.
    #[schema(value_type = Option<f64>)]
    #[serde(skip_serializing_if = "is_default")]
    pub cores: Option<Cores>,
    /// A reservation, and a limit.
    #[schema(value_type = Option<u64>)]
    #[serde(skip_serializing_if = "is_default")]
    pub memory: Option<Bytes>,
    #[serde(skip_serializing_if = "is_default")]
    pub gpus: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub time_limit: Option<f64>,
    /// How often it may be run again if its node fails.
    #[serde(skip_serializing_if = "is_default")]
    pub retries: u32,
    /// How long its node may be silent. The default is an hour.
    #[serde(skip_serializing_if = "is_default")]
    pub lost_after: Option<f64>,
    /// Such as `memory>=16GiB` or `site=paris`.
    #[schema(value_type = Vec<String>)]
    #[serde(skip_serializing_if = "is_default")]
    pub require: Vec<Requirement>,
    /// Takes one node's bid, by its id or name.
    #[serde(skip_serializing_if = "is_default")]
    pub node: Option<String>,
    #[schema(value_type = BTreeMap<String, TextSchema>)]
    #[serde(skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, Text>,
    /// A shared folder to run in.
    #[serde(skip_serializing_if = "is_default")]
    pub chdir: Option<String>,
    /// The files to send along. For a submission, their content must have been uploaded.
    #[schema(value_type = Vec<EntrySchema>)]
    #[serde(skip_serializing_if = "is_default")]
    pub inputs: Manifest,
    /// The files that the command names and that are not sent, such as those in a shared folder.
    /// They tell the predictor which application it is, and how large its input.
    #[serde(skip_serializing_if = "is_default")]
    pub shared_files: Vec<SharedFile>,
    /// The files and folders to bring back. If empty, all that is new or changed.
    #[schema(value_type = Vec<TextSchema>)]
    #[serde(skip_serializing_if = "is_default")]
    pub outputs: Vec<Text>,
    /// Whether standard input will be fed. Otherwise it is empty.
    #[serde(skip_serializing_if = "is_default")]
    pub stdin: bool,
    /// Runs the command once for each of these numbers, such as `1-5000` or `0-90:10,95`, which it
    /// gets as `SORD_TASK`. The deadline and confidence are for the whole, and all else for each task.
    #[schema(value_type = Option<String>)]
    #[serde(skip_serializing_if = "is_default")]
    pub array: Option<TaskSet>,
    /// Seconds from now. Its resources are set aside from then on.
    #[serde(skip_serializing_if = "is_default")]
    pub start: Option<f64>,
    /// Makes it a reservation, which has no command, and holds its resources for so many seconds.
    #[serde(skip_serializing_if = "is_default")]
    pub length: Option<f64>,
    /// The id of a reservation to run in.
    #[serde(skip_serializing_if = "is_default")]
    pub booking: Option<String>,
    /// `criu`, `signal:USR1` or the like, or the name of an admin's checkpointer.
    #[schema(value_type = Option<String>)]
    #[serde(skip_serializing_if = "is_default")]
    pub checkpoint: Option<Checkpointer>,
    /// By default it follows from the job's slack and what a checkpoint costs.
    #[serde(skip_serializing_if = "is_default")]
    pub checkpoint_every: Option<f64>,
    /// How long a job that is signalled may take to save its state. The default is 10.
    #[serde(skip_serializing_if = "is_default")]
    pub checkpoint_grace: Option<f64>,
    /// What the accounts are to report as owed for the job.
    #[schema(value_type = f64)]
    #[serde(skip_serializing_if = "is_default")]
    pub price: Money,
    /// What they are to report as owed to its user, if the pool breaks a term.
    #[schema(value_type = f64)]
    #[serde(skip_serializing_if = "is_default")]
    pub penalty: Money,
    /// Runs the command as so many MPI ranks, all at once. Cores, memory and GPUs are then for each rank.
    #[serde(skip_serializing_if = "is_default")]
    pub ranks: u32,
    /// Makes it a workflow of these tasks, each of which needs a name. The whole then has only a name, a
    /// deadline, a confidence, a price and a penalty.
    #[schema(no_recursion)]
    #[serde(skip_serializing_if = "is_default")]
    pub tasks: Vec<Box<JobRequest>>,
    /// For a workflow's task: the names of those that it follows, and whose outputs it gets.
    #[serde(skip_serializing_if = "is_default")]
    pub after: Vec<String>,
    /// For a workflow's task: its followers start once it listens on `SORD_PORT`, and it is stopped when they have ended.
    #[serde(skip_serializing_if = "is_default")]
    pub service: bool,
    /// Lets it go to the parent pool if this one cannot place it, and the gateway's policy allows.
    #[serde(skip_serializing_if = "is_default")]
    pub may_leave: bool,
    /// Runs the command as a Slurm batch script, whose text `script` stands for the word with the index
    /// `word`. `output` and `error` are patterns of file names, and `appends` is how those are opened.
    #[schema(value_type = Option<Object>)]
    #[serde(skip_serializing_if = "is_default")]
    pub sbatch: Option<Sbatch>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SharedFile {
    /// As the command names it.
    #[schema(value_type = TextSchema)]
    pub path: Text,
    #[schema(value_type = u64)]
    pub size: Bytes,
    /// The BLAKE3 hash in hexadecimal, for the program and its script.
    #[schema(value_type = Option<String>)]
    pub digest: Option<Digest>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Job {
    pub id: String,
    pub name: Option<String>,
    pub user: String,
    #[schema(value_type = Vec<TextSchema>)]
    pub command: Vec<Text>,
    pub cores: f64,
    pub memory: Option<u64>,
    pub gpus: u32,
    /// Those that were named, and those that its command implies.
    pub require: Vec<String>,
    #[schema(value_type = Vec<TextSchema>)]
    pub outputs: Vec<Text>,
    /// `queued`, `running`, `paused` or `unreachable`; in the end `succeeded`, `failed`,
    /// `cancelled` or `lost`.
    pub state: String,
    /// Why it waits or failed, for people.
    pub detail: Option<String>,
    /// What threatens its promise or its checkpoints at present.
    pub warning: Option<String>,
    pub node: Option<String>,
    pub node_id: Option<String>,
    /// The member that keeps it for this node, once that one has it on its disk.
    pub steward: Option<String>,
    /// Its own code, or 128 plus the signal that killed it.
    pub exit_code: Option<u8>,
    pub attempts: u32,
    /// The attempt with which its present output began. Those that resume from a checkpoint add to it.
    pub output_since: u32,
    /// From when its resources are set aside, and for a reservation until when.
    pub start_at: Option<f64>,
    pub until: Option<f64>,
    /// The reservation that it runs in.
    pub booking: Option<String>,
    /// Present if it is checkpointed.
    pub checkpoints: Option<Checkpoints>,
    pub submitted_at: f64,
    pub started_at: Option<f64>,
    pub ended_at: Option<f64>,
    pub deadline_at: Option<f64>,
    pub deadline_met: Option<bool>,
    /// Where its run time comes from: `history`, `declared` or `none`.
    pub basis: String,
    /// Null if nothing was promised.
    pub promise: Option<Promise>,
    pub cpu_seconds: Option<f64>,
    /// Wall time, less time paused.
    pub active_seconds: Option<f64>,
    pub peak_memory: Option<u64>,
    /// The lengths of standard output and standard error, once it has a result.
    pub log_sizes: Option<[u64; 2]>,
    /// Whether it left files to fetch.
    pub has_files: bool,
    /// Present while its files are on their way to or from its node.
    pub transfer: Option<Transfer>,
    /// What the integrity monitor found, oldest first.
    pub alerts: Vec<Alert>,
    /// Present for an array, whose exit code is that of its lowest task that failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub array: Option<ArrayProgress>,
    /// The same for a workflow, whose exit code is that of the task that failed first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workflow: Option<ArrayProgress>,
    /// Present if it has ranks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ranks: Option<Ranks>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Ranks {
    pub total: u32,
    /// The node of each rank, in its present or last attempt.
    pub nodes: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Checkpoints {
    pub by: String,
    /// How many have reached its keeper's disk.
    pub copied: u32,
    /// How often it has changed nodes, or made way, with no work lost.
    pub moves: u32,
    /// The one from which it would resume.
    pub latest: Option<Checkpoint>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Checkpoint {
    pub made_at: f64,
    /// How long the job had run.
    pub active_seconds: f64,
    pub size: u64,
    /// How long it took to make.
    pub cost: f64,
    /// What a node must have to restore it.
    pub require: Vec<String>,
}

/// In bytes. Files that the other side has already are not counted.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, ToSchema)]
pub struct Transfer {
    pub done: u64,
    pub total: u64,
}

/// A file that a running job has written to.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Partial {
    #[schema(value_type = TextSchema)]
    pub path: Text,
    pub size: u64,
    /// By the clock of its node.
    pub changed_at: f64,
}

/// What the node stated when it took the job.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Promise {
    pub confidence: f64,
    pub finish_p50: Option<f64>,
    pub finish_p90: Option<f64>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Fed {
    /// Whether the attempt still reads its input.
    pub open: bool,
}

impl Job {
    pub(crate) fn new(job: &sord_protocol::Job, holdup: Option<&str>, clock: Clock) -> Self {
        let (placement, outcome) = (job.placement(), job.outcome());

        let details: Vec<String> =
            job.detail(clock.now()).into_iter().chain(holdup.map(str::to_owned)).collect();
        Self {
            id: job.id.to_string(),
            name: job.spec.name.clone(),
            user: job.spec.user.0.clone(),
            command: job.spec.task.command.clone(),
            cores: job.spec.needs.cores.get(),
            memory: job.spec.needs.memory.map(|memory| memory.0),
            gpus: job.spec.needs.gpus,
            require: job.spec.needs.require.iter().map(ToString::to_string).collect(),
            outputs: job.spec.task.outputs.clone(),
            state: job.state().to_string(),
            detail: (!details.is_empty()).then(|| details.join("; ")),
            node: placement.map(|placed| placed.name.to_string()),
            node_id: placement.map(|placed| placed.contact.id.to_string()),
            steward: job.away().filter(|away| away.confirmed).map(|away| away.name.to_string()),
            exit_code: job.exit_code(),
            attempts: job.attempts(),
            output_since: job.output_since(),
            warning: job.warning(),
            start_at: job.start().map(|start| clock.to_unix(start)),
            until: job
                .start()
                .zip(job.spec.needs.length)
                .map(|(start, length)| clock.to_unix(start + length)),
            booking: job.spec.needs.booking.map(|id| id.to_string()),
            checkpoints: Checkpoints::of(job, clock),
            submitted_at: clock.to_unix(job.submitted),
            started_at: job.started().map(|at| clock.to_unix(at)),
            ended_at: job.conclusion().map(|conclusion| clock.to_unix(conclusion.at)),
            deadline_at: job.due.map(|due| clock.to_unix(due)),
            deadline_met: job.deadline_met(),
            basis: job
                .spec
                .needs
                .estimate
                .as_ref()
                .map_or(Basis::Guess, |known| known.basis)
                .to_string(),
            promise: job.promise().map(|(confidence, finish)| Promise {
                confidence: confidence.get(),
                finish_p50: finish.map(|finish| seconds(finish.p50)),
                finish_p90: finish.map(|finish| seconds(finish.p90)),
            }),
            cpu_seconds: outcome.map(|outcome| {
                seconds(
                    outcome.usage.cpu + job.gang.as_ref().map_or_default(|gang| gang.others_cpu),
                )
            }),
            active_seconds: outcome.map(|outcome| seconds(outcome.usage.active)),
            peak_memory: outcome
                .map(|outcome| outcome.usage.peak_memory.0)
                .filter(|peak| *peak > 0),
            log_sizes: outcome.map(|outcome| outcome.logs),
            has_files: outcome.is_some_and(|outcome| outcome.has_files()),
            transfer: None,
            array: ArrayProgress::of(job).filter(|_| !job.is_workflow()),
            workflow: ArrayProgress::of(job).filter(|_| job.is_workflow()),
            ranks: job.gang.as_ref().map(|gang| {
                let crews = gang.crews.iter().filter(|_| placement.is_some());
                let nodes = crews.flat_map(|crew| {
                    std::iter::repeat_n(crew.node.to_string(), crew.ranks as usize)
                });
                Ranks { total: job.spec.needs.ranks, nodes: nodes.collect() }
            }),
            alerts: job.alerts.iter().map(|alert| Alert::new(alert, clock)).collect(),
        }
    }

    /// That of its tasks, if it is an array or a workflow.
    pub fn progress(&self) -> Option<&ArrayProgress> {
        self.array.as_ref().or(self.workflow.as_ref())
    }

    pub fn has_ended(&self) -> bool {
        self.ended_at.is_some()
    }
}

impl From<sord_runner::Partial> for Partial {
    fn from(file: sord_runner::Partial) -> Self {
        Self { path: file.path, size: file.size.0, changed_at: seconds(file.changed) }
    }
}

impl Checkpoints {
    fn of(job: &sord_protocol::Job, clock: Clock) -> Option<Self> {
        let (terms, recovery) = (job.spec.needs.checkpointing.as_ref()?, &job.recovery);
        let latest = recovery
            .latest()
            .filter(|_| job.conclusion().is_none() || job.is_resumable())
            .map(|saved| Checkpoint {
                made_at: clock.to_unix(job.submitted + saved.at),
                active_seconds: seconds(saved.active),
                size: saved.checkpoint.size.0,
                cost: seconds(saved.checkpoint.cost),
                require: saved.checkpoint.require.iter().map(ToString::to_string).collect(),
            });
        Some(Self {
            by: terms.by.to_string(),
            copied: recovery.copied,
            moves: recovery.moves,
            latest,
        })
    }
}

/// Where a job is to move.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Migration {
    /// A name or id. The default is the best bidder.
    pub node: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Resumption {
    /// Throws its checkpoint away.
    pub from_zero: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
