//! The ways in which this node can checkpoint a job, which it finds by trying.

use std::{
    collections::BTreeMap,
    env,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use sord_host::clock;
use sord_profiles::{PROGRAM_FOLDERS, SYSTEM_FOLDERS, Text};
use sord_protocol::{Checkpointer, Ending};

use crate::{
    Event, Folder, Instruction, Runner,
    confine::{Method, Program, Saving},
    control::Record,
    frame,
    standby::Standby,
};

const CRIU: &str = "criu";
/// For each step of the trial.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Default)]
pub struct Checkpointers {
    programs: BTreeMap<String, PathBuf>,
    /// Those that were named or found and do not work, each with the reason.
    pub broken: BTreeMap<String, String>,
}

impl Checkpointers {
    pub fn names(&self) -> Vec<String> {
        self.programs.keys().cloned().chain(["signal".into()]).collect()
    }

    pub(crate) fn method(&self, by: &Checkpointer) -> Option<Method> {
        let program = self.programs.get(by.name()).cloned();
        match by {
            Checkpointer::Signal(signal) => Some(Method::Signal(*signal)),
            Checkpointer::Criu => program.map(Method::Criu),
            Checkpointer::Custom(_) => program.map(Method::Custom),
        }
    }
}

impl Runner {
    pub(crate) fn find_checkpointers(&self, trial: &Folder) -> Checkpointers {
        let mut programs = self.site.checkpointers.clone();
        if let Some(criu) = installed(CRIU) {
            programs.entry(CRIU.into()).or_insert(criu);
        }
        let mut broken = BTreeMap::new();
        programs.retain(|name, program| {
            self.check(name, program, trial).map_err(|why| broken.insert(name.clone(), why)).is_ok()
        });
        Checkpointers { programs, broken }
    }

    fn check(&self, name: &str, program: &Path, trial: &Folder) -> Result<(), String> {
        let shown = SYSTEM_FOLDERS
            .iter()
            .map(Path::new)
            .chain(self.site.facts.shares.iter().map(|it| &*it.path));
        if self.enforcement().unconfined.is_some() {
            Err("it needs namespaces, which this node cannot make".into())
        } else if !shown.clone().any(|folder| program.starts_with(folder)) {
            Err(format!(
                "jobs do not see {}; install it under /usr or /opt, or --share its folder",
                program.display()
            ))
        } else if name == CRIU {
            self.check_criu(program, trial)
        } else {
            Ok(())
        }
    }

    /// A success is remembered until the machine restarts or the program changes.
    fn check_criu(&self, program: &Path, trial: &Folder) -> Result<(), String> {
        let edition = program.canonicalize().ok().and_then(|real| sord_host::edition(&real));
        let (note, stamp) =
            (self.site.state.join(CRIU), format!("{} {edition:?}\n", clock::boot_id()));
        if !fs::read_to_string(&note).is_ok_and(|noted| noted == stamp) {
            let saving = |resumes| Saving { method: Method::Criu(program.into()), resumes };
            let tried = self.prepare(trial, &self.stranger(), true).and_then(|()| {
                [false, true].into_iter().try_for_each(|it| self.try_out(trial, saving(it)))
            });
            tried.map_err(|error| format!("{} failed a trial: {error}", program.display()))?;
            // Without the note, the next start only tries again.
            let _ = fs::write(note, stamp);
        }
        Ok(())
    }

    /// Starts a process and checkpoints it, or else restores it.
    fn try_out(&self, trial: &Folder, saving: Saving) -> io::Result<()> {
        let resumes = saving.resumes;
        let mut setup = self.setup(self.stranger(), None, &[]);
        setup.confinement.saving = Some(saving);
        let standby = Standby::spawn(&self.site.program, trial, setup)?;
        let env = vec![("PATH".into(), Text::from(PROGRAM_FOLDERS.join(":").as_str()))];
        let program = Program { command: vec!["sleep".into(), "100".into()], env, chdir: None };
        let converse = |supervisor| -> io::Result<Result<(), String>> {
            frame::write(supervisor, &self.trial_launch(program))?;
            loop {
                match frame::read(supervisor)? {
                    Event::Sample(_) if resumes => return Ok(Ok(())),
                    Event::Sample(_) => {
                        frame::write(supervisor, &Instruction::Checkpoint { grace: PATIENCE })?
                    }
                    Event::Frozen(frozen) => return Ok(frozen.map(drop)),
                    _ => {}
                }
            }
        };
        standby.connection.set_read_timeout(Some(PATIENCE))?;
        let verdict = converse(&standby.connection);
        // One that has ended by itself needs no telling.
        let _ = frame::write(&standby.connection, &Instruction::Stop(Ending::Vacated));
        standby.dismiss();
        let ending = || {
            frame::read::<Record>(File::open(trial.record())?)
                .map(|record| format!("its process {}", record.ending))
        };
        verdict.or_else(|_| ending().map(Err))?.map_err(io::Error::other)
    }
}

fn installed(name: &str) -> Option<PathBuf> {
    let own = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&own).chain(PROGRAM_FOLDERS.map(PathBuf::from));
    folders.map(|folder| folder.join(name)).find(|path| path.is_absolute() && path.is_file())
}
