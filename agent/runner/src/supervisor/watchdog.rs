//! Watching a running job: sampling it, pacing it, and ending it when it breaks a limit.

use std::{
    mem,
    time::{Duration, Instant},
};

use rustix::process;
use sord_host::{Tree, clock};
use sord_profiles::{Behaviour, Bytes, Finding, Pattern, Usage};
use sord_protocol::{Ending, Pace, Sample};

use super::{
    activity::Activity,
    disk_guard::DiskGuard,
    reporting::{Reported, SAMPLE},
    throttle::Throttle,
};
use crate::{
    Event, Folder, Pulse,
    cgroups::JobGroups,
    confine::Ran,
    control::Launch,
    lookout::Lookout,
    sentry::{QUIET, QUIET_SHARE},
};

/// While there is a pace or a limit to keep, and at first, when memory grows fastest.
const CLOSE_WATCH: Duration = Duration::from_millis(100);
/// For a job that has just gone quiet, or has so many processes that looking at them is dear.
const AT_EASE: Duration = Duration::from_secs(1);
/// For one that the agent's [`Sentry`](crate::Sentry) is watching.
const DOZE: Duration = QUIET.saturating_mul(14);
/// A job is [`QUIET`] once it has hardly run, and started nothing, for this long.
const SETTLED: Duration = Duration::from_secs(3);
const MANY_PROCESSES: u32 = 8;
/// Between TERM and KILL.
const GRACE: Duration = Duration::from_secs(5);

pub(super) struct Watchdog<'a> {
    launch: &'a Launch,
    memory_limit: Option<Bytes>,
    groups: &'a JobGroups,
    tree: &'a mut Tree,
    lookout: Lookout,
    disk: DiskGuard,
    throttle: Throttle,
    /// For the agent.
    events: Vec<Event>,
    usage: Usage,
    activity: Activity,
    /// This clock stands still while the machine sleeps, so a sleep is not counted.
    ticked: Instant,
    /// Up to when the active time has been counted.
    counted: Instant,
    sampled: Option<Instant>,
    reported: Option<Reported>,
    /// When it was last busy, or had other programs or ports than before.
    stirred: Instant,
    is_dozing: bool,
    paused: bool,
    /// Whether it is to stay paused, for an alert.
    halted: bool,
    /// Whether it is to stay paused, since its cores are booked or its node is closed.
    is_parked: bool,
    care: Care,
    /// Whether it has been paused since the last sample.
    held: bool,
    command: Command,
    /// Why no further command may run.
    interruption: Option<Ending>,
    /// As the kernel had it when the last command ended.
    totals: (Usage, Bytes),
}

/// What a checkpoint means for the watch over a job.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Care {
    Usual,
    /// It is saving its own state, and so must not be paused.
    Saving,
    /// It stands still, while a checkpointer or the agent works.
    Suspended,
}

/// The present or last run of the job's command. Only a batch has more than one.
#[derive(Default)]
struct Command {
    /// The job's processor time and active time when it began.
    before: (Duration, Duration),
    memory_kills: u64,
    /// Its age when the integrity monitor last looked.
    inspected: Duration,
    /// Why it is being stopped, and when to stop asking nicely.
    stopping: Option<(Ending, Instant)>,
}

impl<'a> Watchdog<'a> {
    pub(super) fn new(
        launch: &'a Launch,
        memory_limit: Option<Bytes>,
        folder: &Folder,
        groups: &'a JobGroups,
        tree: &'a mut Tree,
    ) -> Self {
        let now = Instant::now();
        let mut watchdog = Self {
            launch,
            memory_limit,
            groups,
            tree,
            lookout: Lookout::new(launch.brief.clone(), launch.pins.clone()),
            disk: DiskGuard::new(folder.clone()),
            throttle: Throttle::default(),
            events: Vec::new(),
            usage: Usage::default(),
            activity: Activity::default(),
            ticked: now,
            counted: now,
            sampled: None,
            reported: None,
            stirred: now,
            paused: false,
            is_dozing: false,
            halted: false,
            is_parked: false,
            care: Care::Usual,
            held: false,
            command: Command::default(),
            interruption: None,
            totals: Default::default(),
        };
        watchdog.set_pace(launch.pace);
        watchdog
    }

    pub(super) fn begin_command(&mut self) {
        if !self.usage.active.is_zero() {
            self.lookout.start_afresh();
            let before = (self.totals.0.cpu, self.usage.active);
            let memory_kills = self.groups.memory_kills();
            self.command = Command { before, memory_kills, ..Command::default() };
        }
    }

    pub(super) fn end_command(&mut self, Ran { ending, usage, moved }: Ran) -> Ending {
        self.wake(None);
        self.count_time();
        self.totals = (usage, moved);
        let failed = ending != Some(Ending::Exited(0));
        let cause = self.command.stopping.take().map(|(ending, _)| ending);
        let cause = cause
            .or_else(|| failed.then(|| self.kernel_kill().or_else(|| self.full_disk())).flatten());
        cause.or(ending).unwrap_or(Ending::Signalled(9))
    }

    /// Its processor time and its active time.
    pub(super) fn last_command(&self) -> (Duration, Duration) {
        (self.totals.0.cpu.saturating_sub(self.command.before.0), self.age())
    }

    /// What was seen, with what the kernel had counted by the end. Its figure for memory includes
    /// mapped files, so that serves only for a job that ended before the first look.
    pub(super) fn finish(self, fed: Option<Bytes>) -> (Usage, Behaviour, Vec<Finding>) {
        let (Usage { cpu, active, peak_memory, peak_threads, .. }, (counted, moved)) =
            (self.usage, self.totals);
        let mut usage = Usage {
            cpu: cpu.max(counted.cpu),
            active,
            peak_memory: if peak_threads == 0 { counted.peak_memory } else { peak_memory },
            peak_threads: peak_threads.max(1),
            ..counted
        };
        self.activity.conclude(&mut usage);
        let (behaviour, findings) = self.lookout.conclude(counted.peak_memory, moved, fed);
        (usage, behaviour, findings)
    }

    pub(super) fn take_events(&mut self) -> Vec<Event> {
        mem::take(&mut self.events)
    }

    pub(super) fn listens_on(&self, port: u16) -> bool {
        self.lookout.company().1.contains(&port)
    }

    pub(super) fn is_paused(&self) -> bool {
        self.paused
    }

    pub(super) fn interruption(&self) -> Option<Ending> {
        self.interruption.clone()
    }

    /// Stops the present command, and lets no other begin.
    pub(super) fn interrupt(&mut self, ending: Ending) {
        self.interruption.get_or_insert(ending.clone());
        self.stop(ending);
    }

    /// A node's supervisors all wake on the same beat, which costs less than each on its own.
    pub(super) fn until_next_tick(&self) -> Duration {
        let (interval, since) = (self.interval(), self.ticked.elapsed());
        let off_beat =
            || clock::since_boot().saturating_sub(since).as_micros() % interval.as_micros();
        let early = if self.is_young() { 0 } else { off_beat() as u64 };
        // The sentry goes first, since only it knows what the job did in the last beat.
        let late = if self.is_dozing { CLOSE_WATCH } else { Duration::ZERO };
        (interval + late - Duration::from_micros(early)).max(CLOSE_WATCH / 2).saturating_sub(since)
    }

    /// An agent that has just come may have missed any of the findings.
    pub(super) fn greet(&mut self) {
        self.reported = None;
        self.events.extend(self.lookout.findings().iter().cloned().map(Event::Found));
    }

    /// With no agent, nothing would ever give a paused job its turn back.
    pub(super) fn lift_limit(&mut self) {
        self.wake(None);
        self.throttle.set_limit(None);
        self.is_parked = false;
    }

    pub(super) fn halt(&mut self, halted: bool, fed: Option<Bytes>) {
        self.halted = halted;
        self.tick(fed);
    }

    pub(super) fn set_patterns(&mut self, patterns: Vec<Pattern>) {
        self.lookout.set_patterns(patterns);
    }

    pub(super) fn set_pace(&mut self, pace: Pace) {
        // A weight that cannot be set leaves the job with its last one, and harms nothing else.
        let _ = self.groups.set_weight(pace.weight);
        self.throttle.set_limit(pace.limit);
        self.is_parked = pace.is_parked;
    }

    /// Lets it run, for a checkpoint to begin or now that one is over.
    pub(super) fn set_care(&mut self, care: Care) {
        self.count_time();
        self.tree.refresh();
        self.pause(false);
        if mem::replace(&mut self.care, care) != Care::Usual {
            // A checkpointer that has failed may have left it stopped.
            self.signal(process::Signal::CONT);
            self.lookout.overlook(self.tree);
            // Nor does its pace hold that work against it.
            self.usage.cpu = self.usage.cpu.max(self.tree.cpu());
        }
    }

    /// Stops all its processes, and gives them with what they have used. There is none if it is ending.
    pub(super) fn suspend(&mut self) -> Option<(Vec<process::Pid>, Usage)> {
        /// For a process that is in the middle of a write.
        const PATIENCE: Duration = Duration::from_secs(2);
        self.command.stopping.is_none().then_some(())?;
        self.count_time();
        (self.care, self.paused) = (Care::Suspended, true);
        let (began, mut stopped) = (Instant::now(), Vec::new());
        loop {
            self.tree.refresh();
            let is_still = self.tree.runnable() == 0 && !self.tree.waits_for_disk();
            if (is_still && self.tree.pids().eq(stopped.iter().copied()))
                || began.elapsed() > PATIENCE
            {
                break;
            }
            self.signal(process::Signal::STOP);
            stopped = self.tree.pids().collect();
            std::thread::sleep(Duration::from_millis(1));
        }
        let mut usage = Usage { cpu: self.usage.cpu.max(self.tree.cpu()), ..self.usage };
        self.activity.clone().conclude(&mut usage);
        Some((stopped, usage))
    }

    /// Parents come before their children.
    pub(super) fn processes(&self) -> Vec<process::Pid> {
        self.tree.pids().collect()
    }

    pub(super) fn peak_memory(&self) -> Bytes {
        self.usage.peak_memory
    }

    /// Leaves a small job that has just been found as it was to the agent.
    pub(super) fn doze_if_quiet(&mut self) {
        let may_doze = self.interval() == QUIET
            && self.care == Care::Usual
            && self.tree.processes() < MANY_PROCESSES
            && !self.lookout.may_stall_within(DOZE + QUIET);
        if let Some(doze) = may_doze.then(|| self.lookout.doze(self.tree)).flatten() {
            self.is_dozing = true;
            self.events.push(Event::Dozing(doze.into()));
        }
    }

    /// Ends any doze, and accounts for all but its last beat, in which the job had the pulse `now`.
    pub(super) fn wake(&mut self, now: Option<Pulse>) {
        let beats = (self.ticked.elapsed() + CLOSE_WATCH).div_duration_f64(QUIET) as u32;
        if mem::take(&mut self.is_dozing)
            && let beats @ 1.. = beats.saturating_sub(1)
        {
            self.tree.refresh();
            let (cpu, findings) = self.lookout.catch_up(self.tree, beats, now);
            self.events.extend(findings.iter().cloned().map(Event::Found));
            self.activity.look(QUIET * beats, 0);
            (self.usage.cpu, self.ticked) = (self.usage.cpu + cpu, self.ticked + QUIET * beats);
        }
    }

    /// `fed` is its standard input so far, if somebody may be typing that.
    pub(super) fn tick(&mut self, fed: Option<Bytes>) {
        self.wake(None);
        self.count_time();
        let elapsed = self.counted - mem::replace(&mut self.ticked, self.counted);
        let processes = self.tree.processes();
        self.tree.refresh();
        let cpu = self.tree.cpu().saturating_sub(self.usage.cpu);
        self.usage.cpu += cpu;
        if cpu > elapsed / QUIET_SHARE
            || self.paused
            || self.tree.runnable() > 0
            || self.tree.processes() != processes
        {
            self.stirred = self.ticked;
        }
        self.usage.peak_threads = self.usage.peak_threads.max(self.tree.threads());
        let due = self.sampled.is_none_or(|at| at.elapsed() + CLOSE_WATCH / 2 >= SAMPLE);
        let memory = if self.care == Care::Suspended { Bytes::ZERO } else { self.memory(due) };
        self.usage.peak_memory = self.usage.peak_memory.max(memory);
        if !self.paused && self.care == Care::Usual {
            self.activity.look(elapsed, self.tree.runnable());
            self.inspect(memory, fed);
        }

        match &self.command.stopping {
            Some((_, deadline)) if Instant::now() >= *deadline => {
                self.signal(process::Signal::KILL)
            }
            Some(_) => {}
            None => match self.broken_limit(memory) {
                Some(ending) => self.stop(ending),
                None if self.care != Care::Usual => {}
                None => {
                    let is_ahead = self.throttle.should_pause(elapsed, cpu, self.paused);
                    self.pause(is_ahead || self.halted || self.is_parked);
                }
            },
        }
        if due && self.care != Care::Suspended {
            self.report(memory);
        }
    }

    fn interval(&self) -> Duration {
        let close = self.is_young()
            || self.throttle.is_limited()
            || (self.memory_limit.is_some() && !self.groups.limit_memory())
            || self.command.stopping.is_some();
        let is_near_its_limit = self
            .launch
            .time_limit
            .is_some_and(|(limit, used)| self.age() + used + DOZE + QUIET >= limit);
        if close {
            CLOSE_WATCH
        } else if (self.stirred == self.ticked && self.tree.processes() < MANY_PROCESSES)
            || self.lookout.may_stall_within(QUIET)
        {
            SAMPLE
        } else if self.ticked - self.stirred < SETTLED || is_near_its_limit {
            AT_EASE
        } else if self.is_dozing {
            DOZE
        } else {
            QUIET
        }
    }

    /// The active time of the present command.
    fn age(&self) -> Duration {
        self.usage.active - self.command.before.1
    }

    fn is_young(&self) -> bool {
        self.age() < 4 * SAMPLE
    }

    /// Forked workers share most of their pages, which the quick figure counts many times. The better
    /// one is dearer, so it is taken only when it could matter.
    fn memory(&mut self, due: bool) -> Bytes {
        let is_over = |memory| self.memory_limit.is_some_and(|limit| memory > limit);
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
    fn inspect(&mut self, memory: Bytes, fed: Option<Bytes>) {
        let age = self.age();
        let is_due = self.is_young() || age + CLOSE_WATCH / 2 >= self.command.inspected + SAMPLE;
        if is_due && self.command.stopping.is_none() {
            self.command.inspected = age;
            let company = self.lookout.company();
            let findings = self.lookout.look(self.tree, age, memory, fed);
            self.events.extend(findings.iter().cloned().map(Event::Found));
            if self.lookout.company() != company {
                self.stirred = self.ticked;
            }
        }
    }

    fn count_time(&mut self) {
        let elapsed = self.counted.elapsed();
        self.counted += elapsed;
        if !self.paused && self.care != Care::Suspended {
            self.usage.active += elapsed;
        }
    }

    fn broken_limit(&mut self, used: Bytes) -> Option<Ending> {
        let memory = self.memory_limit.filter(|limit| used > *limit);
        let memory = memory.map(|limit| Ending::MemoryLimit { limit, used });
        let time = self
            .launch
            .time_limit
            .filter(|(limit, used)| self.age() + *used >= *limit)
            .map(|(limit, _)| Ending::TimeLimit(limit));
        // The kernel kills only a job that is taking memory, and the kill itself would stir it.
        let killed = || (self.stirred == self.ticked).then(|| self.kernel_kill())?;
        memory.or(time).or_else(killed).or_else(|| self.full_disk())
    }

    fn kernel_kill(&self) -> Option<Ending> {
        let limit = self.memory_limit?;
        let has_killed = self.groups.memory_kills() > self.command.memory_kills;
        has_killed.then_some(Ending::MemoryLimit { limit, used: limit })
    }

    fn full_disk(&mut self) -> Option<Ending> {
        let ending = Ending::DiskFull { written: self.disk.check()? };
        self.interruption.get_or_insert(ending.clone());
        Some(ending)
    }

    /// A job that is using up memory or disk gets no grace, since it would use that too.
    fn stop(&mut self, ending: Ending) {
        if self.command.stopping.is_some() {
            return;
        }
        let gentle = matches!(ending, Ending::Cancelled | Ending::TimeLimit(_));
        *self.tree = Tree::beneath(self.tree.root());
        self.signal(if gentle { process::Signal::TERM } else { process::Signal::KILL });
        self.pause(false);
        // With nobody there to hear it yet, there is nothing to wait for.
        let heard = gentle && self.tree.processes() > 0;
        self.command.stopping =
            Some((ending, Instant::now() + if heard { GRACE } else { Duration::ZERO }));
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
        let (held, now) = (mem::replace(&mut self.held, self.paused), self.ticked);
        self.sampled = Some(now);
        let last = self.reported.as_ref();
        let watched = last.map_or(Duration::ZERO, |last| last.age(now));
        let sample = Sample { cpu: self.usage.cpu, memory, held, watched };
        if last.is_none_or(|last| last.is_outdated_by(sample, now, self.usage.active)) {
            self.reported = Some(Reported::new(last, sample, now));
            self.events.push(Event::Sample(sample));
        }
    }
}
