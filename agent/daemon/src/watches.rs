//! The processes, other than jobs, at which an admin has pointed the integrity monitor.

use std::{
    collections::BTreeMap,
    fs,
    sync::{Mutex, MutexGuard, PoisonError},
};

use serde::{Deserialize, Serialize};
use sord_host::clock::boot_id;
use sord_profiles::{Action, Marks, Pattern};
use sord_protocol::{Input, Suspect, Time};
use sord_runner::Watched;
use tokio::sync::Notify;

use crate::store::{Shelf, Store};

const MOST_WATCHES: usize = 256;

/// Its methods block.
#[derive(Debug, Default)]
pub(crate) struct Watches {
    all: Mutex<BTreeMap<u32, (Watch, Watched)>>,
    pub(crate) added: Notify,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Watch {
    pub(crate) pid: u32,
    pub(crate) name: String,
    pub(crate) since: Time,
    /// These tell the process from a later one with its id.
    boot: String,
    started: Option<u64>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum WatchError {
    #[error("there is no process {0} on this node")]
    NoProcess(u32),
    #[error("process {0} is not being watched; `sord watch` lists those that are")]
    NotWatched(u32),
    #[error("this node watches {MOST_WATCHES} processes, which is its limit")]
    TooMany,
    #[error(transparent)]
    Store(#[from] rusqlite::Error),
}

impl Watches {
    /// Each with the number of processes in its tree.
    pub(crate) fn list(&self) -> Vec<(Watch, u32)> {
        self.lock().values().map(|(watch, tree)| (watch.clone(), tree.processes())).collect()
    }

    /// Watching a process again starts afresh, so what it does now becomes what is expected.
    pub(crate) fn add(
        &self,
        (store, now): (&Store, Time),
        pid: u32,
        marks: Marks,
    ) -> Result<(Watch, u32), WatchError> {
        let tree = Watched::new(pid, marks).ok_or(WatchError::NoProcess(pid))?;
        let name = fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
        let name = String::from_utf8_lossy(name.trim_ascii_end()).into_owned();
        let (since, boot, started) = (now, boot_id(), tree.started());
        let (watch, processes) = (Watch { pid, name, since, boot, started }, tree.processes());
        let mut all = self.lock();
        if all.len() >= MOST_WATCHES && !all.contains_key(&pid) {
            return Err(WatchError::TooMany);
        }
        store.put(Shelf::Watches, &pid.to_string(), Some(&watch))?;
        all.insert(pid, (watch.clone(), tree));
        self.added.notify_one();
        Ok((watch, processes))
    }

    pub(crate) fn remove(&self, store: &Store, pid: u32) -> Result<(Watch, u32), WatchError> {
        let (watch, tree) = self.lock().remove(&pid).ok_or(WatchError::NotWatched(pid))?;
        forget(store, pid)?;
        Ok((watch, tree.processes()))
    }

    /// Takes up those of the last agent whose processes still run.
    pub(crate) fn restore(
        &self,
        (store, now): (&Store, Time),
        marks: Marks,
    ) -> Result<(), WatchError> {
        for Watch { pid, boot, started, .. } in store.all(Shelf::Watches)? {
            let found = Watched::new(pid, marks).map(|tree| (boot_id(), tree.started()));
            match found == Some((boot, started)) {
                true => _ = self.add((store, now), pid, marks)?,
                false => forget(store, pid)?,
            }
        }
        Ok(())
    }

    /// Gives the new alerts, and whether anything is left to watch. Policy is for jobs: any other
    /// process is only reported.
    pub(crate) fn look(&self, store: &Store, patterns: &[Pattern]) -> (Vec<Input>, bool) {
        let (mut all, mut alerts) = (self.lock(), Vec::new());
        all.retain(|&pid, (watch, tree)| {
            tree.set_patterns(patterns.to_vec());
            for finding in tree.look() {
                let suspect =
                    Suspect::Process { pid, name: watch.name.clone(), watched_since: watch.since };
                alerts.push(Input::Alert(suspect, Box::new(finding.clone()), Action::Report));
            }
            // If it cannot be forgotten now, it is at the next look.
            tree.started().is_some() || forget(store, pid).is_err()
        });
        (alerts, !all.is_empty())
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<u32, (Watch, Watched)>> {
        self.all.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn forget(store: &Store, pid: u32) -> rusqlite::Result<()> {
    store.put(Shelf::Watches, &pid.to_string(), None::<&Watch>)
}
