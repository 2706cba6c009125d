//! From a job as it is requested to the terms in which the protocol deals.

use std::time::Duration;

use sord_profiles::{Bytes, Confidence, Cores, Estimate, Requirement, Text};
use sord_protocol::{
    Ask, Checkpointing, Digest, JobId, JobSpec, Needs, Repeat, Stakes, Task, TaskRole, TaskSet,
    User,
};
use sord_runner::{Cache, FileError};

use super::{
    caller::Caller,
    failure::{Failure, Result},
    schema::JobRequest,
};
use crate::agent::Agent;

impl JobRequest {
    pub(super) async fn ask(&self, caller: &Caller) -> Result<Ask> {
        if self.service || !self.after.is_empty() {
            return Err(Failure::invalid("only a workflow's task has `after` or `service`"));
        }
        let booking = match &self.booking {
            Some(id) => Some(reservation(caller, id).await?),
            None => None,
        };
        self.ask_as(&caller.user, booking, caller.agent.traffic.cap())
    }

    pub(super) fn ask_as(
        &self,
        user: &User,
        booking: Option<(JobId, Requirement)>,
        bandwidth: Option<Bytes>,
    ) -> Result<Ask> {
        JobSpec::check_retries(self.retries).map_err(Failure::invalid)?;
        let mut require = self.require.clone();
        for (key, value) in [("node", &self.node), ("share", &self.chdir)] {
            let implied = value.as_deref().map(|value| Requirement::equals(key, value));
            require.extend(implied.transpose().map_err(Failure::invalid)?);
        }
        require.extend(self.program().and_then(Requirement::to_run));
        require.extend(booking.as_ref().map(|(_, place)| place.clone()));
        require.sort();
        require.dedup();
        let needs = Needs {
            require,
            cores: self.cores.unwrap_or(if self.service { Needs::SLIVER } else { Cores::ONE }),
            memory: self.memory,
            gpus: self.gpus,
            disk: self.inputs.size(),
            tasks: self.array.as_ref().map_or(0, TaskSet::len),
            estimate: duration("runtime", self.runtime)?
                .map(|time| Estimate::declared(time).into()),
            checkpointing: self.checkpointing()?,
            start: duration("start", self.start)?,
            length: duration("length", self.length)?,
            booking: booking.map(|(id, _)| id),
            bandwidth,
            ranks: self.ranks,
            may_leave: self.may_leave,
            is_sbatch: self.sbatch.is_some(),
            role: self.service.then_some(TaskRole::Service),
            ..Needs::default()
        };
        let confidence = self.confidence.unwrap_or(Confidence::DEFAULT);
        let deadline = duration("deadline", self.deadline)?;
        if deadline.is_some() && needs.is_reservation() {
            return Err(Failure::invalid("a reservation has a length, and no deadline"));
        } else if deadline.zip(needs.start).is_some_and(|(deadline, start)| deadline <= start) {
            return Err(Failure::invalid(
                "the deadline is not after the start; both are counted from now",
            ));
        }
        Ok(Ask {
            user: user.clone(),
            needs,
            deadline,
            confidence,
            time_limit: duration("time_limit", self.time_limit)?,
        })
    }

    fn checkpointing(&self) -> Result<Option<Box<Checkpointing>>> {
        let (every, grace) = (
            duration("checkpoint_every", self.checkpoint_every)?,
            duration("checkpoint_grace", self.checkpoint_grace)?,
        );
        match self.checkpoint.clone() {
            None if every.or(grace).is_some() => {
                Err(Failure::invalid("an interval or a grace needs a checkpointer, such as criu"))
            }
            by => Ok(by.map(|by| {
                Checkpointing {
                    every,
                    grace: grace.unwrap_or(Checkpointing::DEFAULT_GRACE),
                    is_retried: self.retries > 0,
                    ..Checkpointing::by(by)
                }
                .into()
            })),
        }
    }

    /// It blocks, to save the list of inputs.
    pub(super) fn spec(self, ask: Ask, agent: &Agent) -> Result<JobSpec> {
        let has_inputs = !self.inputs.entries().is_empty();
        let inputs =
            has_inputs.then(|| self.save_inputs(&agent.pool.cache(&ask.user))).transpose()?;
        let signature = self.signature(|program| agent.programs.hash(program), Bytes::ZERO)?;
        let mut spec = JobSpec { signature, ..self.terms(ask)? };
        spec.task.inputs = inputs;
        Ok(spec)
    }

    /// All but its inputs and its signature.
    pub(super) fn terms(self, ask: Ask) -> Result<JobSpec> {
        let task = Task {
            command: self.command,
            env: self.env.into_iter().map(|(name, value)| (name.as_str().into(), value)).collect(),
            chdir: self.chdir.as_deref().map(Text::from),
            outputs: self.outputs,
            stdin: self.stdin,
            sbatch: self.sbatch.map(Into::into),
            repeat: self.array.map_or(Repeat::Once, Repeat::Array),
            time_limit: duration("time_limit", self.time_limit)?,
            ..Task::default()
        };
        Ok(JobSpec {
            name: self.name,
            user: ask.user,
            needs: ask.needs,
            task,
            signature: None,
            baseline: None,
            confidence: ask.confidence,
            retries: self.retries,
            stakes: Stakes { price: self.price, penalty: self.penalty },
            lost_after: duration("lost_after", self.lost_after)?
                .unwrap_or(JobSpec::DEFAULT_LOST_AFTER),
        })
    }

    /// Checks that the inputs have been uploaded, and saves the list of them.
    fn save_inputs(&self, cache: &Cache) -> Result<Digest> {
        let files = self
            .inputs
            .entries()
            .iter()
            .filter_map(|entry| Some((entry.kind.digest()?, entry.kind.size().0)));
        must_have_come(cache, files)?;
        Ok(cache.save(&self.inputs)?)
    }

    /// The command's program, unless it is to be sought on a `PATH` of the job's own.
    fn program(&self) -> Option<&str> {
        let program = str::from_utf8(&self.command.first()?.0).ok()?;
        (program.contains('/') || !self.env.contains_key("PATH")).then_some(program)
    }
}

/// One of the caller's that is not over, with what keeps a job to its node.
pub(super) async fn reservation(caller: &Caller, id: &str) -> Result<(JobId, Requirement)> {
    let booking = caller.job(id.trim()).await?;
    let id = booking.id;
    match booking.placement() {
        _ if !booking.spec.needs.is_reservation() => Err(Failure::invalid(format_args!(
            "{id} is a job, and no reservation; `sord reserve` makes one"
        ))),
        _ if booking.spec.user != caller.user => {
            Err(Failure::forbidden(format_args!("reservation {id} is {}'s", booking.spec.user)))
        }
        Some(placed) if booking.conclusion().is_none() => Ok((
            id,
            Requirement::equals("node", &format!("{:.12}", placed.contact.id))
                .map_err(Failure::internal)?,
        )),
        _ if booking.conclusion().is_some() => {
            Err(Failure::conflict(format_args!("reservation {id} is over")))
        }
        _ => Err(Failure::conflict(format_args!("reservation {id} is on no node at present"))),
    }
}

pub(super) fn duration(field: &str, seconds: Option<f64>) -> Result<Option<Duration>> {
    const TEN_YEARS: f64 = 10.0 * 366.0 * 24.0 * 3600.0;
    let check = |seconds: f64| match seconds > 0.0 && seconds <= TEN_YEARS {
        true => Ok(Duration::from_secs_f64(seconds)),
        false => Err(Failure::invalid(format_args!(
            "{field} must be more than 0 seconds, and at most 10 years"
        ))),
    };
    seconds.map(check).transpose()
}

/// It blocks.
pub(super) fn must_have_come(
    cache: &Cache,
    files: impl Iterator<Item = (Digest, u64)>,
) -> Result<()> {
    for (digest, size) in files {
        if !cache.absent([digest]).is_empty() {
            return Err(FileError::Missing(digest).into());
        } else if cache.path(digest).metadata()?.len() != size {
            return Err(Failure::invalid(format_args!(
                "file {digest:.12} is not of the size given for it: it may have changed while it was sent"
            )));
        }
    }
    Ok(())
}
