//! The agent's part in a checkpoint: it copies the job's files while the supervisor holds the job still.

use std::{mem, sync::Arc, time::Duration};

use sord_host::clock::since_boot;
use sord_protocol::{AttemptId, Checkpoint, Checkpointing, Ending, Input, JobSpec, Report};
use sord_runner::{Capture, FileError, Frozen, Instruction, Snapshot, Unchanged};
use tokio::sync::mpsc;

use crate::{agent::Agent, blocking::blocking};

pub(super) enum Cue {
    Wanted { last: bool },
    Frozen(Result<Frozen, String>),
}

pub(super) struct Saver {
    agent: Arc<Agent>,
    id: AttemptId,
    spec: Arc<JobSpec>,
    cues: mpsc::Receiver<Cue>,
    supervisor: mpsc::Sender<Instruction>,
    unchanged: Unchanged,
}

impl Saver {
    /// Also gives where its cues go in, and where its instructions come out.
    pub(super) fn new(
        agent: Arc<Agent>,
        id: AttemptId,
        spec: Arc<JobSpec>,
    ) -> (Self, mpsc::Sender<Cue>, mpsc::Receiver<Instruction>) {
        let ((cue, cues), (supervisor, instructions)) = (mpsc::channel(4), mpsc::channel(4));
        (
            Self { agent, id, spec, cues, supervisor, unchanged: Unchanged::default() },
            cue,
            instructions,
        )
    }

    pub(super) async fn run(mut self) {
        let (mut wanted, spec) = (None, self.spec.clone());
        while let Some(cue) = self.cues.recv().await {
            let Some(terms) = &spec.needs.checkpointing else { continue };
            match (cue, wanted.take()) {
                (Cue::Wanted { last }, _) => {
                    if !last {
                        let folder = self.agent.runner.folder(self.id);
                        blocking(move || Snapshot::clear_older(&folder)).await;
                    }
                    wanted = Some((last, since_boot()));
                    self.tell(Instruction::Checkpoint { grace: terms.grace }).await;
                }
                // An earlier agent asked for it.
                (Cue::Frozen(_), None) => self.tell(Instruction::Thaw).await,
                (Cue::Frozen(Err(why)), Some(_)) => self.report(Err(why)).await,
                (Cue::Frozen(Ok(frozen)), Some((last, began))) => {
                    match self.save(terms, frozen, last, began).await {
                        Ok(_) if last => self.tell(Instruction::Stop(Ending::Vacated)).await,
                        saved => {
                            self.tell(Instruction::Thaw).await;
                            self.report(
                                saved
                                    .map(Box::new)
                                    .map_err(|error| format!("{:.300}", error.to_string())),
                            )
                            .await;
                        }
                    }
                }
            }
        }
    }

    /// The job goes on while its files are hashed, unless this is its `last`.
    async fn save(
        &mut self,
        terms: &Checkpointing,
        frozen: Frozen,
        last: bool,
        began: Duration,
    ) -> Result<Checkpoint, FileError> {
        let (folder, earlier) = (self.agent.runner.folder(self.id), mem::take(&mut self.unchanged));
        let (cache, inputs, copied) =
            (self.agent.pool.cache(&self.spec.user), self.spec.task.inputs, folder.clone());
        let take = move || {
            let inputs = inputs.map(|list| cache.manifest(list)).transpose()?.unwrap_or_default();
            Capture::take(&copied, frozen, (&inputs, &earlier), last)
        };
        let capture = blocking(take).await?;
        if !last {
            self.tell(Instruction::Thaw).await;
        }
        let (node, by) =
            (self.agent.node.inspect(|node| node.profile().clone()).await, terms.by.clone());
        let checkpoint;
        (checkpoint, self.unchanged) =
            blocking(move || capture.seal(&folder, (&by, &node), began)).await?;
        tracing::debug!(attempt = %self.id, size = %checkpoint.size, cost = ?checkpoint.cost, "a job is checkpointed");
        Ok(checkpoint)
    }

    async fn tell(&self, instruction: Instruction) {
        // With the supervisor gone, its end is about to be reported.
        let _ = self.supervisor.send(instruction).await;
    }

    async fn report(&self, result: Result<Box<Checkpoint>, String>) {
        if let Err(why) = &result {
            tracing::debug!(attempt = %self.id, why, "a job could not be checkpointed");
        }
        self.agent.node.input(Input::Report(self.id, Report::Checkpointed(result))).await;
    }
}
