//! Asking the pool what it has for each class of a workflow's tasks, and quoting the whole from that.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use sord_profiles::{Confidence, Human, Signature};

use crate::{
    Answer, Ask, Bid, Decline, Graph, JobId, Needs, Reason, Refusal, Reply, RequestId, Tally,
    TaskRole, Time, User,
    keeper::{Entry, Keeper, ranks::seating},
    outbox::Context,
    query::{Asker, Reach},
    workflow::{Appraisal, Course, Mapping, Outlook},
};

/// Nodes are asked about this much time if there is no deadline.
const HORIZON: Duration = Duration::from_secs(3600);
/// Between surveys while tasks wait, at first and at most.
const PAUSES: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(30)];

#[derive(Debug, Default)]
pub(in crate::keeper) struct Surveys {
    under_way: BTreeMap<u64, Survey>,
    begun: u64,
}

#[derive(Debug)]
struct Survey {
    purpose: Purpose,
    appraisal: Arc<Appraisal>,
    tallies: Vec<Option<Tally>>,
}

#[derive(Debug)]
enum Purpose {
    Quote(RequestId, Box<Ask>),
    Workflow(JobId),
}

/// When a workflow surveys the pool.
#[derive(Debug, Default)]
pub(super) struct Rhythm {
    /// Whether the mapping knows of all its classes.
    pub(super) is_current: bool,
    under_way: Option<u64>,
    next: Time,
    pause: Duration,
}

impl From<Time> for Rhythm {
    fn from(next: Time) -> Self {
        Self { next, ..Self::default() }
    }
}

impl Keeper {
    pub(crate) fn quote(
        &mut self,
        cx: &mut Context<'_>,
        request: RequestId,
        ask: Ask,
        graph: Arc<Graph>,
    ) {
        let appraisal = self.appraise(cx.now, &ask.user, graph);
        match self.may_deploy(&ask.user, &appraisal) {
            Ok(()) => _ = self.survey(Purpose::Quote(request, ask.clone().into()), appraisal, &ask),
            Err(refusal) => cx.reply(request, Reply::Refused(refusal)),
        }
    }

    pub(crate) fn class_bids(
        &mut self,
        cx: &mut Context<'_>,
        number: u64,
        class: usize,
        tally: Tally,
    ) {
        let Some(survey) = self.surveys.under_way.get_mut(&number) else { return };
        survey.tallies[class] = Some(tally);
        if survey.tallies.iter().any(Option::is_none) {
            return;
        }
        let Some(Survey { purpose, appraisal, tallies }) = self.surveys.under_way.remove(&number)
        else {
            return;
        };
        let mut tallies: Vec<Tally> = tallies.into_iter().flatten().collect();
        for (class, tally) in appraisal.classes.iter().zip(&mut tallies) {
            seating::rule_out_if_too_few(class.needs.ranks, tally);
        }
        match purpose {
            Purpose::Workflow(id) => self.surveyed(cx, (id, number), &tallies),
            Purpose::Quote(request, ask) => {
                let tally =
                    first_without_a_bid(&appraisal, &tallies, |_| true).unwrap_or_else(|| {
                        let (course, mut mapping) = (Course::new(appraisal), Mapping::default());
                        mapping.survey(&course.appraisal, &tallies);
                        let times = (ask.deadline.unwrap_or(HORIZON), Duration::ZERO);
                        let outlook = Outlook::new((&course, &mapping), cx.me, times);
                        let mut tally = offers(&outlook, (&mapping, &tallies), &ask);
                        tally.schedule =
                            Some(outlook.schedule(&course, &mapping, ask.deadline).into());
                        tally
                    });
                cx.reply(request, Reply::Bids(tally));
            }
        }
    }

    pub(super) fn appraise(&self, now: Time, user: &User, graph: Arc<Graph>) -> Arc<Appraisal> {
        Arc::new(Appraisal::new(graph, |task: &Signature| self.learner.estimate(now, user, task)))
    }

    /// It asks once at the start, and again now and then while any task waits.
    pub(super) fn survey_if_due(&mut self, cx: &mut Context<'_>, id: JobId) {
        let Some(entry @ Entry { conductor: Some(conductor), .. }) = self.jobs.get(&id) else {
            return;
        };
        let Some(course) =
            conductor.course.as_ref().filter(|it| it.has_ready() || !conductor.survey.is_current)
        else {
            return;
        };
        // One that is on its way to the disk can no longer be refused.
        if conductor.survey.under_way.is_some()
            || (conductor.survey.is_current && entry.submitter.is_some())
        {
            return;
        } else if cx.now < conductor.survey.next {
            return self.cares.set_alarm(id, conductor.survey.next);
        }
        let (ask, appraisal) = (entry.ask(cx.now), course.appraisal.clone());
        if let Err(refusal) = self.may_deploy(&ask.user, &appraisal)
            && !entry.is_acknowledged()
        {
            return self.refuse(cx, id, refusal);
        }
        let number = self.survey(Purpose::Workflow(id), appraisal, &ask);
        self.conductor(id)
            .into_iter()
            .for_each(|conductor| conductor.survey.under_way = Some(number));
    }

    fn may_deploy(&self, user: &User, appraisal: &Appraisal) -> Result<(), Refusal> {
        let (found, most) = (appraisal.classes.len(), Appraisal::MOST_CLASSES);
        if found > most {
            let what = "different sets of requirements and resources in a workflow";
            return Err(crate::SpecError::TooMany { what, found, most }.into());
        }
        appraisal
            .classes
            .iter()
            .try_for_each(|class| self.allowance.check(user, &class.needs, false))
    }

    /// Every node that matches bids on such a question, however busy, and so tells what it has.
    fn survey(&mut self, purpose: Purpose, appraisal: Arc<Appraisal>, whole: &Ask) -> u64 {
        self.surveys.begun += 1;
        let number = self.surveys.begun;
        let classes = &appraisal.classes[..appraisal.classes.len().min(Appraisal::MOST_CLASSES)];
        for (index, class) in classes.iter().enumerate() {
            let needs = Needs {
                tasks: 0,
                estimate: Some(appraisal.estimate(class.example).clone()),
                origin: whole.needs.origin,
                role: class.needs.role.or(Some(TaskRole::Step)),
                ..class.needs.clone()
            };
            let deadline = whole.deadline.filter(|left| !left.is_zero()).or(Some(HORIZON));
            let ask = Ask {
                user: whole.user.clone(),
                needs,
                deadline,
                confidence: Confidence::ANY,
                time_limit: None,
            };
            self.asks.push_back((Asker::Class(number, index), ask, Reach::Everyone));
        }
        let tallies = vec![None; classes.len()];
        self.surveys.under_way.insert(number, Survey { purpose, appraisal, tallies });
        number
    }

    fn surveyed(&mut self, cx: &mut Context<'_>, (id, number): (JobId, u64), tallies: &[Tally]) {
        let Some(entry @ Entry { conductor: Some(conductor), .. }) = self.jobs.get(&id) else {
            return;
        };
        let Some(course) =
            conductor.course.as_ref().filter(|_| conductor.survey.under_way == Some(number))
        else {
            return;
        };
        if let Some(tally) =
            first_without_a_bid(&course.appraisal, tallies, |tally| entry.is_refused_by(tally))
        {
            return self.refuse(cx, id, Refusal::NoBid(tally));
        }
        let (ask, is_new, is_unsaved) =
            (entry.ask(cx.now), !entry.is_acknowledged(), entry.submitter.is_some());
        let Some(Entry { job, conductor: Some(conductor), .. }) = self.jobs.get_mut(&id) else {
            return;
        };
        let (Some(course), Some(array)) = (&mut conductor.course, &mut job.array) else { return };
        conductor.mapping.survey(&course.appraisal, tallies);
        let bidders =
            tallies.iter().flat_map(|tally| &tally.answers).filter(|it| it.is_present_match());
        bidders.for_each(|answer| course.hear_from(answer.contact.id));
        let pause = (conductor.survey.pause * 2).clamp(PAUSES[0], PAUSES[1]);
        let was_current = std::mem::replace(
            &mut conductor.survey,
            Rhythm { is_current: true, under_way: None, next: cx.now + pause, pause },
        )
        .is_current;
        self.stirred.insert(id);
        if let Some(deadline) = ask.deadline.filter(|_| !was_current) {
            let times = (deadline.max(Duration::from_secs(1)), cx.now.since(job.submitted));
            let outlook = Outlook::new((course, &conductor.mapping), cx.me, times);
            let odds = outlook.confidence(deadline);
            if is_new && odds.is_some_and(|odds| odds < ask.confidence) {
                let tally = offers(&outlook, (&conductor.mapping, tallies), &ask);
                return self.refuse(cx, id, Refusal::NoBid(tally));
            }
            // Tasks that its user has added since are no part of what was promised.
            let has_grown = (1..job.spec.needs.tasks as usize).contains(&conductor.plan.1.len());
            let is_void = has_grown && odds < Some(job.spec.confidence);
            array.promise = if is_new {
                odds.zip(outlook.finish())
            } else {
                array.promise.filter(|_| !is_void)
            };
            conductor.plan = (cx.now, outlook.shares());
        }
        if is_unsaved {
            self.save(cx, id);
        }
    }
}

/// The answers for the first class that has no bid and for which that `matters`, with its task named in each.
fn first_without_a_bid(
    appraisal: &Appraisal,
    tallies: &[Tally],
    matters: impl Fn(&Tally) -> bool,
) -> Option<Tally> {
    let has_none = |tally: &Tally| tally.answers.iter().all(|answer| answer.verdict.is_err());
    let (class, tally) =
        appraisal.classes.iter().zip(tallies).find(|(_, it)| has_none(it) && matters(it))?;
    let (name, mut tally) = (&appraisal.graph.step(class.example).name, tally.clone());
    for decline in tally.answers.iter_mut().filter_map(|answer| answer.verdict.as_mut().err()) {
        decline.detail = format!("task `{name}`: {}", decline.detail);
    }
    Some(tally)
}

/// A bid from each node that would run any task, with the whole workflow's figures. If those are too poor,
/// they all decline.
fn offers(outlook: &Outlook, (mapping, tallies): (&Mapping, &[Tally]), ask: &Ask) -> Tally {
    let (finish, confidence) =
        (outlook.finish(), ask.deadline.and_then(|left| outlook.confidence(left)));
    let mut counts = BTreeMap::new();
    outlook.hosts().for_each(|host| *counts.entry(host).or_insert(0) += 1);
    let offer = |(host, tasks)| {
        let host = mapping.host(host);
        let bid = Bid {
            route: crate::Route::Here,
            finish,
            confidence,
            basis: Some(outlook.basis),
            runs: 0,
            lanes: 1,
            tasks,
            ..host.bid
        };
        Answer::new(host.contact.clone(), host.name.clone(), Ok(bid))
    };
    let asked = tallies.iter().map(|tally| tally.asked).max().unwrap_or(0);
    let mut tally =
        Tally { asked, answers: counts.into_iter().map(offer).collect(), schedule: None };
    if let Some((odds, finish)) = confidence.filter(|odds| *odds < ask.confidence).zip(finish) {
        let (median, wanted) = (Human(finish.p50), ask.confidence);
        let detail = format!(
            "the pool would finish the workflow in about {median}: {odds} sure, needs {wanted}"
        );
        let earliest = outlook.within(wanted.get()).map(|time| time.mul_f64(1.05));
        tally.overrule(&Decline { earliest, ..Decline::new(Reason::Deadline, detail) });
    }
    tally
}
