//! All that a node offers, as one [`Provider`]: its machine, and whatever it is a broker for.

use std::sync::Arc;

use sord_profiles::{Bytes, ComputerProfile, Cores, Front};
use sord_trust::NodeId;

use crate::{
    Ask, AttemptId, Bid, Decline, Headway, Load, Provider, Reason, Report, Route, Time, Turn, User,
    broker::Broker, machine::Machine,
};

#[derive(Debug)]
pub(crate) struct Providers {
    pub(crate) machine: Machine,
    pub(crate) broker: Option<Box<Broker>>,
    /// The machine's profile as it really is, and what is shown in its place.
    own: Arc<ComputerProfile>,
    front: Option<Front>,
}

impl Providers {
    pub(crate) fn new(machine: Machine, broker: Option<Broker>) -> Self {
        let (own, front) =
            (machine.profile().clone(), broker.as_ref().and_then(Broker::first_front));
        let mut providers = Self { machine, broker: broker.map(Box::new), own, front };
        providers.dress();
        providers
    }

    pub(crate) fn set_profile(&mut self, own: Arc<ComputerProfile>) {
        self.own = own;
        self.dress();
    }

    pub(crate) fn set_front(&mut self, front: Front) {
        self.front = Some(front);
        self.dress();
    }

    /// What has to be asked elsewhere before this can be quoted, if anything.
    pub(crate) fn question(&self, now: Time, keeper: NodeId, ask: &Ask) -> Option<Ask> {
        let broker = self.broker.as_ref()?;
        let is_wanted = broker.route() != Route::Parent
            || (ask.needs.may_leave && self.machine.quote(now, keeper, ask).is_err());
        is_wanted.then(|| self.screen(broker, now, keeper, ask).ok())?
    }

    pub(crate) fn load(&self, now: Time) -> Load {
        let load = self.machine.load(now);
        self.broker.as_ref().map_or(load, |broker| broker.add_to(load))
    }

    fn dress(&mut self) {
        let dressed = self.front.as_ref().map(|front| Arc::new(front.dress(&self.own)));
        self.machine.set_profile(dressed.unwrap_or_else(|| self.own.clone()));
    }

    /// All the reasons for declining that are known without asking. Otherwise, the question to ask.
    fn screen(
        &self,
        broker: &Broker,
        now: Time,
        keeper: NodeId,
        ask: &Ask,
    ) -> Result<Ask, Decline> {
        let (machine, needs) = (&self.machine, &ask.needs);
        needs.check().map_err(|error| Decline::new(Reason::Other, error.to_string()))?;
        if broker.route() != Route::Parent {
            needs.matches(machine.facts(), &machine.profile().inventory)?;
            machine.trusts(keeper, ask)?;
        }
        let question = broker.question(now, ask, machine.facts())?;
        if !needs.is_probe() {
            machine.is_open_to(keeper, ask)?;
        }
        match broker.route() == Route::Cluster && machine.is_outside_its_hours(now) {
            true => Err(Decline::new(Reason::Closed, "is not on offer at this hour")),
            false => Ok(question),
        }
    }

    fn holder(&self, attempt: AttemptId) -> &dyn Provider {
        match &self.broker {
            Some(broker) if broker.holds(attempt) => &**broker,
            _ => &self.machine,
        }
    }

    fn holder_mut(&mut self, attempt: AttemptId) -> &mut dyn Provider {
        match &mut self.broker {
            Some(broker) if broker.holds(attempt) => &mut **broker,
            _ => &mut self.machine,
        }
    }
}

impl Provider for Providers {
    fn quote(&self, now: Time, keeper: NodeId, ask: &Ask) -> Result<Bid, Decline> {
        let Some(broker) = &self.broker else { return self.machine.quote(now, keeper, ask) };
        let elsewhere =
            || self.screen(broker, now, keeper, ask).and_then(|_| broker.quote(now, keeper, ask));
        if broker.route() != Route::Parent {
            return elsewhere();
        }
        self.machine.quote(now, keeper, ask).or_else(|here| match ask.needs.may_leave {
            true => elsewhere().map_err(|above| {
                if here.reason.may_pass() && !above.reason.may_pass() { here } else { above }
            }),
            false => Err(here),
        })
    }

    fn commit(&mut self, now: Time, attempt: AttemptId, ask: &Ask, bid: &Bid) {
        match self.broker.as_mut().filter(|_| !bid.route.is_here()) {
            Some(broker) => broker.commit(now, attempt, ask, bid),
            None => self.machine.commit(now, attempt, ask, bid),
        }
    }

    fn start(&mut self, now: Time, attempt: AttemptId, gpus: &[String]) {
        self.holder_mut(attempt).start(now, attempt, gpus);
    }

    fn observe(&mut self, now: Time, attempt: AttemptId, report: &Report) {
        self.holder_mut(attempt).observe(now, attempt, report);
    }

    fn rest(&mut self, attempt: AttemptId, peak_memory: Bytes) {
        self.holder_mut(attempt).rest(attempt, peak_memory);
    }

    fn stop(&mut self, attempt: AttemptId) {
        self.holder_mut(attempt).stop(attempt);
    }

    fn steer(&mut self, now: Time) -> Option<Vec<(AttemptId, Turn)>> {
        self.machine.steer(now).or_else(|| self.broker.as_mut()?.steer(now))
    }

    fn next_wake(&self) -> Option<Time> {
        self.machine
            .next_wake()
            .into_iter()
            .chain(self.broker.as_ref().and_then(|it| it.next_wake()))
            .min()
    }

    fn amend(&mut self, now: Time, attempt: AttemptId, ask: &Ask) -> Result<Bid, Decline> {
        self.holder_mut(attempt).amend(now, attempt, ask)
    }

    fn headway(&self, now: Time, attempt: AttemptId) -> Headway {
        self.holder(attempt).headway(now, attempt)
    }

    fn cores_of(&self, user: &User) -> Cores {
        self.machine.cores_of(user)
            + self.broker.as_ref().map_or(Cores::ZERO, |it| it.cores_of(user))
    }

    fn is_idle(&self) -> bool {
        self.machine.is_idle() && self.broker.as_ref().is_none_or(|broker| broker.is_idle())
    }
}
