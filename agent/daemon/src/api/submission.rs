//! From a job as it is requested to the terms in which the protocol deals.

use std::{path::Path, time::Duration};

use sord_profiles::{
    Confidence, Cores, Estimate, PROGRAM_FOLDERS, Requirement, SYSTEM_FOLDERS, Text,
};
use sord_protocol::{Ask, Digest, JobSpec, Needs, Task, User};
use sord_runner::{Cache, FileError, Kind};

use super::{
    failure::{Failure, Result},
    schema::JobRequest,
};

impl JobRequest {
    pub(super) fn ask(&self, user: User) -> Result<Ask> {
        let implied =
            [("node", self.node.as_deref()), ("share", self.chdir.as_deref()), self.program()];
        let mut require = self.require.clone();
        for (key, value) in implied {
            require.extend(
                value
                    .map(|value| Requirement::equals(key, value))
                    .transpose()
                    .map_err(Failure::invalid)?,
            );
        }
        require.sort();
        require.dedup();
        let needs = Needs {
            require,
            cores: self.cores.unwrap_or(Cores::ONE),
            memory: self.memory,
            gpus: self.gpus,
            disk: self.inputs.size(),
            estimate: duration("runtime", self.runtime)?.map(Estimate::declared),
            ..Needs::default()
        };
        let confidence = self.confidence.unwrap_or(Confidence::DEFAULT);
        Ok(Ask { user, needs, deadline: duration("deadline", self.deadline)?, confidence })
    }

    pub(super) fn spec(self, ask: Ask, inputs: Option<Digest>) -> Result<JobSpec> {
        let task = Task {
            command: self.command,
            env: self.env.into_iter().map(|(name, value)| (name.as_str().into(), value)).collect(),
            chdir: self.chdir.as_deref().map(Text::from),
            inputs,
            outputs: self.outputs,
            stdin: self.stdin,
            time_limit: duration("time_limit", self.time_limit)?,
        };
        Ok(JobSpec {
            name: self.name,
            user: ask.user,
            needs: ask.needs,
            task,
            confidence: ask.confidence,
            retries: self.retries,
            lost_after: duration("lost_after", self.lost_after)?
                .unwrap_or(JobSpec::DEFAULT_LOST_AFTER),
        })
    }

    /// Checks that the inputs have been uploaded, and saves the list of them.
    pub(super) fn save_inputs(&self, cache: &Cache) -> Result<Digest> {
        if let Some(missing) = cache.missing(self.inputs.digests()).first() {
            return Err(FileError::Missing(*missing).into());
        }
        for entry in self.inputs.entries() {
            if let Kind::File { digest, size, .. } = entry.kind
                && cache.path(digest).metadata()?.len() != size
            {
                return Err(Failure::invalid(format_args!(
                    "the size given for `{}` is not its content's",
                    entry.path
                )));
            }
        }
        Ok(cache.save(&self.inputs)?)
    }

    /// What a node must have for the command's program to be found there.
    fn program(&self) -> (&'static str, Option<&str>) {
        let program = self.command.first().and_then(|program| str::from_utf8(&program.0).ok());
        let Some(program) = program.filter(|program| !program.is_empty()) else {
            return ("program", None);
        };
        let path = Path::new(program);
        let is_listed =
            PROGRAM_FOLDERS.iter().any(|folder| path.parent() == Some(Path::new(folder)));
        let is_unseen = path.is_absolute()
            && !SYSTEM_FOLDERS.iter().chain(&["/job"]).any(|f| path.starts_with(f));
        match program.contains('/') {
            false => ("program", Some(program).filter(|_| !self.env.contains_key("PATH"))),
            true if is_listed => ("program", Some(program)),
            true => ("share", Some(program).filter(|_| is_unseen)),
        }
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
