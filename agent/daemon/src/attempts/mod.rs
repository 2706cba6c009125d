//! A task for each attempt on this node, which carries out the protocol's orders in turn.

mod coupling;
mod crossing;
mod reaching;
mod saving;
mod staging;

use std::{
    collections::HashMap,
    io,
    os::unix::net::UnixStream,
    sync::{Arc, MutexGuard, PoisonError},
    time::Duration,
};

use sord_profiles::{Action, Finding, Rules};
use sord_protocol::{AttemptId, Ending, Input, JobSpec, Pace, Process, Report, Suspect};
use sord_runner::{Event, Instruction, Launched, Leftovers, Staged, frame};

use tokio::{
    io::AsyncWriteExt,
    sync::{
        mpsc::{self, error::TrySendError},
        watch,
    },
    task::JoinHandle,
    time::timeout,
};

use self::saving::{Cue, Saver};
use crate::{
    agent::Agent, agent::beyond::Beyond, blocking::blocking, job_meter::JobMeter, net::framing,
};

/// A job has the processors for this long before the next supervisor is made ready.
const HEAD_START: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(crate) struct Attempts {
    tasks: HashMap<AttemptId, (mpsc::Sender<Process>, JoinHandle<()>)>,
    /// Tasks that are deleting a folder, which a later booking of the same attempt must wait for.
    discarding: HashMap<AttemptId, JoinHandle<()>>,
}

struct Attempt {
    agent: Arc<Agent>,
    id: AttemptId,
    orders: mpsc::Receiver<Process>,
    staged: Option<Staged>,
    /// Its job as it was staged.
    provided: Option<Arc<JobSpec>>,
}

impl Attempts {
    pub(crate) fn order(&mut self, agent: &Arc<Agent>, id: AttemptId, order: Process) {
        self.discarding.retain(|_, task| !task.is_finished());
        let (orders, _) = self.tasks.entry(id).or_insert_with(|| {
            let (sender, orders) = mpsc::channel(16);
            let attempt =
                Attempt { agent: agent.clone(), id, orders, staged: None, provided: None };
            (sender, tokio::spawn(attempt.run(self.discarding.remove(&id))))
        });
        let last = order == Process::Discard;
        if let Err(TrySendError::Full(order)) = orders.try_send(order) {
            let orders = orders.clone();
            tokio::spawn(async move { orders.send(order).await.is_ok() });
        }
        if let Some((_, task)) = last.then(|| self.tasks.remove(&id)).flatten() {
            self.discarding.insert(id, task);
        }
    }
}

impl Attempt {
    async fn run(mut self, predecessor: Option<JoinHandle<()>>) {
        if let Some(predecessor) = predecessor {
            let _ = predecessor.await;
        }
        while let Some(order) = self.next_order().await {
            let is_task = self.provided.as_ref().is_some_and(|spec| spec.task.part.is_some());
            let report = match order {
                Process::Stage { keeper, spec } => match self.stage(keeper, spec).await {
                    Some(report) => report,
                    None => break,
                },
                Process::Start { spec, gpus, pace } => {
                    let spec = self.provided.take().unwrap_or(spec);
                    match self.beyond().await {
                        Some(Beyond::Cluster(coupler)) => self.couple(coupler, spec, true).await,
                        Some(Beyond::Pool(crossing)) => self.cross(crossing, spec).await,
                        None => self.start(spec, gpus, pace).await,
                    }
                }
                Process::Adopt { spec } => {
                    // Failing that, its supplies only pass for files of its own.
                    let spec = staging::with_supplies(&self.agent, &spec).await.unwrap_or(spec);
                    match self.beyond().await {
                        Some(Beyond::Cluster(coupler)) => self.couple(coupler, spec, false).await,
                        Some(Beyond::Pool(crossing)) => self.cross(crossing, spec).await,
                        None => {
                            let supervisor = self.agent.runner.folder(self.id).connect().ok();
                            self.follow(spec, supervisor, frame::encode(&Instruction::Watch)).await
                        }
                    }
                }
                Process::Pace(_)
                | Process::Halt(_)
                | Process::Stop(_)
                | Process::Pass { .. }
                | Process::Checkpoint { .. } => continue,
                Process::Discard => break,
            };
            if let Report::Ended { outcome, .. } = &report {
                if outcome.returns.is_none() && (outcome.ending != Ending::Exited(0) || !is_task) {
                    tracing::info!(attempt = %self.id, "a job {}", outcome.ending);
                }
                if outcome.is_flagged() {
                    self.raise_the_rest().await;
                }
            }
            self.agent.node.input(Input::Report(self.id, report)).await;
        }
        // The orders also end when the agent does, and then the attempt must be left as it is.
        let id = self.id;
        self.agent.node.inspect(|_| ()).await;
        let (folder, staged) = (self.agent.runner.folder(id), self.staged.take());
        let discard = move || {
            staged.into_iter().for_each(|mut staged| staged.dismiss());
            folder.discard()
        };
        if let Err(error) = blocking(discard).await {
            tracing::warn!(attempt = %id, %error, "cannot delete a job's folder");
        }
    }

    /// Where it runs, unless that is here.
    async fn beyond(&self) -> Option<Beyond> {
        let (beyond, id) = (self.agent.beyond.clone()?, self.id);
        self.agent
            .node
            .inspect(move |node| node.contract(id).is_some_and(|it| !it.route().is_here()))
            .await
            .then_some(beyond)
    }

    /// A supervisor is not kept waiting for an attempt that has to wait for its turn.
    async fn next_order(&mut self) -> Option<Process> {
        const PATIENCE: Duration = Duration::from_secs(1);
        if self.staged.as_ref().is_some_and(Staged::is_attended) {
            if let Ok(order) = timeout(PATIENCE, self.orders.recv()).await {
                return order;
            }
            let mut staged = self.staged.take();
            self.staged = blocking(move || {
                staged.iter_mut().for_each(Staged::dismiss);
                staged
            })
            .await;
        }
        self.orders.recv().await
    }

    async fn start(&mut self, spec: Arc<JobSpec>, gpus: Vec<String>, pace: Pace) -> Report {
        let Some(staged) = self.staged.take() else { return Report::NeverStarted };
        let (agent, id, launched, is_ready) =
            (self.agent.clone(), self.id, spec.clone(), staged.is_attended());
        let resumes = spec.task.resume.is_some();
        let launch = move || agent.runner.launch(id, staged, &launched, (&gpus, pace));
        let failure = match if is_ready { launch() } else { blocking(launch).await } {
            Ok(Launched { mut child, connection, orders }) => {
                let report = self.follow(spec, Some(connection), orders).await;
                tokio::task::spawn_blocking(move || child.wait());
                match report {
                    Report::NeverStarted => "it ended at once".into(),
                    report => return report,
                }
            }
            Err(error) => error.to_string(),
        };
        let why = format!("its supervisor could not start: {failure}");
        ended(if resumes {
            Ending::NotRestored { why, is_damaged: false }
        } else {
            Ending::Vanished(why)
        })
    }

    /// Greets the supervisor, if there is one, waits for it to hang up, and reports what it left.
    async fn follow(
        &mut self,
        spec: Arc<JobSpec>,
        supervisor: Option<UnixStream>,
        greeting: Vec<u8>,
    ) -> Report {
        self.meter().started(self.id, spec.needs.cores);
        if let Some(supervisor) = supervisor {
            let end = self.converse(supervisor, &greeting, &spec).await;
            tracing::trace!(attempt = %self.id, ?end, "a supervisor hung up");
        }
        let report = self.conclude(spec).await;
        let cpu = if let Report::Ended { outcome, .. } = &report {
            outcome.usage.cpu
        } else {
            Duration::ZERO
        };
        self.meter().ended(self.id, cpu);
        report
    }

    /// Waits for room on the disk, rather than lose the job's files, unless the job is stopped.
    async fn conclude(&mut self, spec: Arc<JobSpec>) -> Report {
        const RETRY: Duration = Duration::from_secs(2);
        loop {
            let (agent, id, spec) = (self.agent.clone(), self.id, spec.clone());
            let concluded = blocking(move || {
                let concluded = agent.runner.conclude(id, &spec, &agent.pool.cache(&spec.user));
                if let (Ok(Report::Ended { outcome, .. }), Some(part)) =
                    (&concluded, &spec.task.part)
                {
                    agent.loans.lend(part.workflow, &spec.user, outcome.outputs);
                }
                concluded
            });
            let without_files = match concluded.await {
                Ok(report) => {
                    clear_leftovers_later(&self.agent);
                    return report;
                }
                Err(report) => report,
            };
            if let Ok(Some(Process::Stop(_)) | None) = timeout(RETRY, self.orders.recv()).await {
                return without_files;
            }
        }
    }

    /// Those findings that came with its end, or while no agent was there. It is too late to act.
    async fn raise_the_rest(&self) {
        let (agent, id) = (self.agent.clone(), self.id);
        for finding in blocking(move || agent.runner.findings(id)).await {
            self.agent.node.input(alert(id, finding, Action::Report)).await;
        }
    }

    /// Passes orders one way and events the other, until the supervisor hangs up.
    async fn converse(
        &mut self,
        supervisor: UnixStream,
        greeting: &[u8],
        spec: &Arc<JobSpec>,
    ) -> io::Result<()> {
        supervisor.set_nonblocking(true)?;
        let (mut reader, mut writer) = tokio::net::UnixStream::from_std(supervisor)?.into_split();
        let (agent, id) = (&self.agent, self.id);
        let (saver, cues, mut savers_words) = Saver::new(agent.clone(), id, spec.clone());
        let instruct = async {
            let mut rules = agent.rules.subscribe();
            rules.mark_changed();
            let mut sent = writer.write_all(greeting).await;
            if spec.task.repeat.is_once() && spec.task.part.is_none() {
                tracing::info!(attempt = %id, user = %spec.user, "a job runs");
            }
            while sent.is_ok()
                && let Some(next) =
                    next_instruction(&mut self.orders, &mut rules, (&cues, &mut savers_words)).await
            {
                sent = framing::send(&mut writer, &next).await;
            }
            std::future::pending().await
        };
        let listen = async {
            loop {
                let frame = framing::receive_bytes(&mut reader, frame::LARGEST).await?;
                match frame::from_cbor(&frame) {
                    Ok(Event::Frozen(frozen)) => _ = cues.send(Cue::Frozen(frozen)).await,
                    Ok(event) => {
                        if let Some(input) = heard(agent, id, event) {
                            agent.node.input(input).await
                        }
                    }
                    Err(_) => {}
                }
            }
        };
        let relieve = async {
            tokio::time::sleep(HEAD_START).await;
            stand_by(agent);
            std::future::pending().await
        };
        let end = tokio::select! {
            end = instruct => end,
            end = listen => end,
            end = relieve => end,
            () = saver.run() => Ok(()),
        };
        stand_by(agent);
        end
    }

    fn meter(&self) -> MutexGuard<'_, JobMeter> {
        lock(&self.agent)
    }
}

/// Has a supervisor made ready for the next job. Failing that, the job starts its own.
pub(crate) fn stand_by(agent: &Arc<Agent>) {
    let agent = agent.clone();
    tokio::task::spawn_blocking(move || agent.runner.stand_by());
}

fn clear_leftovers_later(agent: &Arc<Agent>) {
    if !agent.runner.leftovers.is_empty() {
        let agent = agent.clone();
        tokio::spawn(async move {
            tokio::time::sleep(Leftovers::KEPT_FOR).await;
            blocking(move || agent.runner.leftovers.clear_stale()).await;
        });
    }
}

/// An order to checkpoint goes to the saver, which has words of its own for the supervisor.
async fn next_instruction(
    orders: &mut mpsc::Receiver<Process>,
    rules: &mut watch::Receiver<Rules>,
    (cues, savers_words): (&mpsc::Sender<Cue>, &mut mpsc::Receiver<Instruction>),
) -> Option<Instruction> {
    loop {
        let order = tokio::select! {
            Ok(()) = rules.changed() => return Some(Instruction::Patterns(rules.borrow().patterns().into())),
            instruction = savers_words.recv() => return instruction,
            order = orders.recv() => order?,
        };
        match order {
            Process::Pace(pace) => return Some(Instruction::Pace(pace)),
            Process::Halt(halted) => return Some(Instruction::Halt(halted)),
            Process::Stop(ending) => return Some(Instruction::Stop(ending)),
            Process::Pass { barrier, entries } => {
                return Some(Instruction::Pass { barrier, entries });
            }
            Process::Checkpoint { last } => cues.send(Cue::Wanted { last }).await.ok()?,
            _ => return None,
        }
    }
}

/// What the node is to be told of a supervisor's event.
fn heard(agent: &Agent, id: AttemptId, event: Event) -> Option<Input> {
    let report = match event {
        Event::Sample(sample) => {
            lock(agent).sampled(id, sample.cpu);
            Report::Sample(sample)
        }
        Event::Found(finding) => {
            let action = agent.rules.borrow().action(finding.kind);
            return Some(alert(id, finding, action));
        }
        Event::Closed(closure) => Report::Closed(closure),
        Event::Arrived(arrival) => Report::Arrived(arrival),
        Event::Listening(port) => Report::Listening(port),
        Event::Dozing(doze) => {
            agent.runner.sentry.guard(agent.runner.folder(id), *doze);
            return None;
        }
        Event::Frozen(_) | Event::Fed(_) => return None,
    };
    Some(Input::Report(id, report))
}

fn alert(attempt: AttemptId, finding: Finding, action: Action) -> Input {
    Input::Alert(Suspect::Job(attempt), Box::new(finding), action)
}

fn lock(agent: &Agent) -> MutexGuard<'_, JobMeter> {
    agent.meter.lock().unwrap_or_else(PoisonError::into_inner)
}

fn ended(ending: Ending) -> Report {
    Report::Ended { outcome: Box::new(ending.into()), ago: Duration::ZERO }
}
