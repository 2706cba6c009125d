//! Make-believe batches, which run their tasks one after another as a supervisor does.

use std::time::Duration;

use sord_profiles::{Cores, Usage};
use sord_protocol::{
    AttemptId, Batch, Closure, Ending, Input, Outcome, Pace, Report, Returns, TaskSet,
};

use super::{Event, World, processes::Step};

pub(super) struct Progress {
    running: u32,
    left: TaskSet,
    pub(super) closure: Option<Closure>,
    /// What each task asks for, and usually takes.
    task: (Cores, Duration),
    pub(super) pace: Pace,
    returns: Returns,
    usage: Usage,
}

impl World {
    pub(super) fn begin_batch(
        &mut self,
        host: usize,
        attempt: AttemptId,
        batch: &Batch,
        (task, pace): ((Cores, Duration), Pace),
    ) {
        let (left, (returns, usage)) = (batch.tasks.clone(), Default::default());
        let progress = Progress { running: 0, left, closure: None, task, pace, returns, usage };
        self.hosts[host].batches.insert(attempt, progress);
        self.begin_task(host, attempt);
        self.schedule(batch.slice, host, Event::Step(Step::SliceOver(attempt)));
    }

    pub(super) fn close_batch(&mut self, host: usize, attempt: AttemptId) {
        let Some(batch) = self.hosts[host].batches.get_mut(&attempt) else { return };
        let closure = Closure { running: batch.running, logs: [0, 0] };
        (batch.closure, batch.left) = (Some(closure), TaskSet::default());
        self.input(host, Input::Report(attempt, Report::Closed(closure)));
    }

    /// Notes the end of an attempt's process. Gives the attempt's outcome, unless it goes on.
    pub(super) fn after_process(
        &mut self,
        host: usize,
        attempt: AttemptId,
        (ending, usage): (Ending, Usage),
    ) -> Option<Outcome> {
        let Some(batch) = self.hosts[host].batches.get_mut(&attempt) else {
            return Some(Outcome { usage, ..ending.into() });
        };
        let goes_on = ending == Ending::Exited(0);
        let fails = goes_on && self.failing_tasks.contains(batch.running);
        batch.returns.note(batch.running, if fails { &Ending::Exited(1) } else { &ending });
        let (cpu, active) = (batch.usage.cpu + usage.cpu, batch.usage.active + usage.active);
        batch.usage = Usage { cpu, active, ..usage };
        if goes_on && self.begin_task(host, attempt) {
            return None;
        }
        let Progress { returns, usage, .. } = self.hosts[host].batches.remove(&attempt)?;
        let returns = (!matches!(ending, Ending::Vanished(_))).then(|| Box::new(returns));
        Some(Outcome { usage, returns, ..ending.into() })
    }

    fn begin_task(&mut self, host: usize, attempt: AttemptId) -> bool {
        let Some(batch) = self.hosts[host].batches.get_mut(&attempt) else { return false };
        let Some(task) = batch.left.take_first(1).iter().next() else { return false };
        let ((cores, usual), pace) = (batch.task, batch.pace);
        batch.running = task;
        let runtime = self.task_times.get(&task).copied().unwrap_or(usual);
        self.hosts[host].processor.start(self.now, attempt, (cores, runtime), pace);
        self.watch_processes(host);
        self.start_of(host, attempt).into_iter().for_each(|start| start.tasks.push(task));
        true
    }
}
