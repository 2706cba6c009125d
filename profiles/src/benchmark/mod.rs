//! The built-in benchmark, which gives a node its marks.
//!
//! Four kernels run in turn, many times over, timed by the thread's own CPU clock. Interference
//! only ever slows a run, so each kernel's best time is kept, and the marks are the geometric mean
//! of the four speeds. That is done on one core, then on all at once: fast cores, slow cores and
//! sibling threads make the second figure impossible to derive from the first.

mod kernels;

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
    thread,
    time::{Duration, Instant},
};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use self::kernels::{KERNELS, Table};
use crate::{Bytes, Cores, Marks};

/// Scores cached under another version are taken again.
pub const VERSION: u32 = 1;

/// Wall time for each stage. They add up to well under 3 s, since a stage ends its current round.
const ONE_CORE: Duration = Duration::from_millis(500);
const ALL_CORES: Duration = Duration::from_millis(150);
const DISK: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Scores {
    pub one_core: Marks,
    /// The sum over `threads` that ran at once.
    pub all_cores: Marks,
    pub threads: u32,
    pub kernels: Kernels,
    /// Written and synced in a second. Absent if the disk could not be written.
    pub disk_write: Option<Bytes>,
    /// Taken while the machine was busy or on battery, and to be taken again.
    pub provisional: bool,
}

/// One-core marks for each kind of work.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Kernels {
    pub integer: Marks,
    pub floating_point: Marks,
    pub memory: Marks,
    pub branches: Marks,
}

impl Scores {
    pub fn reference(threads: u32) -> Self {
        let marks = Marks::REFERENCE;
        Self {
            one_core: marks,
            all_cores: Marks(marks.0 * threads),
            threads,
            kernels: Kernels {
                integer: marks,
                floating_point: marks,
                memory: marks,
                branches: marks,
            },
            disk_write: None,
            provisional: false,
        }
    }

    /// The marks of each core while `busy` of them are at work.
    pub fn per_core(&self, busy: Cores) -> Marks {
        let alone = self.one_core.speed();
        let threads = f64::from(self.threads.max(1));
        let crowded = (self.all_cores.speed() / threads).min(alone);
        let crowding = ((busy.get() - 1.0) / (threads - 1.0).max(1.0)).clamp(0.0, 1.0);
        Marks::from_speed(alone + (crowded - alone) * crowding)
    }
}

/// Runs the benchmark at the lowest priority, with a scratch file in `folder`.
pub fn run(threads: u32, folder: &Path) -> Scores {
    let table = Table::new();
    let alone = speeds(&table, 1, ONE_CORE)[0];
    let together = speeds(&table, threads.max(1), ALL_CORES);
    let [integer, floating_point, memory, branches] = alone.map(Marks::from_speed);
    Scores {
        one_core: Marks::from_speed(geometric_mean(alone)),
        all_cores: Marks::from_speed(together.into_iter().map(geometric_mean).sum()),
        threads,
        kernels: Kernels { integer, floating_point, memory, branches },
        disk_write: disk_speed(&folder.join("benchmark.tmp")).ok(),
        provisional: false,
    }
}

/// Each kernel's speed on each of `threads` new threads, whose priority dies with them.
fn speeds(table: &Table, threads: u32, budget: Duration) -> Vec<[f64; 4]> {
    let end = Instant::now() + budget;
    thread::scope(|scope| {
        let workers: Vec<_> =
            (0..threads).map(|_| scope.spawn(|| best_speeds(table, end))).collect();
        workers.into_iter().map(|worker| worker.join().expect("kernels do not panic")).collect()
    })
}

fn best_speeds(table: &Table, end: Instant) -> [f64; 4] {
    // Failing to step aside costs the owner half a second, and changes no result.
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), 19);
    let mut best = [0.0_f64; 4];
    loop {
        for (kernel, best) in KERNELS.iter().zip(&mut best) {
            let start = thread_nanos();
            (kernel.run)(table);
            *best = best.max(kernel.reference_nanos / (thread_nanos() - start).max(1) as f64);
        }
        if Instant::now() >= end {
            return best;
        }
    }
}

fn thread_nanos() -> i64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

fn geometric_mean(speeds: [f64; 4]) -> f64 {
    speeds.iter().product::<f64>().powf(0.25)
}

fn disk_speed(path: &Path) -> io::Result<Bytes> {
    const MOST_BLOCKS: u64 = 8;
    let mut file = File::create(path)?;
    fs::remove_file(path)?;
    // Random, so that a compressing file system cannot flatter itself.
    let mut block = vec![0; 2 << 20];
    blake3::Hasher::new().finalize_xof().fill(&mut block);

    let start = Instant::now();
    let mut blocks = 0;
    while blocks < MOST_BLOCKS && start.elapsed() < DISK {
        file.write_all(&block)?;
        file.sync_data()?;
        blocks += 1;
    }
    Ok(Bytes(blocks * block.len() as u64).scaled(1.0 / start.elapsed().as_secs_f64()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_benchmark_scores_every_kernel_and_leaves_nothing_behind() {
        let folder = tempfile::tempdir().unwrap();
        let scores = run(2, folder.path());
        let Kernels { integer, floating_point, memory, branches } = scores.kernels;
        for marks in [integer, floating_point, memory, branches, scores.all_cores] {
            assert!((10..100_000).contains(&marks.0), "{scores:?}");
        }
        assert!(scores.disk_write > Some(Bytes::ZERO));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }

    #[test]
    fn sibling_threads_slow_each_other() {
        let scores = Scores { all_cores: Marks(4800), ..Scores::reference(8) };
        assert_eq!(scores.per_core(Cores::ONE), Marks(1000));
        assert_eq!(scores.per_core(Cores::whole(8)), Marks(600));
    }
}
