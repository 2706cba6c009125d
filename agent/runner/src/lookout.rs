//! Joins the integrity monitor to a real tree of processes.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use rustix::process::Pid;
use sord_host::{Survey, Tree, processors};
use sord_integrity::{Brief, Monitor, Observation, Subject};
use sord_profiles::{Behaviour, Bytes, Finding, Marks, Pattern};

use crate::pins::Pins;

#[derive(Debug)]
pub(crate) struct Lookout {
    pub(crate) monitor: Monitor,
    pins: Pins,
    /// The bytes of its standard input so far, if somebody may be typing that.
    fed: Option<Arc<AtomicU64>>,
    last: Observation,
    most_mapped: Bytes,
}

/// A process that is no job, with its descendants, under the integrity monitor.
#[derive(Debug)]
pub struct Watched {
    tree: Tree,
    lookout: Lookout,
    since: Instant,
}

impl Lookout {
    pub(crate) fn new(brief: Brief, pins: Pins, fed: Option<Arc<AtomicU64>>) -> Self {
        let (monitor, last) = (Monitor::new(brief), Observation::default());
        Self { monitor, pins, fed, last, most_mapped: Bytes::ZERO }
    }

    /// Gives the findings that are new. The tree must have been refreshed.
    pub(crate) fn look(&mut self, tree: &mut Tree, active: Duration, memory: Bytes) -> &[Finding] {
        let Survey { moved, programs, ports } = tree.survey();
        // That stays so for as long as the tree does not run.
        let waits_for_user = || self.last.kept_waiting || tree.waits_for_stdin();
        self.last = Observation {
            active,
            cpu: tree.cpu().max(self.last.cpu),
            moved,
            fed: self.fed(),
            memory,
            processes: tree.processes(),
            runnable: tree.runnable(),
            kept_waiting: tree.waits_for_disk()
                || (self.fed.is_some() && !tree.has_run() && waits_for_user()),
            programs,
            ports,
            swapped: self.pins.swapped(),
        };
        self.most_mapped = self.most_mapped.max(tree.most_mapped());
        self.monitor.observe(&self.last)
    }

    /// Ends the watch with the kernel's totals, which cover what fell between the looks. Its figure
    /// for memory includes mapped files.
    pub(crate) fn conclude(mut self, resident: Bytes, moved: Bytes) -> (Behaviour, Vec<Finding>) {
        let (moved, swapped) = (moved.max(self.last.moved), self.pins.swapped());
        let fed = self.fed();
        self.monitor.observe(&Observation { moved, fed, swapped, ..self.last });
        let findings = self.monitor.findings().to_vec();
        (self.monitor.conclude(resident - self.most_mapped), findings)
    }

    fn fed(&self) -> Bytes {
        Bytes(self.fed.as_ref().map_or(0, |fed| fed.load(Ordering::Relaxed)))
    }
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
        Some(Self { tree, lookout: Lookout::new(brief, pins, None), since: Instant::now() })
    }

    /// In ticks since the boot, unless it had ended by the last look.
    pub fn started(&self) -> Option<u64> {
        self.tree.root_started()
    }

    pub fn processes(&self) -> u32 {
        self.tree.processes()
    }

    pub fn set_patterns(&mut self, patterns: Vec<Pattern>) {
        self.lookout.monitor.set_patterns(patterns);
    }

    /// Gives the findings that are new.
    pub fn look(&mut self) -> &[Finding] {
        self.tree.refresh();
        let memory = self.tree.memory();
        self.lookout.look(&mut self.tree, self.since.elapsed(), memory)
    }
}
