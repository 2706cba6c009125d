//! One machine: what lasts through its agent's restarts, and what does not.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use sord_profiles::{Bytes, ComputerProfile, Facts, Inventory, Volatile};
use sord_protocol::{
    Address, AttemptId, Config, Contact, Input, Node, Outbox, Policy, Seq, Time, Tuning, User,
    Write,
};
use sord_trust::{Application, Certificate, NodeId, PoolId, Role, SecretKey, Signatory, Trust};

use super::{Pool, disk::Disk, processes::Folder};

#[derive(Debug, Clone)]
pub(crate) struct Setup {
    role: Role,
    cores: u32,
    site: Option<&'static str>,
}

impl Setup {
    pub(crate) fn cores(cores: u32) -> Self {
        Self { role: Role::Member, cores, site: None }
    }

    /// A member that offers nothing, so that the jobs that it keeps run elsewhere.
    pub(crate) fn keeper() -> Self {
        Self::cores(0)
    }

    /// A large machine, whose invitation binds its jobs to the user `guest`.
    pub(crate) fn client() -> Self {
        Self { role: Role::Client, ..Self::cores(64) }
    }

    pub(crate) fn at(self, site: &'static str) -> Self {
        Self { site: Some(site), ..self }
    }
}

pub(crate) struct Host {
    pub(crate) id: NodeId,
    pub(crate) disk: Disk,
    pub(crate) volatile: Volatile,
    pub(super) number: usize,
    pub(super) certificate: Certificate,
    pub(super) profile: Arc<ComputerProfile>,
    pub(super) folders: BTreeMap<AttemptId, Folder>,
    pub(super) agent: Option<Agent>,
    /// How often its agent has been started.
    pub(super) run: u32,
    key: SecretKey,
}

pub(super) struct Agent {
    pub(super) node: Node,
    pub(super) outbox: Outbox,
    pub(super) unwritten: VecDeque<(Seq, Write)>,
    /// Each host that it is connected to, with the run of the agent there.
    pub(super) connections: BTreeMap<usize, u32>,
    pub(super) dialling: BTreeSet<usize>,
    /// The attempts whose end it will be told of.
    pub(super) following: BTreeSet<AttemptId>,
    /// Present while it is stalled.
    pub(super) backlog: Option<Vec<Input>>,
}

impl Host {
    pub(super) fn new(number: usize, setup: Setup, seed: [u8; 32]) -> Self {
        let key = SecretKey::from_seed(seed);
        let id = NodeId::of(&key);
        let name = format!("n{number}").parse().unwrap();
        let mut facts = Facts::reference(name, id.to_string(), setup.cores);
        facts.labels.extend(setup.site.map(|site| ("site".into(), site.into())));
        let (free_memory, free_disk) = (facts.memory.offered, Bytes::gib(100));
        Self {
            id,
            disk: Disk::default(),
            volatile: Volatile { free_memory, free_disk, ..Volatile::default() },
            number,
            certificate: certificate(id, setup.role),
            profile: Arc::new(ComputerProfile { facts, inventory: Inventory::default() }),
            folders: BTreeMap::new(),
            agent: None,
            run: 0,
            key,
        }
    }

    pub(crate) fn is_up(&self) -> bool {
        self.agent.is_some()
    }

    pub(super) fn boot(&mut self, now: Time, seed: [u8; 32]) {
        let config = Config {
            key: self.key.clone(),
            certificate: self.certificate.clone(),
            profile: self.profile.clone(),
            volatile: self.volatile,
            policy: Policy { owner: User("owner".into()), unconfined: false },
            tuning: Tuning::default(),
            seed,
        };
        let mut outbox = Outbox::default();
        let node = Node::new(now, config, self.disk.stored(), &mut outbox);
        self.run += 1;
        self.agent = Some(Agent {
            node,
            outbox,
            unwritten: VecDeque::new(),
            connections: BTreeMap::new(),
            dialling: BTreeSet::new(),
            following: BTreeSet::new(),
            backlog: None,
        });
    }

    pub(super) fn contact(&self) -> Contact {
        Contact { id: self.id, addresses: vec![Address(self.number.to_be_bytes().into())] }
    }

    pub(super) fn is_in(&self, run: u32) -> bool {
        self.is_up() && self.run == run
    }

    pub(super) fn next_wake(&self) -> Option<Time> {
        let agent = self.agent.as_ref().filter(|agent| agent.backlog.is_none())?;
        Some(agent.node.next_wake())
    }
}

impl Pool {
    pub(crate) fn node(&self, host: usize) -> &Node {
        &self.hosts[host].agent.as_ref().expect("its agent is down").node
    }

    pub(crate) fn living(&self) -> Vec<usize> {
        self.hosts.iter().filter(|host| host.is_up()).map(|host| host.number).collect()
    }

    pub(crate) fn neighbours(&self, host: usize) -> BTreeSet<usize> {
        self.node(host).neighbours().iter().map(|view| self.numbers[&view.id]).collect()
    }
}

fn certificate(node: NodeId, role: Role) -> Certificate {
    let authority = SecretKey::from_seed([1; 32]);
    let signatory = Signatory::Authority(&authority);
    let user = (role == Role::Client).then(|| "guest".into());
    let token = signatory.invite(SecretKey::from_seed([2; 32]), role, user, 1, Vec::new());
    let trust = Trust::new(PoolId::of(&authority));
    trust.admit(Application::new(&token, node), node, signatory, 0).unwrap()
}
