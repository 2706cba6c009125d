//! What a driver may read of a node.

use std::{collections::BTreeMap, sync::Arc};

use sord_profiles::{ComputerProfile, Estimate, Predictor, Signature};
use sord_trust::NodeId;

use super::Node;
use crate::{
    Address, AttemptId, Contract, Counts, Job, JobId, JobSpec, NeighbourView, Onward, State, Time,
    Timeline, User, providers::Providers,
};

impl Node {
    /// An open job. One that is not open is only in the store.
    pub fn job(&self, id: JobId) -> Option<&Job> {
        self.parts.keeper.job(id)
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.parts.keeper.jobs()
    }

    /// The jobs that are doing part of this one, and have yet to be taken into it.
    pub fn pieces(&self, whole: JobId) -> impl Iterator<Item = &Job> {
        self.parts.keeper.pieces(whole)
    }

    /// A job, its pieces, and theirs.
    pub fn with_pieces(&self, id: JobId) -> Vec<&Job> {
        self.parts.keeper.with_pieces(id)
    }

    /// Whether it hands its jobs to a member, being one that may be closed at any time.
    pub fn hands_over(&self) -> bool {
        self.parts.hands_over()
    }

    /// What holds an open job up, beyond what [`Job::detail`] says.
    pub fn holdup(&self, id: JobId) -> Option<String> {
        self.parts.keeper.holdup(id)
    }

    /// The member that has been offered a job to keep, and so may fetch its inputs.
    pub fn offered_to(&self, id: JobId) -> Option<NodeId> {
        self.parts.keeper.offered_to(id)
    }

    /// What a job would be expected to need, were it submitted now.
    pub fn estimate(&self, now: Time, user: &User, job: &Signature) -> Estimate {
        self.predictor().estimate(now.seconds(), &user.0, &job.traits)
    }

    /// Why the last write failed, if it did.
    pub fn store_failure(&self) -> Option<&str> {
        self.parts.providers.machine.store_failure()
    }

    pub fn counts(&self) -> &Counts {
        &self.parts.counts
    }

    pub fn predictor(&self) -> &Predictor {
        self.parts.keeper.predictor()
    }

    pub fn contract(&self, attempt: AttemptId) -> Option<&Contract> {
        self.parts.contractor.contract(attempt)
    }

    pub fn contracts(&self) -> impl Iterator<Item = &Contract> {
        self.parts.contractor.contracts()
    }

    /// The job that is to stand for an attempt in a gateway's other pool, given its `spec` as it was staged.
    pub fn onward(&self, now: Time, attempt: AttemptId, spec: &JobSpec) -> Option<Onward> {
        let Providers { machine, broker, .. } = &self.parts.providers;
        broker.as_ref()?.onward(now, self.contract(attempt)?, spec, machine.facts())
    }

    /// Whether an attempt may run on a machine of the cluster that cannot confine it.
    pub fn may_expose(&self, attempt: AttemptId) -> bool {
        self.contract(attempt)
            .is_some_and(|it| self.parts.providers.machine.may_expose(it.keeper(), &it.ask()))
    }

    pub fn addresses_of(&self, node: NodeId) -> Vec<Address> {
        let mut addresses = self.parts.overlay.addresses_of(node).to_vec();
        for address in self.parts.keeper.addresses_of(node).unwrap_or_default() {
            if !addresses.contains(address) {
                addresses.push(address.clone());
            }
        }
        addresses
    }

    pub fn neighbours(&self) -> Vec<NeighbourView> {
        self.parts.overlay.views()
    }

    /// How many nodes it keeps anything about, which is all of its memory that a pool could swell.
    pub fn nodes_known(&self) -> usize {
        self.parts.overlay.nodes_known()
    }

    /// How many nodes that were once its neighbours it does not hear from.
    pub fn nodes_missed(&self) -> usize {
        self.parts.overlay.absent().count()
    }

    /// Whether it is waiting to hear from a node that it has asked to be its neighbour.
    pub fn is_linking(&self) -> bool {
        self.parts.overlay.is_linking()
    }

    pub fn profile(&self) -> &Arc<ComputerProfile> {
        self.parts.providers.machine.profile()
    }

    pub fn state(&self) -> State {
        self.parts.overlay.state()
    }

    /// Its plan as another node may see it, which is with the ids of only the jobs that that one keeps.
    pub fn timeline(&self, now: Time, viewer: NodeId) -> Timeline {
        let mut timeline = self.parts.providers.machine.timeline(now);
        let contracts: BTreeMap<JobId, &Contract> =
            self.contracts().map(|it| (it.agreement.order.attempt.job, it)).collect();
        for span in &mut timeline.spans {
            let Some(contract) = span.job.take().and_then(|job| contracts.get(&job)) else {
                continue;
            };
            let spec = &contract.agreement.order.spec;
            if contract.keeper() == viewer || spec.needs.origin == Some(viewer) {
                span.job = spec.task.owner().or(Some(contract.agreement.order.attempt.job));
            }
            // A guess is good enough to plan by, but not to show.
            span.finish.take_if(|_| spec.needs.founded().is_none() && !spec.needs.is_reservation());
        }
        timeline
    }
}
