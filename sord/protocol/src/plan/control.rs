//! Run-time control: which jobs start, and how fast each one goes.

use sord_profiles::Cores;

use super::{
    Plan,
    allot::{Capacity, Claim, Held, allot},
    booking::{Booking, Run, Stage},
};
use crate::{AttemptId, Pace};

/// How a node makes its less urgent jobs give way.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Lever {
    /// Cgroup weights, which act at once and never idle a core.
    Weights,
    /// Pausing, only as far as the jobs' demand exceeds the machine.
    Pauses,
    /// Pausing, also to keep within an offer of less than the whole machine.
    Caps,
    /// The same while cores are booked or the node is closed, when a job that has none may not even wake.
    Parks,
}

impl Plan {
    /// The jobs whose turn has come, with their GPUs.
    pub(crate) fn due_to_start(&self, capacity: &Capacity) -> Vec<(AttemptId, u64)> {
        let order = self.by_urgency();
        let claims: Vec<Claim> = order.iter().map(|(_, b)| Claim::of(b, capacity)).collect();
        let grants = allot(capacity, Held::by(&claims), &claims);
        grants.iter().filter_map(|grant| Some((order[grant.index].0, grant.starts?))).collect()
    }

    /// Those of the jobs that `could_leave` which would get no core, were they to start afresh.
    pub(super) fn displaced(
        &self,
        capacity: &Capacity,
        could_leave: impl Fn(&Booking) -> bool,
    ) -> Vec<AttemptId> {
        let order = self.by_urgency();
        let claim = |(_, booking): &(_, &Booking)| {
            let mut claim = Claim::of(booking, capacity);
            claim.holds.take_if(|_| could_leave(booking));
            claim.ready = true;
            claim
        };
        let claims: Vec<Claim> = order.iter().map(claim).collect();
        let grants = allot(capacity, Held::by(&claims), &claims);
        let has_none = |index| grants.binary_search_by_key(&index, |grant| grant.index).is_err();
        let leaving =
            order.iter().enumerate().filter(|(index, (_, it))| could_leave(it) && has_none(*index));
        leaving.map(|(_, (attempt, _))| *attempt).collect()
    }

    /// Shares the cores among the running jobs, and gives the paces that have changed.
    pub(crate) fn pace(&mut self, capacity: &Capacity, lever: Lever) -> Vec<(AttemptId, Pace)> {
        let running: Vec<(AttemptId, Claim, f64)> = (self.by_urgency().into_iter())
            .filter(|(_, booking)| !booking.is_sliver)
            .filter_map(|(id, booking)| {
                Some((id, Claim::of(booking, capacity), booking.run()?.demand))
            })
            .collect();
        let mut granted = vec![0.0; running.len()];
        for grant in allot(capacity, Held::default(), running.iter().map(|(_, claim, _)| claim)) {
            granted[grant.index] = grant.cores;
        }
        let wants: Vec<(f64, f64)> =
            running.iter().map(|(_, c, demand)| (c.cores, *demand)).collect();
        let limits = limits(capacity, lever, &wants);

        let mut changed = Vec::new();
        for (((attempt, ..), granted), limit) in running.into_iter().zip(granted).zip(limits) {
            let weight = ((granted / capacity.cores * 10_000.0) as u32).clamp(1, 10_000);
            let is_parked = lever == Lever::Parks && granted == 0.0;
            if let Some(Stage::Running(run)) = self.get_mut(attempt).map(|b| &mut b.stage) {
                changed.extend(
                    run.set(granted, Pace { weight, limit, is_parked }).map(|pace| (attempt, pace)),
                );
            }
        }
        for (attempt, booking) in self.bookings.iter_mut().filter(|(_, it)| it.is_sliver) {
            if let Stage::Running(run) = &mut booking.stage {
                changed.extend(run.set(0.0, Pace::of_sliver(lever)).map(|pace| (*attempt, pace)));
            }
        }
        changed
    }
}

impl Pace {
    /// A service is never paused outright, since the tasks that have the cores may be waiting for it.
    fn of_sliver(lever: Lever) -> Self {
        let limit = matches!(lever, Lever::Caps | Lever::Parks).then(|| Cores::about(0.25));
        Self { weight: 2_500, limit, is_parked: false }
    }
}

impl Run {
    fn set(&mut self, granted: f64, pace: Pace) -> Option<Pace> {
        self.granted = granted;
        (self.pace.replace(pace) != Some(pace)).then_some(pace)
    }
}

/// A limit for each job, given its share and its demand, most urgent first.
///
/// Each may have its share, but only what it uses is kept from the next, so no core idles. What is
/// still left goes to whoever can use more than its share.
fn limits(capacity: &Capacity, lever: Lever, wants: &[(f64, f64)]) -> Vec<Option<Cores>> {
    let demand: f64 = wants.iter().map(|(_, demand)| demand).sum();
    let uncontended = wants.len() == 1 || demand < capacity.cores * 0.95;
    if lever == Lever::Weights || (lever == Lever::Pauses && uncontended) {
        return vec![None; wants.len()];
    }
    let mut left = capacity.cores;
    let mut limits = Vec::new();
    for &(share, demand) in wants {
        let limit = share.min(left);
        // A job that is starved by its rivals uses less than it wants, so half counts as all.
        left -= if demand > limit * 0.4 { limit } else { demand };
        limits.push(limit);
    }
    for (limit, &(_, demand)) in limits.iter_mut().zip(wants) {
        let extra = left;
        left -= (demand - *limit).clamp(0.0, left);
        *limit += extra;
    }
    // In twentieths of a core, so that noise in the demand sends no new orders.
    limits.into_iter().map(|limit| Some(Cores::about((limit * 20.0).round() / 20.0))).collect()
}
