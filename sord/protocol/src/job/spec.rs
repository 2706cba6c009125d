use std::{collections::BTreeMap, path::Component, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize, de::IgnoredAny};
use sord_profiles::{
    AppId, Baseline, Bytes, Confidence, Cores, Estimate, Money, Requirement, Signature, Text,
};

use sord_trust::NodeId;

use super::{
    AttemptId, Batch, Checkpointer, Checkpointing, Crew, Digest, JobId, Part, Passage, Repeat,
    Resumption, TaskSet, User,
};

/// A job as it was submitted, apart from its deadline, which is a time on its keeper's clock.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    pub name: Option<String>,
    pub user: User,
    pub needs: Needs,
    pub task: Task,
    /// With one, the keeper works out the job's estimate, and learns from its run.
    pub signature: Option<Signature>,
    /// What the integrity monitor is to expect. The keeper adds it to each order.
    pub baseline: Option<Box<Baseline>>,
    pub confidence: Confidence,
    /// How many more attempts may follow one whose node failed.
    pub retries: u32,
    pub lost_after: Duration,
    #[serde(default)]
    pub stakes: Stakes,
}

/// What the accounts are to report of a job. No money moves.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stakes {
    /// What its user owes for it.
    #[serde(skip_serializing_if = "Money::is_zero")]
    pub price: Money,
    /// What its user is owed if the pool breaks a term.
    #[serde(skip_serializing_if = "Money::is_zero")]
    pub penalty: Money,
}

/// All that a node has to know to bid. It holds no command, since many nodes see it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Needs {
    pub require: Vec<Requirement>,
    pub cores: Cores,
    pub memory: Option<Bytes>,
    pub gpus: u32,
    /// The size of the inputs.
    pub disk: Bytes,
    pub estimate: Option<Arc<Estimate>>,
    /// How many tasks it has, if it is a workflow, an array or a batch of one. An array's other needs are those
    /// of one task.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub tasks: u32,
    /// The node that handed the job to its keeper. It may follow the job too, and the keeper's
    /// own machine takes the job as a stranger's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<NodeId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpointing: Option<Box<Checkpointing>>,
    /// The seconds of its estimate that its checkpoint has behind it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub done: Option<f32>,
    /// From when its resources are set aside. It is counted as its deadline is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start: Option<Duration>,
    /// Makes it a reservation, which runs nothing and holds its resources for this long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub length: Option<Duration>,
    /// The reservation that it is to run in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub booking: Option<JobId>,
    /// The most that its keeper sends in a second.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bandwidth: Option<Bytes>,
    /// How many ranks it has, if it is an MPI job. Its other needs are then those of one rank.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub ranks: u32,
    /// How many of them are to run on the node that is asked. Its other needs are then theirs together.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub crew: u32,
    /// What it is to its workflow, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<TaskRole>,
    /// Whether it may go to the parent pool, if its own cannot place it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_leave: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passage: Option<Arc<Passage>>,
    /// Whether its task has [`Task::sbatch`], which a node that did not know it would drop.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_sbatch: bool,
    /// Constraints that only a newer version knows. They are declined, never dropped.
    #[serde(flatten)]
    pub unknown: BTreeMap<String, Opaque>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum TaskRole {
    /// Its followers start when it has ended.
    Step,
    /// They start when it listens, and it is stopped when they have ended.
    Service,
}

/// A value that is not understood.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "IgnoredAny")]
pub struct Opaque;

impl From<IgnoredAny> for Opaque {
    fn from(_: IgnoredAny) -> Self {
        Self
    }
}

/// What is to be run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub command: Vec<Text>,
    pub env: Vec<(Text, Text)>,
    /// A shared folder to run in, in place of a folder of the job's own.
    pub chdir: Option<Text>,
    /// The manifest of the files that are sent along.
    pub inputs: Option<Digest>,
    /// What is brought back. If empty, all that is new or changed.
    pub outputs: Vec<Text>,
    /// Whether standard input will be fed. Otherwise it is empty.
    pub stdin: bool,
    /// For each task, if it has several.
    pub time_limit: Option<Duration>,
    #[serde(default, skip_serializing_if = "Repeat::is_once")]
    pub repeat: Repeat,
    /// Only its keeper sets this, in an order.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resume: Option<Box<Resumption>>,
    /// Likewise these two.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<Arc<Part>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crew: Option<Arc<Crew>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sbatch: Option<Arc<Sbatch>>,
    /// Whether it is a task of a workflow that is kept beyond a gateway.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_part: bool,
}

/// Makes a command a Slurm batch script. It gets Slurm's variables for its id, its task and its folder.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sbatch {
    /// As it was when it was submitted. A copy takes the place of this word of the command.
    pub script: Text,
    pub word: usize,
    /// Patterns for the names of files, as Slurm has them. With only the first, that gets both streams.
    pub output: Option<String>,
    pub error: Option<String>,
    pub appends: bool,
}

/// A job that no node would take.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SpecError {
    #[error("the job has no command")]
    NoCommand,
    #[error("{what}: {found} is over the limit of {most}")]
    TooMany { what: &'static str, found: usize, most: usize },
    #[error("{0} must be more than zero")]
    Zero(&'static str),
    #[error("an argument, variable or path holds a NUL byte")]
    Nul,
    #[error("`{0}` is not the name of an environment variable")]
    Variable(Text),
    #[error("output `{0}` must be a relative path inside the job's folder")]
    Output(Text),
    #[error("the shared folder `{0}` must be an absolute path")]
    Chdir(Text),
    #[error("a job that runs in a shared folder reads and writes there: it takes no inputs")]
    InputsInShare,
    #[error("the array's tasks are not as many as its needs say")]
    Tasks,
    #[error("an array's tasks have no standard input")]
    StdinOfArray,
    #[error("the run-time estimate is not a distribution")]
    Estimate,
    #[error("{0}")]
    Combination(&'static str),
}

impl JobSpec {
    pub const DEFAULT_LOST_AFTER: Duration = Duration::from_secs(3600);

    pub const MOST_RETRIES: u32 = 100;

    pub fn check_retries(retries: u32) -> Result<(), SpecError> {
        at_most("retries", retries as usize, Self::MOST_RETRIES as usize)
    }

    pub fn check(&self) -> Result<(), SpecError> {
        at_most("bytes in the name", self.name.as_ref().map_or(0, String::len), 256)?;
        at_most("bytes in the user's name", self.user.0.len(), 256)?;
        Self::check_retries(self.retries)?;
        if self.lost_after.is_zero() {
            return Err(SpecError::Zero("lost-after"));
        }
        if self.task.array().is_some_and(|tasks| tasks.len() != self.needs.tasks) {
            return Err(SpecError::Tasks);
        }
        self.needs.check()?;
        if self.task.stdin && self.needs.checkpointing.is_some() {
            return Err(SpecError::Combination("a job that is checkpointed has no standard input"));
        }
        if !self
            .task
            .crew
            .as_ref()
            .map_or(self.needs.crew == 0, |crew| crew.agrees_with(&self.needs))
        {
            return Err(SpecError::Tasks);
        }
        match self.needs.is_reservation() {
            _ if self.task.repeat == Repeat::Graph => Ok(()),
            true if self.task == Task::default() => Ok(()),
            true => Err(SpecError::Combination("a reservation has no command and no files")),
            false => self.task.check(),
        }
    }
}

impl Default for Needs {
    fn default() -> Self {
        Self {
            require: Vec::new(),
            cores: Cores::ONE,
            memory: None,
            gpus: 0,
            disk: Bytes::ZERO,
            estimate: None,
            tasks: 0,
            origin: None,
            checkpointing: None,
            done: None,
            start: None,
            length: None,
            booking: None,
            bandwidth: None,
            ranks: 0,
            crew: 0,
            role: None,
            may_leave: false,
            passage: None,
            is_sbatch: false,
            unknown: BTreeMap::new(),
        }
    }
}

impl Needs {
    /// The share of a service that names none. No plan counts it, so it keeps no task waiting.
    pub const SLIVER: Cores = Cores::LEAST;

    pub fn is_service(&self) -> bool {
        self.role == Some(TaskRole::Service)
    }

    /// Whether it has come through a gateway.
    pub fn is_guest(&self) -> bool {
        self.passage.is_some()
    }

    pub(crate) fn is_probe(&self) -> bool {
        self.passage.as_ref().is_some_and(|passage| passage.is_probe)
    }

    /// In whole cores, as a cluster would give them.
    pub(crate) fn amount(&self) -> sord_profiles::Amount {
        sord_profiles::Amount {
            cores: Cores::whole(self.cores.ceil()),
            memory: self.memory.unwrap_or_default(),
            gpus: self.gpus,
        }
    }

    /// Its estimate, if a confidence may be stated on it.
    pub(crate) fn founded(&self) -> Option<&Estimate> {
        self.estimate.as_deref().filter(|estimate| estimate.is_founded())
    }

    pub(crate) fn learned_memory(&self) -> Option<Bytes> {
        self.estimate.as_ref()?.memory.filter(|_| self.memory.is_none())
    }

    /// The application, if its keeper knows no run of it.
    pub(crate) fn seeking(&self) -> Option<AppId> {
        self.estimate.as_ref()?.seeking
    }

    pub fn check(&self) -> Result<(), SpecError> {
        at_most("requirements", self.require.len(), 512)?;
        at_most("ranks", self.ranks as usize, Crew::MOST_RANKS as usize)?;
        if self.cores == Cores::ZERO {
            Err(SpecError::Zero("cores"))
        } else if self.memory == Some(Bytes::ZERO) {
            Err(SpecError::Zero("memory"))
        } else if self.estimate.as_ref().is_some_and(|estimate| !estimate.is_sound())
            || self.done.is_some_and(|done| !(0.0..1e11).contains(&done))
        {
            Err(SpecError::Estimate)
        } else {
            self.contradiction().map_or(Ok(()), |why| Err(SpecError::Combination(why)))
        }
    }

    /// Whether many like it may run side by side.
    pub(crate) fn comes_in_numbers(&self) -> bool {
        self.tasks > 0 || self.role == Some(TaskRole::Step)
    }

    pub fn is_reservation(&self) -> bool {
        self.length.is_some()
    }

    /// Whether resources are to be set aside for it at a time of its own.
    pub(crate) fn is_timed(&self) -> bool {
        self.start.is_some() || self.is_reservation()
    }

    /// For room, even with no deadline.
    pub(crate) fn cannot_wait(&self) -> bool {
        self.is_timed() || self.is_guest()
    }

    fn contradiction(&self) -> Option<&'static str> {
        let saved = self.checkpointing.as_deref();
        let is_saved = |how: fn(&Checkpointing) -> bool| saved.is_some_and(how);
        let rules = [
            (
                self.tasks > 0 && saved.is_some(),
                "an array's tasks are not checkpointed; --retries runs those of a failed node again",
            ),
            (
                self.tasks > 0 && self.is_timed(),
                "an array has no start time; make a reservation, and run the array in that",
            ),
            (
                self.booking.is_some() && self.is_timed(),
                "a job in a reservation starts when that does",
            ),
            (
                self.ranks > 0 && (self.tasks > 0 || self.is_reservation()),
                "neither an array nor a reservation has ranks",
            ),
            (
                self.ranks > 0 && self.booking.is_some() && self.crew == 0,
                "a reservation is on one node, so ranks cannot run in it; --start books their nodes ahead",
            ),
            (
                self.ranks > 0 && is_saved(|it| !matches!(it.by, Checkpointer::Signal(_))),
                "ranks are checkpointed only by a signal, on which they save their own state",
            ),
            (
                self.is_service() && (self.ranks > 0 || saved.is_some() || self.is_timed()),
                "a service has no ranks, no checkpoints and no start time",
            ),
            (self.is_reservation() && saved.is_some(), "a reservation has nothing to checkpoint"),
            (
                self.gpus > 0 && is_saved(|it| it.by == Checkpointer::Criu),
                "CRIU cannot save a GPU's state; have the job save its own, on a signal",
            ),
            (
                is_saved(|it| {
                    it.every.is_some_and(|every| every < Checkpointing::SHORTEST_INTERVAL)
                }),
                "checkpoints must be at least 100ms apart",
            ),
            (
                is_saved(|it| it.grace > Checkpointing::LONGEST_GRACE),
                "a checkpoint's grace is at most 1h",
            ),
        ];
        rules.into_iter().find_map(|(is_broken, why)| is_broken.then_some(why))
    }
}

impl Task {
    pub fn array(&self) -> Option<&TaskSet> {
        match &self.repeat {
            Repeat::Array(tasks) => Some(tasks),
            _ => None,
        }
    }

    pub fn is_of_a_workflow(&self) -> bool {
        self.part.is_some() || self.was_part
    }

    pub fn batch(&self) -> Option<&Batch> {
        match &self.repeat {
            Repeat::Batch(batch) => Some(batch),
            _ => None,
        }
    }

    /// The job by which its user knows it, if it is only a piece of that.
    pub fn owner(&self) -> Option<JobId> {
        let lead = self.crew.as_ref().filter(|crew| crew.index > 0).map(|crew| crew.lead);
        self.part
            .as_ref()
            .map(|part| part.workflow)
            .or(self.batch().map(|batch| batch.array))
            .or(lead)
    }

    /// What users and the accounts know an attempt at it as.
    pub fn billed_as(&self, attempt: AttemptId) -> AttemptId {
        let number =
            self.part.as_ref().map(|part| part.task + 1).or(self.batch().map(|batch| batch.number));
        AttemptId {
            job: self.owner().unwrap_or(attempt.job),
            number: number.unwrap_or(attempt.number),
        }
    }

    /// The bytes of its arguments, variables and paths.
    pub(crate) fn size(&self) -> usize {
        self.texts().map(|text| text.0.len() + 1).sum()
    }

    fn texts(&self) -> impl Iterator<Item = &Text> {
        let variables = self.env.iter().flat_map(|(name, value)| [name, value]);
        let script = self.sbatch.iter().map(|sbatch| &sbatch.script);
        self.command.iter().chain(variables).chain(&self.outputs).chain(&self.chdir).chain(script)
    }

    pub(crate) fn check(&self) -> Result<(), SpecError> {
        if self.command.first().is_none_or(|program| program.0.is_empty()) {
            return Err(SpecError::NoCommand);
        }
        at_most("bytes of arguments, variables and output names", self.size(), 1 << 20)?;
        if self.texts().any(|text| text.0.contains(&0)) {
            return Err(SpecError::Nul);
        }
        if self.sbatch.as_ref().is_some_and(|it| !(1..self.command.len()).contains(&it.word)) {
            return Err(SpecError::Combination(
                "a batch script stands for one of its command's arguments",
            ));
        }
        let misnamed = |(name, _): &&(Text, Text)| name.0.is_empty() || name.0.contains(&b'=');
        if let Some((name, _)) = self.env.iter().find(misnamed) {
            return Err(SpecError::Variable(name.clone()));
        }
        if let Some(output) = self.outputs.iter().find(|output| !stays_inside(output)) {
            return Err(SpecError::Output(output.clone()));
        }
        let batch = self.batch().map(|batch| &batch.tasks);
        at_most(
            "tasks in a batch",
            batch.map_or(0, TaskSet::len) as usize,
            Batch::MOST_TASKS as usize,
        )?;
        if self.array().or(batch).is_some_and(TaskSet::is_empty) {
            return Err(SpecError::Zero("the number of tasks"));
        } else if self.stdin && !self.repeat.is_once() {
            return Err(SpecError::StdinOfArray);
        }
        match &self.chdir {
            Some(folder) if folder.as_path().is_relative() => Err(SpecError::Chdir(folder.clone())),
            Some(_) if self.inputs.is_some() => Err(SpecError::InputsInShare),
            _ if self.time_limit == Some(Duration::ZERO) => Err(SpecError::Zero("the time limit")),
            _ => Ok(()),
        }
    }
}

fn stays_inside(path: &Text) -> bool {
    let harmless = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    !path.0.is_empty() && path.as_path().components().all(harmless)
}

pub(crate) fn is_zero(count: &u32) -> bool {
    *count == 0
}

fn at_most(what: &'static str, found: usize, most: usize) -> Result<(), SpecError> {
    if found > most { Err(SpecError::TooMany { what, found, most }) } else { Ok(()) }
}
