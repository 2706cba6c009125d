//! What goes wrong during a replay.

use std::{collections::BTreeMap, time::Duration};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use sord_protocol::Time;

use super::draws::exponential;
use crate::world::{Network, World};

/// The chance that a host is on the smaller side of a partition.
const CUT_OFF: f64 = 0.25;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Faults {
    /// A message takes 1 to 5 times this, depending on the pair of nodes.
    pub latency: Duration,
    /// The chance that any one message is lost.
    pub loss: f64,
    /// The mean time for which a machine stays up. It loses its jobs when it goes down.
    pub uptime: Option<Duration>,
    /// The mean time between partitions, each of which cuts off about a quarter of the nodes.
    pub partitions: Option<Duration>,
    /// How long a machine stays down, or a partition lasts.
    pub outage: Duration,
}

impl Default for Faults {
    fn default() -> Self {
        let Network { latency, loss, .. } = Network::default();
        Self { latency, loss, uptime: None, partitions: None, outage: Duration::from_secs(600) }
    }
}

/// Runs a world, and inflicts the faults on it.
pub(super) struct Saboteur {
    faults: Faults,
    /// When each thing next fails or is mended.
    flips: BTreeMap<(Time, Target), Flip>,
    rng: Xoshiro256PlusPlus,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    Host(usize),
    Network,
}

enum Flip {
    Fails,
    Mends,
}

impl Saboteur {
    pub(super) fn new(world: &mut World, faults: Faults, seed: u64) -> Self {
        (world.network.latency, world.network.loss) = (faults.latency, faults.loss);
        let rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut saboteur = Self { faults, flips: BTreeMap::new(), rng };
        for target in (0..world.hosts.len()).map(Target::Host).chain([Target::Network]) {
            saboteur.plan_failure(world.now(), target);
        }
        saboteur
    }

    pub(super) fn run_until(&mut self, world: &mut World, end: Time) {
        while let Some(next) = self.flips.first_entry().filter(|next| next.key().0 <= end) {
            let ((at, target), flip) = next.remove_entry();
            world.run_for(at.since(world.now()));
            match flip {
                Flip::Fails => self.fail(world, target),
                Flip::Mends => self.mend(world, target),
            }
        }
        world.run_for(end.since(world.now()));
    }

    fn fail(&mut self, world: &mut World, target: Target) {
        match target {
            Target::Host(host) => world.power_off(host),
            Target::Network => {
                let cut_off = (0..world.hosts.len()).filter(|_| self.rng.random_bool(CUT_OFF));
                world.network.island = cut_off.collect();
            }
        }
        self.flips.insert((world.now() + self.faults.outage, target), Flip::Mends);
    }

    fn mend(&mut self, world: &mut World, target: Target) {
        match target {
            Target::Host(host) => world.start(host),
            Target::Network => world.network.island.clear(),
        }
        self.plan_failure(world.now(), target);
    }

    fn plan_failure(&mut self, now: Time, target: Target) {
        let mean = match target {
            Target::Host(_) => self.faults.uptime,
            Target::Network => self.faults.partitions,
        };
        if let Some(mean) = mean {
            self.flips
                .insert((now + mean.mul_f64(exponential(&mut self.rng)), target), Flip::Fails);
        }
    }
}
