//! Watching a running job: sampling it, pacing it, and ending it when it breaks a limit.

use std::{
    os::unix::net::UnixStream,
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};

use rustix::process::{self, Pid};
use sord_host::Tree;
use sord_profiles::{Bytes, Usage};
use sord_protocol::{Ending, Pace, Sample};

use super::{Signal, activity::Activity, disk_guard::DiskGuard, throttle::Throttle};
use crate::{Event, Folder, cgroups::JobGroups, control::Launch, frame};

const SAMPLE: Duration = Duration::from_millis(500);
/// While there is a pace or a limit to keep, and at first, when memory grows fastest.
const CLOSE_WATCH: Duration = Duration::from_millis(100);
/// Between TERM and KILL.
const GRACE: Duration = Duration::from_secs(5);

pub(super) struct Watchdog<'a> {
    launch: &'a Launch,
    groups: &'a JobGroups,
    init: Pid,
    disk: DiskGuard,
    throttle: Throttle,
    watcher: Option<UnixStream>,
    usage: Usage,
    activity: Activity,
    /// This clock stands still while the machine sleeps, so a sleep is not counted.
    ticked: Instant,
    sampled: Option<Instant>,
    paused: bool,
    /// Whether it has been paused since the last sample.
    held: bool,
    /// Why it is being stopped, and when to stop asking nicely.
    stopping: Option<(Ending, Instant)>,
}

impl<'a> Watchdog<'a> {
    pub(super) fn new(
        launch: &'a Launch,
        folder: &Folder,
        groups: &'a JobGroups,
        init: Pid,
    ) -> Self {
        let mut watchdog = Self {
            launch,
            groups,
            init,
            disk: DiskGuard::new(folder.clone()),
            throttle: Throttle::default(),
            watcher: None,
            usage: Usage::default(),
            activity: Activity::default(),
            ticked: Instant::now(),
            sampled: None,
            paused: false,
            held: false,
            stopping: None,
        };
        watchdog.set_pace(launch.pace);
        watchdog
    }

    /// Returns when the job's first process has reported, or died.
    pub(super) fn watch(&mut self, signals: &Receiver<Signal>) -> Ending {
        let own_ending = loop {
            match signals.recv_timeout(self.interval().saturating_sub(self.ticked.elapsed())) {
                Ok(Signal::Watch(connection)) => {
                    self.watcher =
                        connection.set_write_timeout(Some(SAMPLE)).ok().map(|()| connection)
                }
                Ok(Signal::Pace(pace)) => self.set_pace(pace),
                Ok(Signal::Stop(ending)) => self.stop(ending),
                Ok(Signal::Ended(ending)) => break ending,
                Err(RecvTimeoutError::Timeout) => self.tick(),
                Err(RecvTimeoutError::Disconnected) => break None,
            }
        };
        self.count_time();
        let failed = own_ending != Some(Ending::Exited(0));
        let cause = self.stopping.take().map(|(ending, _)| ending);
        let cause = cause
            .or_else(|| failed.then(|| self.kernel_kill().or_else(|| self.full_disk())).flatten());
        cause.or(own_ending).unwrap_or(Ending::Signalled(9))
    }

    /// What was seen, with what the kernel `counted` by the end. Its figure for memory includes
    /// mapped files, so that serves only for a job that ended before the first look.
    pub(super) fn usage(self, counted: Usage) -> Usage {
        let Usage { cpu, active, peak_memory, peak_threads, .. } = self.usage;
        let mut usage = Usage {
            cpu: cpu.max(counted.cpu),
            active,
            peak_memory: if peak_threads == 0 { counted.peak_memory } else { peak_memory },
            peak_threads: peak_threads.max(1),
            ..counted
        };
        self.activity.conclude(&mut usage);
        usage
    }

    fn interval(&self) -> Duration {
        let young = self.usage.active < 4 * SAMPLE;
        let close = young
            || self.throttle.is_limited()
            || self.launch.memory.is_some()
            || self.stopping.is_some();
        if close { CLOSE_WATCH } else { SAMPLE }
    }

    fn set_pace(&mut self, pace: Pace) {
        // A weight that cannot be set leaves the job with its last one, and harms nothing else.
        let _ = self.groups.set_weight(pace.weight);
        self.throttle.set_limit(pace.limit);
    }

    fn tick(&mut self) {
        let elapsed = self.count_time();
        let tree = Tree::of(self.init);
        let footprint = tree.footprint();
        let cpu = footprint.cpu.saturating_sub(self.usage.cpu);
        self.usage.cpu += cpu;
        self.usage.peak_threads = self.usage.peak_threads.max(tree.threads());
        if !self.paused {
            self.activity.look(elapsed, tree.runnable());
        }
        // Forked workers share most of their pages, which the quick figure counts many times.
        let doubtful = tree.descendants().len() > 1 && footprint.memory > self.usage.peak_memory;
        let due = self.sampled.is_none_or(|at| at.elapsed() + CLOSE_WATCH / 2 >= SAMPLE);
        let over = self.launch.memory.is_some_and(|limit| footprint.memory > limit);
        let memory = match (doubtful, due || over) {
            (true, true) => tree.exact_memory(),
            (true, false) => self.usage.peak_memory,
            (false, _) => footprint.memory,
        };
        self.usage.peak_memory = self.usage.peak_memory.max(memory);

        match &self.stopping {
            Some((_, deadline)) if Instant::now() >= *deadline => {
                signal(&tree, process::Signal::KILL)
            }
            Some(_) => {}
            None => match self.broken_limit(memory) {
                Some(ending) => self.stop(ending),
                None => {
                    let pause = self.throttle.should_pause(elapsed, cpu, self.paused);
                    self.pause(&tree, pause);
                }
            },
        }
        if due {
            self.report(memory);
        }
    }

    fn count_time(&mut self) -> Duration {
        let elapsed = self.ticked.elapsed();
        self.ticked += elapsed;
        if !self.paused {
            self.usage.active += elapsed;
        }
        elapsed
    }

    fn broken_limit(&mut self, used: Bytes) -> Option<Ending> {
        let memory = self
            .launch
            .memory
            .filter(|limit| used > *limit)
            .map(|limit| Ending::MemoryLimit { limit, used });
        let time = self
            .launch
            .time_limit
            .filter(|limit| self.usage.active >= *limit)
            .map(Ending::TimeLimit);
        memory.or(time).or_else(|| self.kernel_kill()).or_else(|| self.full_disk())
    }

    fn kernel_kill(&self) -> Option<Ending> {
        let limit = self.launch.memory.filter(|_| self.groups.ran_out_of_memory())?;
        Some(Ending::MemoryLimit { limit, used: limit })
    }

    fn full_disk(&mut self) -> Option<Ending> {
        self.disk.check().map(|written| Ending::DiskFull { written })
    }

    /// A job that is using up memory or disk gets no grace, since it would use that too.
    fn stop(&mut self, ending: Ending) {
        if self.stopping.is_some() {
            return;
        }
        let gentle = matches!(ending, Ending::Cancelled | Ending::TimeLimit(_));
        let tree = Tree::of(self.init);
        signal(&tree, if gentle { process::Signal::TERM } else { process::Signal::KILL });
        self.pause(&tree, false);
        // With nobody there to hear it yet, there is nothing to wait for.
        let heard = gentle && !tree.descendants().is_empty();
        self.stopping = Some((ending, Instant::now() + if heard { GRACE } else { Duration::ZERO }));
    }

    /// The stop is repeated at each tick, for a process that was being born at the last one.
    fn pause(&mut self, tree: &Tree, pause: bool) {
        if pause {
            signal(tree, process::Signal::STOP);
        } else if self.paused {
            signal(tree, process::Signal::CONT);
        }
        self.paused = pause;
        self.held |= pause;
    }

    fn report(&mut self, memory: Bytes) {
        let sample = Sample {
            cpu: self.usage.cpu,
            memory,
            held: std::mem::replace(&mut self.held, self.paused),
        };
        self.sampled = Some(Instant::now());
        if self
            .watcher
            .take_if(|watcher| frame::write(&*watcher, &Event::Sample(sample)).is_err())
            .is_some()
        {
            // With no agent, nothing would ever give a paused job its turn back.
            self.throttle.set_limit(None);
        }
    }
}

/// A process that has ended meanwhile needs no signal.
fn signal(tree: &Tree, signal: process::Signal) {
    tree.descendants().iter().for_each(|pid| _ = process::kill_process(*pid, signal));
}
