//! Make-believe processes, which outlive their agent as they would under a supervisor.

use std::{collections::btree_map::Entry, time::Duration};

use sord_profiles::Bytes;
use sord_protocol::{AttemptId, Ending, Input, JobId, JobSpec, Process, Report, Time, User};

use super::{Event, Pool, millis, secs};

pub(super) enum Folder {
    Staged,
    Running,
    Ended(Ending, Time),
}

pub(super) enum Work {
    Stage { attempt: AttemptId, run: u32, source: Option<usize> },
    End(AttemptId, Ending),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Start {
    pub(crate) attempt: AttemptId,
    pub(crate) host: usize,
    pub(crate) user: User,
}

impl Pool {
    /// The host of each process that was started for a job.
    pub(crate) fn ran_on(&self, job: JobId) -> Vec<usize> {
        let starts = self.starts.iter().filter(|start| start.attempt.job == job);
        starts.map(|start| start.host).collect()
    }

    pub(crate) fn running_on(&self, host: usize) -> usize {
        self.hosts[host].folders.values().filter(|folder| matches!(folder, Folder::Running)).count()
    }

    /// Whether no living node has anything booked, stored or running.
    pub(crate) fn holds_nothing(&self) -> bool {
        self.living().into_iter().all(|host| {
            let node = self.node(host);
            let booked = node.contracts().count() + node.state().load.jobs as usize;
            booked + self.hosts[host].disk.contracts.len() + self.running_on(host) == 0
        })
    }

    /// Restarts the whole machine, which ends its processes.
    pub(crate) fn reboot(&mut self, host: usize) {
        self.crash(host);
        for attempt in self.hosts[host].folders.keys().copied().collect::<Vec<_>>() {
            self.work(host, Work::End(attempt, Ending::Vanished("its machine restarted".into())));
        }
        self.start(host);
    }

    pub(super) fn obey(&mut self, host: usize, attempt: AttemptId, order: Process) {
        let run = self.hosts[host].run;
        match order {
            Process::Stage { keeper, spec } => {
                let source = (spec.needs.disk > Bytes::ZERO).then(|| self.numbers[&keeper]);
                let time = if source.is_some() { secs(1) } else { millis(1) };
                self.schedule(time, host, Event::Work(Work::Stage { attempt, run, source }));
            }
            Process::Start { spec, .. } => self.launch(host, attempt, &spec),
            Process::Adopt { .. } => self.follow(host, attempt),
            Process::Pace(_) => {}
            Process::Stop(ending) => {
                self.schedule(millis(50), host, Event::Work(Work::End(attempt, ending)))
            }
            Process::Discard => {
                let folder = self.hosts[host].folders.remove(&attempt);
                assert!(!matches!(folder, Some(Folder::Running)), "{attempt} is still running");
            }
        }
    }

    pub(super) fn work(&mut self, host: usize, work: Work) {
        match work {
            Work::Stage { run, .. } if !self.hosts[host].is_in(run) => {}
            Work::Stage { attempt, source: Some(keeper), .. } if !self.reaches(host, keeper) => {
                self.input(host, Input::Report(attempt, Report::StagingInterrupted));
            }
            Work::Stage { attempt, .. } => {
                self.hosts[host].folders.entry(attempt).or_insert(Folder::Staged);
                self.input(host, Input::Report(attempt, Report::Staged));
            }
            Work::End(attempt, ending) => self.end(host, attempt, ending),
        }
    }

    pub(super) fn collect(&mut self, keeper: usize, host: usize, attempt: AttemptId) {
        let result = self.reaches(keeper, host).then_some(()).ok_or("out of reach".into());
        self.input_after(millis(10), keeper, Input::Collected(attempt, result));
    }

    /// A command is `sleep` and a number of seconds.
    fn launch(&mut self, host: usize, attempt: AttemptId, spec: &JobSpec) {
        let seconds = str::from_utf8(&spec.task.command[1].0).unwrap().parse().unwrap();
        let folder = self.hosts[host].folders.insert(attempt, Folder::Running);
        assert!(matches!(folder, Some(Folder::Staged)), "{attempt} was not freshly staged");
        self.starts.push(Start { attempt, host, user: spec.user.clone() });
        self.schedule(secs(seconds), host, Event::Work(Work::End(attempt, Ending::Exited(0))));
        self.follow(host, attempt);
    }

    fn end(&mut self, host: usize, attempt: AttemptId, ending: Ending) {
        let Entry::Occupied(mut folder) = self.hosts[host].folders.entry(attempt) else { return };
        if matches!(folder.get(), Folder::Running) {
            folder.insert(Folder::Ended(ending, self.now));
            let agent = self.hosts[host].agent.as_mut();
            if agent.is_some_and(|agent| agent.following.remove(&attempt)) {
                self.follow(host, attempt);
            }
        }
    }

    /// Reports what has become of an attempt, or else waits for its end.
    fn follow(&mut self, host: usize, attempt: AttemptId) {
        let report = match self.hosts[host].folders.get(&attempt) {
            None => {
                let ending = Ending::Vanished("its folder is gone".into());
                Report::Ended { outcome: Box::new(ending.into()), ago: Duration::ZERO }
            }
            Some(Folder::Staged) => Report::NeverStarted,
            Some(Folder::Ended(ending, at)) => {
                Report::Ended { outcome: Box::new(ending.clone().into()), ago: self.now.since(*at) }
            }
            Some(Folder::Running) => {
                self.hosts[host].agent.as_mut().unwrap().following.insert(attempt);
                return;
            }
        };
        self.input_after(Duration::ZERO, host, Input::Report(attempt, report));
    }
}
