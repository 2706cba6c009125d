//! A supervisor that has confined a job's first process, and waits to be told the command.
//!
//! Making the namespaces takes longer than all else that a short job needs, so a node keeps one
//! ready, confined as its last job was.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::OwnedFd,
        unix::{
            fs::MetadataExt,
            net::{UnixListener, UnixStream},
            process::CommandExt,
        },
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::{Folder, SUBCOMMAND, control::Setup, frame, short_path};

#[derive(Debug)]
pub(crate) struct Standby {
    pub(crate) child: Child,
    pub(crate) connection: UnixStream,
    setup: Setup,
    /// It reads as urgent once anything has been mounted or unmounted.
    mounts: File,
    sources: Vec<Option<(u64, u64)>>,
}

impl Standby {
    /// The socket is bound here, so that there is no moment at which the supervisor runs unfound.
    pub(crate) fn spawn(program: &Path, folder: &Folder, setup: Setup) -> io::Result<Self> {
        let (mounts, sources) = (File::open("/proc/self/mounts")?, sources(&setup));
        // The first to connect is taken for the agent, and a job's input may be waiting to. So the
        // socket gets its name only after this connection.
        let unnamed = folder.socket().with_extension("new");
        let _ = fs::remove_file(&unnamed);
        let listener = short_path(&unnamed, |path| UnixListener::bind(path))?;
        let connection = short_path(&unnamed, |path| UnixStream::connect(path))?;
        fs::rename(unnamed, folder.socket())?;
        frame::write(&connection, &setup)?;
        let mut command = Command::new(program);
        command.arg0("sord").arg(SUBCOMMAND).env_clear().current_dir(&folder.0);
        command.stdin(OwnedFd::from(listener)).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { child: command.spawn()?, connection, setup, mounts, sources })
    }

    /// Whether a job would see just what it would if it were confined now.
    pub(crate) fn serves(&self, setup: &Setup) -> bool {
        let mut changes = [
            PollFd::new(&self.mounts, PollFlags::PRI),
            PollFd::new(&self.connection, PollFlags::IN),
        ];
        self.setup == *setup
            && poll(&mut changes, Some(&Timespec::default())) == Ok(0)
            && self.sources == sources(setup)
    }

    pub(crate) fn dismiss(mut self) {
        drop(self.connection);
        // It fails only if the child has been waited for.
        let _ = self.child.wait();
    }
}

/// The device and inode of each thing that is shown to a job, and that may be replaced by another.
fn sources(setup: &Setup) -> Vec<Option<(u64, u64)>> {
    let shares = setup.confinement.namespaces.iter().flat_map(|it| &it.shares);
    let paths = shares.map(|share| share.path.clone()).chain([PathBuf::from("/etc/resolv.conf")]);
    paths.map(|path| path.metadata().ok().map(|found| (found.dev(), found.ino()))).collect()
}
