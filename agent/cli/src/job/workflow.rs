//! From a workflow's file to its request.
//!
//! Flags that stand above the tasks, or on the command line, hold for every task that does not say otherwise.
//! The name, deadline, price and penalty among them are the whole workflow's.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsString,
    mem,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};
use clap::{Args, Command, FromArgMatches};
use sord_daemon::schema::JobRequest;
use sord_host::in_parallel;
use sord_profiles::parse_duration;

use super::{
    draft::{Draft, Site},
    flags::JobFlags,
    inputs::inside,
};
use crate::{
    client::Client,
    exit::{Misuse, Refusal},
    flag_file::{FileTask, cause},
};

/// Drafting so many tasks takes far longer than starting a thread.
const AT_ONE_GO: usize = 4096;

/// The tasks that name each output.
type Makers = HashMap<PathBuf, Vec<u32>>;

struct Drafter<'a> {
    tasks: &'a [FileTask],
    /// What holds for all of them.
    common: JobFlags,
    grammar: Command,
    /// The same with each set of flags that has been met so far.
    known: HashMap<Vec<&'a str>, JobFlags>,
    makers: &'a Makers,
}

/// The draft of a job, or of the workflow that its flags name.
pub(super) fn draft(client: &Client, mut flags: JobFlags) -> Result<Draft> {
    let has_files = !flags.command.is_empty() || flags.workflow.is_some();
    let site = Site::new(has_files.then(|| client.get("status")).transpose()?)?;
    match flags.workflow.take() {
        Some((file, tasks)) => draft_tasks(&site, flags, (&file, &tasks)),
        None => site.draft(flags, &|_| false),
    }
}

fn draft_tasks(
    site: &Site,
    mut common: JobFlags,
    (file, tasks): (&Path, &[FileTask]),
) -> Result<Draft> {
    if !common.command.is_empty()
        || !common.output.is_empty()
        || common.array.is_some()
        || common.ranks.is_some()
    {
        bail!(Misuse(format!(
            "{}: a workflow's command, outputs, array and ranks belong in its tasks",
            file.display()
        )));
    }
    let request = JobRequest {
        name: common.name.take().or_else(|| Some(file.file_stem()?.to_string_lossy().into())),
        confidence: common.confidence,
        price: common.price.take().unwrap_or_default(),
        penalty: common.penalty.take().unwrap_or_default(),
        ..JobRequest::default()
    };
    let mut whole = Draft::of_workflow(site, request, common.deadline.take());
    let in_file = |error: anyhow::Error| match format!("{}: {error:#}", file.display()) {
        why if error.is::<Refusal>() => anyhow!(Refusal(why)),
        why => anyhow!(Misuse(why)),
    };
    let makers = makers(tasks);
    let parts = tasks.chunks(AT_ONE_GO).map(|part| (part, site.clone()));
    let draft_part = |(part, site): (&[FileTask], Site)| {
        let mut drafter = Drafter::new(common.clone(), tasks, &makers);
        let mut drafts = Draft::of_workflow(&site, JobRequest::default(), None);
        part.iter().try_for_each(|task| drafter.draft(&site, task).map(|it| drafts.add(it)))?;
        Ok(drafts)
    };
    for drafts in in_parallel(parts, draft_part) {
        whole.append(drafts.map_err(in_file)?);
    }
    Ok(whole)
}

fn makers(tasks: &[FileTask]) -> Makers {
    let mut makers = Makers::new();
    for (task, place) in tasks.iter().zip(0..) {
        for output in task.outputs.iter().filter_map(|output| inside(output.as_ref())) {
            makers.entry(output).or_default().push(place);
        }
    }
    makers
}

impl<'a> Drafter<'a> {
    fn new(common: JobFlags, tasks: &'a [FileTask], makers: &'a Makers) -> Self {
        let grammar = JobFlags::augment_args(
            Command::new("task").no_binary_name(true).args_override_self(true),
        );
        Self { tasks, common, grammar, known: HashMap::new(), makers }
    }

    fn draft(&mut self, site: &Site, task: &'a FileTask) -> Result<Draft> {
        let mut flags = self.flags(task)?;
        flags.command = task.command.iter().map(OsString::from).collect();
        flags.output = task.outputs.iter().map(PathBuf::from).collect();
        if let Some((line, runtime)) = &task.runtime {
            flags.runtime = Some(
                parse_duration(runtime)
                    .with_context(|| format!("{}: `runtime`", task.at(*line)))?,
            );
        }
        let is_made = |path: &Path| self.is_made(path, &task.after.1);
        for input in task.inputs.1.iter().map(Path::new).filter(|input| !is_made(input)) {
            if let Err(error) =
                flags.chdir.as_deref().unwrap_or(Path::new("")).join(input).metadata()
            {
                let hint = match self
                    .makers_of(input)
                    .map(|maker| &self.tasks[maker as usize])
                    .find(|it| it.name != task.name)
                {
                    Some(maker) => {
                        format!("; `{}` makes it, so name that in `after`", maker.name.1)
                    }
                    None if task.after.1.is_empty() => String::new(),
                    None => "; no task that it follows names it among its outputs".into(),
                };
                bail!("{}: input `{}`: {error}{hint}", task.at(task.inputs.0), input.display());
            }
            flags.input.push(flags.chdir.as_deref().unwrap_or(Path::new("")).join(input));
        }
        // An output that is left of an earlier run would pass for one that it has made.
        let own: Vec<PathBuf> = flags
            .output
            .iter()
            .filter_map(|output| inside(output))
            .filter(|it| !it.is_empty())
            .collect();
        let is_output = |path: &Path| {
            !own.is_empty()
                && inside(path)
                    .is_some_and(|path| own.iter().any(|output| path.starts_with(output)))
        };
        let mut draft = site
            .draft(flags, &|path| is_made(path) || is_output(path))
            .with_context(|| task.at(task.name.0))?;
        let is_listed = |path: &Path| {
            task.inputs.1.iter().any(|input| inside(input.as_ref()).is_some_and(|it| it == path))
        };
        for path in draft.request.inputs.entries().iter().map(|entry| entry.path.as_path()) {
            if let Some(maker) = self.earlier_maker(task, path).filter(|_| !is_listed(path)) {
                bail!(
                    "{}: `{}` is here, and `{}` makes it too; name that task in `after`, or the file in `inputs`",
                    task.at(task.name.0),
                    path.display(),
                    maker.name.1
                );
            }
        }
        let name = |place: &u32| self.tasks[*place as usize].name.1.clone();
        (draft.request.name, draft.request.service) = (Some(task.name.1.clone()), task.is_service);
        draft.request.after = task.after.1.iter().map(name).collect();
        Ok(draft)
    }

    /// Whether one of these tasks makes a path. A file that is here may well not be in a folder that they make.
    fn is_made(&self, path: &Path, after: &[u32]) -> bool {
        let is_named = |path: &Path| {
            let makers = self.makers.get(path).map_or(&[][..], Vec::as_slice);
            let (few, many) =
                if makers.len() < after.len() { (makers, after) } else { (after, makers) };
            few.iter().any(|task| many.binary_search(task).is_ok())
        };
        !self.makers.is_empty()
            && inside(path).is_some_and(|path| {
                is_named(&path) || (path.ancestors().any(is_named) && !path.exists())
            })
    }

    /// A task that has this very output, and that comes before this one in any way.
    fn earlier_maker(&self, task: &FileTask, path: &Path) -> Option<&FileTask> {
        let makers = self.makers.get(path)?;
        let (mut next, mut seen) = (task.after.1.clone(), HashSet::new());
        while let Some(place) = next.pop() {
            let earlier = &self.tasks[place as usize];
            if makers.binary_search(&place).is_ok() {
                return Some(earlier);
            }
            next.extend(earlier.after.1.iter().filter(|it| seen.insert(**it)));
        }
        None
    }

    /// The tasks among whose outputs a path is.
    fn makers_of(&self, path: &Path) -> impl Iterator<Item = u32> {
        let path = inside(path).unwrap_or_default();
        let lists: Vec<&Vec<u32>> =
            path.ancestors().filter_map(|above| self.makers.get(above)).collect();
        lists.into_iter().flatten().copied()
    }

    /// A task's own values replace the common ones, and its lists add to those.
    fn flags(&mut self, task: &'a FileTask) -> Result<JobFlags> {
        let words: Vec<&str> = task.flags.iter().map(|(_, flag)| &**flag).collect();
        if let Some(known) = self.known.get(&words) {
            return Ok(known.clone());
        }
        let mut flags = self.common.clone();
        let (require, env) = (mem::take(&mut flags.require), mem::take(&mut flags.env));
        let parsed = self
            .grammar
            .try_get_matches_from_mut(&words)
            .and_then(|own| flags.update_from_arg_matches(&own));
        if let Err(error) = parsed {
            let culprit = task
                .flags
                .iter()
                .find(|(_, flag)| self.grammar.try_get_matches_from_mut([flag]).is_err());
            let (line, flag) = culprit.unwrap_or(&task.name);
            let key = flag.trim_start_matches('-').split('=').next().unwrap_or_default();
            return Err(cause(&error).context(format!("{}: `{key}`", task.at(*line))));
        }
        flags.require.splice(..0, require);
        flags.env.splice(..0, env);
        Ok(self.known.entry(words).or_insert(flags).clone())
    }
}
