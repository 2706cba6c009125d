//! What the agent and a supervisor say to each other, in frames on a Unix socket.
//!
//! A supervisor may be older than the agent that adopts it, so these only ever gain variants.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sord_host::clock;
use sord_integrity::Brief;
use sord_profiles::{Behaviour, Bytes, Finding, Pattern, Text, Usage};
use sord_protocol::{Arrival, Closure, Ending, Pace, Sample, Sequel, Task, TaskSet};

use crate::{
    cgroups::Delegation,
    confine::{Confinement, Program},
    pins::Pins,
};

#[derive(Debug, Serialize, Deserialize)]
pub enum Instruction {
    /// Send samples and all findings on this connection. It closes when the attempt has ended.
    Watch,
    Pace(Pace),
    Stop(Ending),
    /// Standard input from `offset` on. What was fed already is skipped, so it is safe to repeat.
    Feed {
        offset: u64,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
        last: bool,
    },
    /// Pause the job whatever its pace, or let it go on.
    Halt(bool),
    /// Replaces what the integrity monitor flags on sight.
    Patterns(Vec<Pattern>),
    /// Have the job's state saved, and hold it still. A job that saves its own gets so long for that.
    Checkpoint {
        grace: Duration,
    },
    /// Let it go on after that.
    Thaw,
    /// Let its ranks through this barrier.
    Pass {
        barrier: u32,
        entries: std::sync::Arc<str>,
    },
    /// Look at the job, which has changed during a doze, and has had this pulse since the last beat.
    Rouse(Pulse),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Sample(Sample),
    /// Answers a feed with whether the job still reads its input.
    Fed(bool),
    Found(Finding),
    Closed(Closure),
    /// Answers a checkpoint. After a failure the job goes on.
    Frozen(Result<Frozen, String>),
    Arrived(Arrival),
    Listening(u16),
    /// It will not look at the job for a while, unless it is roused.
    Dozing(Box<Doze>),
}

/// A job that stands still, with its state among its files and all its output in its logs.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Frozen {
    pub(crate) usage: Usage,
    /// The files that its processes have in their memory, by the paths that they see.
    pub(crate) mapped: BTreeSet<Text>,
    /// The inodes of those that they can change so, which may leave a file's times as they were.
    pub(crate) written_through_memory: BTreeSet<u64>,
}

/// What a job did between two looks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Pulse {
    pub(crate) has_run: bool,
    pub(crate) has_moved_bytes: bool,
}

/// A job as its supervisor last saw it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Doze {
    pub(crate) root: i32,
    pub(crate) pins: Pins,
    pub(crate) pulse: Pulse,
    pub(crate) processes: u32,
    pub(crate) company: (Vec<String>, Vec<u16>),
}

/// What a supervisor is told first: all that it needs to confine a job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub(crate) confinement: Confinement,
    pub(crate) cgroups: Delegation,
    pub(crate) memory: Option<Bytes>,
    /// Whether the supervisor is to die with whoever started it, and so stay within a cluster's allocation.
    #[serde(default)]
    pub(crate) is_tied: bool,
}

/// What it is told next, when the job is to start.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Launch {
    /// With no command, the confinement is only tried out.
    pub(crate) program: Program,
    pub(crate) stdin: bool,
    /// With how much of it earlier attempts have used.
    pub(crate) time_limit: Option<(Duration, Duration)>,
    pub(crate) pace: Pace,
    pub(crate) brief: Brief,
    pub(crate) pins: Pins,
    pub(crate) batch: Option<BatchTerms>,
    /// On which it is to listen, if it is a service.
    pub(crate) port: Option<u16>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct BatchTerms {
    pub(crate) tasks: TaskSet,
    pub(crate) slice: Duration,
    /// As the job names them. Absent in a shared folder.
    pub(crate) outputs: Option<Vec<Text>>,
    /// With any, they follow its one task, each with a command of its own.
    #[serde(default)]
    pub(crate) sequels: Vec<Sequel>,
}

/// What a supervisor leaves behind.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) ending: Ending,
    pub(crate) usage: Usage,
    pub(crate) behaviour: Option<Behaviour>,
    pub(crate) findings: Vec<Finding>,
    /// When it ended, since the boot in which it ran.
    pub(crate) at: Duration,
}

impl BatchTerms {
    pub(crate) fn of(task: &Task) -> Option<Self> {
        let outputs = task.chdir.is_none().then(|| task.outputs.clone());
        let (tasks, slice, sequels) = match (task.batch(), &task.part) {
            (Some(batch), _) => (batch.tasks.clone(), batch.slice, Vec::new()),
            (_, Some(part)) if !part.sequels.is_empty() => {
                ([part.task].into_iter().collect(), Sequel::SLICE, part.sequels.clone())
            }
            _ => return None,
        };
        Some(Self { tasks, slice, outputs, sequels })
    }
}

impl Record {
    /// Its file starts with zeros until the command may run, and then with this until it has ended.
    pub(crate) const BEGUN: [u8; 4] = [0xff; 4];
}

impl From<Ending> for Record {
    fn from(ending: Ending) -> Self {
        let (usage, at) = (Usage::default(), clock::since_boot());
        Self { ending, usage, behaviour: None, findings: Vec::new(), at }
    }
}
