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
use sord_profiles::{Bytes, Text, Usage};
use sord_protocol::{Ending, Pace, Sample};

use crate::{cgroups::Delegation, confine::Confinement};

#[derive(Debug, Serialize, Deserialize)]
pub enum Instruction {
    /// Send samples on this connection. It closes when the attempt has ended.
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
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Sample(Sample),
    /// Answers a feed with whether the job still reads its input.
    Fed(bool),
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
}

/// What a supervisor leaves behind.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) ending: Ending,
    pub(crate) usage: Usage,
    /// When it ended, since the boot in which it ran.
    pub(crate) at: Duration,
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
