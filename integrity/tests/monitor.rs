//! Scripted process trees, in virtual time.

#![cfg(test)]

use std::time::Duration;

use sord_integrity::{Brief, Monitor, Observation, Subject};
use sord_profiles::{
    AlertKind::{self, *},
    AppId, Baseline, Behaviour, Bytes, Gauge, Judgement, Key, Marks, Pattern,
};

const LOOK: Duration = Duration::from_millis(500);
const APPLICATION: AppId = AppId(Key(7));

type Step = fn(&mut Observation);

struct Run {
    monitor: Monitor,
    now: Observation,
}

impl Run {
    fn of(subject: Subject) -> Self {
        let (application, marks) = (Some(APPLICATION), Marks::REFERENCE);
        let brief = Brief { subject, application, programs: Vec::new(), marks, processors: 4 };
        let (memory, programs) = (Bytes::mib(20), vec!["python3.11".into()]);
        let now = Observation { memory, processes: 1, programs, ..Observation::default() };
        Self { monitor: Monitor::new(brief), now }
    }

    fn first() -> Self {
        Self::of(Subject::Job(None))
    }

    /// One whose earlier runs did this for a minute.
    fn used_to(step: Step) -> Self {
        let mut earlier = Self::first();
        earlier.does(60, step);
        let baseline = Baseline { runs: 10, extent: earlier.end().extent, reach: 1.0 };
        Self::of(Subject::Job(Some(Box::new(baseline))))
    }

    /// Gives what is raised meanwhile.
    fn does(&mut self, seconds: u32, step: Step) -> Vec<AlertKind> {
        let mut raised = Vec::new();
        for _ in 0..2 * seconds {
            self.now.active += LOOK;
            self.now.runnable = 0;
            step(&mut self.now);
            raised.extend(self.monitor.observe(&self.now).iter().map(|found| found.kind));
        }
        raised
    }

    fn end(self) -> Behaviour {
        self.monitor.conclude(self.now.memory)
    }
}

fn spin(now: &mut Observation) {
    now.cpu += LOOK;
    now.runnable = 1;
}

fn log(now: &mut Observation) {
    now.moved = now.moved + Bytes(4096);
}

fn work(now: &mut Observation) {
    spin(now);
    log(now);
}

fn leak(now: &mut Observation) {
    work(now);
    now.memory = now.memory + Bytes::mib(5);
}

fn storm(now: &mut Observation) {
    work(now);
    now.processes += 20;
}

fn flood(now: &mut Observation) {
    work(now);
    now.moved = now.moved + Bytes::mib(50);
}

fn run_nc(now: &mut Observation) {
    work(now);
    now.programs = vec!["python3.12".into(), "nc".into()];
}

fn listen(now: &mut Observation) {
    work(now);
    now.ports = vec![4444];
}

#[test]
fn a_job_that_is_fed_much_is_not_held_to_its_earlier_runs() {
    fn slurp(now: &mut Observation) {
        leak(now);
        now.fed = now.fed + Bytes::mib(5);
    }
    assert_eq!(Run::used_to(work).does(10, leak), [MemoryLeak]);
    assert_eq!(Run::used_to(work).does(10, slurp), []);
}

#[test]
fn each_fault_is_named_once_and_within_four_seconds_of_its_start() {
    let faults: [(Step, AlertKind); 8] = [
        (leak, MemoryLeak),
        (storm, ForkStorm),
        (spin, Spin),
        (|_| {}, Stall),
        (flood, IoFlood),
        (run_nc, UnexpectedProgram),
        (listen, UnexpectedListener),
        (
            |now| {
                work(now);
                now.swapped = Some("fit".into());
            },
            SwappedBinary,
        ),
    ];
    for (fault, kind) in faults {
        let mut run = Run::used_to(work);
        assert_eq!(run.does(30, work), []);
        assert_eq!(run.does(4, fault), [kind]);
        assert_eq!(run.does(30, fault), []);
        assert_ne!(run.end().judgement, Judgement::Normal);
    }
}

#[test]
fn an_alert_says_what_was_seen_and_what_was_expected() {
    let mut run = Run::used_to(work);
    run.does(9, leak);
    assert_eq!(
        run.monitor.findings()[0].to_string(),
        "it grew to 55 MiB of memory; expected up to 20 MiB, going by 10 earlier runs"
    );
}

#[test]
fn computing_is_a_spin_only_in_a_job_that_used_to_wait() {
    assert_eq!(Run::used_to(log).does(4, work), [Spin]);
    assert_eq!(Run::used_to(work).does(600, work), []);
    assert_eq!(Run::used_to(spin).does(100, spin), []);
}

#[test]
fn polling_is_a_stall_unless_the_job_used_to_poll_and_then_not_waking_is() {
    let poll: Step = |now| now.cpu += Duration::from_micros(200);
    assert_eq!(Run::used_to(work).does(4, poll), [Stall]);
    assert_eq!(Run::used_to(poll).does(100, poll), []);
    assert_eq!(Run::used_to(poll).does(4, |_| {}), [Stall]);
}

#[test]
fn a_stall_is_seen_coming() {
    let (mut run, soon) = (Run::used_to(work), Duration::from_secs(2));
    assert!(run.does(5, work).is_empty() && !run.monitor.may_stall_within(soon));
    assert!(run.does(1, |_| {}).is_empty() && run.monitor.may_stall_within(soon));
    assert!(run.does(2, |_| {}) == [Stall] && !run.monitor.may_stall_within(soon));
}

#[test]
fn a_job_that_is_crowded_out_or_kept_waiting_is_not_at_fault() {
    assert_eq!(Run::used_to(work).does(60, |now| now.runnable = 1), []);
    assert_eq!(Run::used_to(work).does(60, |now| now.kept_waiting = true), []);
    let a_tenth_of_a_core: Step = |now| {
        now.cpu += LOOK / 10;
        now.runnable = 1;
    };
    assert_eq!(Run::used_to(spin).does(600, a_tenth_of_a_core), []);
}

#[test]
fn a_program_that_comes_and_goes_is_not_held_against_a_job() {
    let mut run = Run::used_to(work);
    assert_eq!(run.does(1, run_nc), []);
    assert_eq!(
        run.does(9, |now| {
            work(now);
            now.programs.truncate(1);
        }),
        []
    );
}

#[test]
fn a_first_run_may_change_phase_but_not_run_away() {
    let mut run = Run::first();
    let load: Step = |now| {
        flood(now);
        now.memory = Bytes::gib(2);
        now.processes = 9;
    };
    for (seconds, phase) in [(60, log as Step), (5, load), (100, spin), (60, run_nc), (100, |_| {})]
    {
        assert_eq!(run.does(seconds, phase), []);
    }
    let faults: [(Step, u32, AlertKind); 5] = [
        (leak, 20, MemoryLeak),
        (storm, 4, ForkStorm),
        (flood, 15, IoFlood),
        (spin, 310, Spin),
        (|_| {}, 310, Stall),
    ];
    for (fault, seconds, kind) in faults {
        let mut run = Run::first();
        run.does(60, work);
        assert_eq!(run.does(seconds, fault), [kind]);
    }
}

#[test]
fn a_slow_leak_does_not_become_normal_by_degrees() {
    let mut run = Run::first();
    run.does(60, work);
    let drip: Step = |now| {
        work(now);
        now.memory = now.memory + Bytes(10_000);
    };
    assert_eq!(run.does(2 * 3600, drip), [MemoryLeak]);
}

#[test]
fn a_service_is_held_to_the_programs_and_ports_that_it_had() {
    let mut service = Run::of(Subject::Service);
    assert_eq!(service.does(30, listen), []);
    assert_eq!(service.does(3, run_nc), [UnexpectedProgram]);
    assert_eq!(
        service.does(3, |now| {
            work(now);
            now.ports = vec![80, 4444];
        }),
        [UnexpectedListener]
    );
    assert_eq!(service.monitor.findings()[1].pattern, Some(Pattern::Port(80)));
}

#[test]
fn a_confirmed_pattern_is_flagged_on_a_first_run_and_never_becomes_normal() {
    let excess = |application| Pattern::Excess { application, gauge: Gauge::Memory, level: 25e6 };
    let cases: [(Pattern, Step, &[AlertKind]); 4] = [
        (Pattern::Program("nc".into()), run_nc, &[UnexpectedProgram]),
        (Pattern::Port(4444), listen, &[UnexpectedListener]),
        (excess(APPLICATION), leak, &[MemoryLeak]),
        (excess(AppId(Key(8))), leak, &[]),
    ];
    for (pattern, fault, raised) in cases {
        let mut run = Run::first();
        run.monitor.set_patterns(vec![pattern]);
        assert_eq!(run.does(1, fault), raised);
        assert_eq!(run.end().judgement == Judgement::Condemned, !raised.is_empty());
    }
}

#[test]
fn a_quiet_job_that_is_seldom_looked_at_has_a_past_after_twenty_seconds_too() {
    let mut run = Run::first();
    for _ in 0..12 {
        run.now.active += 4 * LOOK;
        assert!(run.monitor.observe(&run.now).is_empty());
    }
    assert_eq!(run.does(5, |now| now.processes = 120), [ForkStorm]);
}
