//! From a job as it is requested to the terms in which the protocol deals.

use std::time::Duration;

use sord_profiles::{Confidence, Cores, Estimate, Requirement, Text};
use sord_protocol::{Ask, Digest, JobSpec, Needs, Repeat, Task, TaskSet, User};
use sord_runner::{Cache, FileError, Kind};

use super::{
    failure::{Failure, Result},
    schema::JobRequest,
};
use crate::agent::Agent;

impl JobRequest {
    pub(super) fn ask(&self, user: User) -> Result<Ask> {
        JobSpec::check_retries(self.retries).map_err(Failure::invalid)?;
        let mut require = self.require.clone();
        for (key, value) in [("node", &self.node), ("share", &self.chdir)] {
            let implied = value.as_deref().map(|value| Requirement::equals(key, value));
            require.extend(implied.transpose().map_err(Failure::invalid)?);
        }
        require.extend(self.program().and_then(Requirement::to_run));
        require.sort();
        require.dedup();
        let needs = Needs {
            require,
            cores: self.cores.unwrap_or(Cores::ONE),
            memory: self.memory,
            gpus: self.gpus,
            disk: self.inputs.size(),
            tasks: self.array.as_ref().map_or(0, TaskSet::len),
            estimate: duration("runtime", self.runtime)?
                .map(|time| Estimate::declared(time).into()),
            ..Needs::default()
        };
        let confidence = self.confidence.unwrap_or(Confidence::DEFAULT);
        Ok(Ask { user, needs, deadline: duration("deadline", self.deadline)?, confidence })
    }

    /// It blocks, to save the list of inputs.
    pub(super) fn spec(self, ask: Ask, agent: &Agent) -> Result<JobSpec> {
        let has_inputs = !self.inputs.entries().is_empty();
        let inputs =
            has_inputs.then(|| self.save_inputs(&agent.pool.cache(&ask.user))).transpose()?;
        let signature = self.signature(&agent.programs)?;
        let task = Task {
            command: self.command,
            env: self.env.into_iter().map(|(name, value)| (name.as_str().into(), value)).collect(),
            chdir: self.chdir.as_deref().map(Text::from),
            inputs,
            outputs: self.outputs,
            stdin: self.stdin,
            repeat: self.array.map_or(Repeat::Once, Repeat::Array),
            time_limit: duration("time_limit", self.time_limit)?,
        };
        Ok(JobSpec {
            name: self.name,
            user: ask.user,
            needs: ask.needs,
            task,
            signature,
            baseline: None,
            confidence: ask.confidence,
            retries: self.retries,
            lost_after: duration("lost_after", self.lost_after)?
                .unwrap_or(JobSpec::DEFAULT_LOST_AFTER),
        })
    }

    /// Checks that the inputs have been uploaded, and saves the list of them.
    fn save_inputs(&self, cache: &Cache) -> Result<Digest> {
        if let Some(missing) = cache.absent(self.inputs.digests()).first() {
            return Err(FileError::Missing(*missing).into());
        }
        for entry in self.inputs.entries() {
            if let Kind::File { digest, size, .. } = entry.kind
                && cache.path(digest).metadata()?.len() != size
            {
                return Err(Failure::invalid(format_args!(
                    "`{}` is not of the size given for it: it may have changed while it was sent",
                    entry.path
                )));
            }
        }
        Ok(cache.save(&self.inputs)?)
    }

    /// The command's program, unless it is to be sought on a `PATH` of the job's own.
    fn program(&self) -> Option<&str> {
        let program = str::from_utf8(&self.command.first()?.0).ok()?;
        (program.contains('/') || !self.env.contains_key("PATH")).then_some(program)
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
