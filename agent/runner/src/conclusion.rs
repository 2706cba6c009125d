//! Finding what became of an attempt whose supervisor has hung up.

use std::{
    fs::{self, File},
    io,
    time::Duration,
};

use sord_host::clock;
use sord_profiles::Finding;
use sord_protocol::{AttemptId, Ending, JobSpec, Lap, Outcome, Report, Returns};

use crate::{
    Cache, Folder, Heading, Journal, Runner, Stream, TaskResult,
    control::Record,
    coupler::Post,
    files::is_for_want_of_space,
    frame,
    harvest::{Harvest, harvest},
};

impl Runner {
    /// What became of it, with its files put in the cache.
    ///
    /// While the disk has no room for that, the report is an `Err`: it says that the files are lost,
    /// which they are not if this is called again in time.
    pub fn conclude(
        &self,
        attempt: AttemptId,
        spec: &JobSpec,
        cache: &Cache,
    ) -> Result<Report, Report> {
        let folder = self.folder(attempt);
        let Some((mut outcome, ago)) = recorded(&folder) else { return Ok(Report::NeverStarted) };
        if matches!(outcome.ending, Ending::Vanished(_)) {
            self.cgroups.clear();
        }
        outcome.logs = Stream::BOTH.map(|stream| folder.length_of(stream));
        if outcome.ending == Ending::Vacated {
            outcome.checkpoint = folder.latest_checkpoint().map(Box::new);
            if outcome.checkpoint.is_none() {
                outcome.ending = Ending::Vanished("its checkpoint is gone".into());
            }
        }
        if outcome.ending.is_departure() {
            return Ok(Report::Ended { outcome: Box::new(outcome), ago });
        }
        if spec.task.part.as_ref().is_some_and(|part| !part.sequels.is_empty()) {
            count_laps(&folder, &mut outcome);
        }
        // A job in a shared folder leaves its files there.
        let harvested = spec.task.chdir.is_none().then(|| harvest(&folder, &spec.task, cache));
        let mut lacks_room = matches!(&harvested, Some(Err(error)) if error.is_for_want_of_space());
        let flaw = harvested.and_then(|harvested| match harvested {
            Ok(Harvest { outputs, flaw }) => {
                (outcome.outputs, outcome.size) =
                    outputs.map_or_default(|(list, size)| (Some(list), size));
                flaw
            }
            Err(error) => Some(format!("its files could not be kept: {:.200}", error.to_string())),
        });
        match &outcome.ending {
            Ending::Vanished(_) | Ending::CannotStart(_) if spec.task.batch().is_some() => {}
            _ if spec.task.batch().is_some() => match self.write_journal(&folder, &outcome, flaw) {
                Ok(returns) => outcome.returns = Some(Box::new(returns)),
                Err(error) => {
                    lacks_room |= is_for_want_of_space(&error);
                    outcome.ending =
                        Ending::Vanished(format!("its results are unreadable: {error}"));
                }
            },
            _ => outcome.ending = flawed(outcome.ending, flaw.as_ref()),
        }
        if !lacks_room && !matches!(outcome.ending, Ending::Vanished(_)) {
            self.keep_leftovers(&folder, spec, cache);
        }
        let report = Report::Ended { outcome: Box::new(outcome), ago };
        if lacks_room { Err(report) } else { Ok(report) }
    }

    /// All that the integrity monitor found in it.
    pub fn findings(&self, attempt: AttemptId) -> Vec<Finding> {
        let record = File::open(self.folder(attempt).record()).and_then(frame::read::<Record>);
        record.map(|record| record.findings).unwrap_or_default()
    }

    /// An unconfined job may have left a process behind, and a restored one's files are its checkpoint's.
    fn keep_leftovers(&self, folder: &Folder, JobSpec { task, .. }: &JobSpec, cache: &Cache) {
        let is_safe = self.enforcement().unconfined.is_none() && task.resume.is_none();
        if let Some(Ok(inputs)) = task.inputs.filter(|_| is_safe).map(|list| cache.manifest(list)) {
            self.leftovers.keep(folder, (&inputs, &task.outputs), cache);
        }
    }

    /// A `flaw` in a batch's files is one in all its tasks.
    fn write_journal(
        &self,
        folder: &Folder,
        outcome: &Outcome,
        flaw: Option<String>,
    ) -> io::Result<Returns> {
        let mut results: Vec<TaskResult> = frame::read(File::open(folder.results())?)?;
        let mut returns = Returns { has_files: outcome.outputs.is_some(), ..Returns::default() };
        for result in &mut results {
            result.ending = flawed(result.ending.clone(), flaw.as_ref());
            returns.note(result.task, &result.ending);
        }
        let heading = Heading {
            node: self.site.facts.node.clone(),
            tasks: results.iter().map(|result| result.task).collect(),
            logs: outcome.logs,
            files: outcome.outputs,
            record: None,
        };
        returns.journal = Journal::append(&folder.log(Stream::Journal), 0, &[(heading, results)])?;
        Ok(returns)
    }
}

impl Folder {
    /// For an attempt whose supervisor has left no word, and never will.
    pub(crate) fn record_unless_ended(&self, ending: Ending) -> io::Result<()> {
        match File::open(self.record()).and_then(frame::read::<Record>) {
            Ok(_) => Ok(()),
            Err(_) => fs::write(self.record(), frame::encode(&Record::from(ending))),
        }
    }
}

/// Gives a job with sequels the ending of the last task that began, unless something befell the whole.
fn count_laps(folder: &Folder, outcome: &mut Outcome) {
    let results =
        File::open(folder.results()).and_then(frame::read::<Vec<TaskResult>>).unwrap_or_default();
    let last = results
        .last()
        .map_or(Ending::Vanished("its results are unreadable".into()), |it| it.ending.clone());
    if outcome.ending == Ending::Exited(0) {
        outcome.ending = last;
    }
    let lap = |&TaskResult { logs, cpu, active, .. }: &TaskResult| Lap { logs, cpu, active };
    outcome.laps =
        results.split_last().map_or_default(|(_, earlier)| earlier.iter().map(lap).collect());
}

/// How it ended and how long ago, unless it never began.
fn recorded(folder: &Folder) -> Option<(Outcome, Duration)> {
    let vanished = |why: &str| Some((Ending::Vanished(why.into()).into(), Duration::ZERO));
    // Even with a record, the files that it wrote may not have reached the disk.
    let is_elsewhere = Post::of(folder).exists();
    if !is_elsewhere
        && !fs::read_to_string(folder.staged()).is_ok_and(|boot| boot == clock::boot_id())
    {
        return vanished("the machine restarted");
    }
    let bytes = match fs::read(folder.record()) {
        read if is_elsewhere => read.unwrap_or_default(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
        Ok(bytes) if bytes.iter().all(|byte| *byte == 0) => return None,
        read => read.unwrap_or_default(),
    };
    match frame::read::<Record>(&bytes[..]) {
        Ok(Record { ending, usage, behaviour, at, .. }) => {
            let written = || folder.record().metadata().ok()?.modified().ok()?.elapsed().ok();
            let ago = if is_elsewhere {
                written().unwrap_or_default()
            } else {
                clock::since_boot().saturating_sub(at)
            };
            Some((Outcome { usage, behaviour, ..ending.into() }, ago))
        }
        Err(_) => vanished("its supervisor was killed"),
    }
}

fn flawed(ending: Ending, flaw: Option<&String>) -> Ending {
    match (ending, flaw) {
        (Ending::Exited(0), Some(why)) => Ending::BadOutput(why.clone()),
        (ending, _) => ending,
    }
}
