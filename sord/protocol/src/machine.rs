//! The local machine as a [`Provider`]: its profile and volatile state, applied to the plan.

use std::{mem, sync::Arc, time::Duration};

use sord_profiles::{
    Bytes, ComputerProfile, Confidence, Cores, Facts, Human, Marks, Volatile, Work,
};
use sord_trust::NodeId;

use crate::{
    Ask, AttemptId, Bid, Decline, Ending, Limits, Load, Provider, Reason, Report, Time, Turn, User,
    plan::{Booking, Capacity, Lever, Plan, Stage, Staging, Terms, Uptime},
};

/// How far ahead unsubscribed capacity is counted when there is no deadline.
const HORIZON: Duration = Duration::from_secs(3600);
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
    plan: Plan,
    staging: Staging,
    pub(crate) uptime: Uptime,
    /// Nobody else is evicted until this one is gone.
    evicting: Option<AttemptId>,
    changed: bool,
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
            plan: Plan::default(),
            staging: Staging::default(),
            uptime: Uptime::default(),
            evicting: None,
            changed: true,
        }
    }

    pub(crate) fn profile(&self) -> &Arc<ComputerProfile> {
        &self.profile
    }

    #[cfg(test)]
    pub(crate) fn plan(&self) -> &Plan {
        &self.plan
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
        (self.draining, self.changed) = (draining, true);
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

    pub(crate) fn sense(&mut self, volatile: Volatile) {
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
        Load {
            room: if self.is_closed() {
                Cores::ZERO
            } else {
                self.facts().cores.offered - self.plan.cores()
            },
            jobs: self.plan.iter().len() as u32,
            promises: self.plan.promises().count() as u32,
            subscribed: Work(self.plan.promises().fold(0.0, |sum, (_, work)| sum + work.0)),
            unsubscribed: self.plan.unsubscribed(now, &self.capacity(Cores::ONE), HORIZON),
            draining: self.draining,
        }
    }

    fn facts(&self) -> &Facts {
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
    fn capacity(&self, extra: Cores) -> Capacity {
        /// Jobs run at low priority, and get about this much of a core that the owner is using.
        const SCRAPS: f64 = 0.1;
        let Facts { cores, memory, benchmark, .. } = self.facts();
        let offered = cores.offered;
        // An offer beyond the processors is the admin's word that jobs mostly wait.
        let oversold = (offered.get() / f64::from(self.facts().cpus.max(1))).max(1.0);
        Capacity {
            offered,
            cores: (self.unloaded_cpus().max(SCRAPS) * oversold).min(offered.get()),
            speed: benchmark.per_core(offered.min(self.plan.cores() + extra)).speed(),
            memory: memory.offered.min(self.volatile.free_memory + self.memory_in_use()),
            staging: self.staging,
            uptime: self.uptime,
        }
    }

    /// With no promise to protect, the kernel's priorities are enough to put the owner first.
    fn capacity_to_run(&self) -> Capacity {
        let capacity = self.capacity(Cores::ZERO);
        let offered = capacity.offered.get();
        let least = if self.plan.promises().next().is_some() { offered.min(1.0) } else { offered };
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
        self.plan.iter().filter_map(|(_, booking)| booking.run()).map(|run| run.memory).sum()
    }

    fn booking(&self, now: Time, ask: &Ask, promised: bool) -> Booking {
        let terms = match ask.deadline.map(|deadline| now + deadline) {
            Some(due) if promised => Terms::Promise { due, confidence: ask.confidence },
            Some(due) => Terms::Effort { due },
            None => Terms::Filler,
        };
        Booking::new(now, ask.user.clone(), terms, &ask.needs, self.facts())
    }

    /// The reasons, other than the plan, for which a matching job is not taken.
    fn is_open_to(&self, keeper: NodeId, ask: &Ask) -> Result<(), Decline> {
        let own = keeper == self.me && ask.needs.origin.is_none();
        let exposed = self.facts().enforcement.unconfined.as_ref();
        let trusted = self.policy.unconfined || (own && ask.user == self.policy.owner);
        let incoming = self.plan.iter().map(|(_, booking)| match booking.stage {
            Stage::Staging(size) => size,
            _ => Bytes::ZERO,
        });
        // Inputs are held twice: in the cache, and in the job's folder.
        let free_disk = self.volatile.free_disk.scaled(0.5) - incoming.sum();

        let (reason, detail) = if self.is_cloned {
            (Reason::Other, "has the key of another machine; `sord doctor` has the remedy".into())
        } else if let Some(why) = exposed.filter(|_| !trusted) {
            (Reason::Unconfined, format!("runs only its owner's jobs, since {why}"))
        } else if let Some(why) = self.limits.exhausted.get(&ask.user) {
            (Reason::Limit, why.clone())
        } else if self.draining {
            (Reason::Draining, "is draining".into())
        } else if self.volatile.on_battery && !own {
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
        let own = self.plan.iter().filter(|(_, booking)| booking.user == *user).count();
        let most = MOST_BOOKINGS.saturating_sub(self.plan.iter().len() - own) * 9 / 10;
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
    fn victim(&self) -> Option<(AttemptId, Ending)> {
        let offered = self.facts().memory.offered;
        if self.memory_in_use() <= offered && self.volatile.free_memory >= SCARCE_MEMORY {
            return None;
        }
        let capacity = self.capacity(Cores::ZERO);
        let excesses = self.plan.iter().filter_map(|(attempt, booking)| {
            let (used, planned) = (booking.run()?.memory, capacity.planned_memory(booking));
            (used > planned).then_some((used - planned, attempt, planned, used))
        });
        let (_, attempt, planned, used) = excesses.max()?;
        Some((attempt, Ending::NodeOutOfMemory { planned, used }))
    }
}

impl Provider for Machine {
    fn quote(&self, now: Time, keeper: NodeId, ask: &Ask) -> Result<Bid, Decline> {
        let needs = &ask.needs;
        needs.check().map_err(|error| Decline::new(Reason::Other, error.to_string()))?;
        needs.matches(self.facts(), &self.profile.inventory)?;
        self.is_open_to(keeper, ask)?;

        let is_array = needs.tasks > 0;
        let capacity =
            self.capacity(if is_array { self.facts().cores.offered } else { needs.cores });
        let fits = self.holds(ask)?;
        let booking = self.booking(now, ask, fits && needs.founded().is_some());
        let lanes = if is_array { self.plan.lanes_for(&capacity, &booking) } else { 0 };
        let odds = self.plan.admit(now, &capacity, booking).map_err(|mut decline| {
            if let Some(earliest) = decline.earliest {
                decline.detail += &format!("; could promise {}", Human(earliest));
            }
            decline
        })?;
        Ok(Bid {
            marks: Marks::from_speed(capacity.speed),
            model: self.facts().model(),
            unsubscribed: self.plan.unsubscribed(now, &capacity, ask.deadline.unwrap_or(HORIZON)),
            idle: Cores::about(capacity.cores) - self.plan.cores(),
            finish: odds.finish.filter(|_| fits),
            confidence: odds.confidence.filter(|_| fits),
            promises_confidence: odds.promises_confidence,
            basis: needs.estimate.as_ref().map(|estimate| estimate.basis),
            runs: needs.estimate.as_ref().map_or(0, |estimate| estimate.runs),
            promised: odds.promised,
            lead: odds.lead,
            merit: odds.merit.filter(|_| fits),
            lanes,
            tasks: 0,
        })
    }

    fn commit(&mut self, now: Time, attempt: AttemptId, ask: &Ask, bid: &Bid) {
        self.plan.insert(attempt, self.booking(now, ask, bid.promised).on_the_terms_of(bid));
        self.changed = true;
    }

    fn start(&mut self, now: Time, attempt: AttemptId, gpus: &[String]) {
        let listed = self.facts().gpus.iter().take(64).enumerate();
        let held = listed.filter(|(_, gpu)| gpus.contains(&gpu.uuid));
        let mask = held.fold(0, |mask, (index, _)| mask | 1 << index);
        if let Some(booking) = self.plan.get_mut(attempt) {
            booking.start(now, mask);
            self.changed = true;
        }
    }

    fn observe(&mut self, now: Time, attempt: AttemptId, report: &Report) {
        let speed = self.capacity(Cores::ZERO).speed;
        let Some(booking) = self.plan.get_mut(attempt) else { return };
        match report {
            Report::Staged => {
                if let Stage::Staging(size) = mem::replace(&mut booking.stage, Stage::Ready) {
                    self.staging.note(size, now.since(booking.booked));
                }
            }
            Report::NeverStarted => booking.stage = Stage::Staging(Bytes::ZERO),
            Report::Sample(sample) => {
                let is_news = booking.sample(now, *sample, speed) | self.plan.mark_overdue(now);
                // Limits follow what each job uses, and weights do not.
                if !is_news && self.lever() == Lever::Weights {
                    return;
                }
            }
            Report::Ended { outcome, ago } => {
                let was_lost = matches!(outcome.ending, Ending::Vanished(_));
                return self.uptime.note(now.before(*ago).since(booking.booked), was_lost);
            }
            Report::StagingInterrupted | Report::Closed(_) => return,
        }
        self.changed = true;
    }

    fn rest(&mut self, attempt: AttemptId, peak_memory: Bytes) {
        self.plan.get_mut(attempt).into_iter().for_each(|booking| booking.rest(peak_memory));
        self.changed = true;
    }

    fn stop(&mut self, attempt: AttemptId) {
        // The memory is free now, though the next reading has yet to show it.
        let used = self.plan.get_mut(attempt).and_then(|booking| Some(booking.run()?.memory));
        self.volatile.free_memory = self.volatile.free_memory + used.unwrap_or_default();
        self.plan.remove(attempt);
        self.evicting.take_if(|evicting| *evicting == attempt);
        self.changed = true;
    }

    fn steer(&mut self, now: Time) -> Option<Vec<(AttemptId, Turn)>> {
        if !mem::take(&mut self.changed) {
            return None;
        }
        self.plan.mark_overdue(now);
        let capacity = self.capacity_to_run();
        self.plan.review_lanes(now, &capacity);
        let mut turns = Vec::new();
        for (attempt, mask) in self.plan.due_to_start(&capacity) {
            let listed = self.facts().gpus.iter().take(64).enumerate();
            let given = listed.filter(|(index, _)| mask >> index & 1 == 1);
            let gpus: Vec<String> = given.map(|(_, gpu)| gpu.uuid.clone()).collect();
            self.start(now, attempt, &gpus);
            turns.push((attempt, Turn::Start { gpus }));
        }
        let paces = self.plan.pace(&capacity, self.lever());
        turns.extend(paces.into_iter().map(|(attempt, pace)| (attempt, Turn::Pace(pace))));
        if let (None, Some((attempt, ending))) = (self.evicting, self.victim()) {
            self.evicting = Some(attempt);
            turns.push((attempt, Turn::Evict(ending)));
        }
        self.changed = false;
        Some(turns)
    }

    fn cores_of(&self, user: &User) -> Cores {
        self.plan.iter().filter(|(_, b)| b.user == *user).map(|(_, b)| b.cores).sum()
    }

    fn is_idle(&self) -> bool {
        self.plan.iter().len() == 0
    }
}
