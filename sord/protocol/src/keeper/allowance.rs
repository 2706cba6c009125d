//! Holding each user to their cores at once.
//!
//! A job counts from when it seeks a node until it ends. One that does not fit beside the user's
//! others is held back if it has no deadline, and refused if it has one.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use sord_profiles::Cores;

use super::Job;
use crate::{JobId, Limits, Needs, Refusal, User};

#[derive(Debug, Default)]
pub(super) struct Allowance {
    pub(super) limits: Arc<Limits>,
    /// On a client, whom all jobs count for.
    pub(super) bound: Option<User>,
    users: BTreeMap<User, Account>,
    held: BTreeSet<JobId>,
    /// The jobs in each open reservation, which has been counted for them.
    reservations: BTreeMap<JobId, BTreeMap<JobId, Cores>>,
}

#[derive(Debug, Default)]
struct Account {
    in_use: Cores,
    /// Oldest first.
    held: VecDeque<(JobId, Cores)>,
}

impl Allowance {
    pub(super) fn check(
        &self,
        user: &User,
        needs: &Needs,
        has_deadline: bool,
    ) -> Result<(), Refusal> {
        if needs.booking.is_some_and(|id| self.reservations.contains_key(&id)) && needs.tasks == 0 {
            return Ok(());
        }
        let (user, cores) = (self.user_of(user), needs.all_cores());
        let in_use = if has_deadline { self.in_use(user) } else { Cores::ZERO };
        match self.limits.cores(user).filter(|limit| in_use + cores > *limit) {
            Some(limit) => Err(Refusal::Cores { user: user.clone(), limit, in_use, needs: cores }),
            None => Ok(()),
        }
    }

    /// How many more jobs of this size a user may have.
    pub(super) fn room_for(&self, user: &User, cores: Cores) -> u32 {
        let user = self.user_of(user);
        let left = self.limits.cores(user).map(|limit| limit - self.in_use(user));
        left.map_or(u32::MAX, |left| (left.get() / cores.get() + 1e-6) as u32)
    }

    /// Counts a job and says so, or else holds it back. One with a deadline, a node or a steward
    /// always counts. An array or a workflow is never held back, and counts by its pieces.
    pub(super) fn take(&mut self, job: &Job) -> bool {
        if job.array.is_some() || job.lead().is_some() {
            return true;
        }
        if job.spec.needs.is_reservation() {
            self.reservations.entry(job.id).or_default();
        } else if let Some(inside) = self.reservation_of(job) {
            inside.insert(job.id, job.spec.needs.cores);
            return true;
        }
        let user = self.user_of(&job.spec.user).clone();
        let (cores, limit) = (job.spec.needs.all_cores(), self.limits.cores(&user));
        let account = self.users.entry(user).or_default();
        let fits = account.next(limit).is_none()
            && limit.is_none_or(|limit| account.in_use + cores <= limit);
        let is_under_way =
            job.placement().is_some() || job.away().is_some() || job.parent().is_some();
        let counts = fits || job.has_a_time() || is_under_way;
        if counts {
            account.in_use = account.in_use + cores;
        } else {
            account.held.push_back((job.id, cores));
            self.held.insert(job.id);
        }
        counts
    }

    pub(super) fn give_back(&mut self, job: &Job) {
        if self.reservation_of(job).is_some_and(|inside| inside.remove(&job.id).is_some()) {
            return;
        }
        let user = self.user_of(&job.spec.user).clone();
        let Some(account) =
            self.users.get_mut(&user).filter(|_| job.array.is_none() && job.lead().is_none())
        else {
            return;
        };
        match self.held.remove(&job.id) {
            true => account.held.retain(|(id, _)| *id != job.id),
            false => account.in_use = account.in_use - job.spec.needs.all_cores(),
        }
        // Jobs that outlast their reservation count for themselves.
        account.in_use = account.in_use
            + self.reservations.remove(&job.id).unwrap_or_default().into_values().sum();
        if account.in_use == Cores::ZERO && account.held.is_empty() {
            self.users.remove(&user);
        }
    }

    /// A job that was held back and now fits. From here on it counts.
    pub(super) fn release(&mut self) -> Option<JobId> {
        self.held.first()?;
        let id = self.users.iter_mut().find_map(|(user, account)| {
            let limit = self.limits.cores(user);
            let (index, cores) = account.next(limit)?;
            limit.is_none_or(|limit| account.in_use + cores <= limit).then_some(())?;
            account.in_use = account.in_use + cores;
            Some(account.held.remove(index)?.0)
        })?;
        self.held.take(&id)
    }

    pub(super) fn holds_back(&self, id: JobId) -> bool {
        self.held.contains(&id)
    }

    pub(super) fn why(&self, job: &Job) -> Option<String> {
        let user = self.user_of(&job.spec.user);
        let limit = self.limits.cores(user).filter(|_| self.holds_back(job.id))?;
        Some(format!("it waits under {user}'s limit of {limit} cores at once"))
    }

    fn reservation_of(&mut self, job: &Job) -> Option<&mut BTreeMap<JobId, Cores>> {
        self.reservations.get_mut(&job.spec.needs.booking.filter(|_| job.batch_of().is_none())?)
    }

    fn user_of<'a>(&'a self, user: &'a User) -> &'a User {
        self.bound.as_ref().unwrap_or(user)
    }

    fn in_use(&self, user: &User) -> Cores {
        self.users.get(user).map_or(Cores::ZERO, |account| account.in_use)
    }
}

impl Account {
    /// The first in turn. A job that a lowered limit will never let in keeps no other waiting.
    fn next(&self, limit: Option<Cores>) -> Option<(usize, Cores)> {
        let sizes = self.held.iter().map(|(_, cores)| *cores);
        sizes.enumerate().find(|(_, cores)| limit.is_none_or(|limit| *cores <= limit))
    }
}
