//! CRIU, run inside the job's confinement and as the job's user.
//!
//! It has two capabilities, which count only in the job's own user namespace. So whatever an image
//! says, a restored process can have no file, user or right that the job could not have had.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::fd::{AsFd, AsRawFd},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use rustix::{
    fs::{Mode, OFlags},
    process::Pid,
    stdio,
    thread::{self, CapabilitySet, CapabilitySets, LinkNameSpaceType},
    time::{ClockId, clock_gettime},
};
use serde::{Deserialize, Serialize};

use super::{IMAGE, SCRATCH, Step, program::last_words, sys};
use crate::frame;

const TO_RESTORE: CapabilitySet = CapabilitySet::CHECKPOINT_RESTORE;
const TO_DUMP: CapabilitySet = TO_RESTORE.union(CapabilitySet::SYS_PTRACE);
const CLOCKS: [(&str, ClockId); 2] =
    [("monotonic", ClockId::Monotonic), ("boottime", ClockId::Boottime)];

/// The file in which CRIU keeps what it has found out about the kernel. A dump that had none leaves a copy with its image.
pub(crate) const KERNEL_FACTS: &str = "criu.kdat";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Criu {
    pub(crate) program: PathBuf,
    /// From this node's trial, never from a job. Finding them out takes longer than most dumps.
    #[serde(with = "serde_bytes")]
    pub(crate) kernel_facts: Vec<u8>,
}

/// What has to be known to restore an image, beside the image.
#[derive(Debug, Serialize, Deserialize)]
struct Notes {
    root: i32,
    /// The inodes of standard output and standard error.
    pipes: [u64; 2],
    clocks: [Duration; 2],
}

/// Drops all that CRIU does not need. A command gets none of what is left.
pub(super) fn keep_capabilities() -> io::Result<()> {
    lend(CapabilitySet::empty())
}

/// The clocks that count from the boot go on from where they stood, or timers would go wrong.
pub(super) fn carry_clocks_on() -> io::Result<()> {
    const A_SECOND: i128 = 1_000_000_000;
    let offset = |((name, clock), then): ((&str, ClockId), Duration)| {
        let nanoseconds = then.as_nanos() as i128 - read(clock).as_nanos() as i128;
        format!(
            "{name} {} {}\n",
            nanoseconds.div_euclid(A_SECOND),
            nanoseconds.rem_euclid(A_SECOND)
        )
    };
    let offsets: String = CLOCKS.into_iter().zip(Notes::load()?.clocks).map(offset).collect();
    sys::unshare_time()?;
    fs::write("/proc/self/timens_offsets", offsets)?;
    let own = File::open("/proc/self/ns/time_for_children")?;
    Ok(thread::move_into_link_name_space(own.as_fd(), Some(LinkNameSpaceType::Time))?)
}

/// Leaves the job's processes stopped, unless it fails.
pub(super) fn dump(criu: &Criu, root: Pid) -> io::Result<()> {
    let [out, err] = [stdio::stdout(), stdio::stderr()].map(rustix::fs::fstat);
    let mut command = criu.command()?;
    command.args(["dump", "--leave-stopped", "--ghost-limit=1G", "--tree"]).arg(root.to_string());
    run(command, TO_DUMP)?;
    if criu.kernel_facts.is_empty() {
        // Without them, CRIU only takes longer.
        let _ =
            fs::copy(Path::new(SCRATCH).join(KERNEL_FACTS), Path::new(IMAGE).join(KERNEL_FACTS));
    }
    let notes = Notes {
        root: root.as_raw_pid(),
        pipes: [out?.st_ino, err?.st_ino],
        clocks: CLOCKS.map(|(_, clock)| read(clock)),
    };
    fs::write(Notes::path(), frame::to_cbor(&notes))
}

pub(super) fn restore(criu: &Criu) -> io::Result<Pid> {
    let notes = Notes::load()?;
    // CRIU itself must not get an id that one of the job's threads had.
    let names =
        fs::read_dir(IMAGE)?.flatten().filter_map(|file| file.file_name().into_string().ok());
    let threads = names
        .filter_map(|name| name.strip_prefix("core-")?.strip_suffix(".img")?.parse::<u32>().ok());
    fs::write("/proc/sys/kernel/ns_last_pid", threads.max().unwrap_or(1).to_string())
        .step("reserve its ids")?;

    let streams = [rustix::io::dup(stdio::stdout())?, rustix::io::dup(stdio::stderr())?];
    let mut command = criu.command()?;
    command.args(["restore", "--restore-detached"]);
    for (stream, pipe) in streams.iter().zip(notes.pipes) {
        command.arg(format!("--inherit-fd=fd[{}]:pipe:[{pipe}]", stream.as_raw_fd()));
    }
    run(command, TO_RESTORE)?;
    Pid::from_raw(notes.root.max(0)).ok_or_else(|| io::Error::other("its image names no process"))
}

fn run(mut command: Command, capabilities: CapabilitySet) -> io::Result<()> {
    let log = Path::new(SCRATCH).join("log");
    command.args([
        "--unprivileged",
        "--no-default-config",
        "--manage-cgroups=ignore",
        "--file-locks",
        "-v1",
        "--images-dir",
        IMAGE,
    ]);

    command.env_clear().env("XDG_RUNTIME_DIR", SCRATCH).current_dir(IMAGE);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?);
    lend(capabilities)?;
    let status = command.status();
    lend(CapabilitySet::empty())?;
    match status.step("run CRIU")?.success() {
        true => Ok(()),
        false => Err(io::Error::other(format!("CRIU says: {}", last_words(&fs::read(log)?)))),
    }
}

/// Programs that are started from now on get these.
fn lend(lent: CapabilitySet) -> io::Result<()> {
    thread::set_capabilities(
        None,
        CapabilitySets { effective: TO_RESTORE, permitted: TO_DUMP, inheritable: lent },
    )?;
    Ok(lent.iter().try_for_each(|one| thread::configure_capability_in_ambient_set(one, true))?)
}

fn read(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

impl Criu {
    fn command(&self) -> io::Result<Command> {
        if !self.kernel_facts.is_empty() {
            fs::write(Path::new(SCRATCH).join(KERNEL_FACTS), &self.kernel_facts)?;
        }
        Ok(Command::new(&self.program))
    }
}

impl Notes {
    fn path() -> PathBuf {
        Path::new(IMAGE).join("notes")
    }

    fn load() -> io::Result<Self> {
        // This is read before root is given up, and the job may have put anything there.
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let (file, mut bytes) =
            (File::from(rustix::fs::open(Self::path(), flags, Mode::empty())?), Vec::new());
        file.take(4096).read_to_end(&mut bytes)?;
        frame::from_cbor(&bytes)
    }
}
