//! Watching a running job: sampling it, pacing it, and ending it when it breaks a limit.

use std::{
    os::unix::net::UnixStream,
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};

use rustix::process::{self, Pid};
use sord_host::{Tree, clock};
use sord_profiles::{Bytes, Usage};
use sord_protocol::{Ending, Pace, Sample};

use super::{
    Signal,
    activity::Activity,
    disk_guard::DiskGuard,
    reporting::{Reported, SAMPLE},
    throttle::Throttle,
};
use crate::{Event, Folder, cgroups::JobGroups, control::Launch, frame, lookout::Lookout};

/// While there is a pace or a limit to keep, and at first, when memory grows fastest.
const CLOSE_WATCH: Duration = Duration::from_millis(100);
/// For a job that hardly runs, or has so many processes that looking at them is dear.
const AT_EASE: Duration = Duration::from_secs(1);
/// For one that has slept for [`LONG_SLEEP`]. A fault is still flagged within five seconds.
const SOUND_ASLEEP: Duration = Duration::from_secs(2);
const LONG_SLEEP: Duration = Duration::from_secs(3);
const MANY_PROCESSES: u32 = 8;
/// Between TERM and KILL.
const GRACE: Duration = Duration::from_secs(5);

pub(super) struct Watchdog<'a> {
    launch: &'a Launch,
    groups: &'a JobGroups,
    init: Pid,
    tree: Tree,
    lookout: Lookout,
    disk: DiskGuard,
    throttle: Throttle,
    watcher: Option<UnixStream>,
    usage: Usage,
    activity: Activity,
    /// This clock stands still while the machine sleeps, so a sleep is not counted.
    ticked: Instant,
    sampled: Option<Instant>,
    reported: Option<Reported>,
    /// When any of its processes last ran.
    stirred: Instant,
    /// Whether it did more than wake now and then, before the last tick.
    is_busy: bool,
    /// Its active time when the integrity monitor last looked.
    inspected: Duration,
    paused: bool,
    /// Whether it is to stay paused, for an alert.
    halted: bool,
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
        lookout: Lookout,
    ) -> Self {
        let mut watchdog = Self {
            launch,
            groups,
            init,
            tree: Tree::beneath(init),
            lookout,
            disk: DiskGuard::new(folder.clone()),
            throttle: Throttle::default(),
            watcher: None,
            usage: Usage::default(),
            activity: Activity::default(),
            ticked: Instant::now(),
            sampled: None,
            reported: None,
            stirred: Instant::now(),
            is_busy: true,
            inspected: Duration::ZERO,
            paused: false,
            halted: false,
            held: false,
            stopping: None,
        };
        watchdog.set_pace(launch.pace);
        watchdog
    }

    /// Returns when the job's first process has reported, or died.
    pub(super) fn watch(&mut self, signals: &Receiver<Signal>) -> Ending {
        let own_ending = loop {
            match signals.recv_timeout(self.until_next_tick()) {
                Ok(Signal::Watch(connection)) => self.greet(connection),
                Ok(Signal::Pace(pace)) => self.set_pace(pace),
                Ok(Signal::Halt(halted)) => {
                    self.halted = halted;
                    self.tick();
                }
                Ok(Signal::Patterns(patterns)) => self.lookout.monitor.set_patterns(patterns),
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
    pub(super) fn finish(self, counted: Usage) -> (Usage, Lookout) {
        let Usage { cpu, active, peak_memory, peak_threads, .. } = self.usage;
        let mut usage = Usage {
            cpu: cpu.max(counted.cpu),
            active,
            peak_memory: if peak_threads == 0 { counted.peak_memory } else { peak_memory },
            peak_threads: peak_threads.max(1),
            ..counted
        };
        self.activity.conclude(&mut usage);
        (usage, self.lookout)
    }

    /// A node's supervisors all wake on the same beat, which costs less than each on its own.
    fn until_next_tick(&self) -> Duration {
        let (interval, since) = (self.interval(), self.ticked.elapsed());
        let off_beat = clock::since_boot().saturating_sub(since).as_micros() % interval.as_micros();
        let early = if self.is_young() { 0 } else { off_beat as u64 };
        (interval - Duration::from_micros(early)).max(CLOSE_WATCH / 2).saturating_sub(since)
    }

    fn interval(&self) -> Duration {
        let close = self.is_young()
            || self.throttle.is_limited()
            || (self.launch.memory.is_some() && !self.groups.limit_memory())
            || self.stopping.is_some();
        if close {
            CLOSE_WATCH
        } else if self.is_busy && self.tree.processes() < MANY_PROCESSES {
            SAMPLE
        } else if self.ticked - self.stirred < LONG_SLEEP || self.launch.time_limit.is_some() {
            AT_EASE
        } else {
            SOUND_ASLEEP
        }
    }

    fn is_young(&self) -> bool {
        self.usage.active < 4 * SAMPLE
    }

    /// An agent that has just come may have missed any of the findings.
    fn greet(&mut self, agent: UnixStream) {
        self.reported = None;
        self.watcher = agent.set_write_timeout(Some(SAMPLE)).ok().map(|()| agent);
        let findings = self.lookout.monitor.findings().to_vec();
        findings.into_iter().for_each(|finding| self.tell(&Event::Found(finding)));
    }

    fn set_pace(&mut self, pace: Pace) {
        // A weight that cannot be set leaves the job with its last one, and harms nothing else.
        let _ = self.groups.set_weight(pace.weight);
        self.throttle.set_limit(pace.limit);
    }

    fn tick(&mut self) {
        let elapsed = self.count_time();
        self.tree.refresh();
        if self.tree.has_run() || self.paused {
            self.stirred = self.ticked;
        }
        let cpu = self.tree.cpu().saturating_sub(self.usage.cpu);
        self.usage.cpu += cpu;
        self.is_busy = cpu > elapsed / 200;
        self.usage.peak_threads = self.usage.peak_threads.max(self.tree.threads());
        let due = self.sampled.is_none_or(|at| at.elapsed() + CLOSE_WATCH / 2 >= SAMPLE);
        let memory = self.memory(due);
        self.usage.peak_memory = self.usage.peak_memory.max(memory);
        if !self.paused {
            self.activity.look(elapsed, self.tree.runnable());
            self.inspect(memory);
        }

        match &self.stopping {
            Some((_, deadline)) if Instant::now() >= *deadline => {
                self.signal(process::Signal::KILL)
            }
            Some(_) => {}
            None => match self.broken_limit(memory) {
                Some(ending) => self.stop(ending),
                None => {
                    let is_ahead = self.throttle.should_pause(elapsed, cpu, self.paused);
                    self.pause(is_ahead || self.halted);
                }
            },
        }
        if due {
            self.report(memory);
        }
    }

    /// Forked workers share most of their pages, which the quick figure counts many times. The better
    /// one is dearer, so it is taken only when it could matter.
    fn memory(&mut self, due: bool) -> Bytes {
        let is_over = |memory| self.launch.memory.is_some_and(|limit| memory > limit);
        let quick = self.tree.quick_memory();
        if self.tree.processes() <= 1 {
            quick
        } else if is_over(quick) && is_over(self.tree.memory()) {
            self.tree.exact_memory()
        } else if due && quick > self.usage.peak_memory {
            self.tree.memory()
        } else {
            quick.min(self.usage.peak_memory)
        }
    }

    /// A job that is being stopped may well behave oddly.
    fn inspect(&mut self, memory: Bytes) {
        let active = self.usage.active;
        let is_due = self.is_young() || active + CLOSE_WATCH / 2 >= self.inspected + SAMPLE;
        if is_due && self.stopping.is_none() {
            self.inspected = active;
            let findings = self.lookout.look(&mut self.tree, active, memory).to_vec();
            findings.into_iter().for_each(|finding| self.tell(&Event::Found(finding)));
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
        self.tree = Tree::beneath(self.init);
        self.signal(if gentle { process::Signal::TERM } else { process::Signal::KILL });
        self.pause(false);
        // With nobody there to hear it yet, there is nothing to wait for.
        let heard = gentle && self.tree.processes() > 0;
        self.stopping = Some((ending, Instant::now() + if heard { GRACE } else { Duration::ZERO }));
    }

    /// The stop is repeated at each tick, for a process that was being born at the last one.
    fn pause(&mut self, pause: bool) {
        if pause {
            self.signal(process::Signal::STOP);
        } else if self.paused {
            self.signal(process::Signal::CONT);
        }
        self.paused = pause;
        self.held |= pause;
    }

    /// A process that has ended meanwhile needs no signal.
    fn signal(&self, signal: process::Signal) {
        self.tree.pids().for_each(|pid| _ = process::kill_process(pid, signal));
    }

    fn report(&mut self, memory: Bytes) {
        let held = std::mem::replace(&mut self.held, self.paused);
        let (sample, now) = (Sample { cpu: self.usage.cpu, memory, held }, self.ticked);
        self.sampled = Some(now);
        let last = self.reported.as_ref();
        if last.is_none_or(|last| last.is_outdated_by(sample, now, self.usage.active)) {
            self.reported = Some(Reported::new(last, sample, now));
            self.tell(&Event::Sample(sample));
        }
    }

    fn tell(&mut self, event: &Event) {
        if self.watcher.take_if(|watcher| frame::write(&*watcher, event).is_err()).is_some() {
            // With no agent, nothing would ever give a paused job its turn back.
            self.throttle.set_limit(None);
        }
    }
}
