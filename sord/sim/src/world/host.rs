//! One machine: what lasts through its agent's restarts, and what does not.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use sord_profiles::{Bytes, ComputerProfile, Facts, Gpu, Inventory, Marks, Volatile};
use sord_protocol::{
    Address, AttemptId, Checkpoint, Checkpointer, Config, Contact, Input, Node, Outbox, Policy,
    Seq, Time, Tuning, User, Write,
};
use sord_trust::{Application, Certificate, NodeId, PoolId, Role, SecretKey, Signatory, Trust};

use super::{batches, disk::Disk, network::Transport, processes::Folder, processor::Processor};

/// What kind of machine a host is.
#[derive(Debug, Clone)]
pub struct Setup {
    role: Role,
    cores: u32,
    marks: Marks,
    site: Option<String>,
    cpu_weights: bool,
    gpus: u32,
    ahead: Duration,
}

impl Setup {
    /// What every host offers.
    pub const MEMORY: Bytes = Bytes::gib(64);

    /// A member with this many reference cores, which favours urgent jobs by cgroup weights.
    pub fn cores(cores: u32) -> Self {
        Self {
            role: Role::Member,
            cores,
            marks: Marks::REFERENCE,
            site: None,
            cpu_weights: true,
            gpus: 0,
            ahead: Duration::ZERO,
        }
    }

    /// A member that offers nothing, so that the jobs that it keeps run elsewhere.
    pub fn keeper() -> Self {
        Self::cores(0)
    }

    /// A large machine, whose invitation binds its jobs to the user `guest`.
    pub fn client() -> Self {
        Self { role: Role::Client, ..Self::cores(64) }
    }

    #[must_use]
    pub fn scoring(self, marks: Marks) -> Self {
        Self { marks, ..self }
    }

    /// With the label `site`.
    #[must_use]
    pub fn at(self, site: &str) -> Self {
        Self { site: Some(site.into()), ..self }
    }

    /// It can favour an urgent job only by pausing others.
    #[must_use]
    pub fn without_cgroups(self) -> Self {
        Self { cpu_weights: false, ..self }
    }

    #[must_use]
    pub fn with_gpus(self, gpus: u32) -> Self {
        Self { gpus, ..self }
    }

    /// Its clock is this far ahead of the world's.
    #[must_use]
    pub fn ahead_by(self, ahead: Duration) -> Self {
        Self { ahead, ..self }
    }

    fn facts(self, number: usize, id: NodeId) -> Facts {
        let name = format!("n{number}").parse().expect("a letter and digits make a name");
        let mut facts = Facts::reference(name, id.to_string(), self.cores);
        facts.labels.extend(self.site.map(|site| ("site".into(), site)));
        facts.benchmark.one_core = self.marks;
        facts.benchmark.all_cores = Marks(self.marks.0 * self.cores);
        let gpu = |minor| Gpu {
            minor,
            uuid: format!("GPU-{minor}"),
            model: String::new(),
            memory: Self::MEMORY,
        };
        (facts.gpus, facts.memory.offered) = ((0..self.gpus).map(gpu).collect(), Self::MEMORY);
        facts.enforcement.cpu_weights = self.cpu_weights;
        facts.checkpointers = vec![Checkpointer::Criu.name().into(), "signal".into()];
        facts
    }
}

pub struct Host {
    pub id: NodeId,
    pub disk: Disk,
    pub(super) number: usize,
    pub(super) volatile: Volatile,
    pub(super) certificate: Certificate,
    pub(super) profile: Arc<ComputerProfile>,
    pub(super) folders: BTreeMap<AttemptId, Folder>,
    pub(super) batches: BTreeMap<AttemptId, batches::Progress>,
    pub(super) processor: Processor,
    /// The latest that each attempt has made.
    pub(super) checkpoints: BTreeMap<AttemptId, Box<Checkpoint>>,
    /// When its processes are next looked at.
    pub(super) next_look: Option<Time>,
    pub(super) agent: Option<Box<Agent>>,
    /// How often its agent has been started.
    pub(super) run: u32,
    /// How far its clock is ahead of the world's.
    pub(super) ahead: Duration,
    /// When it comes out of its latest sleep.
    pub(super) asleep_until: Time,
    key: SecretKey,
    seed: [u8; 32],
}

pub(super) struct Agent {
    pub(super) node: Node,
    pub(super) alarm: Option<Time>,
    pub(super) unwritten: VecDeque<(Seq, Write)>,
    pub(super) transport: Transport,
    /// The attempts whose samples and end it will be told of.
    pub(super) following: BTreeSet<AttemptId>,
    /// Present while it is stalled.
    pub(super) backlog: Option<Vec<Input>>,
    /// Whether it is to die with its next write on the disk, before it hears of that.
    pub(super) is_doomed: bool,
}

impl Host {
    pub fn node(&self) -> Option<&Node> {
        self.agent.as_ref().map(|agent| &agent.node)
    }

    pub fn is_up(&self) -> bool {
        self.agent.is_some()
    }

    /// How many jobs have processes here.
    pub fn running(&self) -> usize {
        self.processor.attempts().count()
    }

    /// The reference core-seconds that its jobs have had by `now`.
    pub fn work_done(&self, now: Time) -> f64 {
        self.processor.work_done(now)
    }

    /// What its agent was last started with.
    pub fn config(&self, tuning: Tuning) -> Config {
        Config {
            remit: None,
            key: self.key.clone(),
            certificate: self.certificate.clone(),
            profile: self.profile.clone(),
            volatile: self.volatile,
            policy: Policy { owner: User("owner".into()), unconfined: false },
            tuning,
            closures: Vec::new(),
            seed: self.seed,
        }
    }

    pub(super) fn new(number: usize, setup: Setup, seed: [u8; 32]) -> Self {
        let key = SecretKey::from_seed(seed);
        let id = NodeId::of(&key);
        let certificate = certificate(id, setup.role);
        let processor = Processor::new(setup.cores, setup.marks);
        let (ahead, facts) = (setup.ahead, setup.facts(number, id));
        let (free_memory, free_disk) = (facts.memory.offered, Bytes::gib(100));
        Self {
            id,
            disk: Disk::default(),
            number,
            volatile: Volatile { free_memory, free_disk, ..Volatile::default() },
            certificate,
            profile: Arc::new(ComputerProfile { facts, inventory: Inventory::default() }),
            folders: BTreeMap::new(),
            batches: BTreeMap::new(),
            checkpoints: BTreeMap::new(),
            processor,
            next_look: None,
            agent: None,
            run: 0,
            ahead,
            asleep_until: Time::ZERO,
            key,
            seed,
        }
    }

    pub(super) fn boot(&mut self, now: Time, tuning: Tuning, seed: [u8; 32], outbox: &mut Outbox) {
        self.seed = seed;
        let config = self.config(tuning);
        let node = Node::new(now + self.ahead, config, self.disk.stored(), outbox);
        self.run += 1;
        self.agent = Some(Box::new(Agent {
            node,
            alarm: None,
            unwritten: VecDeque::new(),
            transport: Transport::default(),
            following: BTreeSet::new(),
            backlog: None,
            is_doomed: false,
        }));
    }

    pub(super) fn contact(&self) -> Contact {
        Contact { id: self.id, addresses: vec![Address((self.number as u64).to_be_bytes().into())] }
    }

    pub(super) fn is_in(&self, run: u32) -> bool {
        self.is_up() && self.run == run
    }
}

fn certificate(node: NodeId, role: Role) -> Certificate {
    let authority = SecretKey::from_seed([1; 32]);
    let signatory = Signatory::Authority(&authority);
    let user = (role == Role::Client).then(|| "guest".into());
    let token = signatory.invite(SecretKey::from_seed([2; 32]), role, user, 1, Vec::new());
    let trust = Trust::new(PoolId::of(&authority));
    let admitted = trust.admit(Application::new(&token, node), node, signatory, 0);
    admitted.expect("the authority honours its own invitation")
}
