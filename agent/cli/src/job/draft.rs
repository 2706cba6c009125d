//! From a job's flags and the folder that it is started in, to a request and the files to send.

use std::{
    env,
    path::{self, Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use sord_daemon::schema::{JobRequest, Status};
use sord_profiles::Text;

use super::{
    flags::JobFlags,
    inputs::{self, Hashes, Inputs},
    program::{Lookups, Surroundings},
};
use crate::{
    client::Client,
    exit::{Misuse, Refusal},
    sbatch,
};

/// In seconds from now.
const AT_ONCE: f64 = 0.001;

#[derive(Debug)]
pub(super) struct Draft {
    pub(super) request: JobRequest,
    /// Whether this node hands its jobs to a member.
    pub(super) is_laptop: bool,
    own: Own,
    /// For each of a workflow's tasks.
    tasks: Vec<Own>,
    hashes: Hashes,
}

/// What a request does not hold until it is sent.
#[derive(Debug, Default)]
struct Own {
    inputs: Inputs,
    deadline: Option<Instant>,
    start: Option<Instant>,
}

/// Where jobs are started from, with what has been found out about that.
#[derive(Debug, Clone)]
pub(super) struct Site {
    here: PathBuf,
    is_here_shared: bool,
    shares: Vec<PathBuf>,
    is_laptop: bool,
    hashes: Hashes,
    lookups: Lookups,
}

impl Site {
    pub(super) fn new(status: Option<Status>) -> Result<Self> {
        let here = env::current_dir().context("cannot find the current folder")?;
        let is_laptop = status.as_ref().is_some_and(|it| it.hands_over);
        let shares: Vec<PathBuf> =
            status.into_iter().flat_map(|it| it.shares).map(PathBuf::from).collect();
        let (hashes, lookups) = Default::default();
        Ok(Self {
            is_here_shared: is_shared(&shares, &here),
            here,
            shares,
            is_laptop,
            hashes,
            lookups,
        })
    }

    /// A file that `is_made` will be there by the time that the job starts, and is not sent.
    pub(super) fn draft(
        &self,
        mut flags: JobFlags,
        is_made: &dyn Fn(&Path) -> bool,
    ) -> Result<Draft> {
        let seconds = |duration: Option<Duration>| duration.as_ref().map(Duration::as_secs_f64);
        let Self { here, shares, hashes, lookups, .. } = self;
        let chdir = flags
            .chdir
            .map(path::absolute)
            .transpose()?
            .or(self.is_here_shared.then(|| here.clone()));
        let place = (chdir.as_deref().unwrap_or(here), chdir.is_some());
        if let Some(terms) = &mut flags.sbatch {
            flags.input.extend(sbatch::provide_for_output(
                terms,
                place,
                shares,
                &mut flags.output,
            )?);
        }
        let command: Vec<Text> = flags.command.into_iter().map(Text::from).collect();

        let program = command.first().and_then(|word| word.as_path().file_stem());
        if flags.ranks.is_some()
            && program.is_some_and(|name| name == "mpiexec" || name == "mpirun")
        {
            bail!(Misuse("sord starts the ranks itself, so leave out mpiexec or mpirun".into()));
        }

        let relative = |path: &Path| Text::from(path.strip_prefix(here).unwrap_or(path));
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
            inputs = Inputs::find(here, &command, &flags.input, is_made)?;
            inputs.make_way_for(here, &outputs);
        } else if let Some(stray) =
            flags.input.iter().find(|path| !is_shared(shares, &here.join(path)))
        {
            bail!(Misuse(format!(
                "--input {}: this folder is shared, so the job runs in it and no files travel; copy it into the share",
                stray.display()
            )));
        }
        let folder = chdir.as_deref().unwrap_or(here);

        let mut request = JobRequest {
            shared_files: inputs.others_named(chdir.as_deref(), &command, (hashes, is_made)),
            inputs: inputs.outline(&command, hashes)?,
            command,
            name: flags.name,
            array: flags.array,
            confidence: flags.confidence,
            runtime: seconds(flags.runtime),
            cores: flags.cores,
            memory: flags.memory,
            gpus: flags.gpus.unwrap_or(0),
            ranks: flags.ranks.unwrap_or(0),
            time_limit: seconds(flags.time_limit),
            retries: flags.retries.unwrap_or(0),
            lost_after: seconds(flags.lost_after),
            require: flags.require,
            booking: flags.booking,
            may_leave: flags.may_leave,
            sbatch: flags.sbatch,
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

        Surroundings { folder, shares, inputs: &inputs, is_made, lookups }
            .provide_for(&mut request)?;
        let own = Own { inputs, deadline: flags.deadline, start: flags.start };
        Ok(Draft {
            request,
            is_laptop: self.is_laptop,
            own,
            tasks: Vec::new(),
            hashes: self.hashes.clone(),
        })
    }
}

impl Draft {
    /// One that has no tasks yet.
    pub(super) fn of_workflow(site: &Site, request: JobRequest, deadline: Option<Instant>) -> Self {
        let own = Own { deadline, ..Own::default() };
        Self {
            request,
            is_laptop: site.is_laptop,
            own,
            tasks: Vec::new(),
            hashes: site.hashes.clone(),
        }
    }

    pub(super) fn add(&mut self, task: Self) {
        self.request.tasks.push(task.request.into());
        self.tasks.push(task.own);
    }

    /// Takes over the tasks of another workflow.
    pub(super) fn append(&mut self, mut other: Self) {
        self.request.tasks.append(&mut other.request.tasks);
        self.tasks.append(&mut other.tasks);
    }

    /// Of all the files to send, each counted once.
    pub(super) fn size(&self) -> sord_profiles::Bytes {
        inputs::size(self.tasks.iter().chain([&self.own]).map(|own| &own.inputs))
    }

    /// Sends the agent the files that it lacks.
    pub(super) fn upload(&mut self, client: &Client) -> Result<()> {
        let all: Vec<&Inputs> =
            self.tasks.iter().chain([&self.own]).map(|own| &own.inputs).collect();
        let mut manifests = inputs::upload(client, &all, &self.hashes)?;
        self.request.inputs = manifests.pop().unwrap_or_default();
        self.request
            .tasks
            .iter_mut()
            .zip(manifests)
            .for_each(|(task, manifest)| task.inputs = manifest);
        Ok(())
    }

    /// The request, with what is now left of its deadline.
    pub(super) fn now(&mut self) -> Result<&JobRequest> {
        let now = Instant::now();
        self.tasks
            .iter()
            .zip(&mut self.request.tasks)
            .try_for_each(|(own, task)| own.time(now, task))?;
        self.own.time(now, &mut self.request)?;
        Ok(&self.request)
    }
}

impl Own {
    fn time(&self, now: Instant, request: &mut JobRequest) -> Result<()> {
        let left = |moment: Instant| moment.saturating_duration_since(now).as_secs_f64();
        if self.deadline.is_some_and(|due| due <= now) {
            bail!(Refusal("the deadline passed before the job could be submitted".into()));
        }
        (request.deadline, request.start) =
            (self.deadline.map(left), self.start.map(|start| left(start).max(AT_ONCE)));
        Ok(())
    }
}

fn is_shared(shares: &[PathBuf], path: &Path) -> bool {
    let is_inside = |real: PathBuf| shares.iter().any(|share| real.starts_with(share));
    !shares.is_empty() && path.canonicalize().is_ok_and(is_inside)
}

fn utf8(path: &Path) -> Result<String> {
    path.to_str().map(str::to_owned).context("a shared folder's path must be UTF-8")
}

/// The seconds from now until then. A moment that has passed is as good as now.
pub(super) fn until(moment: Instant) -> f64 {
    moment.saturating_duration_since(Instant::now()).as_secs_f64().max(AT_ONCE)
}
