//! An attempt's life on its node, as the agent drives it: stage, launch, and conclude.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs::{self, File},
    io,
    os::{
        fd::OwnedFd,
        unix::{
            fs::{DirBuilderExt, PermissionsExt, lchown},
            net::{UnixListener, UnixStream},
            process::CommandExt,
        },
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use sord_host::{Account, clock, processors};
use sord_integrity::{Brief, Subject};
use sord_profiles::{Enforcement, Facts, Finding, JOB_FOLDER, PROGRAM_FOLDERS, Text};
use sord_protocol::{AttemptId, Ending, JobSpec, Outcome, Pace, Report};

use crate::{
    Cache, FileError, Folder, Kind, Manifest, SUBCOMMAND, Stream,
    cgroups::Delegation,
    confine::{self, Confinement, Identity, Namespaces},
    control::{Launch, Record, short_path},
    files::{At, walk},
    finish_folder, frame,
    harvest::{Harvest, harvest},
    lay_out,
    pins::Pins,
};

/// Where and how a node runs jobs.
#[derive(Debug, Clone)]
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
}

#[derive(Debug)]
pub struct Runner {
    site: Site,
    cgroups: Delegation,
    /// Whether it can run jobs as other users.
    privileged: bool,
    enforcement: Enforcement,
}

impl Runner {
    /// Finds out what can be enforced here, by trying it.
    pub fn probe(site: Site) -> io::Result<Self> {
        let cgroups = Delegation::probe(&format!("sord-{:.8}", site.facts.node_id), site.weights);
        let enforcement = Enforcement {
            unconfined: None,
            landlock: site.landlock && confine::landlock_is_available(),
            cpu_weights: cgroups.cpu.is_some(),
            memory_cgroup: cgroups.memory.is_some(),
        };
        let trial = Folder(site.attempts.join("trial"));
        prepare(&trial)?;
        // Root in a user namespace of one id, as under `unshare -r`, has nobody to switch to.
        let privileged =
            rustix::process::geteuid().is_root() && give(&trial.work(), &Account::NOBODY).is_ok();
        let mut runner = Self { site, cgroups, privileged, enforcement };

        if let Err(why) = runner.try_confinement(&trial)? {
            runner.enforcement.unconfined = Some(format!("it {why}"));
            runner.enforcement.landlock = false;
        }
        trial.discard()?;
        Ok(runner)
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

    /// Lays out an attempt's folder afresh. Its inputs must be in the cache.
    pub fn stage(
        &self,
        attempt: AttemptId,
        spec: &JobSpec,
        cache: &Cache,
    ) -> Result<(), FileError> {
        let folder = self.folder(attempt);
        prepare(&folder).at(&folder.0)?;
        let inputs = spec.task.inputs.map(|digest| cache.manifest(digest)).transpose()?;
        let inputs = inputs.unwrap_or_default();
        lay_out_inputs(&inputs, &folder.work(), cache)?;
        if let Identity::Switch(account) = self.identity(spec) {
            self.hand_over(&folder, &account)?;
        }
        let pins = Pins::of_job(&spec.task, &folder.work(), &self.site.facts.shares);
        fs::write(folder.pins(), frame::encode(&pins)).at(&folder.0)?;
        fs::write(folder.staged(), clock::boot_id()).at(&folder.0)
    }

    /// The command that starts a staged attempt's supervisor, and a connection to it.
    pub fn launch(
        &self,
        attempt: AttemptId,
        spec: &JobSpec,
        gpus: &[String],
        pace: Pace,
    ) -> io::Result<(Command, UnixStream)> {
        let folder = self.folder(attempt);
        let task = &spec.task;
        let mut launch = self.bare_launch(&folder, self.identity(spec));
        launch.env = self.environment(attempt, spec, gpus);
        launch.chdir = task.chdir.as_ref().map_or(launch.chdir, |shared| shared.as_path().into());
        (launch.command, launch.stdin, launch.pace) = (task.command.clone(), task.stdin, pace);
        (launch.memory, launch.time_limit) = (spec.needs.memory, task.time_limit);
        launch.pins = frame::read(File::open(folder.pins())?)?;
        launch.brief = Brief {
            subject: Subject::Job(spec.baseline.clone()),
            application: spec.signature.as_ref().and_then(|known| known.traits.application),
            programs: launch.pins.programs(),
            ..launch.brief
        };
        if let Some(namespaces) = &mut launch.confinement.namespaces {
            let given = self.site.facts.gpus.iter().filter(|gpu| gpus.contains(&gpu.uuid));
            namespaces.gpus = given.map(|gpu| gpu.minor).collect();
            namespaces.shared_memory = spec.needs.memory.unwrap_or(namespaces.shared_memory);
        }
        self.supervisor(&folder, &launch)
    }

    /// What became of an attempt whose supervisor is gone, with its files put in the cache.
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
        let same_boot =
            fs::read_to_string(folder.staged()).is_ok_and(|boot| boot == clock::boot_id());
        let mut ago = Duration::ZERO;
        let mut outcome = match File::open(folder.record()).and_then(frame::read::<Record>) {
            Ok(Record { ending, usage, behaviour, at, .. }) if same_boot => {
                ago = clock::since_boot().saturating_sub(at);
                Outcome { usage, behaviour, ..ending.into() }
            }
            Err(error) if same_boot && error.kind() == io::ErrorKind::NotFound => {
                return Ok(Report::NeverStarted);
            }
            Err(_) if same_boot => Ending::Vanished("its supervisor was killed".into()).into(),
            // Even with a record, the files that it wrote may not have reached the disk.
            _ => Ending::Vanished("the machine restarted".into()).into(),
        };
        if matches!(outcome.ending, Ending::Vanished(_)) {
            self.cgroups.clear(&attempt.to_string());
        }
        outcome.logs =
            Stream::BOTH.map(|stream| folder.log(stream).metadata().map_or(0, |log| log.len()));
        // A job in a shared folder leaves its files there.
        let harvested = spec.task.chdir.is_none().then(|| harvest(&folder, &spec.task, cache));
        let lacks_room = matches!(&harvested, Some(Err(error)) if error.is_for_want_of_space());
        let flaw = harvested.and_then(|harvested| match harvested {
            Ok(Harvest { outputs, flaw }) => {
                outcome.outputs = outputs;
                flaw
            }
            Err(error) => Some(format!("its files could not be kept: {error}")),
        });
        if let (Some(why), Ending::Exited(0)) = (flaw, &outcome.ending) {
            outcome.ending = Ending::BadOutput(why);
        }
        let report = Report::Ended { outcome: Box::new(outcome), ago };
        if lacks_room { Err(report) } else { Ok(report) }
    }

    /// All that the integrity monitor found in an attempt whose supervisor is gone.
    pub fn findings(&self, attempt: AttemptId) -> Vec<Finding> {
        let record = File::open(self.folder(attempt).record()).and_then(frame::read::<Record>);
        record.map(|record| record.findings).unwrap_or_default()
    }

    fn try_confinement(&self, trial: &Folder) -> io::Result<Result<(), String>> {
        let identity =
            if self.privileged { Identity::Switch(Account::NOBODY) } else { Identity::Keep };
        let (mut command, _connection) =
            self.supervisor(trial, &self.bare_launch(trial, identity))?;
        command.status()?;
        Ok(match frame::read::<Record>(File::open(trial.record())?)?.ending {
            Ending::Exited(0) => Ok(()),
            Ending::CannotStart(why) => Err(why),
            other => Err(format!("tried, and the trial {other}")),
        })
    }

    /// Where folders are shared, a job needs its user's own rights to them.
    fn identity(&self, spec: &JobSpec) -> Identity {
        let own_account = || Account::of_person(&spec.user.0);
        let shares = !self.site.facts.shares.is_empty() && self.enforcement.unconfined.is_none();
        match self.privileged {
            true => Identity::Switch(shares.then(own_account).flatten().unwrap_or(Account::NOBODY)),
            false => Identity::Keep,
        }
    }

    fn hand_over(&self, folder: &Folder, account: &Account) -> Result<(), FileError> {
        let inputs = walk(&folder.work())?.into_iter().map(|(path, _)| folder.work().join(path));
        for path in inputs.chain([folder.work(), folder.home(), folder.tmp()]) {
            give(&path, account).at(&path)?;
        }
        // With no mounts of its own, the job has to reach its folders by their real paths.
        let mode = if self.enforcement.unconfined.is_some() { 0o711 } else { 0o700 };
        fs::set_permissions(&folder.0, fs::Permissions::from_mode(mode)).at(&folder.0)
    }

    fn bare_launch(&self, folder: &Folder, identity: Identity) -> Launch {
        let facts = &self.site.facts;
        let namespaces = self.enforcement.unconfined.is_none().then(|| Namespaces {
            shares: facts.shares.clone(),
            hidden: self.site.state.clone(),
            gpus: Vec::new(),
            shared_memory: facts.memory.offered.scaled(0.5),
            landlock: self.enforcement.landlock,
        });
        Launch {
            command: Vec::new(),
            env: Vec::new(),
            chdir: if namespaces.is_some() { JOB_FOLDER.into() } else { folder.work() },
            stdin: false,
            memory: None,
            time_limit: None,
            pace: Pace::default(),
            confinement: Confinement { identity, namespaces },
            cgroups: self.cgroups.clone(),
            brief: Brief::new(Subject::Job(None), facts.benchmark.one_core, processors()),
            pins: Pins::default(),
        }
    }

    /// The user's variables may replace the defaults, but not what the node says of the job.
    fn environment(
        &self,
        attempt: AttemptId,
        spec: &JobSpec,
        gpus: &[String],
    ) -> Vec<(Text, Text)> {
        let folder = self.folder(attempt);
        let (home, tmp) = match self.enforcement.unconfined {
            None => (confine::HOME.into(), "/tmp".into()),
            Some(_) => (folder.home(), folder.tmp()),
        };
        let defaults: [(&str, OsString); 6] = [
            ("PATH", PROGRAM_FOLDERS.join(":").into()),
            ("HOME", home.into()),
            ("TMPDIR", tmp.into()),
            ("LANG", "C.UTF-8".into()),
            ("USER", spec.user.to_string().into()),
            // Python holds back what it writes to a pipe, so its output would not be live.
            ("PYTHONUNBUFFERED", "1".into()),
        ];
        let fixed: [(&str, OsString); 5] = [
            ("SORD_JOB", attempt.job.to_string().into()),
            ("SORD_NODE", self.site.facts.node.to_string().into()),
            ("SORD_CORES", spec.needs.cores.ceil().to_string().into()),
            ("SORD_ATTEMPT", attempt.number.to_string().into()),
            ("CUDA_VISIBLE_DEVICES", gpus.join(",").into()),
        ];
        let text = |(name, value): (&str, OsString)| (Text::from(name), Text::from(value));
        let all =
            defaults.into_iter().map(text).chain(spec.task.env.clone()).chain(fixed.map(text));
        all.collect::<BTreeMap<_, _>>().into_iter().collect()
    }

    /// The socket is bound here, so that there is no moment at which the supervisor runs unfound.
    fn supervisor(&self, folder: &Folder, launch: &Launch) -> io::Result<(Command, UnixStream)> {
        frame::write(File::create(folder.launch())?, launch)?;
        let listener = short_path(&folder.socket(), |path| UnixListener::bind(path))?;
        let mut command = Command::new(&self.site.program);
        command.arg0("sord").arg(SUBCOMMAND).env_clear().current_dir(&folder.0);
        command.stdin(OwnedFd::from(listener)).stdout(Stdio::null()).stderr(Stdio::null());
        Ok((command, folder.connect()?))
    }
}

fn lay_out_inputs(inputs: &Manifest, work: &Path, cache: &Cache) -> Result<(), FileError> {
    for parent in inputs.parents() {
        let mode = fs::Permissions::from_mode(Kind::folder_mode());
        fs::create_dir(work.join(parent))
            .and_then(|()| fs::set_permissions(work.join(parent), mode))
            .at(parent)?;
    }
    for entry in inputs.entries() {
        lay_out(&entry.kind, &work.join(entry.path.as_path()), |mut file| {
            let Kind::File { digest, .. } = entry.kind else { return Ok(()) };
            let mut source =
                File::open(cache.path(digest)).map_err(|_| FileError::Missing(digest))?;
            io::copy(&mut source, &mut file).map(drop).at(entry.path.as_path())
        })?;
    }
    let mut innermost_first = inputs.entries().iter().rev();
    innermost_first
        .try_for_each(|entry| finish_folder(&entry.kind, &work.join(entry.path.as_path())))
}

fn prepare(folder: &Folder) -> io::Result<()> {
    folder.discard()?;
    let mut private = fs::DirBuilder::new();
    private.mode(0o700);
    [folder.0.clone(), folder.work(), folder.home(), folder.tmp()]
        .iter()
        .try_for_each(|path| private.create(path))
}

fn give(path: &Path, account: &Account) -> io::Result<()> {
    lchown(path, Some(account.uid), Some(account.gid))
}
