//! The local machine as a [`Provider`]: its profile and volatile state, applied to the plan.

mod providing;

use std::{ops::Range, sync::Arc, time::Duration};

use sord_profiles::{Bytes, ComputerProfile, Confidence, Cores, Facts, Volatile, Work};
use sord_trust::NodeId;

use crate::{
    Ask, AttemptId, Decline, Ending, Limits, Load, Reason, Time, Timeline, User,
    plan::{
        Booking, Calendar, Capacity, Lever, Plan, Stage, Staging, Supply, Terms, Threats, Uptime,
    },
};

/// How far ahead unsubscribed capacity is counted when there is no deadline.
pub(crate) const HORIZON: Duration = Duration::from_secs(3600);
const MOST_BOOKINGS: usize = 10_000;
/// With less free than this, the kernel is about to choose a victim of its own.
const SCARCE_MEMORY: Bytes = Bytes::mib(64);

/// Whose jobs a node takes.
#[derive(Debug, Clone)]
pub struct Policy {
    /// Who runs the agent.
    pub owner: User,
    /// Take anyone's jobs even where they cannot be confined.
    pub unconfined: bool,
}

#[derive(Debug)]
pub(crate) struct Machine {
    me: NodeId,
    policy: Policy,
    profile: Arc<ComputerProfile>,
    volatile: Volatile,
    /// The outside load, averaged over the last several readings.
    usual_outside_load: f64,
    draining: bool,
    is_cloned: bool,
    limits: Arc<Limits>,
    store_failure: Option<String>,
    calendar: Calendar,
    staging: Staging,
    pub(crate) uptime: Uptime,
    /// Nobody else is evicted until this one is gone.
    evicting: Option<AttemptId>,
    changed: bool,
    /// When the calendar next calls for steering, and when risks may next be reviewed.
    next_change: Option<Time>,
    next_review: Time,
    /// The bytes by which the disk has lately filled in a second, and when that was last read.
    filling: (f64, Time),
}

impl Machine {
    pub(crate) fn new(
        me: NodeId,
        policy: Policy,
        profile: Arc<ComputerProfile>,
        volatile: Volatile,
    ) -> Self {
        Self {
            me,
            policy,
            profile,
            volatile,
            usual_outside_load: 0.0,
            draining: false,
            is_cloned: false,
            limits: Arc::default(),
            store_failure: None,
            calendar: Calendar::default(),
            staging: Staging::default(),
            uptime: Uptime::default(),
            evicting: None,
            changed: true,
            next_change: None,
            next_review: Time::ZERO,
            filling: (0.0, Time::ZERO),
        }
    }

    pub(crate) fn profile(&self) -> &Arc<ComputerProfile> {
        &self.profile
    }

    #[cfg(test)]
    pub(crate) fn plan(&self) -> &Plan {
        self.calendar.plans().next().expect("there is a common plan")
    }

    pub(crate) fn volatile(&self) -> Volatile {
        self.volatile
    }

    pub(crate) fn store_failure(&self) -> Option<&str> {
        self.store_failure.as_deref()
    }

    pub(crate) fn set_profile(&mut self, profile: Arc<ComputerProfile>) {
        (self.profile, self.changed) = (profile, true);
    }

    pub(crate) fn set_draining(&mut self, draining: bool) {
        (self.draining, self.changed, self.next_review) = (draining, true, Time::ZERO);
    }

    pub(crate) fn set_cloned(&mut self) {
        (self.is_cloned, self.changed) = (true, true);
    }

    pub(crate) fn is_cloned(&self) -> bool {
        self.is_cloned
    }

    pub(crate) fn set_limits(&mut self, limits: Arc<Limits>) {
        (self.limits, self.changed) = (limits, true);
    }

    pub(crate) fn set_store_failure(&mut self, failure: Option<String>) {
        self.changed |= self.store_failure != failure;
        self.store_failure = failure;
    }

    pub(crate) fn set_closures(&mut self, closures: &[Range<Time>]) {
        self.calendar.set_closures(closures);
        self.changed = true;
    }

    pub(crate) fn sense(&mut self, now: Time, volatile: Volatile) {
        /// One large write is no trend.
        const SMOOTHING: f64 = 30.0;
        let (rate, seconds) = (self.filling.0, now.since(self.filling.1).as_secs_f64());
        let filled = self.volatile.free_disk.0 as f64 - volatile.free_disk.0 as f64;
        self.filling = ((rate * SMOOTHING + filled) / (SMOOTHING + seconds), now);
        self.usual_outside_load += (volatile.outside_load.get() - self.usual_outside_load) * 0.3;
        (self.volatile, self.changed) = (volatile, true);
    }

    /// The size of the inputs that it could keep for another node, if it is fit to keep any.
    pub(crate) fn room_for_inputs(&self) -> Option<Bytes> {
        (!self.is_closed()).then(|| self.volatile.free_disk.scaled(0.5))
    }

    fn is_closed(&self) -> bool {
        self.draining || self.is_cloned || self.volatile.on_battery || self.store_failure.is_some()
    }

    pub(crate) fn load(&self, now: Time) -> Load {
        let is_closed = self.is_closed() || self.calendar.is_closed(now);
        let promises = || self.calendar.plans().flat_map(Plan::promises);
        Load {
            room: if is_closed {
                Cores::ZERO
            } else {
                self.facts().cores.offered - self.calendar.cores(now)
            },
            jobs: self.calendar.len() as u32,
            promises: promises().count() as u32,
            subscribed: Work(promises().fold(0.0, |sum, (_, work)| sum + work.0)),
            unsubscribed: self.calendar.unsubscribed(now, &self.capacity(now, Cores::ONE), HORIZON),
            draining: self.draining,
        }
    }

    pub(crate) fn timeline(&self, now: Time) -> Timeline {
        self.calendar.timeline(now, &self.capacity(now, Cores::ZERO))
    }

    pub(crate) fn facts(&self) -> &Facts {
        &self.profile.facts
    }

    /// Processors that the outside load leaves. A burst is not yet a load, nor is one that is over.
    fn unloaded_cpus(&self) -> f64 {
        let outside = self.usual_outside_load.min(self.volatile.outside_load.get());
        // The machine's own housekeeping yields to a job, and is not worth a worse bid.
        let outside = if outside < 0.1 { 0.0 } else { outside };
        (f64::from(self.facts().cpus) - outside).max(0.0)
    }

    /// What there is to hand out, were `extra` more cores at work.
    fn capacity(&self, now: Time, extra: Cores) -> Capacity {
        /// Jobs run at low priority, and get about this much of a core that the owner is using.
        const SCRAPS: f64 = 0.1;
        let Facts { cores, memory, bandwidth, .. } = self.facts();
        let offered = cores.offered;
        // An offer beyond the processors is the admin's word that jobs mostly wait.
        let oversold = (offered.get() / f64::from(self.facts().cpus.max(1))).max(1.0);
        Capacity {
            offered,
            cores: (self.unloaded_cpus().max(SCRAPS) * oversold).min(offered.get()),
            speed: self.speed(now, extra),
            memory: memory.offered.min(self.volatile.free_memory + self.memory_in_use()),
            staging: self.staging.capped(*bandwidth),
            uptime: self.uptime,
            gpus: u64::MAX,
            supply: Supply::default(),
        }
    }

    /// Of each core, were `extra` more at work.
    fn speed(&self, now: Time, extra: Cores) -> f64 {
        let Facts { cores, benchmark, .. } = self.facts();
        benchmark.per_core(cores.offered.min(self.calendar.cores(now) + extra)).speed()
    }

    fn threats(&self) -> Threats {
        /// Time enough to move a job, and too short for most bursts of writing to fill a disk.
        const WARNING: f64 = 120.0;
        Threats {
            is_draining: self.draining,
            is_filling_up: self.volatile.free_disk.0 as f64 <= self.filling.0.max(0.0) * WARNING,
            is_loaded: self.unloaded_cpus() + 0.25
                < self.facts().cores.offered.get().min(self.facts().cpus.into()),
        }
    }

    /// With no promise to protect, the kernel's priorities are enough to put the owner first.
    fn capacity_to_run(&self, now: Time) -> Capacity {
        let capacity = self.capacity(now, Cores::ZERO);
        let offered = capacity.offered.get();
        let least = if self.calendar.plans().flat_map(Plan::promises).next().is_some() {
            offered.min(1.0)
        } else {
            offered
        };
        // A node that offers nothing any more still finishes what it took.
        Capacity { cores: capacity.cores.max(least).max(0.1), ..capacity }
    }

    fn lever(&self) -> Lever {
        let facts = self.facts();
        match facts.enforcement.cpu_weights {
            _ if facts.cores.offered < Cores::whole(facts.cpus) => Lever::Caps,
            true => Lever::Weights,
            false => Lever::Pauses,
        }
    }

    fn memory_in_use(&self) -> Bytes {
        self.calendar.iter().filter_map(|(_, booking)| booking.run()).map(|run| run.memory).sum()
    }

    fn booking(&self, now: Time, ask: &Ask, promised: bool) -> Booking {
        Booking::new(now, ask.user.clone(), terms(now, ask, promised), &ask.needs, self.facts())
    }

    fn is_own(&self, keeper: NodeId, ask: &Ask) -> bool {
        keeper == self.me && ask.needs.origin.is_none()
    }

    /// Whether a job may run where it cannot be confined.
    pub(crate) fn may_expose(&self, keeper: NodeId, ask: &Ask) -> bool {
        self.policy.unconfined || (self.is_own(keeper, ask) && ask.user == self.policy.owner)
    }

    pub(crate) fn trusts(&self, keeper: NodeId, ask: &Ask) -> Result<(), Decline> {
        match self.facts().enforcement.unconfined.as_ref().filter(|_| !self.may_expose(keeper, ask))
        {
            Some(why) => Err(Decline::new(
                Reason::Unconfined,
                format!("runs only its owner's jobs, since {why}"),
            )),
            None => Ok(()),
        }
    }

    pub(crate) fn is_outside_its_hours(&self, now: Time) -> bool {
        self.calendar.is_closed(now)
    }

    /// The reasons, other than the plan, for which a matching job is not taken.
    pub(crate) fn is_open_to(&self, keeper: NodeId, ask: &Ask) -> Result<(), Decline> {
        let incoming = self.calendar.iter().map(|(_, booking)| match booking.stage {
            Stage::Staging(size) => size,
            _ => Bytes::ZERO,
        });
        // Inputs are held twice: in the cache, and in the job's folder.
        let free_disk = self.volatile.free_disk.scaled(0.5) - incoming.sum();

        let (reason, detail) = if self.is_cloned {
            (Reason::Other, "has the key of another machine; `sord doctor` has the remedy".into())
        } else if let Some(why) = self.limits.exhausted.get(&ask.user) {
            (Reason::Limit, why.clone())
        } else if self.draining {
            (Reason::Draining, "is draining".into())
        } else if self.volatile.on_battery && !self.is_own(keeper, ask) {
            (Reason::Battery, "is on battery".into())
        } else if let Some(failure) = &self.store_failure {
            (Reason::Disk, format!("cannot save its state: {failure}"))
        } else if free_disk == Bytes::ZERO || ask.needs.disk > free_disk {
            (Reason::Disk, format!("has disk for {free_disk} of inputs, needs {}", ask.needs.disk))
        } else if let Some(most) = self.most_bookings_reached_by(&ask.user) {
            (Reason::Busy, format!("holds {most} jobs of this user's, which is its limit"))
        } else {
            return Ok(());
        };
        Err(Decline::new(reason, detail))
    }

    /// A user may have nine tenths of the bookings that the others leave.
    fn most_bookings_reached_by(&self, user: &User) -> Option<usize> {
        let own = self.calendar.iter().filter(|(_, booking)| booking.user == *user).count();
        let most = MOST_BOOKINGS.saturating_sub(self.calendar.len() - own) * 9 / 10;
        (own >= most).then_some(most)
    }

    /// Says whether the job is expected to fit the node's memory. A learned peak refuses no job by
    /// itself, but nothing is promised against it.
    fn holds(&self, ask: &Ask) -> Result<bool, Decline> {
        let offered = self.facts().memory.offered;
        match ask.needs.learned_memory().filter(|peak| *peak > offered) {
            Some(peak) if ask.deadline.is_some() && ask.confidence > Confidence::ANY => {
                let detail = format!(
                    "memory is {offered}, and its runs suggest {peak}; --memory overrides that"
                );
                Err(Decline::new(Reason::Deadline, detail))
            }
            peak => Ok(peak.is_none()),
        }
    }

    /// When memory really runs out, the job furthest over its plan goes.
    fn victim(&self, now: Time) -> Option<(AttemptId, Ending)> {
        let offered = self.facts().memory.offered;
        if self.memory_in_use() <= offered && self.volatile.free_memory >= SCARCE_MEMORY {
            return None;
        }
        let capacity = self.capacity(now, Cores::ZERO);
        let excesses = self.calendar.iter().filter_map(|(attempt, booking)| {
            let (used, planned) = (booking.run()?.memory, capacity.planned_memory(booking));
            (used > planned).then_some((used - planned, attempt, planned, used))
        });
        let (_, attempt, planned, used) = excesses.max()?;
        Some((attempt, Ending::NodeOutOfMemory { planned, used }))
    }
}

fn terms(now: Time, ask: &Ask, promised: bool) -> Terms {
    match ask.deadline.map(|deadline| now + deadline) {
        Some(due) if promised => Terms::Promise { due, confidence: ask.confidence },
        Some(due) => Terms::Effort { due },
        None => Terms::Filler,
    }
}
