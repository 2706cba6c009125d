//! Make-believe checkpoints, which hold how much of a job's work is done, and their copies.

use std::time::Duration;

use sord_profiles::Bytes;
use sord_protocol::{AttemptId, Checkpoint, Digest, Ending, Input, JobSpec, Report, Unsecured};

use super::{
    Event, World,
    processes::{Folder, Step, Supply},
};

/// For how long a job stands still, which is what CRIU takes for about half a gigabyte.
const COST: Duration = Duration::from_secs(1);
const COPYING: Duration = Duration::from_secs(1);

impl World {
    /// How much of its job's true run time a checkpoint has behind it.
    pub fn work_in(&self, checkpoint: &Checkpoint) -> Duration {
        self.images[&checkpoint.index]
    }

    pub(super) fn begin_checkpoint(&mut self, host: usize, attempt: AttemptId, last: bool) {
        self.hosts[host].processor.hold_up(self.now, attempt, COST);
        self.watch_processes(host);
        let run = self.hosts[host].run;
        self.schedule(COST, host, Event::Step(Step::Checkpointed { attempt, run, last }));
    }

    pub(super) fn finish_checkpoint(&mut self, host: usize, attempt: AttemptId, last: bool) {
        let Some((usage, done)) = self.hosts[host].processor.headway(self.now, attempt) else {
            return;
        };
        let serial = self.images.len() as u64 + 1;
        let mut index = Digest([0; 32]);
        index.0[..8].copy_from_slice(&serial.to_be_bytes());
        let before = self.start_of(host, attempt).map_or(Duration::ZERO, |start| start.resumed);
        self.images.insert(index, before + done);
        let checkpoint = Box::new(Checkpoint {
            index,
            size: Bytes::mib(1),
            require: Vec::new(),
            usage,
            cost: COST,
            serial,
        });
        self.hosts[host].checkpoints.insert(attempt, checkpoint.clone());
        match last {
            true => self.end(host, attempt, Ending::Vacated),
            false => self.input(host, Input::Report(attempt, Report::Checkpointed(Ok(checkpoint)))),
        }
    }

    /// From the node that made it, or from the job's steward.
    pub(super) fn secure(
        &mut self,
        host: usize,
        from: usize,
        attempt: AttemptId,
        (index, kept): (Digest, Option<Digest>),
    ) {
        let is_damaged = !self.has_made(from, attempt, index) && !self.keeps(from, attempt, index);
        let is_reached = self.reaches(host, from);
        let copies = self.hosts[host].disk.checkpoints.entry(attempt.job).or_default();
        copies.retain(|copy| Some(*copy) == kept);
        let result = match is_reached && !is_damaged {
            true => {
                copies.push(index);
                Ok(())
            }
            false => Err(Unsecured { why: "not found".into(), is_damaged: is_reached }),
        };
        self.input_after(COPYING, host, Input::Secured(attempt.job, result));
    }

    pub(super) fn supply(
        &self,
        host: usize,
        keeper: usize,
        attempt: AttemptId,
        spec: &JobSpec,
    ) -> Supply {
        let Some(from) = &spec.task.resume else { return Supply::Whole };
        let holder = from.holder.as_ref().map(|(holder, number)| {
            (self.number(holder.id), AttemptId { number: *number, ..attempt })
        });
        let is_held = holder.is_some_and(|(holder, made_by)| {
            self.reaches(host, holder) && self.has_made(holder, made_by, from.index)
        });
        match self.reaches(host, keeper) {
            _ if is_held => Supply::Whole,
            true if self.keeps(keeper, attempt, from.index) => Supply::Whole,
            true if holder.is_none() => Supply::Gone,
            _ => Supply::OutOfReach,
        }
    }

    fn has_made(&self, host: usize, attempt: AttemptId, index: Digest) -> bool {
        let host = &self.hosts[host];
        let has_folder =
            host.folders.get(&attempt).is_some_and(|folder| !matches!(folder, Folder::Staged));
        has_folder && host.checkpoints.get(&attempt).is_some_and(|made| made.index == index)
    }

    fn keeps(&self, host: usize, attempt: AttemptId, index: Digest) -> bool {
        self.hosts[host]
            .disk
            .checkpoints
            .get(&attempt.job)
            .is_some_and(|copies| copies.contains(&index))
    }
}
