//! How a job's crews end: all stop when one fails, and their results become one.

use std::time::Duration;

use super::{Joining, Verdict};
use crate::{
    Ending, Job, JobId, Outcome, Output, Product, Progress, Setback, Time, Write,
    keeper::{Entry, Keeper, Phase, saving::Afterwards},
    outbox::Context,
};

/// Between tries at joining results.
const RETRY: Duration = Duration::from_secs(2);

impl Keeper {
    /// Holds the end of a first crew back until the others have ended too, and says whether it did.
    pub(in crate::keeper) fn awaits_crews(
        &mut self,
        id: JobId,
        verdict: &Verdict,
        last: Option<&(Outcome, Time)>,
    ) -> bool {
        let Some(Entry { job, rally, .. }) = self.jobs.get_mut(&id) else { return false };
        let is_running = job.gang.is_some() && matches!(job.phase, Phase::Placed(_));
        let waits = is_running && *verdict != Verdict::Lost && rally.joining != Joining::Done;
        if waits {
            rally.end.get_or_insert_with(|| (verdict.clone(), last.cloned()));
            self.stirred.insert(id);
        }
        waits
    }

    /// Takes over what has befallen one crew's node, and says whether it did. Before any rank has begun,
    /// that costs no retry.
    pub(in crate::keeper) fn crew_set_back(
        &mut self,
        cx: &mut Context<'_>,
        crew: JobId,
        setback: &Setback,
    ) -> bool {
        let is_placed = self.placed_mut(crew).is_some();
        let Some(id) = self.lead_of(crew).filter(|_| is_placed) else { return false };
        let Some(gang) = self.gang_mut(id) else { return false };
        match (gang.has_begun, gang.is_cancelled) {
            (_, true) => self.conclude(cx, crew, Verdict::Cancelled, None),
            (false, _) => self.requeue(cx, id, None, None),
            _ => self.set_gang_back(cx, id, setback.clone()),
        }
        true
    }

    /// A crew has ended before any began, since its node is not fit for it.
    pub(in crate::keeper) fn crew_departed(
        &mut self,
        cx: &mut Context<'_>,
        crew: JobId,
        ending: Ending,
    ) {
        let (Some(id), Some(placement)) =
            (self.lead_of(crew), self.job(crew).and_then(Job::placement))
        else {
            return;
        };
        let (node, name) = (placement.contact.id, placement.name.clone());
        let Some(Entry { job, rally, .. }) = self.jobs.get_mut(&id) else { return };
        match ending {
            Ending::NotRestored { why, is_damaged: true } => {
                (job.recovery.kept, job.recovery.has_wasted_one) = (None, true);
                let setback = Setback {
                    attempt: job.attempts(),
                    node,
                    name,
                    what: format!("could not restore it: {why}"),
                };
                return self.set_gang_back(cx, id, setback);
            }
            Ending::OutOfReach(other) => rally.search.keep_apart(cx.now, (node, other)),
            _ => job.recovery.unfit.push(node),
        }
        let setback = Setback {
            attempt: job.attempts(),
            node,
            name,
            what: "could not start its ranks".into(),
        };
        self.crew_set_back(cx, crew, &setback);
    }

    /// Lets go of all the crews of an attempt that is over.
    pub(in crate::keeper) fn disband(&mut self, cx: &mut Context<'_>, id: JobId) {
        let crews: Vec<JobId> = self.crews(id).map(|crew| crew.job.id).collect();
        for crew in crews.iter().copied().filter(|crew| *crew != id) {
            let placement = self.job(crew).and_then(Job::placement).cloned();
            self.unplace(crew);
            self.remove(crew);
            let erased = cx.store(Write::Job(crew, None));
            self.afterwards.extend(
                placement
                    .map(|it| (erased, Afterwards::Release(it.contact.id, it.agreement.ticket()))),
            );
            self.afterwards.push((erased, Afterwards::ClearResults(crew)));
        }
        let Some(Job { gang: Some(gang), recovery, .. }) =
            self.jobs.get_mut(&id).map(|it| &mut it.job)
        else {
            return;
        };
        if let Some(first) = gang.crews.first().filter(|_| !crews.is_empty()) {
            recovery.kept = recovery.kept.take().and(first.saved.clone().map(Box::new));
        }
    }

    /// Stops every crew once one has failed, and joins their results once all have ended. Says whether any
    /// of that is under way.
    pub(super) fn wind_up(&mut self, cx: &mut Context<'_>, id: JobId) -> bool {
        let is_cancelled = self.gang_mut(id).is_some_and(|gang| gang.is_cancelled);
        let must_stop = is_cancelled || self.crews(id).any(Entry::has_failed);
        let running: Vec<JobId> =
            self.crews(id).filter(|crew| crew.end().is_none()).map(|crew| crew.job.id).collect();
        if !running.is_empty() {
            running.into_iter().filter(|_| must_stop).for_each(|crew| self.halt_once(cx, crew));
            return must_stop;
        }
        let has_no_result = |crew: &&Entry| {
            crew.end().flatten().is_none_or(|(it, _)| matches!(it.ending, Ending::Vanished(_)))
        };
        let missing = self.crews(id).find(has_no_result).and_then(|crew| crew.job.placement());
        match missing
            .filter(|_| !is_cancelled)
            .map(|it| (it.attempt().number, it.contact.id, it.name.clone()))
        {
            Some((attempt, node, name)) => self.set_gang_back(
                cx,
                id,
                Setback { attempt, node, name, what: "failed, and its ranks with it".into() },
            ),
            None => self.join(cx, id),
        }
        true
    }

    /// How an [`Output::Join`] went.
    pub(crate) fn joined(
        &mut self,
        cx: &mut Context<'_>,
        id: JobId,
        result: Result<(Option<Product>, Option<String>), String>,
    ) {
        let ends: Vec<(Outcome, Time)> = self
            .crews(id)
            .filter_map(|crew| crew.end()?.map(|(it, at)| (it.clone(), at)))
            .collect();
        let Some(Entry { job, rally, trouble, .. }) =
            self.jobs.get_mut(&id).filter(|it| it.rally.joining == Joining::UnderWay)
        else {
            return;
        };
        let (product, flaw) = match result {
            Ok(joined) => joined,
            Err(why) => {
                (rally.joining, *trouble) = (
                    Joining::Again(cx.now + RETRY),
                    Some(format!("its results cannot be saved: {why}")),
                );
                return self.cares.set_alarm(id, cx.now + RETRY);
            }
        };
        rally.joining = Joining::Done;
        let Some(gang) = job.gang.as_mut() else { return };
        let first = rally
            .end
            .take()
            .and_then(|(_, last)| last)
            .map_or(Outcome::from(Ending::Cancelled), |(it, _)| it);
        let failures = ends
            .iter()
            .filter(|(it, _)| !matches!(it.ending, Ending::Exited(0) | Ending::Cancelled));
        let ending = match failures.min_by_key(|(_, at)| *at) {
            _ if ends.len() == gang.crews.len()
                && ends.iter().all(|(it, _)| it.ending == Ending::Exited(0)) =>
            {
                flaw.map_or(Ending::Exited(0), Ending::BadOutput)
            }
            Some((failed, _)) if !gang.is_cancelled => failed.ending.clone(),
            _ => Ending::Cancelled,
        };
        gang.others_cpu = ends
            .iter()
            .map(|(it, _)| it.usage.cpu)
            .sum::<Duration>()
            .saturating_sub(first.usage.cpu);
        let outcome = Outcome {
            logs: [0, 1].map(|stream| ends.iter().map(|(it, _)| it.logs[stream]).sum()),
            outputs: product.map(|it| it.list),
            size: product.map(|it| it.size).unwrap_or_default(),
            ending,
            ..first
        };
        let verdict = if outcome.ending == Ending::Cancelled {
            Verdict::Cancelled
        } else {
            Verdict::Finished
        };
        let at = ends.iter().map(|(_, at)| *at).max().unwrap_or(cx.now);
        self.conclude(cx, id, verdict, Some((outcome, at)));
    }

    fn join(&mut self, cx: &mut Context<'_>, id: JobId) {
        let Some(lead) = self.jobs.get(&id) else { return };
        match lead.rally.joining {
            Joining::NotYet => {}
            Joining::Again(at) if at <= cx.now => {}
            _ => return,
        }
        let mut results = Vec::new();
        for crew in self.crews(id) {
            let first_rank = crew
                .job
                .placement()
                .and_then(|it| Some(it.agreement.order.spec.task.crew.as_ref()?.ranks().start));
            results.extend(
                crew.end()
                    .flatten()
                    .map(|(outcome, _)| (crew.job.id, first_rank.unwrap_or(0), outcome)),
            );
        }
        let product =
            |it: &Outcome| Some(Product { list: it.outputs?, size: it.size, is_by_task: false });
        let task = &lead.job.spec.task;
        cx.emit(Output::Join {
            lead: id,
            user: lead.job.spec.user.clone(),
            from: results
                .iter()
                .find(|(crew, ..)| *crew == id)
                .map_or([0; 3], |(.., it)| it.lengths()),
            crews: results
                .iter()
                .filter(|(crew, ..)| *crew != id)
                .map(|(crew, _, it)| (*crew, it.lengths()))
                .collect(),
            lists: results.iter().filter_map(|(_, rank, it)| Some((*rank, product(it)?))).collect(),
            named: if task.chdir.is_none() { task.outputs.clone() } else { Vec::new() },
        });
        self.jobs.entry(id).and_modify(|lead| lead.rally.joining = Joining::UnderWay);
    }

    /// Gives the whole attempt up, whichever of its crews was being stopped.
    fn set_gang_back(&mut self, cx: &mut Context<'_>, id: JobId, setback: Setback) {
        if let Some(placement) = self.placed_mut(id) {
            placement.cancelling = false;
        }
        self.suffer_alone(cx, id, setback, None);
    }

    /// Has the node of a first crew let go of it, once the disk has it that the job has left.
    pub(in crate::keeper) fn release_first_crew(
        &mut self,
        id: JobId,
        placement: Option<&crate::Placement>,
    ) {
        if let Some((entry, placement)) =
            self.jobs.get(&id).filter(|it| it.job.gang.is_some()).zip(placement)
        {
            self.afterwards.push((
                entry.written,
                Afterwards::Release(placement.contact.id, placement.agreement.ticket()),
            ));
        }
    }
}

impl Entry {
    /// A crew's end, with its outcome if it has one.
    fn end(&self) -> Option<Option<(&Outcome, Time)>> {
        match (self.job.conclusion(), &self.rally.end) {
            (Some(conclusion), _) => {
                Some(conclusion.outcome.as_ref().map(|outcome| (outcome, conclusion.at)))
            }
            (None, end) => {
                end.as_ref().map(|(_, last)| last.as_ref().map(|(outcome, at)| (outcome, *at)))
            }
        }
    }

    /// It counts as soon as its node has said so.
    fn has_failed(&self) -> bool {
        match self.job.placement().map(|placement| &placement.progress) {
            Some(Progress::Ended { outcome, .. }) => outcome.ending != Ending::Exited(0),
            _ => self.end().is_some(),
        }
    }
}
