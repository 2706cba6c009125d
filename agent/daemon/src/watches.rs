//! The processes, other than jobs, at which an admin has pointed the integrity monitor.

use std::{
    collections::BTreeMap,
    fs,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use sord_host::clock::boot_id;
use sord_profiles::{Action, Marks};
use sord_protocol::{Input, Suspect, Time};
use sord_runner::Watched;
use tokio::sync::Notify;

use crate::{agent::Agent, blocking::blocking, store::Shelf};

const MOST_WATCHES: usize = 256;
const LOOK: Duration = Duration::from_secs(1);

/// Its methods block.
#[derive(Debug, Default)]
pub(crate) struct Watches {
    all: Mutex<BTreeMap<u32, (Watch, Watched)>>,
    added: Notify,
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
        agent: &Agent,
        pid: u32,
        marks: Marks,
    ) -> Result<(Watch, u32), WatchError> {
        let tree = Watched::new(pid, marks).ok_or(WatchError::NoProcess(pid))?;
        let name = fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
        let name = String::from_utf8_lossy(name.trim_ascii_end()).into_owned();
        let (since, boot, started) = (agent.clock.now(), boot_id(), tree.started());
        let (watch, processes) = (Watch { pid, name, since, boot, started }, tree.processes());
        let mut all = self.lock();
        if all.len() >= MOST_WATCHES && !all.contains_key(&pid) {
            return Err(WatchError::TooMany);
        }
        agent.store.put(Shelf::Watches, &pid.to_string(), Some(&watch))?;
        all.insert(pid, (watch.clone(), tree));
        self.added.notify_one();
        Ok((watch, processes))
    }

    pub(crate) fn remove(&self, agent: &Agent, pid: u32) -> Result<(Watch, u32), WatchError> {
        let (watch, tree) = self.lock().remove(&pid).ok_or(WatchError::NotWatched(pid))?;
        forget(agent, pid)?;
        Ok((watch, tree.processes()))
    }

    /// Takes up those of the last agent whose processes still run.
    fn restore(&self, agent: &Agent, marks: Marks) -> Result<(), WatchError> {
        for Watch { pid, boot, started, .. } in agent.store.all(Shelf::Watches)? {
            let found = Watched::new(pid, marks).map(|tree| (boot_id(), tree.started()));
            match found == Some((boot, started)) {
                true => _ = self.add(agent, pid, marks)?,
                false => forget(agent, pid)?,
            }
        }
        Ok(())
    }

    /// Gives the new alerts, and whether anything is left to watch. Policy is for jobs: any other
    /// process is only reported.
    fn look(&self, agent: &Agent) -> (Vec<Input>, bool) {
        let patterns = agent.rules.borrow().patterns().to_vec();
        let (mut all, mut alerts) = (self.lock(), Vec::new());
        all.retain(|&pid, (watch, tree)| {
            tree.set_patterns(patterns.clone());
            for finding in tree.look() {
                let suspect =
                    Suspect::Process { pid, name: watch.name.clone(), watched_since: watch.since };
                alerts.push(Input::Alert(suspect, Box::new(finding.clone()), Action::Report));
            }
            // If it cannot be forgotten now, it is at the next look.
            tree.started().is_some() || forget(agent, pid).is_err()
        });
        (alerts, !all.is_empty())
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<u32, (Watch, Watched)>> {
        self.all.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) async fn keep_watching(agent: Arc<Agent>) {
    let (marks, restorer) = (agent.marks().await, agent.clone());
    if let Err(error) = blocking(move || restorer.watches.restore(&restorer, marks)).await {
        tracing::warn!(%error, "cannot go on watching processes");
    }
    loop {
        let looker = agent.clone();
        let (alerts, goes_on) = blocking(move || looker.watches.look(&looker)).await;
        for alert in alerts {
            agent.node.input(alert).await;
        }
        if !goes_on {
            agent.watches.added.notified().await;
        }
        tokio::time::sleep(LOOK).await;
    }
}

fn forget(agent: &Agent, pid: u32) -> rusqlite::Result<()> {
    agent.store.put(Shelf::Watches, &pid.to_string(), None::<&Watch>)
}
