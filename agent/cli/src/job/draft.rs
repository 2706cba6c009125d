//! From a job's flags and the folder that it is started in, to a request and the files to send.

use std::{
    env,
    path::{self, Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use sord_daemon::schema::{JobRequest, Status};
use sord_profiles::Text;

use super::{flags::JobFlags, inputs::Inputs, program::Surroundings};
use crate::{
    client::Client,
    exit::{Misuse, Refusal},
};

#[derive(Debug)]
pub(super) struct Draft {
    pub(super) request: JobRequest,
    pub(super) inputs: Inputs,
    /// Whether this node hands its jobs to a member.
    pub(super) is_laptop: bool,
    deadline: Option<Instant>,
    start: Option<Instant>,
}

impl Draft {
    pub(super) fn new(client: &Client, flags: JobFlags) -> Result<Self> {
        let seconds = |duration: Option<Duration>| duration.as_ref().map(Duration::as_secs_f64);
        let here = env::current_dir().context("cannot find the current folder")?;
        let status =
            (!flags.command.is_empty()).then(|| client.get::<Status>("status")).transpose()?;
        let is_laptop = status.as_ref().is_some_and(|it| it.hands_over);
        let shares: Vec<PathBuf> =
            status.into_iter().flat_map(|it| it.shares).map(PathBuf::from).collect();
        let is_shared = |path: &Path| {
            let is_inside = |real: PathBuf| shares.iter().any(|share| real.starts_with(share));
            !shares.is_empty() && path.canonicalize().is_ok_and(is_inside)
        };
        let chdir =
            flags.chdir.map(path::absolute).transpose()?.or(is_shared(&here).then(|| here.clone()));
        let command: Vec<Text> = flags.command.into_iter().map(Text::from).collect();

        let relative = |path: &Path| Text::from(path.strip_prefix(&here).unwrap_or(path));
        let outputs: Vec<Text> = flags.output.iter().map(|path| relative(path)).collect();
        if let Some(output) =
            flags.output.iter().find(|it| it.to_string_lossy().contains("SORD_TASK"))
        {
            bail!(Misuse(format!(
                "--output {}: every task has the same outputs; name a folder, or leave --output out to get all new files",
                output.display()
            )));
        }
        let mut inputs = Inputs::default();
        if chdir.is_none() {
            inputs = Inputs::find(&here, &command, &flags.input)?;
            inputs.make_way_for(&here, &outputs);
        } else if let Some(stray) = flags.input.iter().find(|path| !is_shared(&here.join(path))) {
            bail!(Misuse(format!(
                "--input {}: this folder is shared, so the job runs in it and no files travel; copy it into the share",
                stray.display()
            )));
        }
        let folder = chdir.as_deref().unwrap_or(&here);

        let mut request = JobRequest {
            shared_files: inputs.others_named(folder, &command),
            inputs: inputs.outline(&command)?,
            command,
            name: flags.name,
            array: flags.array,
            confidence: flags.confidence,
            runtime: seconds(flags.runtime),
            cores: flags.cores,
            memory: flags.memory,
            gpus: flags.gpus,
            time_limit: seconds(flags.time_limit),
            retries: flags.retries,
            lost_after: seconds(flags.lost_after),
            require: flags.require,
            booking: flags.booking,
            checkpoint: flags.checkpoint,
            checkpoint_every: seconds(flags.checkpoint_every),
            checkpoint_grace: seconds(flags.checkpoint_grace),
            price: flags.price.unwrap_or_default(),
            penalty: flags.penalty.unwrap_or_default(),
            env: flags.env.into_iter().collect(),
            chdir: chdir.as_deref().map(utf8).transpose()?,

            outputs,
            ..JobRequest::default()
        };

        Surroundings { folder, shares: &shares, inputs: &inputs }.provide_for(&mut request)?;
        Ok(Self { request, inputs, is_laptop, deadline: flags.deadline, start: flags.start })
    }

    /// The request, with what is now left of its deadline.
    pub(super) fn now(&mut self) -> Result<&JobRequest> {
        let left = self.deadline.map(|due| due.saturating_duration_since(Instant::now()));
        if left.is_some_and(|left| left.is_zero()) {
            bail!(Refusal("the deadline passed before the job could be submitted".into()));
        }
        self.request.deadline = left.as_ref().map(Duration::as_secs_f64);
        self.request.start = self.start.map(until);
        Ok(&self.request)
    }
}

fn utf8(path: &Path) -> Result<String> {
    path.to_str().map(str::to_owned).context("a shared folder's path must be UTF-8")
}

/// The seconds from now until then. A moment that has passed is as good as now.
pub(super) fn until(moment: Instant) -> f64 {
    moment.saturating_duration_since(Instant::now()).as_secs_f64().max(0.001)
}
