//! An attempt's start on its node, as the agent drives it: stage, and launch.

mod checkpointers;

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs::{self, File},
    io,
    net::Ipv4Addr,
    net::TcpListener,
    os::unix::{
        fs::{DirBuilderExt, PermissionsExt},
        net::UnixStream,
    },
    path::PathBuf,
    process::Child,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use sord_host::{Account, clock, processors};
use sord_integrity::{Brief, Subject};
use sord_profiles::{Bytes, Cores, Enforcement, Facts, PROGRAM_FOLDERS, Text};
use sord_protocol::{AttemptId, Ending, JobSpec, Pace, Part};

pub use self::checkpointers::Checkpointers;
use crate::{
    Assembly, Cache, Copies, FileError, Folder, Leftovers, Sentry,
    cgroups::Delegation,
    confine::{self, Confinement, Identity, Namespaces, Program, Saving},
    control::{BatchTerms, Launch, Record, Setup},
    files::At,
    folder::DONE,
    frame,
    pins::Pins,
    staging::{give, lay_out_inputs},
    standby::Standby,
};

/// Where and how a node runs jobs.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct Site {
    /// No job may see it.
    pub state: PathBuf,
    /// Holds a folder for each attempt.
    pub attempts: PathBuf,
    /// The `sord` binary.
    pub program: PathBuf,
    pub facts: Facts,
    /// Weights cannot keep jobs within an offer of less than the whole machine.
    pub weights: bool,
    pub landlock: bool,
    /// The programs that an admin has named.
    pub checkpointers: BTreeMap<String, PathBuf>,
}

#[derive(Debug)]
pub struct Runner {
    pub(crate) site: Site,
    pub(crate) cgroups: Delegation,
    /// Whether it can run jobs as other users.
    privileged: bool,
    is_deputys: bool,
    enforcement: Enforcement,
    checkpointers: Checkpointers,
    pub leftovers: Leftovers,
    pub sentry: Sentry,
    spare: Mutex<Spare>,
}

/// The supervisor that is kept ready for the next job, in a folder that will become the job's.
#[derive(Debug, Default)]
struct Spare {
    standby: Option<Standby>,
    /// How the last job was confined.
    wanted: Option<Setup>,
}

/// An attempt whose folder is laid out.
#[derive(Debug)]
pub struct Staged {
    /// The application's files, as they were when it was staged.
    pins: Pins,
    programs: Vec<String>,
    standby: Option<Standby>,
}

/// A supervisor, and what is to be sent to it before any [`Instruction`](crate::Instruction).
#[derive(Debug)]
pub struct Launched {
    pub child: Child,
    pub connection: UnixStream,
    pub orders: Vec<u8>,
}

impl Staged {
    /// Whether a supervisor is waiting for it, so that launching it does not block.
    pub fn is_attended(&self) -> bool {
        self.standby.is_some()
    }

    /// Lets that supervisor go, for an attempt that is not about to start. It blocks.
    pub fn dismiss(&mut self) {
        self.standby.take().into_iter().for_each(Standby::dismiss);
    }
}

impl Runner {
    /// Finds out what can be enforced here, by trying it.
    pub fn probe(site: Site) -> io::Result<Self> {
        let cgroups = Delegation::probe(&format!("sord-{:.8}", site.facts.node_id), site.weights);
        let trial = Folder(site.attempts.join("trial"));
        Self::tried_in(&trial, site, cgroups)
    }

    /// For one attempt, whose folder this is. The cgroups are the scheduler's.
    pub(crate) fn on_a_cluster(site: Site, folder: &Folder) -> io::Result<Self> {
        let runner = Self::tried_in(&Folder(folder.0.join("trial")), site, Delegation::default())?;
        runner.let_in(folder).map(|()| Self { is_deputys: true, ..runner })
    }

    fn tried_in(trial: &Folder, site: Site, cgroups: Delegation) -> io::Result<Self> {
        let enforcement = Enforcement {
            unconfined: None,
            landlock: site.landlock && confine::landlock_is_available(),
            cpu_weights: cgroups.cpu.is_some(),
            memory_cgroup: cgroups.memory.is_some(),
        };
        trial.discard()?;
        create(trial, false)?;
        // Root in a user namespace of one id, as under `unshare -r`, has nobody to switch to.
        let privileged =
            rustix::process::geteuid().is_root() && give(&trial.work(), &Account::NOBODY).is_ok();
        let mut runner = Self {
            site,
            cgroups,
            privileged,
            is_deputys: false,
            enforcement,
            checkpointers: Checkpointers::default(),
            spare: Mutex::default(),
            leftovers: Leftovers::default(),
            sentry: Sentry::default(),
        };

        if let Err(why) = runner.try_confinement(trial)? {
            runner.enforcement.unconfined = Some(format!("it {why}"));
            runner.enforcement.landlock = false;
        }
        if runner.site.facts.cores.offered > Cores::ZERO {
            runner.checkpointers = runner.find_checkpointers(trial);
        }
        trial.discard()?;
        Ok(runner)
    }

    pub fn checkpointers(&self) -> &Checkpointers {
        &self.checkpointers
    }

    pub fn enforcement(&self) -> &Enforcement {
        &self.enforcement
    }

    pub fn folder(&self, attempt: AttemptId) -> Folder {
        Folder(self.site.attempts.join(attempt.to_string()))
    }

    /// Deletes the folders of all attempts but these.
    pub fn discard_all_but(&self, kept: &[AttemptId]) -> io::Result<()> {
        let kept: Vec<PathBuf> = kept.iter().map(|attempt| self.folder(*attempt).0).collect();
        for entry in fs::read_dir(&self.site.attempts)? {
            let folder = Folder(entry?.path());
            if kept.contains(&folder.0) {
                continue;
            }
            // One whose record was lost must not run on unseen. It goes at the next start.
            match folder.connect() {
                Ok(supervisor) => {
                    frame::write(supervisor, &crate::Instruction::Stop(Ending::Cancelled))?
                }
                Err(_) => folder.discard()?,
            }
        }
        Ok(())
    }

    /// Has a supervisor ready for the next job, unless one is.
    pub fn stand_by(&self) -> io::Result<()> {
        let mut spare = self.spare();
        if spare.standby.is_none() && self.site.facts.cores.offered > Cores::ZERO {
            let setup =
                spare.wanted.clone().unwrap_or_else(|| self.setup(self.stranger(), None, &[]));
            self.prepare(&self.spare_folder(), &setup.confinement.identity, false)?;
            spare.standby = Some(Standby::spawn(&self.site.program, &self.spare_folder(), setup)?);
        }
        Ok(())
    }

    /// Lays out an attempt's folder afresh. Its inputs must be in the cache, and any checkpoint whole.
    pub fn stage(
        &self,
        attempt: AttemptId,
        spec: &JobSpec,
        (cache, mut copies): (&Cache, Copies),
        resumed: Option<Assembly>,
    ) -> Result<Staged, FileError> {
        let is_saved = spec.needs.checkpointing.is_some();
        let (folder, identity) = (self.folder(attempt), self.identity(spec));
        folder.discard().at(&folder.0)?;
        let setup = (spec.needs.gpus == 0 && !is_saved).then(|| self.setup_for(spec, &[]));
        let mut staged = Staged {
            pins: Pins::default(),
            programs: Vec::new(),
            standby: setup.and_then(|it| self.take_spare(it, &folder)),
        };
        let lay_out = || {
            if !staged.is_attended() {
                self.prepare(&folder, &identity, is_saved).at(&folder.0)?;
            }
            let (files, place) = match (resumed, spec.task.inputs) {
                (Some(Assembly { index, mut files, .. }), _) => {
                    copies.0.append(&mut files.0);
                    (index.files, folder.0.clone())
                }
                (None, Some(inputs)) => {
                    let inputs = cache.manifest(inputs)?;
                    self.leftovers.hand_on(&inputs, cache, &mut copies);
                    (inputs, folder.work())
                }
                (None, None) => return Ok(()),
            };
            let owner =
                if let Identity::Switch(account) = &identity { Some(account) } else { None };
            lay_out_inputs(&files, &place, (cache, copies), owner)?;
            fs::write(folder.staged(), clock::boot_id()).at(&folder.0)
        };
        lay_out().inspect_err(|_| staged.dismiss())?;
        Ok(Staged { standby: staged.standby, ..self.staged(attempt, spec) })
    }

    /// For an attempt that runs in another pool, and has only its logs here.
    pub fn stage_bare(&self, attempt: AttemptId) -> Result<(), FileError> {
        let folder = self.folder(attempt);
        folder.discard().and_then(|()| fs::create_dir(&folder.0)).at(&folder.0)
    }

    /// An attempt whose folder has been laid out.
    pub(crate) fn staged(&self, attempt: AttemptId, spec: &JobSpec) -> Staged {
        let pins = Pins::of_job(&spec.task, &self.folder(attempt).work(), &self.site.facts.shares);
        Staged { programs: pins.programs(), pins, standby: None }
    }

    pub fn launch(
        &self,
        attempt: AttemptId,
        Staged { pins, programs, standby }: Staged,
        spec: &JobSpec,
        (gpus, pace): (&[String], Pace),
    ) -> io::Result<Launched> {
        let task = &spec.task;
        let port = spec.needs.is_service().then(free_port).transpose()?;
        let env = self.environment(attempt, spec, (gpus, port));
        // Elsewhere they are looked for when its files are gathered. Another node's ranks may have yet to make them.
        let is_checked = task.chdir.is_some()
            && task.is_of_a_workflow()
            && task.crew.as_ref().is_none_or(|crew| crew.peers.is_empty());
        let outputs = if is_checked { task.outputs.clone() } else { Vec::new() };
        let mut command = task.command.clone();
        if let Some(word) = task.sbatch.as_ref().and_then(|sbatch| command.get_mut(sbatch.word)) {
            let tmp = self
                .enforcement
                .unconfined
                .as_ref()
                .map_or("/tmp".into(), |_| self.folder(attempt).tmp());
            *word = tmp.join("slurm_script").as_path().into();
        }
        let launch = Launch {
            program: Program {
                command,
                env,
                chdir: task.chdir.clone(),
                outputs,
                crew: task.crew.clone(),
                sbatch: task.sbatch.clone(),
            },
            stdin: task.stdin,
            time_limit: task.time_limit.map(|limit| {
                (limit, task.resume.as_ref().map_or(Duration::ZERO, |from| from.active))
            }),
            pace,
            brief: Brief {
                application: spec.signature.as_ref().and_then(|known| known.traits.application),
                programs,
                ..self.brief(Subject::Job(spec.baseline.clone()))
            },
            pins,
            batch: BatchTerms::of(task),
            port,
        };
        let spawn = || {
            let mut setup = self.setup_for(spec, gpus);
            setup.confinement.saving = self.saving(spec)?;
            Standby::spawn(&self.site.program, &self.folder(attempt), setup)
        };
        let Standby { child, connection, .. } = standby.map_or_else(spawn, Ok)?;
        Ok(Launched { child, connection, orders: frame::encode(&launch) })
    }

    fn try_confinement(&self, trial: &Folder) -> io::Result<Result<(), String>> {
        let standby =
            Standby::spawn(&self.site.program, trial, self.setup(self.stranger(), None, &[]))?;
        frame::write(&standby.connection, &self.trial_launch(Program::default()))?;
        standby.dismiss();
        Ok(match frame::read::<Record>(File::open(trial.record())?)?.ending {
            Ending::Exited(0) => Ok(()),
            Ending::CannotStart(why) => Err(why),
            other => Err(format!("tried, and the trial {other}")),
        })
    }

    pub(crate) fn trial_launch(&self, program: Program) -> Launch {
        let ((pace, pins), brief) = (Default::default(), self.brief(Subject::Job(None)));
        Launch {
            program,
            stdin: false,
            time_limit: None,
            pace,
            brief,
            pins,
            batch: None,
            port: None,
        }
    }

    /// An agent may have been restarted without the checkpointer that it had.
    fn saving(&self, spec: &JobSpec) -> io::Result<Option<Saving>> {
        let Some(terms) = &spec.needs.checkpointing else { return Ok(None) };
        let method = self.checkpointers.method(&terms.by);
        let method = method
            .ok_or_else(|| io::Error::other(format!("the node no longer has {}", terms.by)))?;
        Ok(Some(Saving { method, resumes: spec.task.resume.is_some() }))
    }

    /// Gives the spare folder a job's name, if its supervisor is confined as that job is to be.
    fn take_spare(&self, setup: Setup, folder: &Folder) -> Option<Standby> {
        let mut spare = self.spare();
        spare.wanted = Some(setup.clone());
        let standby = spare.standby.take()?;
        if standby.serves(&setup) && fs::rename(self.spare_folder().0, &folder.0).is_ok() {
            return Some(standby);
        }
        standby.dismiss();
        None
    }

    fn spare(&self) -> MutexGuard<'_, Spare> {
        self.spare.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn spare_folder(&self) -> Folder {
        Folder(self.site.attempts.join("spare"))
    }

    pub(crate) fn stranger(&self) -> Identity {
        if self.privileged { Identity::Switch(Account::NOBODY) } else { Identity::Keep }
    }

    /// Where folders are shared, a job needs its user's own rights to them.
    fn identity(&self, spec: &JobSpec) -> Identity {
        let own_account = || Account::of_person(&spec.user.0);
        let shares = !self.site.facts.shares.is_empty() && self.enforcement.unconfined.is_none();
        let own = (self.privileged && shares).then(own_account).flatten();
        own.map_or_else(|| self.stranger(), Identity::Switch)
    }

    /// Makes the folders of a job that has no inputs.
    pub(crate) fn prepare(
        &self,
        folder: &Folder,
        identity: &Identity,
        is_saved: bool,
    ) -> io::Result<()> {
        folder.discard()?;
        create(folder, is_saved)?;
        if let Identity::Switch(account) = identity {
            own_folders(folder, is_saved).try_for_each(|it| give(&it, account))?;
        }
        self.let_in(folder)?;
        fs::write(folder.staged(), clock::boot_id())
    }

    /// With no mounts of its own, a job that is another user has to reach its folders by their real paths.
    fn let_in(&self, folder: &Folder) -> io::Result<()> {
        match self.privileged && self.enforcement.unconfined.is_some() {
            true => fs::set_permissions(&folder.0, fs::Permissions::from_mode(0o711)),
            false => Ok(()),
        }
    }

    fn setup_for(&self, spec: &JobSpec, gpus: &[String]) -> Setup {
        let mut setup = self.setup(self.identity(spec), spec.needs.memory, gpus);
        if let Some((passage, namespaces)) =
            spec.needs.passage.as_ref().zip(setup.confinement.namespaces.as_mut())
        {
            namespaces.shares = passage.visible(&namespaces.shares);
            namespaces.shares.retain(|share| share.path.is_dir());
        }
        setup
    }

    pub(crate) fn setup(
        &self,
        identity: Identity,
        memory: Option<Bytes>,
        gpus: &[String],
    ) -> Setup {
        let facts = &self.site.facts;
        let given = facts.gpus.iter().filter(|gpu| gpus.contains(&gpu.uuid));
        let namespaces = self.enforcement.unconfined.is_none().then(|| Namespaces {
            shares: facts.shares.clone(),
            hidden: self.site.state.clone(),
            gpus: given.map(|gpu| gpu.minor).collect(),
            shared_memory: memory.unwrap_or(facts.memory.offered.scaled(0.5)),
            landlock: self.enforcement.landlock,
        });
        Setup {
            confinement: Confinement { identity, namespaces, saving: None },
            cgroups: self.cgroups.clone(),
            memory,
            is_tied: self.is_deputys,
        }
    }

    fn brief(&self, subject: Subject) -> Brief {
        Brief::new(subject, self.site.facts.benchmark.one_core, processors())
    }

    /// The user's variables may replace the defaults, but not what the node says of the job.
    fn environment(
        &self,
        attempt: AttemptId,
        spec: &JobSpec,
        (gpus, port): (&[String], Option<u16>),
    ) -> Vec<(Text, Text)> {
        let folder = self.folder(attempt);
        let (home, tmp, image) = match self.enforcement.unconfined {
            None => (confine::HOME.into(), "/tmp".into(), confine::IMAGE.into()),
            Some(_) => (folder.home(), folder.tmp(), folder.image()),
        };
        let done = spec
            .needs
            .checkpointing
            .as_ref()
            .map(|_| ("SORD_CHECKPOINT_DONE", image.join(DONE).into()));
        let name =
            spec.task.part.as_ref().map(|part| (Part::VARIABLE, part.name.to_string().into()));
        let port = port.map(|port| ("SORD_PORT", port.to_string().into()));
        let defaults: [(&str, OsString); 6] = [
            ("PATH", PROGRAM_FOLDERS.join(":").into()),
            ("HOME", home.into()),
            ("TMPDIR", tmp.into()),
            ("LANG", "C.UTF-8".into()),
            ("USER", spec.user.to_string().into()),
            // Python holds back what it writes to a pipe, so its output would not be live.
            ("PYTHONUNBUFFERED", "1".into()),
        ];
        let passage = spec.needs.passage.as_deref();
        let own = AttemptId { job: spec.task.owner().unwrap_or(attempt.job), ..attempt };
        let known_as = passage.and_then(|it| it.known_as).unwrap_or(own);
        let node = passage.and_then(|it| it.veiled_as.as_ref()).unwrap_or(&self.site.facts.node);
        let number = passage
            .and_then(|it| it.known_as)
            .map_or(0, |earlier| earlier.number.saturating_sub(1))
            + attempt.number;
        let fixed: [(&str, OsString); 5] = [
            ("SORD_JOB", known_as.job.to_string().into()),
            ("SORD_NODE", node.to_string().into()),
            (
                "SORD_CORES",
                spec.needs.cores.ceil().div_ceil(spec.needs.crew.max(1)).to_string().into(),
            ),
            ("SORD_ATTEMPT", number.to_string().into()),
            ("CUDA_VISIBLE_DEVICES", gpus.join(",").into()),
        ];
        let text = |(name, value): (&str, OsString)| (Text::from(name), Text::from(value));
        let all = defaults
            .into_iter()
            .map(text)
            .chain(spec.task.env.clone())
            .chain(fixed.into_iter().chain([done, name, port].into_iter().flatten()).map(text));
        all.collect::<BTreeMap<_, _>>().into_iter().collect()
    }
}

fn free_port() -> io::Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0))?.local_addr()?.port())
}

fn create(folder: &Folder, is_saved: bool) -> io::Result<()> {
    let mut folders = [folder.0.clone()].into_iter().chain(own_folders(folder, is_saved));
    folders.try_for_each(|path| fs::DirBuilder::new().mode(0o700).create(path))
}

fn own_folders(folder: &Folder, is_saved: bool) -> impl Iterator<Item = PathBuf> {
    Folder::JOBS_OWN.iter().take(if is_saved { 5 } else { 3 }).map(|name| folder.0.join(name))
}
