//! The question "can you run this?", and its answers.

use std::{cmp::Reverse, fmt, time::Duration};

use serde::{Deserialize, Serialize};
use sord_profiles::{
    Basis, Bytes, Confidence, Cores, CpuModel, Facts, Installed, Marks, NodeName, SharedRun, Work,
};
use sord_trust::NodeId;

use crate::{Contact, Merit, Needs, Schedule, User, job::is_zero};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ask {
    pub user: User,
    pub needs: Needs,
    /// Counted from when the question is received.
    pub deadline: Option<Duration>,
    /// The least that the asker will take.
    pub confidence: Confidence,
    /// Only a cluster has to know it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_limit: Option<Duration>,
}

/// One node's offer. It reserves nothing.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Bid {
    pub marks: Marks,
    pub model: CpuModel,
    /// Free before the deadline, or in the next hour if there is none.
    pub unsubscribed: Work,
    /// Cores that nothing is using or waiting for.
    pub idle: Cores,
    /// Absent with no estimate, or behind a job that has none.
    pub finish: Option<Finish>,
    /// Absent with no estimate or no deadline.
    pub confidence: Option<Confidence>,
    /// The chance that the node's earlier promises would all still hold.
    pub promises_confidence: Confidence,
    pub basis: Option<Basis>,
    /// How many earlier runs the estimate rests on.
    pub runs: u32,
    /// Whether later jobs will be kept from putting this one at risk.
    pub promised: bool,
    /// How long before its deadline it stands in the plan. Zero, unless its odds rest on going
    /// ahead of promises that are due sooner and can afford it.
    #[serde(default)]
    pub lead: Duration,
    /// What bids are ranked by. Absent along with the confidence.
    #[serde(default)]
    pub merit: Option<Merit>,
    /// How many of an array's tasks, or of a job's ranks, it could run at once.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub lanes: u32,
    /// How many of them it is expected to run, once the keeper has weighed all bids.
    #[serde(skip)]
    pub tasks: u32,
    #[serde(default, skip_serializing_if = "Route::is_here")]
    pub route: Route,
}

/// Where a bidder would have the job run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Route {
    #[default]
    Here,
    Cluster,
    /// In the domain whose gateway it is.
    Domain,
    /// Outside the asker's domain. Any other bid is better.
    Parent,
}

impl Route {
    pub fn is_here(&self) -> bool {
        *self == Self::Here
    }
}

/// How long until the job would end.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Finish {
    pub p50: Duration,
    pub p90: Duration,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Decline {
    pub reason: Reason,
    pub detail: String,
    /// The nearest deadline that the node could promise.
    pub earliest: Option<Duration>,
    /// What the node offers, if the job needs more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Bytes>,
    /// The nearest start at which it could set the resources aside.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub free_from: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reason {
    /// The node is not what the job needs.
    Requirement,
    /// It would not end in time.
    Deadline,
    /// It would put an earlier promise at risk.
    Promises,
    /// It has no deadline, and nothing is left over.
    Busy,
    /// It has set aside for others what the job would need.
    Booked,
    /// It is not on offer at that time.
    Closed,
    Draining,
    Battery,
    Disk,
    /// The node cannot confine jobs, and this one is not its owner's.
    Unconfined,
    /// The user has used up their core-hours.
    Limit,
    /// The node matches, and is not answering.
    Absent,
    /// The question has come round to a pool that it has been in.
    Loop,
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub contact: Contact,
    pub name: NodeName,
    pub verdict: Result<Bid, Decline>,
    /// What the node knows of an application that is new to the asker.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub runs: Box<[SharedRun]>,
    /// Present if the job has ranks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub berth: Option<Box<Berth>>,
}

/// What a keeper has to know of a node to put ranks on it together with others.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Berth {
    /// How many it could hold, were it idle.
    pub(crate) most: u32,
    pub(crate) arch: String,
    /// Its round trips to its neighbours.
    pub(crate) near: Vec<(NodeId, Duration)>,
}

/// The result of a query.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Tally {
    pub asked: usize,
    /// Bids first, best first.
    pub answers: Vec<Answer>,
    /// For a workflow that has bids.
    pub schedule: Option<Box<Schedule>>,
}

impl Ask {
    /// Nodes bid on an array's task whatever its odds, since only those of the whole count.
    pub(crate) fn for_one_task(self) -> Self {
        Self { confidence: Confidence::ANY, ..self }
    }
}

impl Needs {
    /// Rules a node out by its facts alone, with every reason that applies.
    pub(crate) fn matches(&self, facts: &Facts, installed: &dyn Installed) -> Result<(), Decline> {
        if facts.is_domain() && self.is_probe() {
            return Ok(());
        } else if self.passage.as_ref().is_some_and(|it| !it.admits(&facts.node, &facts.labels)) {
            return Err(Decline::new(Reason::Requirement, "is not lent for this job"));
        } else if facts.is_domain() {
            // Only its own nodes can tell.
            return Ok(());
        } else if let Some(front) =
            facts.front.as_ref().filter(|front| front.total.cores == Cores::ZERO)
        {
            return Err(Decline::new(
                Reason::Busy,
                format!("{} is not answering, or has no machine in service", front.kind),
            ));
        }
        let mut unmet: Vec<String> =
            self.require.iter().filter_map(|wanted| wanted.unmet_by(facts, installed)).collect();
        let widest = facts.front.as_ref().map_or(facts.cores.offered, |front| front.largest.cores);
        let (cores, memory) = (widest, facts.memory.offered);
        if cores == Cores::ZERO {
            unmet.push("offers no cores".into());
        } else if self.cores.ceil() > cores.ceil() {
            unmet.push(format!("cores is {cores}, needs {}", self.cores));
        }
        let too_much = self.memory.filter(|needed| *needed > memory);
        if let Some(needed) = too_much {
            unmet.push(format!("memory is {memory}, needs {needed}"));
        }
        let gpus = self.eligible_gpus(facts).count_ones();
        if gpus < self.gpus {
            unmet.push(format!("gpus is {gpus}, needs {}", self.gpus));
        }
        if let Some(by) = self.checkpointing.as_ref().map(|terms| terms.by.name())
            && !facts.checkpointers.iter().any(|name| name == by)
        {
            unmet.push(format!("cannot checkpoint by {by}"));
        }
        let unknown = self.unknown.keys();
        unmet.extend(unknown.map(|key| format!("runs a version that does not know `{key}`")));
        unmet.truncate(8);
        match unmet.is_empty() {
            true => Ok(()),
            false => Err(Decline {
                memory: too_much.and(Some(memory)),
                ..Decline::new(Reason::Requirement, unmet.join("; "))
            }),
        }
    }

    /// One bit for each of the node's first 64 GPUs that the job could be given.
    pub(crate) fn eligible_gpus(&self, facts: &Facts) -> u64 {
        let gpus = facts.gpus.iter().take(64).enumerate();
        gpus.filter(|(_, gpu)| self.require.iter().all(|wanted| wanted.allows(gpu)))
            .fold(0, |mask, (index, _)| mask | 1 << index)
    }
}

impl Bid {
    /// No bid is a certainty.
    pub const SUREST: f64 = 0.999;

    /// Whether its finish and confidence may be told. Those that rest on a guess only rank it.
    pub fn is_founded(&self) -> bool {
        self.basis.is_some_and(|basis| basis != Basis::Guess)
    }

    /// The part of these cores' time up to its `deadline` that the node's other promises leave.
    pub(crate) fn free_part(&self, deadline: Duration, cores: Cores) -> f64 {
        /// Those are held to their 90% bounds, which lie about so far beyond their means.
        const CAUTION: f64 = 1.4;
        let wanted = deadline.as_secs_f64() * self.marks.speed() * cores.get();
        let free = (self.unsubscribed.0 / wanted).min(1.0);
        // Where little is free, that may be the owner's doing, and no promise's.
        (1.0 - CAUTION * (1.0 - free)).max(free / 2.0)
    }

    /// Less is better: the most merit, then the soonest, then the least crowded.
    fn rank(&self, cores: Cores) -> impl Ord + use<> {
        // A job of unknown length goes where it would run fastest. Marks repeat only within 5%.
        let pace = (self.idle.min(cores).get() / cores.get() * self.marks.speed()).max(0.01);
        (
            self.route == Route::Parent,
            Reverse(self.merit),
            self.finish.map_or(Duration::MAX, |finish| finish.p50),
            Reverse((pace.ln() * 10.0).round() as i32),
            Reverse(self.idle),
            Reverse(self.unsubscribed.0 as u64),
        )
    }
}

impl Decline {
    pub(crate) fn new(reason: Reason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into(), earliest: None, memory: None, free_from: None }
    }
}

impl Reason {
    pub const ALL: [Self; 14] = [
        Self::Requirement,
        Self::Deadline,
        Self::Promises,
        Self::Busy,
        Self::Booked,
        Self::Closed,
        Self::Draining,
        Self::Battery,
        Self::Disk,
        Self::Unconfined,
        Self::Limit,
        Self::Absent,
        Self::Loop,
        Self::Other,
    ];

    /// Whether waiting could change the answer.
    pub(crate) fn may_pass(self) -> bool {
        !matches!(
            self,
            Self::Requirement | Self::Unconfined | Self::Limit | Self::Loop | Self::Other
        )
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl Answer {
    pub(crate) fn new(contact: Contact, name: NodeName, verdict: Result<Bid, Decline>) -> Self {
        Self { contact, name, verdict, runs: Box::default(), berth: None }
    }

    /// Whether the node could run the job, now or later.
    pub(crate) fn is_match(&self) -> bool {
        self.verdict.as_ref().err().is_none_or(|decline| decline.reason.may_pass())
    }

    /// Whether it could, and has answered.
    pub(crate) fn is_present_match(&self) -> bool {
        self.is_match() && !self.is_absence()
    }

    pub(crate) fn is_poor(&self) -> bool {
        !self.verdict.as_ref().is_ok_and(|bid| bid.merit.is_none_or(|merit| merit >= Merit::GOOD))
    }

    pub(crate) fn is_absence(&self) -> bool {
        self.verdict.as_ref().is_err_and(|decline| decline.reason == Reason::Absent)
    }
}

impl Tally {
    pub(crate) fn new(asked: usize, mut answers: Vec<Answer>, needs: &Needs) -> Self {
        answers.sort_by_cached_key(|answer| match &answer.verdict {
            Ok(bid) => Ok(bid.rank(needs.cores)),
            Err(decline) => {
                let earliest = decline.earliest.unwrap_or(Duration::MAX);
                Err((earliest, !decline.reason.may_pass(), answer.name.clone()))
            }
        });
        Self { asked, answers, schedule: None }
    }

    /// Turns every bid into this refusal, which is of the whole job.
    pub(crate) fn overrule(&mut self, decline: &Decline) {
        self.answers
            .iter_mut()
            .filter(|it| it.verdict.is_ok())
            .for_each(|it| it.verdict = Err(decline.clone()));
    }

    /// Each of the first few nodes' reasons, for people.
    pub fn reasons(&self) -> String {
        let declines =
            self.answers.iter().filter_map(|it| Some((&it.name, it.verdict.as_ref().err()?)));
        let reasons: Vec<_> =
            declines.take(4).map(|(name, why)| format!("{name}: {}", why.detail)).collect();
        if reasons.is_empty() { "no other node can be reached".into() } else { reasons.join("; ") }
    }

    /// Whether no node could run the job, now or later.
    pub fn is_hopeless(&self) -> bool {
        !self.answers.iter().any(Answer::is_match)
    }

    /// The most that any node offers, if every one offers too little.
    pub fn most_memory(&self) -> Option<Bytes> {
        let offers = self.answers.iter().map(|answer| answer.verdict.as_ref().err()?.memory);
        offers.collect::<Option<Vec<Bytes>>>()?.into_iter().max()
    }

    /// The nearest deadline that any node that declined could promise.
    pub fn earliest(&self) -> Option<Duration> {
        self.answers.iter().filter_map(|answer| answer.verdict.as_ref().err()?.earliest).min()
    }
}
