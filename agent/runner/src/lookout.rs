//! Joins the integrity monitor to a real tree of processes.

use std::{
    fs, mem,
    time::{Duration, Instant},
};

use rustix::process::Pid;
use sord_host::{Survey, Tree, processors};
use sord_integrity::{Brief, Monitor, Observation, Subject};
use sord_profiles::{Behaviour, Bytes, Finding, Judgement, Marks, Pattern};

use crate::{
    Doze, Pulse,
    pins::Pins,
    sentry::{QUIET, QUIET_SHARE, SLIGHT},
};

#[derive(Debug)]
pub(crate) struct Lookout {
    brief: Brief,
    patterns: Vec<Pattern>,
    monitor: Monitor,
    pins: Pins,
    /// The first of each kind, of all commands.
    findings: Vec<Finding>,
    last: Observation,
    /// The tree's processor time and its reading and writing before the present command. They are
    /// absent until that is first looked at, if there were others before it.
    before: Option<(Duration, Bytes)>,
    most_mapped: Bytes,
    /// At the look before the last, and at the last.
    pulses: [Pulse; 2],
}

/// A process that is no job, with its descendants, under the integrity monitor.
#[derive(Debug)]
pub struct Watched {
    tree: Tree,
    lookout: Lookout,
    since: Instant,
}

impl Lookout {
    pub(crate) fn new(brief: Brief, pins: Pins) -> Self {
        let (monitor, before) = (Monitor::new(brief.clone()), Some(Default::default()));
        let (patterns, findings, last, most_mapped, pulses) = Default::default();
        Self { brief, patterns, monitor, pins, findings, last, before, most_mapped, pulses }
    }

    pub(crate) fn set_patterns(&mut self, patterns: Vec<Pattern>) {
        self.patterns.clone_from(&patterns);
        self.monitor.set_patterns(patterns);
    }

    /// Each task of a batch is judged as a run of its own.
    pub(crate) fn start_afresh(&mut self) {
        if self.before.take().is_some() {
            (self.monitor, self.last) = (Monitor::new(self.brief.clone()), Observation::default());
            self.monitor.set_patterns(self.patterns.clone());
        }
    }

    /// Leaves out all that the tree has done since the last look, which was a checkpointer's work.
    pub(crate) fn overlook(&mut self, tree: &mut Tree) {
        self.before =
            Some((tree.cpu().saturating_sub(self.last.cpu), tree.survey().moved - self.last.moved));
    }

    pub(crate) fn findings(&self) -> &[Finding] {
        &self.findings
    }

    pub(crate) fn may_stall_within(&self, time: Duration) -> bool {
        self.monitor.may_stall_within(time)
    }

    /// The programs and ports at the last look.
    pub(crate) fn company(&self) -> (Vec<String>, Vec<u16>) {
        (self.last.programs.clone(), self.last.ports.clone())
    }

    /// Gives the findings that are new. The tree must have been refreshed. `fed` is its standard input
    /// so far, if somebody may be typing that.
    pub(crate) fn look(
        &mut self,
        tree: &mut Tree,
        active: Duration,
        memory: Bytes,
        fed: Option<Bytes>,
    ) -> &[Finding] {
        let Survey { moved, programs, ports } = tree.survey();
        let (cpu_before, moved_before) = *self.before.get_or_insert((tree.cpu(), moved));
        // That stays so for as long as the tree does not run.
        let waits_for_user = || self.last.kept_waiting || tree.waits_for_stdin();
        let earlier = (self.last.cpu, self.last.moved);
        self.last = Observation {
            active,
            cpu: tree.cpu().saturating_sub(cpu_before).max(self.last.cpu),
            moved: moved - moved_before,
            fed: fed.unwrap_or_default(),
            memory,
            processes: tree.processes(),
            runnable: tree.runnable(),
            kept_waiting: tree.waits_for_disk()
                || (fed.is_some() && !tree.has_run() && waits_for_user()),
            programs,
            ports,
            swapped: self.pins.swapped(),
        };
        let pulse = Pulse {
            has_run: self.last.cpu > earlier.0,
            has_moved_bytes: self.last.moved > earlier.1,
        };
        self.pulses = [self.pulses[1], pulse];
        self.most_mapped = self.most_mapped.max(tree.most_mapped());
        self.observe()
    }

    /// What a sentry has to know, if the tree has been alike at the last two looks.
    pub(crate) fn doze(&self, tree: &Tree) -> Option<Doze> {
        let [before, pulse] = self.pulses;
        (before == pulse && self.last.swapped.is_none()).then(|| Doze {
            root: tree.root().as_raw_pid(),
            pins: self.pins.clone(),
            pulse,
            processes: tree.processes(),
            company: self.company(),
        })
    }

    /// Fills in the looks of so many `beats`, through which the tree kept its pulse. In the beat after
    /// those, it has had the pulse `now`. Gives the processor time that fell to them, and the new findings.
    pub(crate) fn catch_up(
        &mut self,
        tree: &mut Tree,
        beats: u32,
        now: Option<Pulse>,
    ) -> (Duration, &[Finding]) {
        let (then, earlier) = (self.pulses[1], self.findings.len());
        let (now, (cpu_before, moved_before)) =
            (now.unwrap_or(then), self.before.unwrap_or_default());
        // All beyond what the sentry lets pass is of the last beat.
        let cpu = tree.cpu().saturating_sub(cpu_before + self.last.cpu).as_nanos() as u64;
        let moved = (tree.survey().moved - moved_before - self.last.moved).min(SLIGHT).0;
        let quiet_beat = (QUIET / QUIET_SHARE).as_nanos() as u64;
        let cpu = spread(cpu, beats, (then.has_run, now.has_run))
            .map(|it| Duration::from_nanos(it.min(quiet_beat)));
        let moved = spread(moved, beats, (then.has_moved_bytes, now.has_moved_bytes));
        let cpu_at_first = self.last.cpu;
        for (cpu, moved) in cpu.zip(moved) {
            self.last.active += QUIET;
            (self.last.cpu, self.last.moved) =
                (self.last.cpu + cpu, self.last.moved + Bytes(moved));
            self.observe();
        }
        (self.last.cpu - cpu_at_first, &self.findings[earlier..])
    }

    /// Ends the watch with the kernel's totals, which cover what fell between the looks. Its figure
    /// for memory includes mapped files.
    pub(crate) fn conclude(
        mut self,
        resident: Bytes,
        moved: Bytes,
        fed: Option<Bytes>,
    ) -> (Behaviour, Vec<Finding>) {
        let (moved, swapped) = (moved.max(self.last.moved), self.pins.swapped());
        self.last = Observation {
            moved,
            fed: fed.unwrap_or_default(),
            swapped,
            ..mem::take(&mut self.last)
        };
        self.observe();
        let mut behaviour = self.monitor.conclude(resident - self.most_mapped);
        if behaviour.judgement == Judgement::Normal && !self.findings.is_empty() {
            behaviour.judgement =
                Judgement::Flagged(self.findings.iter().map(|it| it.kind).collect());
        }
        (behaviour, self.findings)
    }

    fn observe(&mut self) -> &[Finding] {
        let earlier = self.findings.len();
        for finding in self.monitor.observe(&self.last) {
            if self.findings.iter().all(|raised| raised.kind != finding.kind) {
                self.findings.push(finding.clone());
            }
        }
        &self.findings[earlier..]
    }
}

/// The parts of an `amount` that fell to each of some beats, if it `grew` in those, and in the one after.
fn spread(amount: u64, beats: u32, (grew, grows): (bool, bool)) -> impl Iterator<Item = u64> {
    let (amount, parts) =
        (u128::from(amount) * u128::from(grew), u128::from(beats) + u128::from(grows));
    (0..beats.into())
        .map(move |beat: u128| (amount * (beat + 1) / parts - amount * beat / parts) as u64)
}

impl Watched {
    /// Gives `None` if there is no such process.
    pub fn new(pid: u32, marks: Marks) -> Option<Self> {
        let tree = Tree::from_root(Pid::from_raw(pid.try_into().ok()?)?);
        tree.root_started()?;
        let pins = Pins::of_file(&fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default());
        let brief = Brief {
            programs: pins.programs(),
            ..Brief::new(Subject::Service, marks, processors())
        };
        Some(Self { tree, lookout: Lookout::new(brief, pins), since: Instant::now() })
    }

    /// In ticks since the boot, unless it had ended by the last look.
    pub fn started(&self) -> Option<u64> {
        self.tree.root_started()
    }

    pub fn processes(&self) -> u32 {
        self.tree.processes()
    }

    pub fn set_patterns(&mut self, patterns: Vec<Pattern>) {
        self.lookout.set_patterns(patterns);
    }

    /// Gives the findings that are new.
    pub fn look(&mut self) -> &[Finding] {
        self.tree.refresh();
        let memory = self.tree.memory();
        self.lookout.look(&mut self.tree, self.since.elapsed(), memory, None)
    }
}
