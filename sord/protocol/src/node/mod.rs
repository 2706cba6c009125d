//! Routes each input to the machine that it concerns, and their results to each other.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use sord_profiles::{ComputerProfile, Memo, Sketch, Volatile};
use sord_trust::{Certificate, NodeId, Role, SecretKey, Standing};

use crate::{
    Alert, Ask, AttemptId, Card, Contact, Contract, Counts, Input, Job, Limits, Message, Onward,
    Outbox, Policy, Provider, Punctuality, Remembered, Remit, Reply, Report, Request, RequestId,
    State, Time, Tuning, Uptime, User, Write, WriteOffs,
    broker::{Broker, Held},
    contractor::Contractor,
    keeper::{Candidate, Keeper},
    machine::Machine,
    message::{Inquiry, Question, ToContractor},
    outbox::Context,
    overlay::{Neighbour, Overlay},
    providers::Providers,
    query::{Asker, Local, Queries},
};

/// A wake-up that is this late shows that the node itself was stopped, starved or asleep.
const STALL: Duration = Duration::from_secs(1);

#[derive(Debug, Clone)]
pub struct Config {
    pub key: SecretKey,
    pub certificate: Certificate,
    pub profile: Arc<ComputerProfile>,
    pub volatile: Volatile,
    pub policy: Policy,
    pub tuning: Tuning,
    /// As in [`Input::Closures`].
    pub closures: Vec<Range<Time>>,
    pub remit: Option<Remit>,
    /// Must differ at each start.
    pub seed: [u8; 32],
}

/// What the [`Write`]s of earlier runs add up to.
#[derive(Debug, Clone, Default)]
pub struct Stored {
    /// Must change whenever any of the rest may have been lost.
    pub epoch: u64,
    /// Those that are [open](Job::is_open), oldest first.
    pub jobs: Vec<Job>,
    pub contracts: Vec<Contract>,
    pub peers: Vec<(NodeId, Remembered)>,
    pub draining: bool,
    pub uptime: Uptime,
    pub punctuality: Punctuality,
    pub write_offs: WriteOffs,
    pub limits: Arc<Limits>,
    /// In the order in which they were first written.
    pub memos: Vec<Memo>,
}

/// One node of a pool.
///
/// Call [`handle`](Self::handle) with each input, carry out what is then in the outbox, and ask
/// [`next_wake`](Self::next_wake) when to hand it [`Input::Wake`]. Time must never go back.
#[derive(Debug)]
pub struct Node {
    key: SecretKey,
    rng: Xoshiro256PlusPlus,
    next_wake: Time,
    parts: Parts,
}

#[derive(Debug)]
struct Parts {
    me: Standing,
    /// Who is at the other end of each connection.
    peers: BTreeMap<NodeId, Standing>,
    overlay: Overlay,
    queries: Queries,
    keeper: Keeper,
    contractor: Contractor,
    providers: Providers,
    counts: Counts,
}

/// Borrows the parts that a query reads, and leaves the queries free to change.
macro_rules! local {
    ($parts:expr) => {
        Local {
            overlay: &$parts.overlay,
            providers: &$parts.providers,
            predictor: $parts.keeper.predictor(),
            waitlist: &$parts.contractor.waitlist,
        }
    };
}

mod advising;
mod reading;

impl Node {
    pub fn new(now: Time, config: Config, stored: Stored, outbox: &mut Outbox) -> Self {
        let Config { key, certificate, profile, volatile, policy, tuning, closures, remit, seed } =
            config;
        let me = certificate.standing();
        let broker = remit
            .map(|remit| Broker::new(remit, &profile.facts, (stored.punctuality, stored.uptime)));
        let providers = Providers::new(Machine::new(me.node, policy, profile, volatile), broker);
        let profile = providers.machine.profile();
        let (facts, sketch) = (profile.facts.clone(), Sketch::of(&profile.inventory));
        let card = Card { facts, sketch, role: me.role, lineage: certificate.lineage() };
        let parts = Parts {
            peers: BTreeMap::new(),
            counts: Counts::default(),
            overlay: Overlay::new(now, card, stored.peers, tuning),
            queries: Queries::new(tuning),
            keeper: Keeper::new(tuning, stored.epoch, stored.memos, stored.write_offs),
            contractor: Contractor::new(stored.epoch, tuning),
            providers,
            me,
        };
        let mut node =
            Self { key, rng: Xoshiro256PlusPlus::from_seed(seed), next_wake: now, parts };
        node.step(now, outbox, |parts, cx| {
            parts.providers.machine.set_draining(stored.draining);
            parts.providers.machine.uptime = stored.uptime;
            parts.providers.machine.set_closures(&closures);
            parts.set_limits(stored.limits);
            // Those that have a node count against their user's limit before any that wait.
            let (placed, waiting): (Vec<_>, Vec<_>) =
                stored.jobs.into_iter().partition(|job| job.placement().is_some());
            parts.keeper.restore(now, placed.into_iter().chain(waiting));
            for contract in stored.contracts {
                parts.contractor.restore(cx, &mut parts.providers, contract);
            }
        });
        node
    }

    pub fn handle(&mut self, now: Time, input: Input, outbox: &mut Outbox) {
        let stall = now.since(self.next_wake);
        if stall > STALL {
            self.parts.overlay.forgive(now, stall);
            self.parts.keeper.forgive(now, stall);
        }
        self.step(now, outbox, |parts, cx| parts.handle(cx, input));
    }

    pub fn next_wake(&self) -> Time {
        self.next_wake
    }

    fn step(
        &mut self,
        now: Time,
        outbox: &mut Outbox,
        act: impl FnOnce(&mut Parts, &mut Context<'_>),
    ) {
        let (me, loopback) = (self.parts.me.node, VecDeque::new());
        let mut cx = Context { now, me, key: &self.key, rng: &mut self.rng, outbox, loopback };
        act(&mut self.parts, &mut cx);
        self.parts.settle(&mut cx);
        let Parts { overlay, queries, keeper, contractor, providers, .. } = &self.parts;
        let others = [
            queries.next_wake(),
            keeper.next_wake(),
            contractor.next_wake(),
            providers.next_wake(),
        ];
        self.next_wake = others.into_iter().flatten().fold(overlay.next_wake(), Time::min).max(now);
    }
}

impl Parts {
    fn handle(&mut self, cx: &mut Context<'_>, input: Input) {
        match input {
            Input::Wake => self.wake(cx),
            Input::Connected { standing, addresses } => {
                self.overlay.connected(cx, Contact { id: standing.node, addresses }, standing.role);
                self.peers.insert(standing.node, standing);
            }
            Input::Disconnected(peer) => self.disconnected(cx, peer),
            Input::Message { from, message } => {
                if let Some(from) = self.peers.get(&from).cloned() {
                    self.overlay.hear(cx.now, from.node);
                    self.consult_first(cx, Held::Message(from, message));
                }
            }
            Input::Discovered(contact) => self.overlay.discover(cx, [contact]),
            Input::Found(lookup, contacts) => {
                let nodes: Vec<NodeId> = contacts.iter().map(|contact| contact.id).collect();
                self.overlay.discover(cx, contacts);
                self.queries.found(cx, local!(self), lookup, &nodes);
            }
            Input::Revoked(peer) => {
                self.overlay.expel(cx, peer);
                self.keeper.expel(cx, peer);
                self.contractor.expel(cx, &mut self.providers, peer);
                self.disconnected(cx, peer);
            }
            Input::Cloned => self.providers.machine.set_cloned(),
            Input::Addresses(addresses) => self.overlay.set_addresses(cx, addresses),
            Input::Profile(profile) => {
                self.providers.set_profile(profile);
                self.show_profile(cx);
            }
            Input::Front(front) => {
                self.providers.set_front(front);
                self.show_profile(cx);
            }
            Input::Lending(lending) => {
                self.providers.broker.iter_mut().for_each(|it| it.set_lending(lending.clone()))
            }
            Input::Advised(id, advice) => self.advised(cx, id, advice),
            Input::Limits(limits) => self.set_limits(limits),
            Input::Sensed(volatile) => self.providers.machine.sense(cx.now, volatile),
            Input::Closures(closures) => self.providers.machine.set_closures(&closures),
            Input::Secured(job, result) => self.keeper.secured(cx, job, result),
            Input::Report(attempt, report) => self.report(cx, attempt, report),
            Input::Alert(suspect, finding, action) => {
                let (node, finding) =
                    (self.providers.machine.profile().facts.node.clone(), *finding);
                let alert =
                    Alert { suspect, array: None, user: None, node, finding, action, at: cx.now };
                self.contractor.raise(cx, alert);
            }
            Input::Collected(attempt, result) => self.keeper.collected(cx, attempt, result),
            Input::Merged(array, result) => self.keeper.merged(cx, array, result),
            Input::Unfolded(workflow, result) => self.keeper.unfolded(cx, workflow, result),
            Input::Chronicled(workflow, result) => self.keeper.chronicled(cx, workflow, result),
            Input::Joined(lead, result) => self.keeper.joined(cx, lead, result),
            Input::Fetched { job, from, whole } => self.keeper.fetched(cx, from, job, whole),
            Input::Durable(seq) => {
                self.providers.machine.set_store_failure(None);
                self.keeper.durable(cx, seq);
                self.contractor.durable(cx, seq);
            }
            Input::StoreFailed(failure) => {
                self.providers.machine.set_store_failure(Some(failure.clone()));
                self.keeper.store_failed(cx, failure);
                self.contractor.store_failed(cx);
            }
            Input::Request(id, request) => self.request(cx, id, request),
            Input::Leave => self.overlay.leave(cx),
        }
    }

    fn receive(&mut self, cx: &mut Context<'_>, from: &Standing, message: Message) {
        let Standing { node, role, .. } = *from;
        match message {
            Message::Overlay(gossip) => {
                let has_room = self.overlay.receive(cx, node, role, gossip);
                if has_room
                    && self.keeper.jobs().next().is_some()
                    && let Some(neighbour) = self.overlay.neighbour(node).filter(|n| n.is_member())
                {
                    self.keeper.notice_room(cx, &self.overlay.contact(node), &neighbour.card);
                }
            }
            Message::Query(mut inquiry) => {
                if let Inquiry::Quoted { referral, .. } = &mut inquiry {
                    self.overlay.discover(cx, referral.take());
                }
                self.queries.receive(cx, local!(self), (node, role), inquiry)
            }
            // Clients run and keep nothing for others.
            Message::Contractor(_) | Message::Steward(_) if self.me.role == Role::Client => {}
            Message::Keeper(_) | Message::Origin(_) if role == Role::Client => {}
            Message::Contractor(message) => {
                self.contractor.receive(cx, &mut self.providers, from, message)
            }
            Message::Keeper(message) => self.keeper.receive(cx, node, message),
            Message::Steward(message) => {
                self.keeper.hear_origin(cx, from, message, self.providers.machine.room_for_inputs())
            }
            Message::Origin(message) => self.keeper.hear_steward(cx, node, message),
        }
    }

    fn report(&mut self, cx: &mut Context<'_>, attempt: AttemptId, report: Report) {
        if let (Report::Ended { outcome, .. }, Some(contract)) =
            (&report, self.contractor.contract(attempt))
            && !outcome.is_flagged()
            && contract.route().is_here()
            && let Some(run) = contract.agreement.run(cx.now, outcome)
        {
            self.keeper.witness(cx, &run);
        }
        let uptime = self.providers.machine.uptime;
        self.contractor.report(cx, &mut self.providers, attempt, report);
        if self.providers.machine.uptime != uptime {
            cx.store(Write::Uptime(self.providers.machine.uptime));
        }
        if let Some((punctuality, uptime)) =
            self.providers.broker.as_mut().and_then(|it| it.poll_record())
        {
            cx.store(Write::Punctuality(punctuality));
            cx.store(Write::Uptime(uptime));
        }
    }

    fn request(&mut self, cx: &mut Context<'_>, id: RequestId, request: Request) {
        match request {
            Request::Bid(ask, signature) => match self.keeper.may_ask(&ask) {
                Ok(()) => self.keeper.inquire(cx.now, id, *ask, signature.map(|job| *job)),
                Err(refusal) => cx.reply(id, Reply::Refused(refusal)),
            },
            Request::Quote(ask, graph) => self.keeper.quote(cx, id, *ask, graph),
            Request::Submit { .. } | Request::Deploy { .. }
                if self.providers.machine.is_cloned() =>
            {
                cx.reply(id, Reply::Refused(crate::Refusal::Cloned))
            }
            Request::Submit { spec, deadline } => {
                self.keeper.set_candidates(self.candidates());
                let job = cx.rng.random::<u64>().into();
                self.keeper.submit(cx, id, (job, spec, None), deadline);
            }
            Request::Host(job, _) if self.keeper.job(job).is_some() => {
                cx.reply(id, Reply::Submitted(job))
            }
            Request::Host(job, Onward { spec, deadline }) => {
                self.keeper.submit(cx, id, (job, spec, None), deadline)
            }
            Request::Deploy { spec, deadline, graph } => {
                self.keeper.set_candidates(self.candidates());
                let job = cx.rng.random::<u64>().into();
                self.keeper.submit(cx, id, (job, spec, Some(graph)), deadline);
            }
            Request::Extend { workflow, graph, earlier, inputs } => {
                self.keeper.extend(cx, id, workflow, graph, (earlier, inputs))
            }
            Request::Cancel(job) => self.keeper.cancel(cx, id, job),
            Request::Resume(job) => {
                let parts = self.keeper.with_pieces(job).into_iter();
                let nodes = parts.filter_map(Job::placement).map(|it| it.contact.id);
                for node in BTreeSet::from_iter(nodes.chain([cx.me])) {
                    cx.send(node, ToContractor::Resume(job));
                }
                cx.reply(id, Reply::Done);
            }
            Request::Rerun(job) => self.keeper.rerun(cx, id, *job),
            Request::Wish(job, wish) => self.keeper.wish(cx, id, *job, wish),
            Request::Census => self.queries.survey(cx, local!(self), id, Question::Census),
            Request::Profile(name) => {
                self.queries.survey(cx, local!(self), id, Question::Profile(name))
            }
            Request::Drain(draining) => {
                self.providers.machine.set_draining(draining);
                cx.store(Write::Draining(draining));
                cx.reply(id, Reply::Done);
            }
        }
    }

    fn hands_over(&self) -> bool {
        self.me.role == Role::Client || self.providers.machine.volatile().on_battery
    }

    /// The neighbours that could keep this node's jobs.
    fn candidates(&self) -> Vec<Candidate> {
        if !self.hands_over() {
            return Vec::new();
        }
        let neighbours = self.overlay.by_distance().into_iter();
        let fit =
            neighbours.filter(|(_, it)| !it.state.volatile.on_battery && !it.state.load.draining);
        let candidate = |(id, neighbour): (NodeId, &Neighbour)| Candidate {
            contact: self.overlay.contact(id),
            name: neighbour.card.facts.node.clone(),
            free_disk: neighbour.state.volatile.free_disk,
        };
        fit.map(candidate).collect()
    }

    fn show_profile(&mut self, cx: &mut Context<'_>) {
        let profile = self.providers.machine.profile();
        let (facts, sketch) = (profile.facts.clone(), Sketch::of(&profile.inventory));
        self.overlay.set_card(cx, Card { facts, sketch, ..Card::clone(self.overlay.card()) });
    }

    fn set_limits(&mut self, limits: Arc<Limits>) {
        self.keeper.set_limits(limits.clone(), self.me.user.clone().map(User));
        self.providers.machine.set_limits(limits);
    }

    fn disconnected(&mut self, cx: &mut Context<'_>, peer: NodeId) {
        self.peers.remove(&peer);
        self.overlay.disconnected(cx, peer);
        self.queries.disconnected(cx, local!(self), peer);
        self.keeper.disconnected(cx, peer);
    }

    fn wake(&mut self, cx: &mut Context<'_>) {
        self.overlay.wake(cx);
        self.queries.wake(cx, local!(self));
        self.keeper.set_candidates(self.candidates());
        self.keeper.wake(cx, self.overlay.is_alone());
        self.contractor.wake(cx, &mut self.providers);
    }

    /// Passes the machines' results to each other until there are none.
    fn settle(&mut self, cx: &mut Context<'_>) {
        loop {
            if self.contractor.steer(cx, &mut self.providers) {
                let (volatile, load) =
                    (self.providers.machine.volatile(), self.providers.load(cx.now));
                self.overlay.set_state(State { volatile, load, links: 0 });
            }
            if let Some(message) = cx.loopback.pop_front() {
                self.consult_first(cx, Held::Message(self.me.clone(), message));
            } else if self.keeper.conduct(cx) {
                continue;
            } else if let Some((asker, ask, reach)) = self.keeper.poll_ask(cx.now) {
                // A client is quoted as the user that it will be held to.
                let ask = Ask { user: self.me.user.clone().map_or(ask.user, User), ..ask };
                self.consult_first(cx, Held::Canvass(asker, ask, reach));
            } else if let Some((asker, tally)) = self.queries.poll_tally() {
                self.counts.add(&tally);
                match asker {
                    Asker::Job(job) => self.keeper.bids(cx, job, tally),
                    Asker::Move(job) => self.keeper.move_bids(cx, job, tally),
                    Asker::Class(survey, class) => self.keeper.class_bids(cx, survey, class, tally),
                    Asker::Line(line) => self.keeper.line_bids(cx, line, &tally),
                    Asker::Request(request) => {
                        // Whoever asked may take one of these bids next.
                        let bidders = tally.answers.iter().filter(|answer| answer.verdict.is_ok());
                        self.overlay.discover(cx, bidders.map(|answer| answer.contact.clone()));
                        self.keeper.inquired(cx, request, tally);
                    }
                }
            } else if !self.tend_consultations(cx) {
                return self.keeper.tell_origins(cx);
            }
        }
    }
}
