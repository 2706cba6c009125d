//! An attempt that runs as a job of the gateway's other pool.
//!
//! That job has an id that follows from the attempt's, so a restart finds it again. Its output is copied
//! into the attempt's folder as it comes, and its files are linked from one cache to the other.

use std::{fs, io, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use sord_protocol::{
    AttemptId, Ending, Gateway, Input, Job, JobId, JobSpec, Outcome, Process, Refusal, Reply,
    Report, Request,
};
use sord_runner::{Folder, Journal, Stream, frame};
use tokio::{io::AsyncWriteExt, time::sleep};

use super::{Attempt, ended};
use crate::{
    agent::Agent, agent::beyond::Crossing, blocking::blocking, checkpoints::Checkpoints, transfer,
};

/// Between tries at writing to a disk that is full.
const RETRY: Duration = Duration::from_secs(2);
/// Its being there says that the other pool has had the job.
const FORWARDED: &str = "forwarded";

impl Attempt {
    pub(super) async fn cross(&mut self, crossing: Crossing, spec: Arc<JobSpec>) -> Report {
        let gone = || ended(Ending::Vanished("the gateway has left its other pool".into()));
        let Some(other) = crossing.other().await else { return gone() };
        tokio::select! {
            report = self.see_through(&crossing, &other, spec) => report,
            () = crossing.other_is_gone() => gone(),
        }
    }

    async fn see_through(
        &mut self,
        crossing: &Crossing,
        other: &Arc<Agent>,
        spec: Arc<JobSpec>,
    ) -> Report {
        let (agent, attempt, folder) =
            (self.agent.clone(), self.id, self.agent.runner.folder(self.id));
        let id = crossing.gateway.borrow().onward_id(attempt);
        if let Err(ending) = forward(&agent, attempt, (other, id), &spec).await {
            return ended(if crossing.is_downward {
                crossing.gateway.borrow().lending.veil(ending)
            } else {
                ending
            });
        }
        agent.node.input(Input::Report(attempt, Report::Forwarded)).await;
        let mut stop = None;
        let obey = async {
            while let Some(order) = self.orders.recv().await {
                if let (Process::Stop(ending), None) = (order, &stop) {
                    stop = Some(ending);
                    other.node.request(Request::Cancel(id)).await;
                }
            }
            std::future::pending().await
        };
        let [stdout, stderr] = Stream::BOTH.map(|stream| copy_log(other, id, (&folder, stream)));
        let job = tokio::select! {
            (job, (), ()) = async { tokio::join!(relay(&agent, attempt, (other, id)), stdout, stderr) } => job,
            never = obey => never,
        };
        let Some(job) = job.map(Arc::new) else {
            return ended(Ending::Vanished("the gateway cannot read its record of the job".into()));
        };
        loop {
            let veil = crossing.is_downward.then(|| crossing.gateway.borrow().clone());
            let (agent, other, job, spec, stop) =
                (agent.clone(), other.clone(), job.clone(), spec.clone(), stop.clone());
            match blocking(move || {
                bring_back((&agent, attempt, &spec), (&other, &job), (stop, veil))
            })
            .await
            {
                Ok(report) => return report,
                Err(error) => {
                    tracing::warn!(%attempt, %error, "cannot pass a result through the gateway")
                }
            }
            if let Ok(Some(Process::Stop(ending))) =
                tokio::time::timeout(RETRY, self.orders.recv()).await
            {
                return ended(ending);
            }
        }
    }
}

/// A job that the other pool turns down has not begun, and goes back to its keeper at no cost.
async fn forward(
    agent: &Arc<Agent>,
    attempt: AttemptId,
    (other, id): (&Arc<Agent>, JobId),
    spec: &Arc<JobSpec>,
) -> Result<(), Ending> {
    let note = agent.runner.folder(attempt).note(FORWARDED);
    match other.job(id).await {
        Ok(Some(_)) => return Ok(()),
        Ok(None) if !note.exists() => {}
        _ => return Err(Ending::Vanished("the gateway has lost its record of the job".into())),
    }
    let (clock, staged) = (agent.clock, spec.clone());
    let onward = agent
        .node
        .inspect(move |node| node.onward(clock.now(), attempt, &staged))
        .await
        .ok_or(Ending::Vacated)?;
    if let Some(inputs) = spec.task.inputs {
        let (from, to) = (agent.pool.cache(&spec.user), other.pool.cache(&onward.spec.user));
        let linked = blocking(move || to.take_from(&from, inputs)).await;
        linked.map_err(|error| {
            Ending::CannotStart(format!("its inputs could not be staged: {error}"))
        })?;
    }
    match other.node.request(Request::Host(id, onward)).await {
        // Without the note, only a store that was lost could have it run twice.
        Reply::Submitted(_) => _ = blocking(move || fs::File::create(note)).await,
        Reply::Refused(Refusal::Invalid(why)) => return Err(Ending::CannotStart(why.to_string())),
        _ => return Err(Ending::Vacated),
    }
    Ok(())
}

/// Tells this node when the job has begun, and when a batch has closed. Gives the job once it has ended.
async fn relay(agent: &Agent, attempt: AttemptId, (other, id): (&Agent, JobId)) -> Option<Job> {
    let closure = |job: &Job| job.placement()?.closure;
    if other.job_when(id, |job| job.started().is_some()).await.ok()??.started().is_some() {
        agent.node.input(Input::Report(attempt, Report::Begun)).await;
    }
    let job = other.job_when(id, |job| closure(job).is_some()).await.ok()??;
    if let Some(closure) = closure(&job).filter(|_| job.conclusion().is_none()) {
        agent.node.input(Input::Report(attempt, Report::Closed(closure))).await;
    }
    other.job_when(id, |_| false).await.ok()?
}

async fn copy_log(other: &Agent, id: JobId, log: (&Folder, Stream)) {
    loop {
        match copy_an_attempts_log(other, id, log).await {
            Ok(true) => return,
            Ok(false) => {}
            Err(error) => {
                tracing::debug!(job = %id, %error, "cannot copy a job's output");
                sleep(RETRY).await;
            }
        }
    }
}

/// From where in each of the two logs they are the same, since the attempt with this number.
#[derive(Default, Serialize, Deserialize)]
struct Splice {
    attempt: u32,
    here: u64,
    there: u64,
}

/// Says whether that was all. What has been copied may have been read, so the output of a new attempt
/// follows it, even if that goes back to a checkpoint or to the start.
async fn copy_an_attempts_log(
    other: &Agent,
    id: JobId,
    (folder, stream): (&Folder, Stream),
) -> io::Result<bool> {
    let Ok(Some(job)) = other.job(id).await else { return Ok(true) };
    let (path, note, number) =
        (folder.log(stream), folder.note(stream.name()), job.attempts().max(1));
    let (store, has_ended) = (other.checkpoints.clone(), job.conclusion().is_some());
    let open = move || {
        path.parent().map(fs::create_dir_all).transpose()?;
        let log = fs::File::options().create(true).append(true).open(path)?;
        let length = log.metadata()?.len();
        let splice: Splice =
            fs::read(&note).and_then(|bytes| frame::from_cbor(&bytes)).unwrap_or_default();
        let mut offset = splice.there + length.saturating_sub(splice.here);
        if splice.attempt.max(1) != number {
            offset = offset.min(carried_over(&job, &store, stream));
            fs::write(
                note,
                frame::to_cbor(&Splice { attempt: number, here: length, there: offset }),
            )?;
        }
        io::Result::Ok((log, offset))
    };
    let (log, offset) = blocking(open).await?;
    let (mut log, attempt) = (tokio::fs::File::from_std(log), AttemptId { job: id, number });
    let copied = transfer::relay_log(other, attempt, stream, (offset, true), &mut log).await;
    log.flush().await.and(copied).map(|()| has_ended)
}

/// How much of its earlier output a job's present attempt began with. It blocks.
fn carried_over(job: &Job, store: &Checkpoints, stream: Stream) -> u64 {
    let kept = || {
        Some(store.kept(job)?.log(&store.of(job.id), stream).iter().map(|(_, length)| length).sum())
    };
    match job.placement().filter(|it| it.agreement.order.spec.task.resume.is_some()) {
        None => 0,
        Some(it)
            if job.setbacks.iter().any(|setback| setback.attempt + 1 == it.attempt().number) =>
        {
            kept().unwrap_or(0)
        }
        Some(_) => u64::MAX,
    }
}

/// It blocks.
fn bring_back(
    (agent, attempt, spec): (&Agent, AttemptId, &JobSpec),
    (other, job): (&Agent, &Job),
    (stop, gateway): (Option<Ending>, Option<Gateway>),
) -> io::Result<Report> {
    let (folder, veil) = (agent.runner.folder(attempt), |ending| match &gateway {
        Some(gateway) => gateway.lending.veil(ending),
        None => ending,
    });
    let mut outcome = job.outcome_as_a_guest(other.clock.now(), stop);
    outcome.ending = veil(outcome.ending);
    if let Some(list) = outcome.outputs {
        agent
            .pool
            .cache(&spec.user)
            .take_from(&other.pool.cache(&job.spec.user), list)
            .map_err(io::Error::other)?;
    }
    if let Some(returns) = &mut outcome.returns {
        let name = gateway.as_ref().filter(|it| it.lending.is_veiled()).map(|it| &it.name);
        let journal = (&*other.results.log(job.id, Stream::Journal), returns.journal);
        returns.journal = Journal::retell(journal, &folder.log(Stream::Journal), name, veil)?;
        returns.first_failure =
            returns.first_failure.take().map(|(task, ending)| (task, veil(ending)));
    }
    for stream in Stream::BOTH {
        let log = fs::File::open(folder.log(stream))?;
        outcome.logs[stream as usize] = log.metadata()?.len();
        if outcome.logs[stream as usize] > 0 {
            log.sync_data()?;
        }
    }
    spec.task
        .part
        .iter()
        .for_each(|part| agent.loans.lend(part.workflow, &spec.user, outcome.outputs));
    // Failing that, the copy there is only kept for longer.
    let _ = other.results.mark_collected(job.id);
    let ago = job.conclusion().map_or(Duration::ZERO, |it| other.clock.now().since(it.at));
    Ok(Report::Ended { outcome: Box::new(Outcome { checkpoint: None, ..outcome }), ago })
}
