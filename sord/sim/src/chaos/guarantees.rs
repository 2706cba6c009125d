//! What must be true after any storm, judged by the disks and by the processes that really ran.

use std::{collections::BTreeSet, fmt, time::Duration};

use serde::Serialize;
use sord_protocol::{Ending, Event, Job, JobId, JobState, Reply};

use super::{Storm, applications, storm::Submission};
use crate::world::{Setup, Start};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Guarantee {
    /// Every acknowledged job reaches one final state, which all who have it agree on.
    OneFinalState,
    /// No job starts more often than its retries allow, and one that was refused never does.
    AtMostOnce,
    /// A job's result is that of its last attempt.
    OneResult,
    /// A workflow's task starts only after those that it follows, and a workflow succeeds only if all have.
    InOrder,
    /// A job that moves goes on from the very point at which it stopped.
    NoWorkLost,
    /// The jobs that run together have no more memory than there is, and no GPU in common.
    NoDoubleBooking,
    /// Each attempt that ran is billed once for what it used, and each job is counted once.
    TrueAccounts,
    /// In the end no node keeps, books or runs anything.
    NothingHeld,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Breach {
    pub seed: u64,
    pub guarantee: Guarantee,
    pub detail: String,
}

/// The first breach of each guarantee.
pub(super) fn check(storm: &Storm) -> impl Iterator<Item = Breach> {
    let verdicts = [
        (Guarantee::OneFinalState, one_final_state(storm)),
        (Guarantee::AtMostOnce, at_most_once(storm)),
        (Guarantee::OneResult, one_result(storm)),
        (Guarantee::InOrder, applications::in_order(storm)),
        (Guarantee::NoWorkLost, no_work_lost(storm)),
        (Guarantee::NoDoubleBooking, no_double_booking(storm)),
        (Guarantee::TrueAccounts, billed_once(storm).or_else(|| counted_once(storm))),
        (Guarantee::NothingHeld, storm.leftover()),
    ];
    let breach = |(guarantee, detail): (_, Option<String>)| {
        Some(Breach { seed: storm.seed, guarantee, detail: detail? })
    };
    verdicts.into_iter().filter_map(breach)
}

fn one_final_state(storm: &Storm) -> Option<String> {
    let reopened = storm.world.hosts.iter().find_map(|host| host.disk.reopened.first());
    let unsettled = storm.acknowledged().find_map(|(id, job)| {
        let (state, theirs) = (job.map(Job::state), storm.at_steward(id).map(Job::state));
        let is_sound = state.is_some_and(JobState::is_final) && theirs.or(state) == state;
        (!is_sound).then(|| format!("job {id} is {state:?}, and {theirs:?} at a steward"))
    });
    reopened.map(|id| format!("job {id} left a final state")).or(unsettled)
}

fn at_most_once(storm: &Storm) -> Option<String> {
    storm.submissions.iter().find_map(
        |submission @ Submission { request, command, graph, .. }| {
            if let Some(graph) = graph {
                return applications::at_most_once(storm, submission, graph);
            }
            let is_its_own =
                |it: &&Start| it.command == *command && applications::is_first_crew(it);
            let starts: Vec<_> = storm.world.starts.iter().filter(is_its_own).collect();
            let first = starts.first()?;
            if !first.tasks.is_empty()
                && !matches!(storm.world.replies.get(request), Some(Reply::Refused(_)))
            {
                return repeated_task(&starts);
            }
            let attempts: BTreeSet<_> = starts.iter().map(|start| start.attempt).collect();
            let allowed = match storm.world.replies.get(request) {
                Some(Reply::Refused(_)) => 0,
                _ => attempts.len().min(
                    1 + first.retries as usize
                        + starts.iter().filter(|start| has_made_way(start)).count(),
                ),
            };
            (starts.len() > allowed).then(|| {
                format!("job {} started {} times, not {allowed}", first.attempt.job, starts.len())
            })
        },
    )
}

fn has_made_way(start: &Start) -> bool {
    start.end.as_ref().is_some_and(|(_, outcome)| outcome.ending == Ending::Vacated)
}

/// Only a failure that the job's keeper has counted may set it back.
fn no_work_lost(storm: &Storm) -> Option<String> {
    let jobs = storm.acknowledged().filter_map(|(_, job)| job);
    jobs.filter(|job| job.setbacks.is_empty() && job.array.is_none()).find_map(|job| {
        let starts: Vec<_> =
            storm.world.starts.iter().filter(|it| it.attempt.job == job.id).collect();
        let goes_on = |[earlier, later]: &[&Start; 2]| {
            let left = earlier.end.as_ref().and_then(|(_, outcome)| outcome.checkpoint.as_ref());
            left.is_some_and(|left| storm.world.work_in(left) == later.resumed)
        };
        let [_, later] = starts.array_windows().find(|pair| !goes_on(pair))?;
        Some(format!("{} did not go on from where the attempt before it ended", later.attempt))
    })
}

/// A batch that is tried again may have had more tasks at first, and those then have tries of their own.
fn repeated_task(batches: &[&Start]) -> Option<String> {
    let mut begun = BTreeSet::new();
    let mut runs =
        batches.iter().flat_map(|start| start.tasks.iter().map(move |task| (start, task)));
    let (start, task) = runs.find(|(start, task)| {
        !begun.insert((**task, (start.retries > 0).then_some(start.attempt)))
    })?;
    Some(format!("task {task} of {} started again", start.billed_as.job))
}

/// Every task that is said to have succeeded began, and none of an array that ran its course is left.
fn true_returns(storm: &Storm, job: &Job) -> Option<String> {
    let (array, tasks) = (job.array.as_ref()?, job.spec.task.array()?);
    let batches = storm.world.starts.iter().filter(|start| start.billed_as.job == job.id);
    let mut invented = array.returns.succeeded.clone();
    invented -= &batches.flat_map(|start| start.tasks.iter().copied()).collect();
    let left = array.unfinished(tasks);
    let has_run_its_course = job.outcome().is_some() && job.state() != JobState::Cancelled;
    (!invented.is_empty() || (has_run_its_course && !left.is_empty()))
        .then(|| format!("array {} never ran tasks `{invented}` and `{left}`", job.id))
}

fn one_result(storm: &Storm) -> Option<String> {
    let jobs = storm.acknowledged().filter_map(|(_, job)| job);
    jobs.filter(|job| job.state() == JobState::Succeeded || job.array.is_some()).find_map(|job| {
        if job.array.is_some() {
            return true_returns(storm, job);
        } else if job.gang.is_some() {
            return applications::all_ranks(storm, job);
        }
        let last = job.setbacks.len() as u32 + job.recovery.moves + 1;
        let is_its_source = |start: &&Start| {
            (start.attempt.job, start.attempt.number) == (job.id, last)
                && start.end.as_ref().map(|(_, outcome)| outcome) == job.outcome()
        };
        let sources = storm.world.starts.iter().filter(is_its_source).count();
        (sources != 1).then(|| format!("job {} has the result of {sources} runs", job.id))
    })
}

fn no_double_booking(storm: &Storm) -> Option<String> {
    let starts = &storm.world.starts;
    starts.iter().enumerate().find_map(|(index, start)| {
        let together = starts[..=index].iter().filter(|other| {
            other.host == start.host && other.end.as_ref().is_none_or(|(at, _)| *at > start.at)
        });
        let memory = together.clone().filter_map(|other| other.memory).sum();
        let gpus: Vec<_> = together.flat_map(|other| &other.gpus).collect();
        let is_shared = BTreeSet::from_iter(&gpus).len() < gpus.len();
        (Setup::MEMORY < memory || is_shared)
            .then(|| format!("{} made it {memory} and {gpus:?} on n{}", start.attempt, start.host))
    })
}

/// What an attempt had used is not known once its machine has gone down.
fn billed_once(storm: &Storm) -> Option<String> {
    storm.world.starts.iter().find_map(|start| {
        let bills = storm.world.hosts[start.host].disk.ledger.iter().filter_map(|event| {
            let Event::Completed { subject, usage, .. } = event else { return None };
            (subject.attempt == start.billed_as).then_some(usage.cpu)
        });
        let bills: Vec<_> = bills.collect();
        let outcome = start.end.as_ref().map(|(_, outcome)| outcome);
        let has_vanished = start.was_cut_off
            || outcome.is_some_and(|outcome| matches!(outcome.ending, Ending::Vanished(_)));
        let used = outcome.map(|outcome| outcome.usage.cpu);
        let is_its_own = |bill: &Duration| has_vanished || Some(*bill) == used;
        // The tries at one batch have one name, so each must have a bill, and no more are paid than ran.
        let namesakes = storm
            .world
            .starts
            .iter()
            .filter(|it| (it.billed_as, it.host) == (start.billed_as, start.host));
        // So do those at a workflow's task or at booking ranks, which cost nothing unless they begin.
        let has_one_try = start.billed_as == start.attempt && start.crew.is_none();
        let paid = bills.iter().filter(|bill| has_one_try || !bill.is_zero()).count();
        let is_true = bills.iter().any(is_its_own) && paid <= namesakes.count();
        (!is_true).then(|| format!("{} used {used:?}, and was billed {bills:?}", start.attempt))
    })
}

fn counted_once(storm: &Storm) -> Option<String> {
    let counted = |id: JobId| -> Vec<JobState> {
        let events = storm.world.hosts.iter().flat_map(|host| &host.disk.ledger);
        let states = events.filter_map(|event| match event {
            Event::Concluded { subject, summary } if subject.attempt.job == id => {
                Some(summary.state)
            }
            _ => None,
        });
        states.collect()
    };
    storm.acknowledged().filter_map(|(_, job)| job).find_map(|job| {
        let was_placed =
            job.array.as_ref().map_or(job.legs().next().is_some(), |it| it.last.is_some());
        let expected = Vec::from_iter(was_placed.then(|| job.state()));
        let counted = counted(job.id);
        (counted != expected).then(|| format!("job {} was counted as {counted:?}", job.id))
    })
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "seed {}: {:?}: {}", self.seed, self.guarantee, self.detail)
    }
}
