//! From a process tree's counters to the gauges by which it is judged.

use std::time::Duration;

use sord_profiles::{Bytes, Gauge, Levels, Marks};

/// A tree that uses less than this part of a core is only waking to look at the time.
const IDLE_SHARE: f32 = 0.02;

/// One look at a process tree. Its counters run from the start of the watch.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Observation {
    /// Wall time, less time paused or suspended.
    pub active: Duration,
    pub cpu: Duration,
    /// Read and written, whether from a disk, the cache or a pipe.
    pub moved: Bytes,
    /// Its standard input so far.
    pub fed: Bytes,
    /// Without file cache.
    pub memory: Bytes,
    pub processes: u32,
    /// The threads that are running, or would be if they had a processor.
    pub runnable: u32,
    /// Whether it waits for a disk or for its user's input, which is not its own doing.
    pub kept_waiting: bool,
    /// The names of the programs that are running, each once.
    pub programs: Vec<String>,
    /// The TCP ports that are listened on, each once.
    pub ports: Vec<u16>,
    /// One of the application's files that is not the one that was admitted.
    pub swapped: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Meter {
    speed: f32,
    active: Duration,
    cpu: Duration,
    moved: Bytes,
    pub(crate) levels: Levels,
    /// Seconds so far, less those for which it was crowded out.
    pub(crate) lived: f32,
    /// Those of them in which it computed.
    worked: f32,
}

impl Meter {
    pub(crate) fn new(marks: Marks) -> Self {
        Self {
            speed: marks.speed() as f32,
            active: Duration::ZERO,
            cpu: Duration::ZERO,
            moved: Bytes::ZERO,
            levels: Levels::default(),
            lived: 0.0,
            worked: 0.0,
        }
    }

    pub(crate) fn update(&mut self, now: &Observation) {
        let elapsed = now.active.saturating_sub(self.active).as_secs_f32().max(1e-3);
        let cpu = now.cpu.saturating_sub(self.cpu).as_secs_f32();
        let moved = (now.moved - self.moved).0 as f32;
        (self.active, self.cpu, self.moved) = (now.active, now.cpu, now.moved);

        // What each thread got is the same for the same work, however crowded the node is.
        let worked = (cpu / now.runnable.max(1) as f32).min(elapsed);
        let is_busy = now.runnable > 0 || cpu > elapsed / 2.0;
        let is_held_up = now.runnable > 0 || now.kept_waiting;
        let is_idle = !is_held_up && cpu < IDLE_SHARE * elapsed && moved == 0.0;
        self.worked += worked;
        self.lived += if now.runnable > 0 { worked } else { elapsed };

        let before = self.levels;
        let stretch = |gauge, goes_on: bool, by| if goes_on { before[gauge] + by } else { 0.0 };
        self.levels = Levels::from_fn(|gauge| match gauge {
            Gauge::Memory => now.memory.0 as f32,
            Gauge::Processes => now.processes as f32,
            Gauge::Busy => stretch(gauge, is_busy, worked * self.speed),
            Gauge::Silent => stretch(gauge, moved == 0.0, worked * self.speed),
            Gauge::Idle => stretch(gauge, is_idle, elapsed),
            Gauge::Asleep => stretch(gauge, is_idle && cpu == 0.0, elapsed),
            Gauge::Moved => now.moved.0 as f32,
            Gauge::Flow => {
                let fading = (-elapsed).exp();
                before[gauge] * fading + moved / elapsed * (1.0 - fading)
            }
        });
    }

    /// A run that ended before anyone looked had no time to wait.
    pub(crate) fn mostly_computes(&self) -> bool {
        self.worked > self.lived / 2.0 || self.active.is_zero()
    }
}
