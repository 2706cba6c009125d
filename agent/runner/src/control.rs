//! What the agent and a supervisor say to each other, in frames on a Unix socket.
//!
//! A supervisor may be older than the agent that adopts it, so these only ever gain variants.

use std::{
    fs::File,
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};
use sord_host::clock;
use sord_integrity::Brief;
use sord_profiles::{Behaviour, Bytes, Finding, Pattern, Text, Usage};
use sord_protocol::{Ending, Pace, Sample};

use crate::{cgroups::Delegation, confine::Confinement, pins::Pins};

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
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Sample(Sample),
    /// Answers a feed with whether the job still reads its input.
    Fed(bool),
    Found(Finding),
}

/// All that a supervisor is told at its start.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Launch {
    /// If empty, the confinement is only tried out.
    pub(crate) command: Vec<Text>,
    pub(crate) env: Vec<(Text, Text)>,
    pub(crate) chdir: PathBuf,
    pub(crate) stdin: bool,
    pub(crate) memory: Option<Bytes>,
    pub(crate) time_limit: Option<Duration>,
    pub(crate) pace: Pace,
    pub(crate) confinement: Confinement,
    pub(crate) cgroups: Delegation,
    pub(crate) brief: Brief,
    pub(crate) pins: Pins,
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

impl From<Ending> for Record {
    fn from(ending: Ending) -> Self {
        let (usage, at) = (Usage::default(), clock::since_boot());
        Self { ending, usage, behaviour: None, findings: Vec::new(), at }
    }
}

/// Calls `action` with a path to `socket` that fits the kernel's 108 bytes, however deep it lies.
pub fn short_path<T>(socket: &Path, action: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let (Some(folder), Some(name)) = (socket.parent(), socket.file_name()) else {
        return action(socket);
    };
    let folder =
        File::from(rustix::fs::open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
    action(&Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name))
}
