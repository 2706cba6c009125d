//! The machine's volatile state.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use sord_profiles::{Bytes, Cores, Volatile};

use crate::{
    Cgroup, Controller, Hardware, Root, clock,
    root::{field, read},
};

#[derive(Debug)]
pub struct Sensor {
    root: Root,
    cpus: Vec<usize>,
    memory: Option<Cgroup>,
    disk: PathBuf,
    last: Reading,
}

/// Processor seconds so far.
#[derive(Debug, Clone, Copy)]
struct Reading {
    at: Instant,
    busy: f64,
    ours: f64,
}

impl Sensor {
    /// `disk` is a folder on the file system that holds jobs' files. No other is ever touched, so a
    /// hung network mount holds nothing up.
    pub fn new(root: Root, hardware: &Hardware, disk: PathBuf) -> Self {
        let cpus = hardware.allowed.clone();
        let last = Reading::take(&root, &cpus, Duration::ZERO);
        Self { memory: Cgroup::own(&root, Controller::Memory), root, cpus, disk, last }
    }

    /// The state since the last call. `jobs` is all the processor time that jobs have used so far.
    pub fn read(&mut self, jobs: Duration) -> Volatile {
        let now = Reading::take(&self.root, &self.cpus, jobs);
        let last = std::mem::replace(&mut self.last, now);
        let outside = (now.busy - last.busy) - (now.ours - last.ours).max(0.0);
        let available = field(&self.root.read("/proc/meminfo"), "MemAvailable:").unwrap_or(0);
        let headroom = self.memory.as_ref().and_then(Cgroup::memory_headroom);
        Volatile {
            outside_load: Cores::about(outside / (now.at - last.at).as_secs_f64().max(0.1)),
            free_memory: headroom.into_iter().fold(Bytes(available * 1024), Bytes::min),
            free_disk: Disk::of(&self.disk).usable(),
            on_battery: self.on_battery(),
        }
    }

    fn on_battery(&self) -> bool {
        let supplies =
            fs::read_dir(self.root.join("/sys/class/power_supply")).into_iter().flatten();
        supplies.flatten().any(|supply| {
            let says = |file, word| read(&supply.path().join(file)).trim() == word;
            // A wireless mouse has a battery too.
            says("type", "Battery") && says("status", "Discharging") && !says("scope", "Device")
        })
    }
}

impl Reading {
    fn take(root: &Root, cpus: &[usize], jobs: Duration) -> Self {
        /// User, nice, system, irq, softirq and steal.
        const BUSY_COLUMNS: [usize; 6] = [0, 1, 2, 5, 6, 7];
        let busy_ticks = |line: &str| {
            let mut words = line.strip_prefix("cpu")?.split(' ');
            cpus.binary_search(&words.next()?.parse().ok()?).ok()?;
            let busy = words.enumerate().filter(|(column, _)| BUSY_COLUMNS.contains(column));
            busy.map(|(_, ticks)| ticks.parse::<u64>().ok()).sum::<Option<u64>>()
        };
        let ticks: u64 = root.read("/proc/stat").lines().filter_map(busy_ticks).sum();
        Self {
            at: Instant::now(),
            busy: ticks as f64 / rustix::param::clock_ticks_per_second() as f64,
            ours: (jobs + clock::own_cpu()).as_secs_f64(),
        }
    }
}

/// The space on a file system.
#[derive(Debug, Clone, Copy, Default)]
pub struct Disk {
    pub total: Bytes,
    pub free: Bytes,
}

impl Disk {
    pub fn of(path: &Path) -> Self {
        let sizes = rustix::fs::statvfs(path)
            .map(|fs| [fs.f_blocks, fs.f_bavail].map(|n| Bytes(n * fs.f_frsize)));
        sizes.map_or(Self::default(), |[total, free]| Self { total, free })
    }

    /// What is free beyond the reserve that lets the agent go on saving its state.
    pub fn usable(self) -> Bytes {
        self.free - self.total.scaled(0.1).min(Bytes::mib(256))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outside_load_is_what_our_processors_did_for_others() {
        let stat = |ticks: u32| {
            format!("cpu  9 9 9 9\ncpu0 {ticks} 0 0 50 7 0 0 0 0 0\ncpu1 {ticks} 0 0 0 0 0 0 0\n")
        };
        let (root, folder) =
            Root::with(&[("/proc/stat", &stat(0)), ("/proc/meminfo", "MemAvailable:  2048 kB\n")]);
        let mut hardware = Hardware::detect(&root).unwrap();
        hardware.allowed = vec![0];
        let mut sensor = Sensor::new(root.clone(), &hardware, folder.path().into());

        fs::write(root.join("/proc/stat"), stat(100_000)).unwrap();
        sensor.last.at -= Duration::from_secs(1000);
        let state = sensor.read(Duration::from_secs(250));
        assert!((state.outside_load.get() - 0.75).abs() < 0.01, "{state:?}");
        assert_eq!(state.free_memory, Bytes::mib(2));
    }
}
