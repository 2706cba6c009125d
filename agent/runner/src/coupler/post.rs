//! The files through which an agent and a deputy on another machine talk.
//!
//! Nothing here needs locks, or that a write is seen at once. A folder is opened before anything in
//! it is looked for, which makes NFS ask its server again.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
    time::SystemTime,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sord_protocol::{AttemptId, JobSpec};

use crate::{Folder, Site, frame};

#[derive(Debug, Clone)]
pub(crate) struct Post(PathBuf);

/// All that a deputy has to know.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Posting {
    pub(super) site: Site,
    pub(super) attempt: AttemptId,
    pub(super) spec: JobSpec,
    /// Whether it may run on a machine that cannot confine it.
    pub(super) may_expose: bool,
}

/// A file whose being there says something for good.
#[derive(Debug, Clone, Copy)]
pub(super) enum Mark {
    /// The scheduler has the job.
    Sent,
    /// Made once, by the one deputy that runs the job, or else by the agent so that none does. The
    /// deputy touches it for as long as it lives.
    Claimed,
    /// The attempt's record is final.
    Over,
}

/// Each holds letters from one side, which the other reads in order and deletes.
#[derive(Debug, Clone, Copy)]
pub(super) enum Tray {
    Instructions,
    Events,
    Feeds,
    Fed,
}

/// Says where in the input a feed began, and whether the job still reads.
pub(super) type Receipt = (u64, bool);

impl Post {
    pub(crate) fn of(folder: &Folder) -> Self {
        Self(folder.0.join("post"))
    }

    pub(crate) fn exists(&self) -> bool {
        self.0.join("posting").exists()
    }

    pub(super) fn create(&self, posting: &Posting) -> io::Result<()> {
        let trays = [Tray::Instructions, Tray::Events, Tray::Feeds, Tray::Fed];
        trays.into_iter().try_for_each(|tray| fs::create_dir_all(self.tray(tray)))?;
        self.write(self.0.join("posting"), posting)
    }

    pub(super) fn posting(&self) -> io::Result<Posting> {
        frame::from_cbor(&fs::read(self.0.join("posting"))?)
    }

    /// Leaves word that the job was not run, since its machine could not confine it.
    pub(super) fn turn_down(&self, why: &str) -> io::Result<()> {
        self.write(self.0.join("turned-down"), &why)
    }

    pub(super) fn why_turned_down(&self) -> Option<String> {
        frame::from_cbor(&fs::read(self.0.join("turned-down")).ok()?).ok()
    }

    /// Says whether it is this call that made it.
    pub(super) fn mark(&self, mark: Mark) -> io::Result<bool> {
        match File::create_new(self.path(mark)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            made => made.map(|_| true),
        }
    }

    /// When it was made or last touched, if it is there.
    pub(super) fn marked(&self, mark: Mark) -> Option<SystemTime> {
        File::open(&self.0).and_then(|_| File::open(self.path(mark))?.metadata()?.modified()).ok()
    }

    pub(super) fn touch(&self, mark: Mark) -> io::Result<()> {
        File::options().write(true).open(self.path(mark))?.set_modified(SystemTime::now())
    }

    pub(super) fn send(&self, tray: Tray, letter: &impl Serialize) -> io::Result<()> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        self.write(self.tray(tray).join(format!("{now:024}")), letter)
    }

    /// A letter that is not understood is skipped.
    pub(super) fn take<T: DeserializeOwned>(&self, tray: Tray) -> io::Result<Vec<T>> {
        let mut paths = fs::read_dir(self.tray(tray))?
            .map(|it| Ok(it?.path()))
            .collect::<io::Result<Vec<_>>>()?;
        paths.sort();
        let read = |path: PathBuf| {
            let bytes = fs::read(&path).ok()?;
            fs::remove_file(path).ok()?;
            frame::from_cbor(&bytes).ok()
        };
        Ok(paths.into_iter().filter_map(read).collect())
    }

    fn write(&self, path: PathBuf, letter: &impl Serialize) -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(&self.0)?;
        draft.write_all(&frame::to_cbor(letter))?;
        draft.as_file().sync_data()?;
        draft.persist(path).map(drop).map_err(|error| error.error)
    }

    fn path(&self, mark: Mark) -> PathBuf {
        self.0.join(match mark {
            Mark::Sent => "sent",
            Mark::Claimed => "claimed",
            Mark::Over => "over",
        })
    }

    fn tray(&self, tray: Tray) -> PathBuf {
        self.0.join(match tray {
            Tray::Instructions => "instructions",
            Tray::Events => "events",
            Tray::Feeds => "feeds",
            Tray::Fed => "fed",
        })
    }
}
