//! What the tasks of a running agent share.

pub(crate) mod beyond;
mod census;

use std::{
    collections::VecDeque,
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use sord_profiles::{Marks, Rules};
use sord_protocol::{Job, JobId, Reply, Request, Sighting, User};
use sord_runner::{Programs, Runner};
use sord_trust::{Certificate, NodeId};
use tokio::sync::{broadcast, watch};

use self::{beyond::Beyond, census::LatestCensus};
use crate::{
    accounts::Accounts,
    blocking::{DiskProbe, blocking},
    checkpoints::Checkpoints,
    clock::Clock,
    fairness::Shares,
    handle::Handle,
    job_meter::JobMeter,
    loans::Loans,
    metrics::{Metrics, Relay},
    net::Gate,
    results::Results,
    spot_load::SpotLoad,
    state::PoolFolder,
    store::Store,
    traffic::{Claims, Gauges, Traffic},
    watches::Watches,
};

#[derive(Debug)]
pub(crate) struct Agent {
    pub(crate) node: Handle,
    pub(crate) certificate: Certificate,
    pub(crate) listen: SocketAddr,
    pub(crate) http: Option<SocketAddr>,
    pub(crate) clock: Clock,
    pub(crate) pool: PoolFolder,
    pub(crate) gate: Arc<Gate>,
    pub(crate) peers: Shares<NodeId>,
    pub(crate) store: Arc<Store>,
    pub(crate) disk: DiskProbe,
    pub(crate) runner: Runner,
    /// Present for a coupler, and for either node of a gateway.
    pub(crate) beyond: Option<Beyond>,
    pub(crate) programs: Programs,
    pub(crate) results: Results,
    pub(crate) checkpoints: Checkpoints,
    pub(crate) traffic: Traffic,
    pub(crate) claims: Claims,
    pub(crate) loans: Loans,
    pub(crate) accounts: Accounts,
    pub(crate) metrics: Metrics,
    pub(crate) relay: Relay,
    pub(crate) latest_census: LatestCensus,
    /// Absent where the machine is not the pool's to see.
    pub(crate) spot_load: Option<SpotLoad>,
    /// Who runs the agent.
    pub(crate) owner: User,
    pub(crate) gauges: Gauges,
    pub(crate) meter: Mutex<JobMeter>,
    /// The charter's, for those that need to hear of no other change to it.
    pub(crate) rules: watch::Sender<Rules>,
    pub(crate) watches: Watches,
    pub(crate) changes: broadcast::Sender<JobId>,
    /// Oldest first. Whoever was waiting for one of them is answered without reading the store.
    pub(crate) lately_closed: Mutex<VecDeque<Job>>,
}

/// Tells when a job may have changed. Make it before reading the job, so that nothing is missed.
pub(crate) struct JobWatch(JobId, broadcast::Receiver<JobId>);

impl Agent {
    pub(crate) fn id(&self) -> NodeId {
        self.certificate.standing().node
    }

    /// Every node that is known, in the order of their names.
    pub(crate) async fn census(&self) -> Vec<Sighting> {
        let Reply::Census(mut sightings) = self.node.request(Request::Census).await else {
            return Vec::new();
        };
        // A node that has yet to hear of a revocation still reports its subject.
        sightings.retain(|sighting| !self.gate.state().trust.is_revoked(sighting.id));
        sightings
    }

    /// A job leaves the node's memory only once the store has it.
    pub(crate) async fn job(&self, id: JobId) -> rusqlite::Result<Option<Job>> {
        if let Some(job) = self.node.inspect(move |node| node.job(id).cloned()).await {
            return Ok(Some(job));
        }
        if let Some(job) = self.lately_closed().iter().rfind(|job| job.id == id) {
            return Ok(Some(job.clone()));
        }
        let store = self.store.clone();
        blocking(move || store.job(id)).await
    }

    pub(crate) fn note_closed(&self, job: &Job) {
        const KEPT: usize = 8;
        let mut closed = self.lately_closed();
        closed.push_back(job.clone());
        if closed.len() > KEPT {
            closed.pop_front();
        }
    }

    fn lately_closed(&self) -> MutexGuard<'_, VecDeque<Job>> {
        self.lately_closed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) async fn marks(&self) -> Marks {
        self.node.inspect(|node| node.profile().facts.benchmark.one_core).await
    }

    pub(crate) fn watch(&self, id: JobId) -> JobWatch {
        JobWatch(id, self.changes.subscribe())
    }

    /// The job, once `is_awaited` holds of it or it has ended.
    pub(crate) async fn job_when(
        &self,
        id: JobId,
        is_awaited: impl Fn(&Job) -> bool,
    ) -> rusqlite::Result<Option<Job>> {
        let mut watch = self.watch(id);
        loop {
            match self.job(id).await? {
                Some(job) if job.conclusion().is_none() && !is_awaited(&job) => {
                    watch.changed().await
                }
                job => return Ok(job),
            }
        }
    }
}

impl JobWatch {
    pub(crate) async fn changed(&mut self) {
        while self.1.recv().await.is_ok_and(|changed| changed != self.0) {}
    }
}
