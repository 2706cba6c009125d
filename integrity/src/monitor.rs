//! Judging one process tree, look by look.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sord_profiles::{
    AlertKind, AppId, Baseline, Behaviour, Bytes, Extent, Finding, Gauge, Judgement, Key, Levels,
    Marks, Pattern,
};

use crate::{Observation, meter::Meter, own_past::OwnPast, roster::Roster, tolerance};

/// A program or a port counts once it has been there for this many seconds.
const LINGERING: f32 = 1.0;
/// The programs and ports that a service has in this time are taken to be its own.
const ACQUAINTANCE: Duration = Duration::from_secs(20);
/// A baseline is restated for input files alone, so it says nothing of a job that is fed more than this.
const MOST_FED: Bytes = Bytes(64 << 10);
/// The tree's own past is sampled this often.
const BEAT: Duration = Duration::from_secs(1);
/// A longer gap between two looks is not filled in.
const MOST_MISSED: Duration = Duration::from_secs(3);

/// What a monitor is told before it starts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Brief {
    pub subject: Subject,
    pub application: Option<AppId>,
    /// The names of the programs that the application is made of.
    pub programs: Vec<String>,
    pub marks: Marks,
    pub processors: u16,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Subject {
    /// A job, which may go through phases.
    Job(Option<Box<Baseline>>),
    /// A process that was running already, and is expected to go on as it does.
    Service,
}

/// Call [`observe`](Self::observe) once or twice a second while the tree is not paused, and
/// [`conclude`](Self::conclude) at its end. Each kind of alert is raised at most once.
#[derive(Debug)]
pub struct Monitor {
    brief: Brief,
    patterns: Vec<Pattern>,
    meter: Meter,
    pasts: Vec<OwnPast>,
    next_beat: Duration,
    last_beat: Levels,
    programs: Roster<String>,
    ports: Roster<u16>,
    extent: Extent,
    /// What a service did while it was new to the monitor.
    acquainted: Option<Extent>,
    findings: Vec<Finding>,
    is_condemned: bool,
}

impl Brief {
    /// For an application of which nothing is known.
    pub fn new(subject: Subject, marks: Marks, processors: u16) -> Self {
        Self { subject, application: None, programs: Vec::new(), marks, processors }
    }

    /// A job with a baseline needs none.
    fn own_pasts(&self) -> Vec<OwnPast> {
        let has_baseline = matches!(self.subject, Subject::Job(Some(_)));
        let gauges = Gauge::ALL.into_iter().filter(|_| !has_baseline);
        gauges.filter_map(|gauge| OwnPast::new(gauge, self.processors)).collect()
    }
}

impl Monitor {
    pub fn new(brief: Brief) -> Self {
        Self {
            patterns: Vec::new(),
            meter: Meter::new(brief.marks),
            pasts: brief.own_pasts(),
            next_beat: BEAT,
            last_beat: Levels::default(),
            programs: Roster::default(),
            ports: Roster::default(),
            extent: Extent { processors: brief.processors, ..Extent::default() },
            acquainted: None,
            findings: Vec::new(),
            is_condemned: false,
            brief,
        }
    }

    /// Replaces the patterns that are flagged on sight.
    pub fn set_patterns(&mut self, patterns: Vec<Pattern>) {
        self.patterns = patterns;
    }

    /// Gives the findings that are new.
    pub fn observe(&mut self, now: &Observation) -> &[Finding] {
        self.record(now);
        let confirmed = self.patterns.iter().filter_map(|pattern| self.confirmed(pattern, now));
        let mut found: Vec<Finding> = confirmed.chain(now.swapped.as_deref().map(swap)).collect();
        self.is_condemned |= !found.is_empty();
        found.extend(Gauge::ALL.into_iter().filter_map(|gauge| self.beyond_baseline(gauge)));
        found.extend(self.beyond_own_past(now.active));
        found.extend(self.strange_program().into_iter().chain(self.strange_port()));

        let earlier = self.findings.len();
        for finding in found {
            if self.findings.iter().all(|raised| raised.kind != finding.kind) {
                self.findings.push(finding);
            }
        }
        &self.findings[earlier..]
    }

    /// All that have been raised, oldest first.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// Whether the tree is standing still, and would be flagged for that if it went on for so long.
    pub fn may_stall_within(&self, time: Duration) -> bool {
        let is_near = |gauge: Gauge| {
            let level = self.meter.levels[gauge];
            let confirmed = self.patterns.iter().filter_map(|pattern| match *pattern {
                Pattern::Excess { application, gauge: of, level }
                    if of == gauge && self.brief.application == Some(application) =>
                {
                    Some(level)
                }
                _ => None,
            });
            let mut limits = confirmed.chain(self.limit(gauge));
            level > 0.0 && limits.any(|limit| (level..level + time.as_secs_f32()).contains(&limit))
        };
        is_near(Gauge::Idle) || is_near(Gauge::Asleep)
    }

    /// Sums the run up. The kernel's figure for its peak covers what fell between the looks.
    pub fn conclude(mut self, peak_memory: Bytes) -> Behaviour {
        let peaks = &mut self.extent.peaks;
        peaks[Gauge::Memory] = peaks[Gauge::Memory].max(peak_memory.0 as f32);
        peaks[Gauge::Processes] = peaks[Gauge::Processes].max(1.0);
        self.extent.computes = self.meter.mostly_computes();
        let judgement = match &self.findings[..] {
            [] => Judgement::Normal,
            _ if self.is_condemned => Judgement::Condemned,
            findings => Judgement::Flagged(findings.iter().map(|found| found.kind).collect()),
        };
        Behaviour { extent: self.extent, judgement }
    }

    fn record(&mut self, now: &Observation) {
        if now.fed > MOST_FED && self.baseline().is_some() {
            self.brief.subject = Subject::Job(None);
            self.pasts = self.brief.own_pasts();
        }
        self.meter.update(now);
        for program in self.programs.update(self.meter.lived, &now.programs) {
            self.extent.note_program(Key::of_program(program));
        }
        self.ports.update(self.meter.lived, &now.ports).for_each(drop);
        let ports = now.ports.len() as u16;
        self.extent.cover(&Extent { peaks: self.meter.levels, ports, ..Extent::default() });
        if self.brief.subject == Subject::Service && now.active >= ACQUAINTANCE {
            self.acquainted.get_or_insert_with(|| self.extent.clone());
        }
    }

    fn confirmed(&self, pattern: &Pattern, now: &Observation) -> Option<Finding> {
        let seen = match pattern {
            Pattern::Program(name) => now.programs.contains(name).then(|| ran(name)),
            Pattern::Port(port) => now.ports.contains(port).then(|| listened(*port)),
            Pattern::Excess { application, gauge, level } => {
                let reached = self.meter.levels[*gauge];
                let applies = self.brief.application == Some(*application) && reached >= *level;
                applies.then(|| gauge.describe(reached))
            }
        }?;
        let expected = "nothing that an admin has confirmed as a fault".into();
        Some(Finding { kind: pattern.kind(), seen, expected, pattern: Some(pattern.clone()) })
    }

    fn limit(&self, gauge: Gauge) -> Option<f32> {
        let Brief { processors, marks, .. } = self.brief;
        Some(tolerance::beyond_baseline(gauge, self.baseline()?, processors, marks))
    }

    fn beyond_baseline(&self, gauge: Gauge) -> Option<Finding> {
        let (limit, usual) = (self.limit(gauge)?, self.baseline()?.extent.peaks[gauge]);
        (self.meter.levels[gauge] > limit).then(|| self.excess(gauge, usual, limit))
    }

    fn beyond_own_past(&mut self, active: Duration) -> Vec<Finding> {
        self.next_beat = self.next_beat.max(active.saturating_sub(MOST_MISSED));
        let (levels, mut excesses) = (self.meter.levels, Vec::new());
        while self.next_beat <= active {
            self.next_beat += BEAT;
            // A quiet tree is looked at less often. In the beats between, it was as it was last seen.
            if self.next_beat > active {
                self.last_beat = levels;
            }
            let judge =
                |past: &mut OwnPast| Some((past.gauge, past.observe(self.last_beat[past.gauge])?));
            excesses = self.pasts.iter_mut().filter_map(judge).collect();
        }
        excesses
            .into_iter()
            .map(|(gauge, usual)| self.excess(gauge, usual, levels[gauge]))
            .collect()
    }

    fn excess(&self, gauge: Gauge, usual: f32, level: f32) -> Finding {
        let usual = usual.max(tolerance::resolution(gauge));
        let pattern = |application| Pattern::Excess { application, gauge, level };
        Finding {
            kind: gauge.kind(),
            seen: gauge.describe(self.meter.levels[gauge]),
            expected: format!("up to {}, {}", gauge.amount(usual), self.grounds()),
            pattern: self.brief.application.map(pattern),
        }
    }

    fn strange_program(&self) -> Option<Finding> {
        let (usual, reach) = self.usual()?;
        let is_strange = |name: &&String| {
            !self.brief.programs.contains(name) && !usual.programs.contains(&Key::of_program(name))
        };
        let name = self.programs.since(self.meter.lived - LINGERING * reach).find(is_strange)?;
        Some(Finding {
            kind: AlertKind::UnexpectedProgram,
            seen: ran(name),
            expected: format!("only its usual programs, {}", self.grounds()),
            pattern: Some(Pattern::Program(name.clone())),
        })
    }

    /// Ports are counted and not compared, since many programs take whichever is free.
    fn strange_port(&self) -> Option<Finding> {
        let (usual, reach) = self.usual()?;
        let workers = self.baseline().map(|it| tolerance::more_workers(it, self.brief.processors));
        let allowed = (f32::from(usual.ports) * reach * workers.unwrap_or(1.0)).round() as usize;
        let port = *self.ports.since(self.meter.lived - LINGERING).nth(allowed)?;
        let expected = match usual.ports {
            0 => "no listening socket".into(),
            ports => format!("at most {ports} at once"),
        };
        Some(Finding {
            kind: AlertKind::UnexpectedListener,
            seen: listened(port),
            expected: format!("{expected}, {}", self.grounds()),
            pattern: Some(Pattern::Port(port)),
        })
    }

    fn baseline(&self) -> Option<&Baseline> {
        match &self.brief.subject {
            Subject::Job(baseline) => baseline.as_deref(),
            Subject::Service => None,
        }
    }

    /// The programs and ports to expect, if there are grounds for any, with the baseline's reach.
    fn usual(&self) -> Option<(&Extent, f32)> {
        let learned = self.baseline().map(|baseline| (&baseline.extent, baseline.reach));
        learned.or(self.acquainted.as_ref().map(|extent| (extent, 1.0)))
    }

    fn grounds(&self) -> String {
        match self.baseline() {
            Some(baseline) => format!("going by {} earlier runs", baseline.runs),
            None => "going by its own past".into(),
        }
    }
}

fn swap(file: &str) -> Finding {
    Finding {
        kind: AlertKind::SwappedBinary,
        seen: format!("had `{}` replaced or rewritten", file.escape_debug()),
        expected: "the file that was there when it was admitted".into(),
        pattern: None,
    }
}

fn ran(program: &str) -> String {
    format!("ran `{}`", program.escape_debug())
}

fn listened(port: u16) -> String {
    format!("listened on TCP port {port}")
}
