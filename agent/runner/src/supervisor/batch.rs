//! The tasks of a batch, or a task and its sequels: which is next, until when one may begin, and how each ended.

use std::{
    fs, io,
    time::{Duration, Instant},
};

use sord_protocol::{Closure, Ending, Sequel};

use super::{leavings::Leavings, streams::Log};
use crate::{Folder, TaskResult, control::BatchTerms, frame};

pub(super) struct Batch<'a> {
    folder: &'a Folder,
    terms: &'a BatchTerms,
    /// The last first.
    left: Vec<u32>,
    closes: Instant,
    /// The task that began last.
    latest: Option<Closure>,
    is_closed: bool,
    results: Vec<TaskResult>,
    /// Absent where files stay as they are: in a shared folder, and with sequels.
    leavings: Option<Leavings<'a>>,
}

pub(super) enum Turn<'a> {
    Task(u32),
    Sequel(&'a Sequel),
}

impl<'a> Batch<'a> {
    pub(super) fn begin(terms: &'a BatchTerms, folder: &'a Folder) -> io::Result<Self> {
        let mut left = Vec::from_iter(
            terms.tasks.iter().chain(terms.sequels.iter().map(|sequel| sequel.task)),
        );
        left.reverse();
        let leavings = terms
            .outputs
            .as_ref()
            .filter(|_| terms.sequels.is_empty())
            .map(|named| Leavings::new(folder, named));
        let leavings = leavings.transpose().map_err(io::Error::other)?;
        let (closes, results) = (Instant::now() + terms.slice, Vec::new());
        Ok(Self { folder, terms, left, closes, latest: None, is_closed: false, results, leavings })
    }

    /// A task that has sequels is run as any lone command is.
    pub(super) fn next(&mut self, logs: &[Log; 2]) -> Option<Turn<'a>> {
        let running = self.left.pop()?;
        self.latest = Some(Closure { running, logs: logs.each_ref().map(Log::length) });
        match self.results.len().checked_sub(1).and_then(|place| self.terms.sequels.get(place)) {
            Some(sequel) => Some(Turn::Sequel(sequel)),
            None => self.terms.sequels.is_empty().then_some(Turn::Task(running)),
        }
    }

    /// The latest task has ended, after so much processor time and active time.
    pub(super) fn note(
        &mut self,
        mut ending: Ending,
        (cpu, active): (Duration, Duration),
        logs: &[Log; 2],
    ) {
        let Some(Closure { running: task, logs: before }) = self.latest else { return };
        let flaw = self.leavings.as_mut().and_then(|leavings| leavings.set_aside(task));
        if let (Ending::Exited(0), Some(flaw)) = (&ending, flaw) {
            ending = Ending::BadOutput(flaw);
        }
        let logs = [0, 1].map(|stream| logs[stream].length() - before[stream]);
        self.results.push(TaskResult { task, ending, logs, cpu, active });
    }

    pub(super) fn is_over(&self) -> bool {
        self.left.is_empty()
            || Instant::now() >= self.closes
            || self.leavings.as_ref().is_some_and(Leavings::is_used_up)
            || (!self.terms.sequels.is_empty() && !self.lets_sequel_begin())
    }

    /// Files have to be kept before a later task can change them.
    fn lets_sequel_begin(&self) -> bool {
        let is_empty =
            || fs::read_dir(self.folder.work()).is_ok_and(|mut files| files.next().is_none());
        self.results.last().is_none_or(|last| last.ending == Ending::Exited(0))
            && (self.terms.outputs.is_none() || is_empty())
    }

    pub(super) fn until_closing(&self) -> Option<Duration> {
        (!self.is_closed).then(|| self.closes.saturating_duration_since(Instant::now()))
    }

    /// Gives the closure once, when it is due.
    pub(super) fn close_if_due(&mut self) -> Option<Closure> {
        self.until_closing().filter(Duration::is_zero)?;
        self.is_closed = true;
        self.latest
    }

    pub(super) fn closure(&self) -> Option<Closure> {
        self.latest.filter(|_| self.is_closed)
    }

    pub(super) fn save(self) -> io::Result<()> {
        fs::write(self.folder.results(), frame::encode(&self.results))
    }
}
