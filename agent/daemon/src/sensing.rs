//! Taking the node's picture of its machine, and keeping that up to date.

use std::{
    sync::{Arc, PoisonError},
    time::{Duration, Instant},
};

use sord_host::{Hardware, MarksCache, Root, Scanner, Sensor};
use sord_profiles::{ComputerProfile, Cores, Enforcement, Volatile, benchmark::Scores};
use sord_protocol::Input;
use sord_runner::{Runner, Site};
use sord_trust::{NodeId, Role};

use crate::{
    Error, Settings, StateFolder,
    agent::Agent,
    blocking::blocking,
    error::Context,
    random::random,
    state::{Identity, PoolFolder},
};

const WHILE_BUSY: Duration = Duration::from_secs(1);
const WHILE_IDLE: Duration = Duration::from_secs(2);
const LOOK: Duration = Duration::from_secs(1);
const ROUNDS_BETWEEN_TRIMS: u32 = 8;
/// Provisional marks are retaken when it is quiet, first after about this long.
const FIRST_RETAKE: Duration = Duration::from_secs(30);

pub(crate) struct Senses {
    pub(crate) sensor: Sensor,
    /// Absent where the machine's programs are not on offer.
    pub(crate) scanner: Option<Scanner>,
    pub(crate) marks: MarksCache,
    pub(crate) profile: Arc<ComputerProfile>,
}

impl Senses {
    pub(crate) async fn run(mut self, agent: Arc<Agent>) {
        let Agent { node, meter, spot_load, .. } = &*agent;
        // Agents that share a machine must not all find it quiet at once.
        let mut backoff = FIRST_RETAKE.mul_f64(1.0 + f64::from(random::<1>()[0]) / 256.0);
        let mut retake_at = Instant::now() + backoff;
        let mut idle = true;
        for round in (0..ROUNDS_BETWEEN_TRIMS).cycle() {
            tokio::time::sleep(if idle { WHILE_IDLE } else { WHILE_BUSY }).await;
            let jobs;
            (jobs, idle) = {
                let meter = meter.lock().unwrap_or_else(PoisonError::into_inner);
                (meter.total(), meter.is_idle())
            };
            let (before, may_retake) = (self.profile.clone(), idle && Instant::now() >= retake_at);
            let (volatile, retaken);
            (self, (volatile, retaken)) = blocking(move || {
                let sensed = self.sense(jobs, may_retake);
                if round == 0 {
                    sord_host::give_back_free_memory();
                }
                (self, sensed)
            })
            .await;
            if retaken {
                backoff *= 2;
                retake_at = Instant::now() + backoff;
            }
            spot_load.iter().for_each(|load| load.note(jobs, volatile.outside_load));
            node.input(Input::Sensed(volatile)).await;
            if !Arc::ptr_eq(&before, &self.profile) {
                node.input(Input::Profile(self.profile.clone())).await;
            }
        }
    }

    /// Also says whether the benchmark was run.
    fn sense(&mut self, jobs: Duration, may_retake: bool) -> (Volatile, bool) {
        let volatile = self.sensor.read(jobs);
        if let Some(inventory) = self.scanner.as_mut().and_then(Scanner::scan) {
            Arc::make_mut(&mut self.profile).inventory = inventory;
        }
        let quiet = self.marks.is_quiet(volatile.outside_load.get(), volatile.on_battery);
        let retake = may_retake && quiet && self.profile.facts.benchmark.provisional;
        if retake {
            let scores = self.marks.measure();
            tracing::info!(marks = %scores.one_core, scores.provisional, "took the benchmark again");
            Arc::make_mut(&mut self.profile).facts.benchmark = scores;
        }
        (volatile, retake)
    }
}

/// Takes the computer profile, and tries out the confinement. A machine that is not shown is not measured.
pub(crate) async fn measure(
    settings: &Settings,
    state: &StateFolder,
    (pool, identity): (&PoolFolder, &Identity),
    is_shown: bool,
) -> Result<(Runner, Senses), Error> {
    let Settings { name, mut offer, landlock, checkpointers, .. } = settings.clone();
    if identity.role() == Some(Role::Client) {
        offer.cores = Some(Cores::ZERO);
    }
    let (state, attempts, id) =
        (state.path().to_owned(), pool.attempts(), NodeId::of(&identity.key));
    blocking(move || {
        let root = Root::default();
        let hardware = Hardware::detect(&root).to("read the machine")?;
        let marks = MarksCache::new(state.clone(), root.clone(), hardware.clone());
        let scores = if is_shown {
            marks.load().unwrap_or_else(|| marks.measure())
        } else {
            Scores::reference(1)
        };
        let mut facts =
            hardware.facts((name, id.to_string()), &offer, scores, Enforcement::default());
        let sensor = Sensor::new(root.clone(), &hardware, state.clone());

        let (program, weights) = ("/proc/self/exe".into(), hardware.is_all_offered(&offer));
        let site = Site {
            state,
            attempts,
            program,
            facts: facts.clone(),
            weights,
            landlock,
            checkpointers,
        };
        let runner = Runner::probe(site).to("try out the confinement")?;
        facts.enforcement = runner.enforcement().clone();
        facts.checkpointers = runner.checkpointers().names();
        for (name, why) in &runner.checkpointers().broken {
            tracing::warn!("jobs cannot be checkpointed by {name} here: {why}");
        }
        let mut scanner = is_shown.then(|| Scanner::new(root));
        let profile = Arc::new(ComputerProfile {
            facts,
            inventory: scanner.as_mut().and_then(Scanner::scan).unwrap_or_default(),
        });
        Ok((runner, Senses { sensor, scanner, marks, profile }))
    })
    .await
}

/// Looks at the processes that an admin has named.
pub(crate) async fn keep_watching(agent: Arc<Agent>) {
    let (marks, restorer) = (agent.marks().await, agent.clone());
    if let Err(error) =
        blocking(move || restorer.watches.restore((&restorer.store, restorer.clock.now()), marks))
            .await
    {
        tracing::warn!(%error, "cannot go on watching processes");
    }
    loop {
        let (looker, patterns) = (agent.clone(), agent.rules.borrow().patterns().to_vec());
        let (alerts, goes_on) =
            blocking(move || looker.watches.look(&looker.store, &patterns)).await;
        for alert in alerts {
            agent.node.input(alert).await;
        }
        if !goes_on {
            agent.watches.added.notified().await;
        }
        tokio::time::sleep(LOOK).await;
    }
}
