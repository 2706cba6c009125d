//! A store that keeps only the writes that had time to reach it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use sord_profiles::{Memo, MemoKey};
use sord_protocol::{
    AttemptId, Contract, Digest, Input, Job, JobId, Limits, Remembered, Seq, Stored, Uptime, Write,
};
use sord_trust::NodeId;

use super::{Event, World, tap};

pub struct Disk {
    /// How long a write takes.
    pub delay: Duration,
    pub jobs: BTreeMap<JobId, Job>,
    /// The jobs that were saved in a final state, and later in another.
    pub reopened: Vec<JobId>,
    pub ledger: Vec<sord_protocol::Event>,
    pub contracts: BTreeMap<AttemptId, Contract>,
    peers: BTreeMap<NodeId, Remembered>,
    pub limits: Arc<Limits>,
    /// The copies that it keeps of each job's checkpoints.
    pub checkpoints: BTreeMap<JobId, Vec<Digest>>,
    pub journals: BTreeMap<JobId, Vec<sord_protocol::Record>>,
    /// The lists of the files that workflows' tasks have left here.
    pub files: std::collections::BTreeSet<Digest>,
    draining: bool,
    uptime: Uptime,
    /// Each with its place in the order of writing.
    memos: BTreeMap<MemoKey, (u64, Memo)>,
    memos_written: u64,
    epoch: u64,
}

impl Default for Disk {
    fn default() -> Self {
        Self {
            delay: Duration::from_millis(3),
            jobs: BTreeMap::new(),
            reopened: Vec::new(),
            ledger: Vec::new(),
            contracts: BTreeMap::new(),
            peers: BTreeMap::new(),
            limits: Arc::default(),
            checkpoints: BTreeMap::new(),
            journals: BTreeMap::new(),
            files: Default::default(),
            draining: false,
            uptime: Uptime::default(),
            memos: BTreeMap::new(),
            memos_written: 0,
            epoch: 0,
        }
    }
}

impl Disk {
    /// As when a damaged store is set aside. The addresses of peers are given again.
    pub fn damage(&mut self) {
        *self = Self { epoch: self.epoch + 1, peers: self.peers.clone(), ..Self::default() };
    }

    pub(super) fn stored(&self) -> Stored {
        let open = self.jobs.values().filter(|job| job.is_open());
        let mut jobs: Vec<Job> = open.map(read_back).collect();
        jobs.sort_by_key(|job| job.submitted);
        let mut memos: Vec<_> = self.memos.values().collect();
        memos.sort_by_key(|(written, _)| *written);
        Stored {
            memos: memos.into_iter().map(|(_, memo)| read_back(memo)).collect(),
            epoch: self.epoch,
            jobs,
            contracts: self.contracts.values().map(read_back).collect(),
            peers: self.peers.iter().map(|(id, peer)| (*id, read_back(peer))).collect(),
            draining: self.draining,
            uptime: self.uptime,
            punctuality: Default::default(),
            write_offs: Default::default(),
            limits: self.limits.clone(),
        }
    }

    fn apply(&mut self, write: Write) {
        match write {
            Write::Job(id, job) => {
                // A piece of a job is erased in the end, and a job that is resumed starts a new attempt.
                let is_same = |earlier: &&Job| match &job {
                    Some(job) if job.array.is_some() => job.attempts() == earlier.attempts(),
                    Some(job) => job.recovery.resumed == earlier.recovery.resumed,
                    None => earlier.parent().is_none(),
                };
                let earlier = self
                    .jobs
                    .get(&id)
                    .filter(is_same)
                    .map(Job::state)
                    .filter(|state| state.is_final());
                let state = job.as_ref().map(|job| job.state());
                self.reopened.extend((earlier.is_some() && earlier != state).then_some(id));
                put(&mut self.jobs, id, job.map(|job| *job));
            }
            Write::Contract(id, contract) => put(&mut self.contracts, id, contract.map(|c| *c)),
            Write::Peer(id, peer) => put(&mut self.peers, id, peer),
            Write::Event(event) => self.ledger.push(*event),
            Write::Uptime(uptime) => self.uptime = uptime,
            Write::Draining(draining) => self.draining = draining,
            Write::Alert(_) | Write::Punctuality(_) | Write::WriteOffs(_) => {}
            Write::Memo(key, memo) => {
                self.memos_written += 1;
                put(&mut self.memos, key, memo.map(|memo| (self.memos_written, *memo)));
            }
        }
    }
}

impl World {
    /// The writes of one input, which are saved together or not at all.
    pub(super) fn write(&mut self, host: usize, writes: Vec<(Seq, Write)>) {
        let (run, delay) = (self.hosts[host].run, self.hosts[host].disk.delay);
        if let (Some(agent), Some(&(seq, _))) = (&mut self.hosts[host].agent, writes.last()) {
            agent.unwritten.extend(writes);
            self.schedule(delay, host, Event::Flush { run, seq });
        }
    }

    /// Saves every write up to `seq`.
    pub(super) fn flush(&mut self, number: usize, seq: Seq) {
        let host = &mut self.hosts[number];
        let Some(unwritten) = host.agent.as_mut().map(|agent| &mut agent.unwritten) else { return };
        let due = unwritten.partition_point(|(written, _)| *written <= seq);
        unwritten.drain(..due).for_each(|(_, write)| host.disk.apply(write));
        if due > 0 && host.agent.as_ref().is_some_and(|agent| agent.is_doomed) {
            self.crash(number);
        } else if due > 0 {
            self.input(number, Input::Durable(seq));
        }
    }
}

fn put<K: Ord, V>(shelf: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => shelf.insert(key, value),
        None => shelf.remove(&key),
    };
}

fn read_back<T: Serialize + DeserializeOwned>(value: &T) -> T {
    tap::decode(&tap::encode(value))
}
