//! A driver for many nodes at once, which jumps from one event or wake-up to the next.

mod disk;
mod host;
mod network;
mod processes;
mod requests;

use std::{collections::BTreeMap, time::Duration};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use sord_protocol::{Input, Output, Reply, RequestId, Seq, Time};
use sord_trust::NodeId;

use self::{
    host::Host,
    network::{Network, Traffic},
    processes::{Start, Work},
};
pub(crate) use self::{
    host::Setup,
    requests::{Submission, job},
};

/// More inputs than this at one instant show that the nodes are going round in circles.
const MOST_STEPS_AT_ONCE: u32 = 20_000;

pub(crate) fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) fn millis(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Hosts are known by their number, in the order in which they were added.
pub(crate) struct Pool {
    pub(crate) now: Time,
    pub(crate) hosts: Vec<Host>,
    pub(crate) network: Network,
    /// Every process that was ever started, in order.
    pub(crate) starts: Vec<Start>,
    numbers: BTreeMap<NodeId, usize>,
    agenda: BTreeMap<(Time, u64), (usize, Event)>,
    scheduled: u64,
    steps_at_once: u32,
    requests: u64,
    replies: BTreeMap<RequestId, Reply>,
    rng: Xoshiro256PlusPlus,
}

/// What is to happen on a host. `run` counts its agent's starts, so that a crash voids the event.
enum Event {
    Input { run: u32, input: Box<Input> },
    Flush { run: u32, seq: Seq },
    Traffic(Traffic),
    Work(Work),
    Resume,
}

impl Pool {
    pub(crate) fn empty(seed: u64) -> Self {
        Self {
            now: Time::ZERO + secs(1_000_000),
            hosts: Vec::new(),
            network: Network::default(),
            starts: Vec::new(),
            numbers: BTreeMap::new(),
            agenda: BTreeMap::new(),
            scheduled: 0,
            steps_at_once: 0,
            requests: 0,
            replies: BTreeMap::new(),
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
        }
    }

    /// Hosts that all start at once, knowing only the first, and have had time to link.
    pub(crate) fn seeded(seed: u64, setups: impl IntoIterator<Item = Setup>) -> Self {
        let mut pool = Self::empty(seed);
        setups.into_iter().for_each(|setup| _ = pool.add(setup));
        pool.run_for(secs(2));
        pool
    }

    pub(crate) fn of(setups: impl IntoIterator<Item = Setup>) -> Self {
        Self::seeded(1, setups)
    }

    /// A pool of one-core members.
    pub(crate) fn of_size(size: usize) -> Self {
        Self::of(vec![Setup::cores(1); size])
    }

    /// Starts a host that has the first one's address, as from a token.
    pub(crate) fn add(&mut self, setup: Setup) -> usize {
        let number = self.hosts.len();
        let host = Host::new(number, setup, self.rng.random());
        self.numbers.insert(host.id, number);
        self.hosts.push(host);
        self.start(number);
        self.input(number, Input::Discovered(self.hosts[0].contact()));
        number
    }

    pub(crate) fn start(&mut self, host: usize) {
        self.hosts[host].boot(self.now, self.rng.random());
        self.input(host, Input::Addresses(self.hosts[host].contact().addresses));
    }

    /// Kills the agent without a word. Its jobs go on, and what was not yet on disk is gone.
    pub(crate) fn crash(&mut self, host: usize) {
        self.hosts[host].agent = None;
    }

    pub(crate) fn restart(&mut self, host: usize) {
        self.crash(host);
        self.start(host);
    }

    /// Stops the agent for a while. Its inputs pile up.
    pub(crate) fn stall(&mut self, host: usize, time: Duration) {
        self.hosts[host].agent.as_mut().unwrap().backlog.get_or_insert_default();
        self.schedule(time, host, Event::Resume);
    }

    pub(crate) fn run_for(&mut self, time: Duration) {
        let end = self.now + time;
        while self.step(end) {}
        self.now = end;
    }

    #[track_caller]
    pub(crate) fn run_until(&mut self, limit: Duration, holds: impl Fn(&Self) -> bool) {
        let end = self.now + limit;
        while !holds(self) {
            assert!(self.step(end), "it did not happen within {limit:?}");
        }
    }

    pub(crate) fn input(&mut self, host: usize, input: Input) {
        let Some(agent) = &mut self.hosts[host].agent else { return };
        if let Some(backlog) = &mut agent.backlog {
            return backlog.push(input);
        }
        agent.node.handle(self.now, input, &mut agent.outbox);
        let outputs: Vec<Output> = std::iter::from_fn(|| agent.outbox.pop()).collect();
        outputs.into_iter().for_each(|output| self.carry_out(host, output));
    }

    /// Does whatever comes next, unless that is after `end`.
    fn step(&mut self, end: Time) -> bool {
        let wakes = self.hosts.iter().filter_map(|host| Some((host.next_wake()?, host.number)));
        let event = self.agenda.first_key_value().map(|((at, _), _)| *at);
        let wake = wakes.min().filter(|(at, _)| event.is_none_or(|event| *at < event));
        let Some(at) = wake.map(|(at, _)| at).or(event).filter(|at| *at <= end) else {
            return false;
        };
        self.steps_at_once = if at > self.now { 0 } else { self.steps_at_once + 1 };
        assert!(self.steps_at_once < MOST_STEPS_AT_ONCE, "time stands still: {wake:?} spins");
        self.now = self.now.max(at);
        match wake {
            Some((_, host)) => self.input(host, Input::Wake),
            None => {
                let (_, (host, event)) = self.agenda.pop_first().unwrap();
                self.happen(host, event);
            }
        }
        true
    }

    fn happen(&mut self, host: usize, event: Event) {
        match event {
            Event::Input { run, input } if self.hosts[host].is_in(run) => self.input(host, *input),
            Event::Flush { run, seq } if self.hosts[host].is_in(run) => self.flush(host, seq),
            Event::Input { .. } | Event::Flush { .. } => {}
            Event::Traffic(traffic) => self.carry(host, traffic),
            Event::Work(work) => self.work(host, work),
            Event::Resume => {
                let agent = self.hosts[host].agent.as_mut();
                let backlog = agent.and_then(|agent| agent.backlog.take()).unwrap_or_default();
                backlog.into_iter().for_each(|input| self.input(host, input));
            }
        }
    }

    fn carry_out(&mut self, host: usize, output: Output) {
        match output {
            Output::Send { to, message } => self.send(host, self.numbers[&to], &message),
            Output::Store(seq, write) => self.write(host, seq, write),
            Output::Process(attempt, order) => self.obey(host, attempt, order),
            Output::Collect { attempt, node, .. } => {
                self.collect(host, self.numbers[&node], attempt)
            }
            Output::Reply(request, reply) => {
                assert!(self.replies.insert(request, reply).is_none(), "answered twice");
            }
            Output::Lookup(lookup, key) => self.look_up(host, lookup, &key),
            Output::Changed(_) | Output::Explore => {}
        }
    }

    fn schedule(&mut self, after: Duration, host: usize, event: Event) {
        self.scheduled += 1;
        self.agenda.insert((self.now + after, self.scheduled), (host, event));
    }

    fn input_after(&mut self, after: Duration, host: usize, input: Input) {
        let run = self.hosts[host].run;
        self.schedule(after, host, Event::Input { run, input: Box::new(input) });
    }
}
