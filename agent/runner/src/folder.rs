//! The layout of an attempt's folder.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::AsRawFd,
        unix::{fs::PermissionsExt, net::UnixStream},
    },
    path::{Path, PathBuf},
};

use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};
use sord_profiles::Bytes;
use sord_protocol::Checkpoint;

use crate::frame;

/// In the image's folder. A job makes it to say that it has saved its state.
pub(crate) const DONE: &str = "done";
/// The most that is kept of each of a job's two output streams.
pub const LOG_CAP: Bytes = Bytes::gib(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    Stdout,
    Stderr,
    /// Not a stream of the job's, but kept and moved as one.
    Journal,
}

impl Stream {
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];
    pub const ALL: [Self; 3] = [Self::Stdout, Self::Stderr, Self::Journal];

    pub fn name(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
            Self::Journal => "journal",
        }
    }
}

#[derive(Debug, Clone)]
pub struct Folder(pub(crate) PathBuf);

impl Folder {
    /// The folders that the job can write to. Only one that is checkpointed has the last two.
    pub(crate) const JOBS_OWN: [&str; 5] = ["work", "home", "tmp", "image", "shm"];

    pub fn log(&self, stream: Stream) -> PathBuf {
        self.0.join(stream.name())
    }

    /// Fails unless the supervisor is alive. No process id is involved, so none can be mistaken.
    pub fn connect(&self) -> io::Result<UnixStream> {
        short_path(&self.socket(), |path| UnixStream::connect(path))
    }

    /// It is opened, so that a network's file system does not answer from memory.
    pub fn length_of(&self, stream: Stream) -> u64 {
        File::open(self.log(stream)).and_then(|log| log.metadata()).map_or(0, |log| log.len())
    }

    /// A small file that the agent keeps about the attempt.
    pub fn note(&self, name: &str) -> PathBuf {
        self.0.join(name).with_extension("note")
    }

    /// Deletes it, whatever permissions the job left.
    pub fn discard(&self) -> io::Result<()> {
        match fs::remove_dir_all(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                open_up(&self.0)?;
                fs::remove_dir_all(&self.0)
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    pub(crate) fn work(&self) -> PathBuf {
        self.0.join("work")
    }

    pub(crate) fn home(&self) -> PathBuf {
        self.0.join("home")
    }

    pub(crate) fn tmp(&self) -> PathBuf {
        self.0.join("tmp")
    }

    pub(crate) fn image(&self) -> PathBuf {
        self.0.join("image")
    }

    pub(crate) fn shared_memory(&self) -> PathBuf {
        self.0.join("shm")
    }

    /// Holds a folder for each of its latest checkpoints.
    pub(crate) fn snapshots(&self) -> PathBuf {
        self.0.join("snapshots")
    }

    /// Describes the latest.
    pub(crate) fn checkpoint(&self) -> PathBuf {
        self.0.join("checkpoint")
    }

    pub(crate) fn latest_checkpoint(&self) -> Option<Checkpoint> {
        frame::from_cbor(&fs::read(self.checkpoint()).ok()?).ok()
    }

    pub(crate) fn socket(&self) -> PathBuf {
        self.0.join("control.sock")
    }

    /// Holds a folder for each task of a batch that left files.
    pub(crate) fn done(&self) -> PathBuf {
        self.0.join("done")
    }

    /// How a batch's tasks ended, as its supervisor left it.
    pub(crate) fn results(&self) -> PathBuf {
        self.0.join("results")
    }

    /// Written last in staging. It holds the id of the boot.
    pub(crate) fn staged(&self) -> PathBuf {
        self.0.join("staged")
    }

    /// Made by the supervisor, marked before the command starts, and filled in when it has ended.
    pub(crate) fn record(&self) -> PathBuf {
        self.0.join("record")
    }
}

fn open_up(folder: &Path) -> io::Result<()> {
    let mut folders = vec![folder.to_owned()];
    while let Some(folder) = folders.pop() {
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o700))?;
        let entries = fs::read_dir(&folder)?.flatten();
        folders.extend(
            entries.filter(|e| e.file_type().is_ok_and(|kind| kind.is_dir())).map(|e| e.path()),
        );
    }
    Ok(())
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
