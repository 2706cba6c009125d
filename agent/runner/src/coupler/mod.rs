//! Running attempts on a cluster, through its scheduler's own commands and with no special rights.
//!
//! The attempt's folder is on a file system that the cluster's machines share. The scheduler is given a
//! fixed job, which starts the [`deputy`] in that folder: so no text of a user's ever reaches it. The
//! deputy confines and supervises the job as an agent would, and the two talk through the [`post`].

mod command;
mod deputy;
mod errand;
mod htcondor;
mod post;
mod slurm;

use std::{
    collections::BTreeMap,
    fmt, fs, io,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use sord_profiles::{Amount, Bytes, Cores, Front, FrontKind};
use sord_protocol::{Advice, Ask, AttemptId, JobSpec, Needs};

pub(crate) use self::post::Post;
use self::{command::Failure, htcondor::Htcondor, slurm::Slurm};
pub use self::{
    deputy::{DEPUTY, deputise},
    errand::{Errand, News, Standing},
};

/// The queue is listed at most this often, for all jobs at once, and only while there are any.
const POLL: Duration = Duration::from_secs(5);
/// The scheduler's word on a start, or on its machines, is kept so long unless a job of ours changes it.
const FRESH: Duration = Duration::from_secs(5);
/// For a job with no deadline, which needs to know only that it could start some day.
const FRESH_ENOUGH: Duration = Duration::from_secs(60);
/// For so long after a machine could not confine a job, only the coupler's own user's are taken.
const WARY: Duration = Duration::from_hours(1);
/// For the deputy and the supervisor, beside a job's own limits.
const OVERHEAD: (Bytes, Duration) = (Bytes::mib(32), Duration::from_secs(60));

/// What an admin says of a cluster.
#[derive(Debug, Clone)]
pub struct Cluster {
    pub kind: FrontKind,
    /// Flags for `sbatch`, or lines for `condor_submit`.
    pub options: Vec<String>,
    /// The most to use at once, and for one job.
    pub cores: Option<Cores>,
    pub memory: Option<Bytes>,
}

/// Its methods block.
#[derive(Debug)]
pub struct Coupler {
    cluster: Cluster,
    scheduler: Box<dyn Scheduler>,
    /// The copy of this program that the cluster's machines run.
    program: PathBuf,
    /// What the names of all its jobs begin with.
    prefix: String,
    /// Held while the scheduler is asked, so that it gets one question at a time.
    knowledge: Mutex<Knowledge>,
    /// When a job of ours last came, began or went.
    stirred: Mutex<Instant>,
    listing: Mutex<Option<Listing>>,
    submitting: Mutex<()>,
    /// The longest that a job may run, by the last survey.
    minutes: Mutex<Option<u64>>,
    /// When a machine last could not confine a job, and why.
    unconfined: Mutex<Option<(Instant, String)>>,
}

trait Scheduler: fmt::Debug + Send + Sync {
    fn survey(&self) -> Result<Survey, Failure>;

    /// How long such a job would wait, if the scheduler makes plans.
    fn start(&self, shape: Shape) -> Result<Option<Duration>, Failure>;

    /// Has the deputy started in `folder`. After a failure, the job may be in the queue all the same.
    fn submit(&self, tag: &str, folder: &Path, shape: Shape) -> Result<(), Failure>;

    /// The jobs that it still knows, by their tags.
    fn list(&self, prefix: &str) -> Result<Vec<(String, Listed)>, Failure>;

    fn cancel(&self, tag: &str) -> Result<(), Failure>;
}

#[derive(Debug, Clone, PartialEq)]
struct Survey {
    /// Each that is in service, with its idle cores.
    machines: Vec<(Amount, Cores)>,
    /// The longest that a job may run.
    minutes: Option<u64>,
}

/// All that the scheduler is told of a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    cores: u32,
    mebibytes: Option<u64>,
    gpus: u32,
    minutes: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Listed {
    /// In the scheduler's own word.
    Ended(String),
    Waiting,
    Running,
}

#[derive(Debug)]
struct Listing {
    /// When it was asked for.
    at: Instant,
    jobs: Result<BTreeMap<String, Listed>, Failure>,
}

#[derive(Debug, Default)]
struct Knowledge {
    survey: Option<Learned<Survey>>,
    starts: BTreeMap<Shape, Learned<Option<Duration>>>,
}

type Learned<T> = (Instant, Result<T, Failure>);

impl Coupler {
    /// It keeps a copy of this program in `home`, which the cluster's machines must see.
    pub fn new(cluster: Cluster, home: &Path, node_id: &str) -> io::Result<Self> {
        fs::create_dir_all(home)?;
        let scheduler: Box<dyn Scheduler> = match cluster.kind {
            FrontKind::Htcondor => Box::new(Htcondor::new(&cluster.options)?),
            _ => Box::new(Slurm::new(&cluster.options, home)?),
        };
        let (knowledge, listing, submitting, minutes, unconfined) = Default::default();
        Ok(Self {
            cluster,
            scheduler,
            program: install(home)?,
            prefix: format!("sord-{node_id:.8}-"),
            knowledge,
            stirred: Instant::now().into(),
            listing,
            submitting,
            minutes,
            unconfined,
        })
    }

    pub fn kind(&self) -> FrontKind {
        self.cluster.kind
    }

    /// What is on offer, or why the scheduler does not say.
    pub fn survey(&self) -> Result<Front, String> {
        let Survey { machines, .. } =
            self.surveyed(&mut lock(&self.knowledge)).map_err(|failure| failure.to_string())?;
        let capped = |amount: Amount| Amount {
            cores: self.cluster.cores.map_or(amount.cores, |most| most.min(amount.cores)),
            ..amount
        };
        let each = || machines.iter().map(|(amount, _)| *amount);
        let mut largest = capped(each().fold(Amount::default(), Amount::max));
        largest.memory =
            self.cluster.memory.map_or(largest.memory, |most| most.min(largest.memory));
        let total: Amount = each().sum();
        let unconfined = lock(&self.unconfined).clone().filter(|(at, _)| at.elapsed() < WARY);
        Ok(Front {
            total: capped(total),
            is_capped: capped(total) != total,
            largest,
            unconfined: unconfined.map(|(_, why)| why),
            ..Front::empty(self.kind())
        })
    }

    /// The same, if the scheduler would also take the smallest job.
    pub fn examine(&self) -> Result<Front, String> {
        let front = self.survey()?;
        let (_turn, smallest) =
            (lock(&self.knowledge), self.fitted(Shape::of(&Needs::default(), None)));
        self.scheduler
            .start(smallest)
            .map(|_| front)
            .map_err(|failure| format!("{} would take no job: {failure}", self.kind()))
    }

    /// A failure comes with the scheduler's own words, for the log.
    pub fn advise(&self, ask: &Ask) -> Result<Advice, (Advice, String)> {
        let (mut knowledge, kind) = (lock(&self.knowledge), self.kind());
        let advice = self.surveyed(&mut knowledge).and_then(|Survey { machines, minutes }| {
            let idle = machines.iter().map(|(_, idle)| *idle).sum();
            Ok(Advice::Queue {
                start: self.start(&mut knowledge, ask)?,
                idle,
                longest: minutes.map(Duration::from_mins),
            })
        });
        advice.map_err(|failure| match &failure {
            Failure::Refused(why) => {
                (Advice::unfit(format!("{kind} would refuse it: {why}")), failure.to_string())
            }
            Failure::Unknown(_) => {
                (Advice::unavailable(format!("{kind} is not answering")), failure.to_string())
            }
        })
    }

    fn surveyed(&self, knowledge: &mut Knowledge) -> Result<Survey, Failure> {
        knowledge.survey.take_if(|learned| !self.still_holds(learned, FRESH));
        let ask = || {
            let survey =
                self.scheduler.survey().inspect(|survey| *lock(&self.minutes) = survey.minutes);
            (Instant::now(), survey)
        };
        knowledge.survey.get_or_insert_with(ask).1.clone()
    }

    /// A job with no limit of its own gets the longest there is, and not the cluster's default: only its
    /// user may cut it short.
    fn fitted(&self, shape: Shape) -> Shape {
        Shape { minutes: shape.minutes.into_iter().chain(*lock(&self.minutes)).min(), ..shape }
    }

    fn start(&self, knowledge: &mut Knowledge, ask: &Ask) -> Result<Option<Duration>, Failure> {
        let shape = self.fitted(Shape::of(&ask.needs, ask.time_limit));
        knowledge.starts.retain(|_, (at, _)| at.elapsed() < FRESH_ENOUGH);
        let serves = |it: &&Learned<_>| {
            self.still_holds(it, FRESH) || (ask.deadline.is_none() && it.1.is_ok())
        };
        if let Some((_, known)) = knowledge.starts.get(&shape).filter(serves) {
            return known.clone();
        }
        let start = self.scheduler.start(shape);
        knowledge.starts.insert(shape, (Instant::now(), start.clone()));
        start
    }

    /// A scheduler that has failed is left in peace, whatever has happened since.
    fn still_holds<T>(&self, (at, learned): &Learned<T>, fresh: Duration) -> bool {
        at.elapsed() < fresh && (learned.is_err() || *at >= *lock(&self.stirred))
    }

    fn stir(&self) {
        *lock(&self.stirred) = Instant::now();
    }

    /// A job in the latest listing, and when that was made. Nobody waits for another's listing.
    fn look_up(&self, tag: &str) -> Option<(Instant, Result<Option<Listed>, Failure>)> {
        let mut listing = self.listing.try_lock().ok()?;
        listing.take_if(|listing| listing.at.elapsed() >= POLL);
        let Listing { at, jobs } = listing.get_or_insert_with(|| {
            let at = Instant::now();
            // Of two jobs with one tag, the livelier counts.
            let latest = |mut jobs: Vec<(String, Listed)>| {
                jobs.sort();
                jobs.into_iter().collect()
            };
            Listing { at, jobs: self.scheduler.list(&self.prefix).map(latest) }
        });
        Some((*at, jobs.as_ref().map(|jobs| jobs.get(tag).cloned()).map_err(Failure::clone)))
    }

    fn tag(&self, attempt: AttemptId) -> String {
        format!("{}{attempt}", self.prefix)
    }
}

impl Shape {
    fn of(needs: &Needs, time_limit: Option<Duration>) -> Self {
        Self {
            cores: needs.cores.ceil(),
            mebibytes: needs.memory.map(|memory| (memory + OVERHEAD.0).0.div_ceil(1 << 20)),
            gpus: needs.gpus,
            minutes: time_limit
                .map(|limit| limit.saturating_add(OVERHEAD.1).as_secs().div_ceil(60)),
        }
    }

    /// A batch's last task may begin when its slice is all but over.
    fn of_job(spec: &JobSpec) -> Self {
        let slice = spec.task.batch().map_or(Duration::ZERO, |batch| batch.slice);
        Self::of(&spec.needs, spec.task.time_limit.map(|limit| limit.saturating_add(slice)))
    }
}

/// Deputies that are running keep the file that they have.
fn install(home: &Path) -> io::Result<PathBuf> {
    let (own, program, draft) =
        (Path::new("/proc/self/exe"), home.join("sord"), home.join("sord.new"));
    let stamp = |path: &Path| path.metadata().and_then(|it| Ok((it.len(), it.modified()?)));
    let (length, modified) = stamp(own)?;
    if stamp(&program).ok() != Some((length, modified)) {
        fs::copy(own, &draft)?;
        fs::File::open(&draft)?.set_modified(modified)?;
        fs::rename(draft, &program)?;
    }
    Ok(program)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
