//! Who gets the machine at one instant. Forecasts and run-time control both follow this rule, so
//! what a bid assumes is what the node then does.

use sord_profiles::{Bytes, Cores};

use super::{
    Staging, Supply, Uptime,
    booking::{Booking, Stage},
};

/// What the plan may hand out.
#[derive(Debug, Clone)]
pub(crate) struct Capacity {
    pub(crate) offered: Cores,
    /// What the outside load leaves of the offer.
    pub(crate) cores: f64,
    /// Of each core, in reference cores.
    pub(crate) speed: f64,
    pub(crate) memory: Bytes,
    pub(crate) staging: Staging,
    pub(crate) uptime: Uptime,
    /// One bit for each GPU that it may hand out.
    pub(crate) gpus: u64,
    pub(crate) supply: Supply,
}

impl Capacity {
    /// With only the cores that it has at this instant.
    pub(super) fn at_present(&self) -> Self {
        Self {
            cores: self.supply.cut_to(self.cores).unwrap_or(self.cores),
            supply: Supply::default(),
            ..*self
        }
    }

    /// The declared memory, or the learned peak, or else the node's memory per core. That guess is
    /// at most half of the node, so that an urgent job can still pass a slack one on a single core.
    pub(crate) fn planned_memory(&self, booking: &Booking) -> Bytes {
        let share = (booking.cores.get() / self.offered.get()).min(0.5);
        let learned = booking.learned_memory.map(|peak| peak.min(self.memory));
        booking.memory.or(learned).unwrap_or(self.memory.scaled(share))
    }
}

/// A booking, reduced to what it competes for.
#[derive(Debug, Clone, Copy)]
pub(super) struct Claim {
    pub(super) cores: f64,
    memory: Bytes,
    gpus: u32,
    eligible_gpus: u64,
    /// Its GPUs, once it has started.
    pub(super) holds: Option<u64>,
    pub(super) ready: bool,
}

impl Claim {
    pub(super) fn of(booking: &Booking, capacity: &Capacity) -> Self {
        let memory = match (booking.memory, booking.run()) {
            // A guess gives way to a measurement. A learned peak may be yet to come.
            (None, Some(run)) if run.peak_memory > Bytes::ZERO => {
                run.peak_memory.max(booking.learned_memory.unwrap_or_default().min(capacity.memory))
            }
            _ => capacity.planned_memory(booking),
        };
        Self {
            cores: booking.cores.get(),
            memory,
            gpus: booking.gpus,
            eligible_gpus: booking.eligible_gpus,
            holds: booking.run().map(|run| run.gpus),
            ready: !matches!(booking.stage, Stage::Staging(_)),
        }
    }

    pub(super) fn unstarted(self) -> Self {
        Self { holds: None, ..self }
    }
}

/// Memory and GPUs that started jobs hold. Unlike cores, they cannot be taken back.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Held {
    pub(super) memory: Bytes,
    pub(super) gpus: u64,
}

impl Held {
    pub(super) fn by<'a>(claims: impl IntoIterator<Item = &'a Claim>) -> Self {
        let mut held = Self::default();
        for claim in claims {
            if let Some(gpus) = claim.holds {
                held.take(claim, gpus);
            }
        }
        held
    }

    pub(super) fn take(&mut self, claim: &Claim, gpus: u64) {
        self.memory = self.memory + claim.memory;
        self.gpus |= gpus;
    }

    pub(super) fn give_back(&mut self, claim: &Claim) {
        self.memory = self.memory - claim.memory;
        self.gpus &= !claim.holds.unwrap_or(0);
    }

    /// Sets aside what a claim needs, and gives its GPUs if all of it was there.
    pub(super) fn reserve(&mut self, claim: &Claim, capacity: &Capacity) -> Option<u64> {
        let gpus = lowest(claim.gpus, claim.eligible_gpus & !self.gpus & capacity.gpus);
        self.take(claim, gpus);
        (self.memory <= capacity.memory && gpus.count_ones() == claim.gpus).then_some(gpus)
    }
}

/// The first `count` of the GPUs that are `free`, or all if there are no more.
pub(super) fn lowest(count: u32, free: u64) -> u64 {
    (0..count.min(free.count_ones()))
        .fold(0, |taken, _| taken | 1 << (free & !taken).trailing_zeros())
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Grant {
    /// Which of the claims it is for.
    pub(super) index: usize,
    pub(super) cores: f64,
    /// The GPUs with which it starts, if it had not yet.
    pub(super) starts: Option<u64>,
}

/// Hands out cores to `claims`, which come most urgent first, until none is left.
///
/// A job that waits for memory or a GPU takes no cores, but keeps later ones from taking what it
/// waits for.
pub(super) fn allot<'a>(
    capacity: &Capacity,
    mut held: Held,
    claims: impl IntoIterator<Item = &'a Claim>,
) -> Vec<Grant> {
    let mut left = capacity.cores;
    let mut grants = Vec::new();
    for (index, claim) in claims.into_iter().enumerate() {
        if left < 1e-6 {
            break;
        }
        let starts = match claim.holds {
            Some(_) => None,
            None => match held.reserve(claim, capacity) {
                Some(gpus) if claim.ready => Some(gpus),
                _ => continue,
            },
        };
        let cores = claim.cores.min(left);
        left -= cores;
        grants.push(Grant { index, cores, starts });
    }
    grants
}
