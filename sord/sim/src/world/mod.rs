//! A driver for many nodes at once, which jumps from one event or wake-up to the next.
//!
//! Each host runs a real [`Node`]. What the agent would put around it is modelled: connections, the
//! index, the disk and the jobs' processes. Nothing is kept for a pair of hosts that are not
//! connected, and no step costs more in a larger world, apart from the heaps.

mod agenda;
mod batches;
mod checkpoints;
mod disk;
mod faults;
mod host;
mod index;
mod network;
mod processes;
mod processor;
mod tap;
mod workflows;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use sord_protocol::{
    Digest, Input, JobSpec, Node, Outbox, Output, Reply, Request, RequestId, Seq, TaskSet, Time,
    Tuning, Write,
};
use sord_trust::NodeId;

use self::{
    agenda::{Agenda, Due},
    index::Index,
    network::Transit,
    processes::Step,
};
pub use self::{
    disk::Disk,
    host::{Host, Setup},
    network::Network,
    processes::Start,
    tap::{Sent, Tap, Traffic},
    workflows::Transfer,
};

/// More inputs than this for each host at one instant show that nodes are going round in circles.
const MOST_STEPS_AT_ONCE: usize = 5_000;
/// The clock starts far from zero, as a real one does.
const UPTIME: Duration = Duration::from_secs(1_000_000);

/// Hosts are known by their number, in the order in which they were added.
///
/// # Panics
///
/// Whenever a node breaks a rule of its driver's, such as by answering a request twice.
pub struct World {
    pub hosts: Vec<Host>,
    pub network: Network,
    /// Every process that was ever started, in order.
    pub starts: Vec<Start>,
    /// Those that nobody has taken yet.
    pub replies: BTreeMap<RequestId, Reply>,
    now: Time,
    tuning: Tuning,
    numbers: BTreeMap<NodeId, usize>,
    index: Index,
    agenda: Agenda<Event>,
    /// Emptied after each input, so one serves all the nodes.
    outbox: Outbox,
    steps_at_once: usize,
    requests: u64,
    /// The true run time of each command, which no node can see.
    runtimes: Vec<Duration>,
    /// The tasks of any array that take another time than its usual one, and those that exit with 1.
    pub task_times: BTreeMap<u32, Duration>,
    pub failing_tasks: TaskSet,
    /// How much of its true run time each checkpoint has behind it.
    images: BTreeMap<Digest, Duration>,
    /// The commands that exit with 1, by their places among all that were handed in.
    pub failing_commands: BTreeSet<usize>,
    /// The size of what each command leaves, if anything.
    sizes: BTreeMap<usize, sord_profiles::Bytes>,
    graphs: BTreeMap<Digest, Arc<sord_protocol::Graph>>,
    /// Every one that was made for a workflow, in order.
    pub transfers: Vec<Transfer>,
    /// The hosts whose jobs cannot reach the others', though their agents can.
    pub walls: BTreeSet<(usize, usize)>,
    rng: Xoshiro256PlusPlus,
}

/// What is to happen on a host. `run` counts its agent's starts, so that a crash voids the event.
enum Event {
    Input { run: u32, input: Input },
    Flush { run: u32, seq: Seq },
    Transit(Transit),
    Step(Step),
    Resume,
}

impl World {
    pub fn new(seed: u64, tuning: Tuning) -> Self {
        Self {
            hosts: Vec::new(),
            network: Network::default(),
            starts: Vec::new(),
            replies: BTreeMap::new(),
            now: Time::ZERO + UPTIME,
            tuning,
            numbers: BTreeMap::new(),
            index: Index::default(),
            agenda: Agenda::default(),
            outbox: Outbox::default(),
            steps_at_once: 0,
            requests: 0,
            runtimes: Vec::new(),
            task_times: BTreeMap::new(),
            failing_tasks: TaskSet::default(),
            images: BTreeMap::new(),
            failing_commands: BTreeSet::new(),
            sizes: BTreeMap::new(),
            graphs: BTreeMap::new(),
            transfers: Vec::new(),
            walls: BTreeSet::new(),
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
        }
    }

    /// Starts a host that has the address of its `sponsor`, as from a token.
    pub fn add(&mut self, setup: Setup, sponsor: usize) -> usize {
        let number = self.hosts.len();
        let host = Host::new(number, setup, self.rng.random());
        self.numbers.insert(host.id, number);
        self.index.list(&host);
        self.hosts.push(host);
        self.start(number);
        self.input(number, Input::Discovered(self.hosts[sponsor].contact()));
        number
    }

    pub fn start(&mut self, host: usize) {
        self.hosts[host].boot(self.now, self.tuning, self.rng.random(), &mut self.outbox);
        self.input(host, Input::Addresses(self.hosts[host].contact().addresses));
    }

    /// Its answer will be among the [`replies`](Self::replies), unless the agent dies first.
    pub fn request(&mut self, host: usize, request: Request) -> RequestId {
        self.requests += 1;
        let id = RequestId(self.requests);
        self.sample(host);
        self.input(host, Input::Request(id, request));
        id
    }

    /// Submits a job that computes for `runtime` on reference cores.
    pub fn hand_in(
        &mut self,
        host: usize,
        mut spec: JobSpec,
        deadline: Option<Duration>,
        runtime: Duration,
    ) -> RequestId {
        let command = self.command_that_takes(runtime);
        if !spec.needs.is_reservation() {
            spec.task.command = command;
        }
        self.request(host, Request::Submit { spec: Arc::new(spec), deadline })
    }

    pub fn input(&mut self, host: usize, input: Input) {
        let Host { agent: Some(agent), ahead, .. } = &mut self.hosts[host] else { return };
        if let Some(backlog) = &mut agent.backlog {
            return backlog.push(input);
        }
        agent.node.handle(self.now + *ahead, input, &mut self.outbox);
        let mut writes = Vec::new();
        while let Some(output) = self.outbox.pop() {
            self.carry_out(host, output, &mut writes);
        }
        self.write(host, writes);
        self.set_alarm(host);
    }

    pub fn run_for(&mut self, time: Duration) {
        let end = self.now + time;
        while self.step(end) {}
    }

    /// Does whatever comes next. If that is after `end`, it moves the clock to `end` and says no.
    pub fn step(&mut self, end: Time) -> bool {
        let Some((at, host, due)) = self.agenda.pop(end) else {
            self.now = self.now.max(end);
            return false;
        };
        self.advance_to(at);
        match due {
            Due::Alarm => self.ring(host, at),
            Due::Event(event) => self.happen(host, *event),
        }
        true
    }

    fn advance_to(&mut self, at: Time) {
        self.steps_at_once = if at > self.now { 0 } else { self.steps_at_once + 1 };
        assert!(self.steps_at_once < MOST_STEPS_AT_ONCE * self.hosts.len(), "time stands still");
        self.now = self.now.max(at);
    }

    /// Most inputs put a node's wake-up off, so an alarm that is too early is left as it is.
    fn set_alarm(&mut self, host: usize) {
        let Host { agent: Some(agent), ahead, .. } = &mut self.hosts[host] else { return };
        let wake = agent.node.next_wake().before(*ahead);
        if agent.alarm.is_none_or(|alarm| wake < alarm) {
            agent.alarm = Some(wake);
            self.agenda.set_alarm(wake, host);
        }
    }

    fn ring(&mut self, host: usize, at: Time) {
        let Host { agent: Some(agent), ahead, .. } = &mut self.hosts[host] else { return };
        if agent.alarm.take_if(|alarm| *alarm == at).is_none() {
            return;
        }
        if agent.node.next_wake() <= self.now + *ahead {
            self.close_idle_connections(host);
            self.input(host, Input::Wake);
        } else {
            self.set_alarm(host);
        }
    }

    fn happen(&mut self, host: usize, event: Event) {
        match event {
            Event::Input { run, input } if self.hosts[host].is_in(run) => self.input(host, input),
            Event::Flush { run, seq } if self.hosts[host].is_in(run) => self.flush(host, seq),
            Event::Input { .. } | Event::Flush { .. } => {}
            Event::Transit(transit) => self.arrive(host, transit),
            Event::Step(step) => self.take_step(host, step),
            Event::Resume => self.resume(host),
        }
    }

    fn carry_out(&mut self, host: usize, output: Output, writes: &mut Vec<(Seq, Write)>) {
        match output {
            Output::Send { to, message } => self.send(host, to, message),
            Output::Store(seq, write) => writes.push((seq, write)),
            Output::Process(attempt, order) => self.obey(host, attempt, order),
            Output::Collect { attempt, node, outcome, .. } => {
                self.collect(host, self.number(node), attempt, &outcome)
            }
            Output::Secure { attempt, node, checkpoint, kept } => {
                self.secure(host, self.number(node), attempt, (checkpoint.index, kept))
            }
            Output::DropCheckpoints(job) => _ = self.hosts[host].disk.checkpoints.remove(&job),
            Output::Fetch { job, from, .. } => self.fetch(host, from, job),
            Output::Reply(request, reply) => {
                assert!(self.replies.insert(request, reply).is_none(), "answered twice");
            }
            Output::Lookup(lookup, key) => self.look_up(host, lookup, &key),
            Output::List(key) => self.list(host, key),
            Output::Explore => self.explore(host),
            Output::Merge { array, .. } => {
                self.input_after(self.hosts[host].disk.delay, host, Input::Merged(array, Ok(())))
            }
            Output::Unfold { workflow, inputs, journal, .. } => {
                self.unfold(host, workflow, inputs, journal)
            }
            Output::Chronicle { workflow, from, tasks, .. } => {
                self.chronicle(host, workflow, from[2], tasks)
            }
            Output::Join { lead, lists, .. } => self.join(host, lead, &lists),
            Output::Retire { .. }
            | Output::Consult(..)
            | Output::Changed(_)
            | Output::Delivered(_)
            | Output::Merged(_) => {}
        }
    }

    fn schedule(&mut self, after: Duration, host: usize, event: Event) {
        self.agenda.schedule(self.now + after, host, event);
    }

    fn input_after(&mut self, after: Duration, host: usize, input: Input) {
        self.schedule(after, host, Event::Input { run: self.hosts[host].run, input });
    }
}

/// What a scenario may read.
impl World {
    pub fn now(&self) -> Time {
        self.now
    }

    #[track_caller]
    pub fn node(&self, host: usize) -> &Node {
        self.hosts[host].node().expect("its agent is up")
    }

    pub fn number(&self, node: NodeId) -> usize {
        self.numbers[&node]
    }

    pub fn living(&self) -> Vec<usize> {
        self.hosts.iter().filter(|host| host.is_up()).map(|host| host.number).collect()
    }

    pub fn neighbours(&self, host: usize) -> BTreeSet<usize> {
        self.node(host).neighbours().iter().map(|view| self.number(view.id)).collect()
    }
}
