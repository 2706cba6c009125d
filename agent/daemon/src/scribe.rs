//! Carrying the node's writes to the store, one batch at a time.

use std::{mem, sync::Arc, time::Duration};

use sord_protocol::{Input, Seq, Write};
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep, sleep_until},
};

use crate::{agent::Agent, blocking::blocking};

/// Writes that nothing waits for wait this long for one that something does.
const LINGER: Duration = Duration::from_millis(10);
/// Between tries at a write that failed.
const RETRY: Duration = Duration::from_secs(1);

/// A batch that failed comes back with the reason.
type Written = Result<Seq, (Vec<Write>, sord_accounting::Error)>;

/// Writes gather while one batch is on its way to the disk, and go together as the next. So do
/// those that follow a failure: a job that was refused for it is erased by the same transaction
/// that would have saved it.
#[derive(Debug, Default)]
pub(crate) struct Scribe {
    unwritten: Vec<Write>,
    last: Seq,
    /// When the unwritten ones are to go.
    due: Option<Instant>,
    writing: Option<JoinHandle<Written>>,
    failures: u64,
}

impl Scribe {
    pub(crate) fn push(&mut self, seq: Seq, write: Write) {
        let due = Instant::now() + if write.can_linger() { LINGER } else { Duration::ZERO };
        self.due = Some(self.due.map_or(due, |earlier| earlier.min(due)));
        self.last = seq;
        self.unwritten.push(write);
    }

    pub(crate) fn start(&mut self, agent: &Arc<Agent>) {
        if self.writing.is_some() || self.due.take_if(|due| *due <= Instant::now()).is_none() {
            return;
        }
        let (agent, writes, last) = (agent.clone(), mem::take(&mut self.unwritten), self.last);
        let has_failed = self.failures > 0;
        self.writing = Some(tokio::spawn(async move {
            if has_failed {
                sleep(RETRY).await;
            }
            blocking(move || match agent.accounts.write(&agent.store, &writes) {
                Ok(()) => Ok(last),
                Err(error) => Err((writes, error)),
            })
            .await
        }));
    }

    /// Gives what is still unwritten one try, when the agent stops.
    pub(crate) async fn finish(mut self, agent: &Arc<Agent>) {
        while self.failures == 0 && (self.writing.is_some() || self.due.is_some()) {
            self.written(agent).await;
        }
    }

    /// How the next batch fares. Nothing is lost if the future is dropped.
    pub(crate) async fn written(&mut self, agent: &Arc<Agent>) -> Input {
        if let Some(due) = self.due.filter(|_| self.writing.is_none()) {
            sleep_until(due).await;
            self.start(agent);
        }
        let Some(writing) = &mut self.writing else { return std::future::pending().await };
        let written = writing.await.expect("writing does not panic");
        self.writing = None;
        match written {
            Ok(last) => {
                self.failures = 0;
                Input::Durable(last)
            }
            Err((writes, error)) => {
                if self.failures.is_multiple_of(60) {
                    tracing::error!(%error, "cannot write the store; no job is taken until it can");
                }
                self.failures += 1;
                self.unwritten.splice(..0, writes);
                self.due = Some(Instant::now());
                Input::StoreFailed(error.to_string())
            }
        }
    }
}
