//! A batch's tasks: which is next, until when one may begin, and how each ended.

use std::{
    fs, io,
    time::{Duration, Instant},
};

use sord_protocol::{Closure, Ending};

use super::{leavings::Leavings, streams::Log};
use crate::{Folder, TaskResult, control::BatchTerms, frame};

pub(super) struct Batch<'a> {
    folder: &'a Folder,
    /// The highest first.
    left: Vec<u32>,
    closes: Instant,
    /// The task that began last.
    latest: Option<Closure>,
    is_closed: bool,
    results: Vec<TaskResult>,
    /// Absent in a shared folder, where files stay as they are.
    leavings: Option<Leavings<'a>>,
}

impl<'a> Batch<'a> {
    pub(super) fn begin(terms: &'a BatchTerms, folder: &'a Folder) -> io::Result<Self> {
        let mut left = Vec::from_iter(terms.tasks.iter());
        left.reverse();
        let leavings = terms.outputs.as_ref().map(|named| Leavings::new(folder, named));
        let leavings = leavings.transpose().map_err(io::Error::other)?;
        let (closes, results) = (Instant::now() + terms.slice, Vec::new());
        Ok(Self { folder, left, closes, latest: None, is_closed: false, results, leavings })
    }

    pub(super) fn next(&mut self, logs: &[Log; 2]) -> Option<u32> {
        let running = self.left.pop()?;
        self.latest = Some(Closure { running, logs: logs.each_ref().map(Log::length) });
        Some(running)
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
