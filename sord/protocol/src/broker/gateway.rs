//! A question or a job on its way through a gateway, and the best offer on its way back.

use std::{sync::Arc, time::Duration};

use sord_profiles::{
    Confidence, Cores, Estimate, Facts, Human, Inventory, NodeName, Requirement, Share, Text, Work,
};
use sord_trust::PoolId;

use super::{Beyond, Broker, Grant, Lending, Publicity, lending::resource_in};
use crate::{
    Ask, AttemptId, Bid, Contract, Decline, JobId, JobSpec, Needs, Part, Passage, Reason, Repeat,
    Route, Tally, Task, Time, User,
};

#[derive(Debug, Clone)]
pub struct Gateway {
    /// What the domain is called in its parent.
    pub name: NodeName,
    pub domain: PoolId,
    pub parent: PoolId,
    pub lending: Arc<Lending>,
}

/// An attempt as a job of the gateway's other pool.
#[derive(Debug, Clone)]
pub struct Onward {
    pub spec: Arc<JobSpec>,
    pub deadline: Option<Duration>,
}

impl Gateway {
    /// What the domain is asked before its gateway opens. If the parent lies beneath it, some node
    /// declines for [`Reason::Loop`].
    pub fn question_of_loops(&self) -> Ask {
        let passage = Passage { through: vec![self.parent], is_probe: true, ..Passage::default() };
        let needs = Needs { passage: Some(passage.into()), ..Needs::default() };
        Ask {
            user: User(String::new()),
            needs,
            deadline: None,
            confidence: Confidence::ANY,
            time_limit: None,
        }
    }

    /// The id of the job that stands for an attempt in the other pool. It is the same after a restart.
    pub fn onward_id(&self, attempt: AttemptId) -> JobId {
        let hash = blake3::hash(format!("{} {} {attempt}", self.domain, self.parent).as_bytes());
        u64::from_le_bytes(std::array::from_fn(|index| hash.as_bytes()[index])).into()
    }

    pub(super) fn probe(&self, ask: &Ask) -> Result<Ask, Decline> {
        let passage =
            Passage { is_probe: true, ..pass(ask, (self.parent, self.domain), &self.lending)? };
        Ok(cross(ask, ask.user.clone(), Vec::new(), passage))
    }

    /// The question for the domain. Where names are hidden, a job cannot try them out.
    pub(super) fn lend(
        &self,
        now: Time,
        ask: &Ask,
        facts: &Facts,
    ) -> Result<(Ask, &Grant), Decline> {
        let (lending, mut require) = (&*self.lending, Vec::new());
        let mut passage = pass(ask, (self.parent, self.domain), &self.lending)?;
        let grant = lending.grant(now, ask)?;
        lending.has_folders_of(ask)?;
        let mut resources = 0;
        for wanted in &ask.needs.require {
            let unmet =
                wanted.is_about_names().then(|| wanted.unmet_by(facts, &Inventory::default()));
            let is_positive = wanted.wanted_node().is_some() || wanted.wanted_label().is_some();
            match unmet {
                _ if resource_in(wanted).is_some() => resources += 1,
                None => require.push(wanted.clone()),
                Some(None) if is_positive || lending.is_veiled() => {}
                Some(Some(why)) if !is_positive || lending.is_veiled() => {
                    return Err(Decline::new(Reason::Requirement, why));
                }
                Some(_) => require.push(wanted.clone()),
            }
        }
        passage.within = lending.members(grant, ask);
        if resources > 1 || (passage.within.is_empty() && lending.publish == Publicity::Resources) {
            return Err(Decline::new(
                Reason::Requirement,
                "has no one resource that is all that the job requires",
            ));
        }
        passage.veiled_as = passage.veiled_as.or(lending.is_veiled().then(|| self.name.clone()));
        Ok((cross(ask, User(format!("{}@parent", ask.user.0)), require, passage), grant))
    }

    /// The question for the parent.
    pub(super) fn send_up(&self, ask: &Ask, facts: &Facts) -> Result<Ask, Decline> {
        let passage = pass(ask, (self.domain, self.parent), &self.lending)?;
        if !self.lending.send_up.include(&ask.user) {
            return Err(Decline::new(
                Reason::Limit,
                format!("does not send {}'s jobs to the parent pool", ask.user),
            ));
        }
        self.lending.has_folders_of(ask)?;
        let takes_this_bid =
            |it: &&Requirement| it.wanted_node().is_some_and(|name| facts.is_called(name));
        let require: Vec<_> =
            ask.needs.require.iter().filter(|it| !takes_this_bid(it)).cloned().collect();
        if require.iter().any(Requirement::names_a_node) {
            return Err(Decline::new(
                Reason::Requirement,
                "sends up no job that names a node, since a name holds only in its own pool",
            ));
        }
        // A user of a domain further down bears its name, which is as hidden as any node's.
        let user = match (passage.through.as_slice(), ask.user.0.split_once('@')) {
            ([origin, _, ..], Some((name, _))) if self.lending.is_veiled() => {
                format!("{name}@{origin:.8}@{}", self.name)
            }
            _ => format!("{}@{}", ask.user.0, self.name),
        };
        let mut question = cross(ask, User(user), require, passage);
        question.needs.may_leave = true;
        Ok(question)
    }

    /// The best bid that is left once the cores that are `taken` have gone to the best ones.
    pub(super) fn bid(
        &self,
        now: Time,
        (route, ask): (Route, &Ask),
        tally: &Tally,
        (mut taken, held): (Cores, impl Fn(&Grant) -> Cores),
    ) -> Result<Option<Bid>, Decline> {
        let (bids, cores) =
            (|| tally.answers.iter().filter_map(|it| it.verdict.as_ref().ok()), ask.needs.cores);
        if bids().next().is_none() {
            return Err(self.refusal(route, ask, tally));
        }
        let idle = bids().map(|bid| bid.idle).sum::<Cores>() - taken;
        let is_left = |bid: &&Bid| {
            let (room, before) = (bid.idle.max(cores), taken);
            taken = taken - room;
            before + cores <= room
        };
        let Some(best) = bids().find(is_left) else { return Ok(None) };
        let unsubscribed = Work(bids().map(|bid| bid.unsubscribed.0).sum());
        let bid = Bid {
            idle,
            unsubscribed,
            lanes: bids().map(|bid| bid.lanes).sum(),
            lead: Duration::ZERO,
            ..*best
        };
        if route == Route::Parent {
            return Ok(Some(bid));
        }
        let grant = self.lending.grant(now, ask)?;
        let alone = |it: &Estimate| {
            Human::seconds(it.runtime.quantile(0.9) / it.fit(bid.model).rate(bid.marks.speed())).0
        };
        let length = ask
            .needs
            .founded()
            .map(|estimate| bid.finish.map_or(alone(estimate), |finish| finish.p90));
        if let Some((length, closes)) = length.zip(grant.closes(now))
            && now + length > closes
        {
            return Err(Decline::new(
                Reason::Closed,
                format!("stops lending in {}, before the job would end", Human(closes.since(now))),
            ));
        }
        let left = grant.cores.map(|most| most - held(grant));
        let lanes = left.map_or(bid.lanes, |left| bid.lanes.min(left.get() as u32 / cores.ceil()));
        // An array or a workflow counts on no more than there is until the hours end.
        let until_closed = |closes: Time| {
            closes.since(now).as_secs_f64() * bid.marks.speed() * cores.get() * f64::from(lanes)
        };
        let most = grant.closes(now).filter(|_| lanes > 0).map_or(f64::INFINITY, until_closed);
        Ok(Some(Bid {
            idle: left.map_or(idle, |left| left.min(idle)),
            lanes,
            unsubscribed: Work(unsubscribed.0.min(most)),
            model: if self.lending.is_veiled() { Default::default() } else { bid.model },
            ..bid
        }))
    }
}

impl Broker {
    /// The job to submit for a `contract`, whose files are those of `spec`, if the policy still allows it.
    pub(crate) fn onward(
        &self,
        now: Time,
        contract: &Contract,
        spec: &JobSpec,
        facts: &Facts,
    ) -> Option<Onward> {
        let Beyond::Gateway(route, gateway) = &self.beyond else { return None };
        let attempt = contract.agreement.order.attempt;
        let deadline = contract.due().map(|due| due.since(now));
        let agreed = contract.agreement.order.confidence;
        let is_promised = contract.agreement.promised().is_some_and(|stated| stated >= agreed);
        let ask = Ask {
            deadline,
            confidence: if is_promised { agreed } else { Confidence::ANY },
            ..contract.ask()
        };
        let Ask { user, mut needs, confidence, .. } = match route {
            Route::Parent => gateway.send_up(&ask, facts).ok()?,
            _ => gateway.lend(now, &ask, facts).ok()?.0,
        };
        if let Some(passage) = needs.passage.as_mut().map(Arc::make_mut) {
            let own = AttemptId { job: spec.task.owner().unwrap_or(attempt.job), number: 1 };
            let earlier = passage.known_as.unwrap_or(own);
            passage.known_as = Some(AttemptId {
                number: earlier.number.saturating_add(attempt.number.saturating_sub(1)),
                ..earlier
            });
        }
        needs.role = None;

        let mut task = Task { was_part: spec.task.is_of_a_workflow(), ..spec.task.clone() };
        task.env.extend(
            task.part.take().map(|part| (Text::from(Part::VARIABLE), Text::from(&*part.name))),
        );
        if let Repeat::Batch(batch) = &mut task.repeat {
            batch.follows = None;
        }
        // Only its own keeper can feed a job again, or deal a batch's tasks again.
        let is_repeatable = !task.stdin && task.repeat.is_once();
        let retries = if is_repeatable {
            spec.retries.saturating_sub(contract.agreement.order.spent)
        } else {
            0
        };
        let spec = JobSpec {
            user,
            needs,
            task,
            confidence,
            retries,
            stakes: Default::default(),
            ..spec.clone()
        };
        Some(Onward { spec: spec.into(), deadline })
    }
}

fn pass(ask: &Ask, (from, to): (PoolId, PoolId), lending: &Lending) -> Result<Passage, Decline> {
    let Passage { mut through, known_as, veiled_as, .. } =
        ask.needs.passage.as_deref().cloned().unwrap_or_default();
    if from == to || through.contains(&to) {
        return Err(Decline::new(Reason::Loop, "leads to a pool that the job has come from"));
    } else if through.len() >= Passage::MOST_GATEWAYS {
        return Err(Decline::new(
            Reason::Requirement,
            format!("is more than {} gateways away", Passage::MOST_GATEWAYS),
        ));
    }
    through.push(from);
    let common: Vec<_> =
        lending.shares.iter().map(|path| Share { path: path.clone(), writable: false }).collect();
    let shares =
        ask.needs.passage.as_ref().map_or(common.clone(), |earlier| earlier.visible(&common));
    Ok(Passage {
        through,
        known_as,
        veiled_as,
        shares: shares.into_iter().map(|it| it.path).collect(),
        ..Passage::default()
    })
}

/// No pool's users pass for another's, and runs are sought only where they can be told of.
fn cross(ask: &Ask, user: User, require: Vec<Requirement>, passage: Passage) -> Ask {
    let mut needs = Needs {
        require,
        origin: None,
        bandwidth: None,
        may_leave: false,
        passage: Some(passage.into()),
        ..ask.needs.clone()
    };
    needs.estimate.iter_mut().for_each(|estimate| Arc::make_mut(estimate).seeking = None);
    Ask { user, needs, ..*ask }
}
