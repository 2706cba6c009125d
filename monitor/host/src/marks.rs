//! The benchmark's result, kept until the hardware changes.

use std::{fs, path::PathBuf};

use serde::{Deserialize, Serialize};
use sord_profiles::benchmark::{self, Scores};

use crate::{Hardware, Root, Sensor};

#[derive(Debug)]
pub struct MarksCache {
    folder: PathBuf,
    root: Root,
    hardware: Hardware,
}

#[derive(Serialize, Deserialize)]
struct Cached {
    version: u32,
    hardware: String,
    scores: Scores,
}

impl MarksCache {
    pub const FILE: &str = "marks.json";
    /// Above this share of the processors, others were in the caches and on the sibling threads.
    const BUSY: f64 = 0.2;

    pub fn new(folder: PathBuf, root: Root, hardware: Hardware) -> Self {
        Self { folder, root, hardware }
    }

    /// A cache that is damaged, or from other hardware, is as good as none.
    pub fn load(&self) -> Option<Scores> {
        let cached: Cached =
            serde_json::from_slice(&fs::read(self.folder.join(Self::FILE)).ok()?).ok()?;
        let current =
            cached.version == benchmark::VERSION && cached.hardware == self.hardware.fingerprint();
        current.then_some(cached.scores)
    }

    /// Whether a measure taken in this state would stand.
    pub fn is_quiet(&self, load: f64, on_battery: bool) -> bool {
        !on_battery && load <= Self::BUSY * self.hardware.allowed.len() as f64
    }

    /// Runs the benchmark, and keeps the result.
    pub fn measure(&self) -> Scores {
        let mut sensor = Sensor::new(self.root.clone(), &self.hardware, self.folder.clone());
        let mut scores = benchmark::run(self.hardware.threads(), &self.folder);
        let meanwhile = sensor.read(Default::default());
        scores.provisional = !self.is_quiet(meanwhile.outside_load.get(), meanwhile.on_battery);

        let cached =
            Cached { version: benchmark::VERSION, hardware: self.hardware.fingerprint(), scores };
        let text = serde_json::to_string_pretty(&cached).expect("plain data encodes");
        if let Err(error) = fs::write(self.folder.join(Self::FILE), text) {
            tracing::warn!(%error, "the marks could not be saved, and will be measured again");
        }
        scores
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_taken_on_battery_are_provisional_and_other_hardware_has_none() {
        let (root, folder) = Root::with(&[
            ("/sys/class/power_supply/BAT0/type", "Battery\n"),
            ("/sys/class/power_supply/BAT0/status", "Discharging\n"),
        ]);
        let cache =
            MarksCache::new(folder.path().into(), root.clone(), Hardware::detect(&root).unwrap());
        assert_eq!(cache.load(), None);
        let scores = cache.measure();
        assert!(scores.provisional);
        assert_eq!(cache.load(), Some(scores));

        let file = folder.path().join(MarksCache::FILE);
        fs::write(&file, fs::read_to_string(&file).unwrap().replace(" threads", "0 threads"))
            .unwrap();
        assert_eq!(cache.load(), None);
    }
}
