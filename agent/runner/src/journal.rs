//! What became of each task of a batch, an array or a workflow.
//!
//! A journal has a chapter for each batch: a frame with its [`Heading`], and one with its tasks'
//! results. They hold lengths and no offsets, so an array's logs and journal are simply those of its
//! batches, one after another.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Take},
    os::unix::fs::FileExt,
    path::Path,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use sord_profiles::NodeName;
use sord_protocol::{Digest, Ending, Record, TaskSet};

use crate::frame;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Heading {
    pub node: NodeName,
    pub tasks: TaskSet,
    /// The lengths of their standard output and standard error together.
    pub logs: [u64; 2],
    /// The manifest of their files, each in a folder that is named by its task's number.
    pub files: Option<Digest>,
    /// Present for the one task of a workflow that it is about. Its files are then as this says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub record: Option<Record>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "Packed", into = "Packed")]
pub struct TaskResult {
    pub task: u32,
    pub ending: Ending,
    /// The lengths of its standard output and standard error.
    pub logs: [u64; 2],
    pub cpu: Duration,
    pub active: Duration,
}

/// About a dozen bytes. An ending is left out if it is a success, and times are in microseconds.
#[derive(Serialize, Deserialize)]
struct Packed(u32, Option<Ending>, u64, u64, u64, u64);

/// Reads a journal's chapters in order.
#[derive(Debug)]
pub struct Journal {
    reader: Take<BufReader<File>>,
    /// Where the next chapter's output starts.
    logs: [u64; 2],
}

#[derive(Debug)]
pub struct Chapter {
    pub heading: Heading,
    logs: [u64; 2],
    results: Vec<u8>,
}

impl Journal {
    /// The chapters that have the present results of these tasks, each with the tasks that it has them
    /// for. The latest comes first.
    pub fn latest(self, mut tasks: TaskSet) -> io::Result<Vec<(Chapter, TaskSet)>> {
        let is_relevant = |chapter: &Chapter| !chapter.heading.tasks.among(&tasks).is_empty();
        let relevant = self.filter(|chapter| chapter.as_ref().map_or(true, is_relevant));
        let chapters = relevant.collect::<io::Result<Vec<_>>>()?;
        let claim = |chapter: Chapter| {
            let theirs = chapter.heading.tasks.among(&tasks);
            tasks -= &theirs;
            (!theirs.is_empty()).then_some((chapter, theirs))
        };
        Ok(chapters.into_iter().rev().filter_map(claim).collect())
    }

    /// The lists of files of tasks that have been run again since, each with those tasks.
    pub fn superseded(self) -> io::Result<Vec<(Digest, TaskSet)>> {
        let headings = self.map(|chapter| Ok(chapter?.heading)).collect::<io::Result<Vec<_>>>()?;
        let mut later = TaskSet::default();
        let replaced = headings.into_iter().rev().filter_map(|heading| {
            let replaced = heading.tasks.among(&later);
            later |= &heading.tasks;
            heading.files.zip(Some(replaced).filter(|tasks| !tasks.is_empty()))
        });
        Ok(replaced.collect())
    }

    /// Only the first `length` bytes count.
    pub fn open(path: &Path, length: u64) -> io::Result<Self> {
        let path = if length == 0 { Path::new("/dev/null") } else { path };
        Ok(Self { reader: BufReader::new(File::open(path)?).take(length), logs: [0, 0] })
    }

    /// Puts chapters after the first `from` bytes, in place of any others, and gives the new length.
    pub fn append(
        path: &Path,
        from: u64,
        chapters: &[(Heading, Vec<TaskResult>)],
    ) -> io::Result<u64> {
        let frames = chapters
            .iter()
            .flat_map(|(heading, results)| [frame::encode(heading), frame::encode(results)]);
        let bytes = frames.collect::<Vec<_>>().concat();
        let (file, length) = (
            File::options().create(true).truncate(false).write(true).open(path)?,
            from + bytes.len() as u64,
        );
        file.write_all_at(&bytes, from)?;
        file.set_len(length)?;
        file.sync_data().map(|()| length)
    }

    /// Copies a batch's journal, with this `node` for its own and each ending as `told`. Gives the new length.
    pub fn retell(
        (from, length): (&Path, u64),
        to: &Path,
        node: Option<&NodeName>,
        told: impl Fn(Ending) -> Ending,
    ) -> io::Result<u64> {
        let retold = |chapter: io::Result<Chapter>| {
            let chapter = chapter?;
            let results = chapter
                .results()?
                .map(|(it, _)| TaskResult { ending: told(it.ending), ..it })
                .collect();
            Ok((
                Heading { node: node.cloned().unwrap_or(chapter.heading.node), ..chapter.heading },
                results,
            ))
        };
        Self::append(to, 0, &Self::open(from, length)?.map(retold).collect::<io::Result<Vec<_>>>()?)
    }

    fn read(&mut self) -> io::Result<Option<Chapter>> {
        if self.reader.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let heading: Heading = frame::read(&mut self.reader)?;
        let (logs, results) = (self.logs, frame::read_bytes(&mut self.reader)?);
        self.logs = [0, 1].map(|stream| logs[stream].saturating_add(heading.logs[stream]));
        Ok(Some(Chapter { heading, logs, results }))
    }
}

impl Iterator for Journal {
    type Item = io::Result<Chapter>;

    fn next(&mut self) -> Option<Self::Item> {
        let damaged =
            |error| io::Error::other(format!("the journal of its tasks is damaged: {error}"));
        self.read().map_err(damaged).transpose()
    }
}

impl Chapter {
    /// Each with where its output starts in the two logs.
    pub fn results(&self) -> io::Result<impl Iterator<Item = (TaskResult, [u64; 2])> + use<>> {
        let mut next = self.logs;
        let place = move |result: TaskResult| {
            let starts = next;
            next = [0, 1].map(|stream| starts[stream].saturating_add(result.logs[stream]));
            (result, starts)
        };
        Ok(frame::from_cbor::<Vec<TaskResult>>(&self.results)?.into_iter().map(place))
    }
}

impl From<TaskResult> for Packed {
    fn from(TaskResult { task, ending, logs: [out, err], cpu, active }: TaskResult) -> Self {
        let ending = Some(ending).filter(|ending| *ending != Ending::Exited(0));
        Self(task, ending, out, err, cpu.as_micros() as u64, active.as_micros() as u64)
    }
}

impl From<Packed> for TaskResult {
    fn from(Packed(task, ending, out, err, cpu, active): Packed) -> Self {
        let [cpu, active] = [cpu, active].map(Duration::from_micros);
        Self { task, ending: ending.unwrap_or(Ending::Exited(0)), logs: [out, err], cpu, active }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn journals_that_are_joined_place_each_tasks_output_in_the_joined_logs() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        let result = |task: u32| TaskResult {
            task,
            ending: Ending::Exited(task as u8 % 2),
            logs: [task.into(), 1],
            cpu: Duration::ZERO,
            active: Duration::from_millis(3),
        };
        let mut joined = Vec::new();
        for tasks in [[5, 6], [1, 2]] {
            let (node, logs) = ("a".parse().unwrap(), [(tasks[0] + tasks[1]).into(), 2]);
            let heading = Heading {
                node,
                tasks: tasks.into_iter().collect(),
                logs,
                files: None,
                record: None,
            };
            Journal::append(&path, 0, &[(heading, tasks.map(result).to_vec())]).unwrap();
            joined.extend(std::fs::read(&path).unwrap());
        }
        let length = joined.len() as u64;
        std::fs::write(&path, [joined, b"left of an earlier try".into()].concat()).unwrap();

        let chapters = Journal::open(&path, length).unwrap();
        let read: Vec<_> = chapters.flat_map(|it| it.unwrap().results().unwrap()).collect();
        let starts = [[0, 0], [5, 1], [11, 2], [12, 3]];
        assert_eq!(read, [5, 6, 1, 2].map(result).into_iter().zip(starts).collect::<Vec<_>>());
        assert!(Journal::open(&path, length + 9).unwrap().any(|chapter| chapter.is_err()));
    }
}
