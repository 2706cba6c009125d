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
    confine::{Criu, KERNEL_FACTS, Method, Program, Saving},
    control::Record,
    frame,
    standby::Standby,
};

const CRIU: &str = "criu";
/// For each step of the trial.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Default)]
pub struct Checkpointers {
    methods: BTreeMap<String, Method>,
    /// Those that were named or found and do not work, each with the reason.
    pub broken: BTreeMap<String, String>,
}

impl Checkpointers {
    pub fn names(&self) -> Vec<String> {
        self.methods.keys().cloned().chain(["signal".into()]).collect()
    }

    pub(crate) fn method(&self, by: &Checkpointer) -> Option<Method> {
        match by {
            Checkpointer::Signal(signal) => Some(Method::Signal(*signal)),
            Checkpointer::Criu | Checkpointer::Custom(_) => self.methods.get(by.name()).cloned(),
        }
    }
}

impl Runner {
    pub(crate) fn find_checkpointers(&self, trial: &Folder) -> Checkpointers {
        let mut programs = self.site.checkpointers.clone();
        if let Some(criu) = installed(CRIU) {
            programs.entry(CRIU.into()).or_insert(criu);
        }
        let mut found = Checkpointers::default();
        for (name, program) in programs {
            match self.check(&name, &program, trial) {
                Ok(method) => _ = found.methods.insert(name, method),
                Err(why) => _ = found.broken.insert(name, why),
            }
        }
        found
    }

    fn check(&self, name: &str, program: &Path, trial: &Folder) -> Result<Method, String> {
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
                .map(Method::Criu)
                .map_err(|error| format!("{} failed a trial: {error}", program.display()))
        } else {
            Ok(Method::Custom(program.into()))
        }
    }

    /// A success is remembered until the machine restarts or the program changes.
    fn check_criu(&self, program: &Path, trial: &Folder) -> io::Result<Criu> {
        let edition = program.canonicalize().ok().and_then(|real| sord_host::edition(&real));
        let (note, stamp) =
            (self.site.state.join(CRIU), format!("{} {edition:?}\n", clock::boot_id()));
        let criu = |kernel_facts: &[u8]| Criu {
            program: program.into(),
            kernel_facts: kernel_facts.into(),
        };
        if let Some(facts) = fs::read(&note).unwrap_or_default().strip_prefix(stamp.as_bytes()) {
            return Ok(criu(facts));
        }
        self.prepare(trial, &self.stranger(), true)?;
        self.try_out(trial, Saving { method: Method::Criu(criu(&[])), resumes: false })?;
        let facts = fs::read(trial.image().join(KERNEL_FACTS)).unwrap_or_default();
        self.try_out(trial, Saving { method: Method::Criu(criu(&facts)), resumes: true })?;
        // Without the note, the next start only tries again.
        let _ = fs::write(note, [stamp.as_bytes(), &facts].concat());
        Ok(criu(&facts))
    }

    /// Starts a process and checkpoints it, or else restores it.
    fn try_out(&self, trial: &Folder, saving: Saving) -> io::Result<()> {
        let resumes = saving.resumes;
        let mut setup = self.setup(self.stranger(), None, &[]);
        setup.confinement.saving = Some(saving);
        let standby = Standby::spawn(&self.site.program, trial, setup)?;
        let env = vec![("PATH".into(), Text::from(PROGRAM_FOLDERS.join(":").as_str()))];
        let program =
            Program { command: vec!["sleep".into(), "100".into()], env, ..Program::default() };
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
