//! What an idle pool of any size costs, what a query costs there, and how fast it mends.
//!
//! Timers are the product's own. The nodes join, settle and idle. Then they are asked for a usual
//! job, and for one that a single node can run. Last, some of them die at once.

mod wholeness;

use std::{mem, time::Duration};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus, seq::index};
use serde::Serialize;
use sord_profiles::{Confidence, Estimate, Requirement};
use sord_protocol::{Ask, Needs, Reply, Request, Tuning, User};

use self::wholeness::is_whole;
use crate::world::{Setup, Tap, World};

const MOST_NODES: usize = 1_000_000;
/// The nodes join within this time, each through a random earlier one.
const JOINING: Duration = Duration::from_secs(5);
const SETTLING: Duration = Duration::from_secs(10);
/// A whole number of heartbeats.
const IDLING: Duration = Duration::from_secs(10);
const USUAL_QUERIES: usize = 1000;
const SEARCHES_BY_LABEL: usize = 200;
const NODES_FOR_EACH_ASKER: usize = 2000;
const LONGEST_QUERY: Duration = Duration::from_secs(120);
const LONGEST_MENDING: u32 = 120;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Options {
    pub nodes: usize,
    /// The part of the nodes that die at once.
    pub failing: f64,
    /// How many sweeps are tried. Each costs about ten messages for every node.
    pub sweeps: usize,
    pub seed: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum OptionsError {
    #[error("nodes must be from 2 to {MOST_NODES}")]
    Nodes,
    #[error("the part of the nodes that fail must be at least 0, and less than 1")]
    Failing,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Report {
    pub nodes: usize,
    pub idle: Idle,
    /// For a job that any node can run.
    pub usual: Queries,
    /// For the only node with a label, which the index lists.
    pub by_label: Queries,
    /// For the only node with enough cores, which only a sweep finds.
    pub by_sweep: Queries,
    pub failed: usize,
    /// Until the survivors were one pool again, each with all the links that it wants and none to the
    /// dead. Absent if that took over two minutes.
    pub seconds_to_mend: Option<u32>,
}

/// Means over the nodes.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Idle {
    pub messages_per_second: f64,
    pub bytes_per_second: f64,
    pub neighbours: f64,
    /// How many others a node keeps anything about.
    pub nodes_known: f64,
}

/// Queries of one kind, each from a random node.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Queries {
    pub asked: usize,
    /// Those that got a bid.
    pub found: usize,
    pub messages_per_query: f64,
    pub longest_seconds: f64,
}

impl Default for Options {
    fn default() -> Self {
        Self { nodes: 10_000, failing: 0.3, sweeps: 2, seed: 1 }
    }
}

pub fn run(options: &Options) -> Result<Report, OptionsError> {
    let Options { nodes, failing, sweeps, seed } = *options;
    if !(2..=MOST_NODES).contains(&nodes) {
        return Err(OptionsError::Nodes);
    } else if !(0.0..1.0).contains(&failing) {
        return Err(OptionsError::Failing);
    }
    let mut pool = Pool::form(nodes, seed);
    let idle = pool.idle();
    let usual = pool.query(USUAL_QUERIES, None);
    let by_label = pool.query(SEARCHES_BY_LABEL, Some("site=rare"));
    let by_sweep = pool.query(sweeps, Some("cores>=2"));
    let failed = (nodes as f64 * failing) as usize;
    let seconds_to_mend = pool.mend_after_losing(failed);
    Ok(Report { nodes, idle, usual, by_label, by_sweep, failed, seconds_to_mend })
}

struct Pool {
    world: World,
    rng: Xoshiro256PlusPlus,
}

impl Pool {
    fn form(nodes: usize, seed: u64) -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut world = World::new(rng.random(), Tuning::default());
        let rare = rng.random_range(0..nodes);
        for number in 0..nodes {
            let setup = if number == rare { Setup::cores(2).at("rare") } else { Setup::cores(1) };
            world.add(setup, rng.random_range(0..number.max(1)));
            world.run_for(JOINING / nodes as u32);
        }
        world.run_for(SETTLING);
        Self { world, rng }
    }

    fn idle(&mut self) -> Idle {
        let world = &mut self.world;
        let before = world.network.traffic;
        world.network.tap = Tap::Bytes;
        world.run_for(IDLING);
        world.network.tap = Tap::Messages;

        let (traffic, hosts) = (world.network.traffic - before, world.hosts.len());
        let rate = |count: u64| count as f64 / hosts as f64 / IDLING.as_secs_f64();
        let mean =
            |of: &dyn Fn(usize) -> usize| (0..hosts).map(of).sum::<usize>() as f64 / hosts as f64;
        Idle {
            messages_per_second: rate(traffic.messages),
            bytes_per_second: rate(traffic.bytes),
            neighbours: mean(&|host| world.node(host).neighbours().len()),
            nodes_known: mean(&|host| world.node(host).nodes_known()),
        }
    }

    fn query(&mut self, asked: usize, requirement: Option<&str>) -> Queries {
        let (ask, before) = (ask(requirement), self.world.network.traffic);
        let (mut found, mut longest) = (0, Duration::ZERO);
        // Each second of a large pool is costly to simulate, and there queries seldom meet.
        let at_once = self.world.hosts.len().div_ceil(NODES_FOR_EACH_ASKER);
        for first in (0..asked).step_by(at_once) {
            let started = self.world.now();
            found += self.ask_at_once(at_once.min(asked - first), &ask);
            longest = longest.max(self.world.now().since(started));
        }
        let messages = (self.world.network.traffic - before).for_queries;
        let messages_per_query = messages as f64 / asked.max(1) as f64;
        Queries { asked, found, messages_per_query, longest_seconds: longest.as_secs_f64() }
    }

    /// Says how many of the askers got a bid.
    fn ask_at_once(&mut self, askers: usize, ask: &Ask) -> usize {
        let world = &mut self.world;
        for _ in 0..askers {
            world.request(
                self.rng.random_range(0..world.hosts.len()),
                Request::Bid(ask.clone().into(), None),
            );
        }
        let end = world.now() + LONGEST_QUERY;
        while world.replies.len() < askers && world.step(end) {}
        mem::take(&mut world.replies).values().filter(|reply| has_a_bid(reply)).count()
    }

    fn mend_after_losing(&mut self, failed: usize) -> Option<u32> {
        let doomed = index::sample(&mut self.rng, self.world.hosts.len(), failed);
        doomed.into_iter().for_each(|host| self.world.crash(host));
        (1..=LONGEST_MENDING).find(|_| {
            self.world.run_for(Duration::from_secs(1));
            is_whole(&self.world)
        })
    }
}

/// A minute's work, due in ten.
fn ask(requirement: Option<&str>) -> Ask {
    let parse = |text: &str| text.parse::<Requirement>().expect("the requirement is well formed");
    let needs = Needs {
        require: requirement.into_iter().map(parse).collect(),
        estimate: Some(Estimate::declared(Duration::from_secs(60)).into()),
        ..Needs::default()
    };
    let deadline = Some(Duration::from_secs(600));
    Ask {
        user: User("ada".into()),
        needs,
        deadline,
        confidence: Confidence::DEFAULT,
        time_limit: None,
    }
}

fn has_a_bid(reply: &Reply) -> bool {
    matches!(reply, Reply::Bids(tally) if tally.answers.iter().any(|answer| answer.verdict.is_ok()))
}
