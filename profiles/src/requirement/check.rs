use std::path::Path;

use super::{Comparison, Requirement, Subject};
use crate::{Bytes, Facts, Gpu, Installed, Item};

impl Requirement {
    /// Why the node fails this requirement, in words, or `None` if nothing rules it out.
    pub fn unmet_by(&self, facts: &Facts, installed: &dyn Installed) -> Option<String> {
        let value = self.value.as_str();
        let (holds, have) = match self.subject() {
            Subject::CpuFeature => return self.unmet_item(installed, Item::CpuFeature(value)),
            Subject::Program => return self.unmet_item(installed, Item::Program(value)),
            Subject::Library => return self.unmet_item(installed, Item::Library(value)),
            Subject::Edition => return self.unmet_item(installed, Item::Edition(value)),
            Subject::Share => {
                let shared = facts.shares.iter().any(|share| share.covers(Path::new(value)));
                return self.unmet_presence(shared);
            }
            Subject::Label => return self.unmet_label(facts.labels.get(&self.key)),
            Subject::GpuMemory | Subject::GpuModel => return self.unmet_gpu(&facts.gpus),
            Subject::Arch => (self.is(canonical_arch(value) == facts.arch), facts.arch.clone()),
            Subject::Os => (self.is(value == "linux" || value == facts.os), facts.os.clone()),
            Subject::Node => (self.is(facts.is_called(value)), facts.node.to_string()),
            Subject::CpuModel => (self.is_part_of(&facts.cpu_model), facts.cpu_model.clone()),
            Subject::Kernel => (self.version_holds(&facts.kernel), facts.kernel.clone()),
            Subject::Memory => {
                (self.size_holds(facts.memory.offered), facts.memory.offered.to_string())
            }
            Subject::Cores => self.count(facts.cores.offered.get()),
            Subject::Marks => self.count(facts.benchmark.one_core.0.into()),
            Subject::Gpus => self.count(facts.gpus.len() as f64),
        };
        (!holds).then(|| self.contrast(&have))
    }

    /// Whether a job with this requirement may be given this GPU.
    pub fn allows(&self, gpu: &Gpu) -> bool {
        match self.subject() {
            Subject::GpuMemory => self.size_holds(gpu.memory),
            Subject::GpuModel => self.is_part_of(&gpu.model),
            _ => true,
        }
    }

    fn unmet_item(&self, installed: &dyn Installed, item: Item<'_>) -> Option<String> {
        self.unmet_presence(installed.has(item)?)
    }

    fn unmet_presence(&self, present: bool) -> Option<String> {
        let verb = if present { "has" } else { "has no" };
        (!self.is(present)).then(|| format!("{verb} {} {}", self.key, self.value))
    }

    fn unmet_label(&self, label: Option<&String>) -> Option<String> {
        let Some(label) = label else {
            let holds = self.comparison == Comparison::NotEqual;
            return (!holds).then(|| format!("has no label {}, needs {self}", self.key));
        };
        let holds = match self.comparison {
            Comparison::Equal | Comparison::NotEqual => self.is(*label == self.value),
            _ => label.parse().is_ok_and(|number| self.count(number).0),
        };
        (!holds).then(|| self.contrast(label))
    }

    fn unmet_gpu(&self, gpus: &[Gpu]) -> Option<String> {
        if gpus.iter().any(|gpu| self.allows(gpu)) {
            return None;
        }
        Some(match gpus.iter().max_by_key(|gpu| gpu.memory) {
            None => format!("has no GPU, needs {self}"),
            Some(gpu) if self.subject() == Subject::GpuModel => self.contrast(&gpu.model),
            Some(gpu) => self.contrast(&gpu.memory.to_string()),
        })
    }

    fn is(&self, equal: bool) -> bool {
        equal == (self.comparison == Comparison::Equal)
    }

    fn is_part_of(&self, model: &str) -> bool {
        self.is(model.to_lowercase().contains(&self.value.to_lowercase()))
    }

    fn size_holds(&self, have: Bytes) -> bool {
        self.value.parse().is_ok_and(|wanted: Bytes| self.comparison.holds(have.cmp(&wanted)))
    }

    fn count(&self, have: f64) -> (bool, String) {
        let order = self.value.parse().ok().and_then(|wanted: f64| have.partial_cmp(&wanted));
        (order.is_some_and(|order| self.comparison.holds(order)), have.to_string())
    }

    /// Compares only as many numbers as were asked for, so `kernel=6.1` takes 6.1.0-18.
    fn version_holds(&self, have: &str) -> bool {
        let numbers = |text: &str| -> Vec<u32> {
            text.split(['.', '-']).map_while(|part| part.parse().ok()).collect()
        };
        let (mut have, wanted) = (numbers(have), numbers(&self.value));
        have.resize(wanted.len(), 0);
        self.comparison.holds(have.cmp(&wanted))
    }

    fn contrast(&self, have: &str) -> String {
        let wanted = match (self.subject(), self.value.parse::<Bytes>()) {
            (Subject::Memory | Subject::GpuMemory, Ok(size)) => size.to_string(),
            _ => self.value.clone(),
        };
        let qualifier = match self.comparison {
            Comparison::Equal | Comparison::AtLeast => "",
            Comparison::NotEqual => "anything but ",
            Comparison::Less => "less than ",
            Comparison::AtMost => "at most ",
            Comparison::Greater => "more than ",
        };
        format!("{} is {have}, needs {qualifier}{wanted}", self.key)
    }
}

fn canonical_arch(name: &str) -> &str {
    match name {
        "amd64" => "x86_64",
        "arm64" => "aarch64",
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Inventory, Share};

    fn verdict(requirement: &str) -> Option<String> {
        let mut facts = Facts::reference("lab-1".parse().unwrap(), "abcdefghijkl".into(), 2);
        facts.labels = [("site".into(), "paris".into()), ("rack".into(), "12".into())].into();
        facts.shares = vec![Share { path: "/data".into(), writable: false }];
        let model = "NVIDIA A100".into();
        facts.gpus = vec![Gpu { minor: 0, uuid: "GPU-1".into(), model, memory: Bytes::gib(40) }];
        let inventory = Inventory {
            cpu_features: ["avx2".into()].into(),
            programs: [("python3".into(), 8)].into(),
            libraries: [("libc.so.6".into(), vec!["GLIBC_2.34".into()])].into(),
            editions: Vec::new(),
        };
        requirement.parse::<Requirement>().unwrap().unmet_by(&facts, &inventory)
    }

    #[test]
    fn a_node_meets_what_is_true_of_it() {
        for requirement in [
            "arch=amd64",
            "memory >= 8GiB",
            "gpu.memory>=40GiB",
            "gpu.model=a100",
            "cpu.feature=avx2",
            "program=python3",
            "library=libc.so.6@GLIBC_2.34",
            "node!=lab-3",
            "node=abcdefgh",
            "kernel>=5.15",
            "share=/data/set",
            "site==paris",
            "rack>9",
            "room!=cellar",
        ] {
            assert_eq!(verdict(requirement), None, "{requirement}");
        }
    }

    #[test]
    fn a_miss_says_what_the_node_has() {
        for (requirement, reason) in [
            ("memory>=16GiB", "memory is 8 GiB, needs 16 GiB"),
            ("gpu.memory>40G", "gpu.memory is 40 GiB, needs more than 40 GiB"),
            ("program=R", "has no program R"),
            ("library=libc.so.6@GLIBC_2.38", "has no library libc.so.6@GLIBC_2.38"),
            ("node!=lab-1", "node is lab-1, needs anything but lab-1"),
            ("share=/data/../etc", "has no share /data/../etc"),
            ("site=rome", "site is paris, needs rome"),
            ("room=attic", "has no label room, needs room=attic"),
        ] {
            assert_eq!(verdict(requirement).as_deref(), Some(reason));
        }
    }

    #[test]
    fn malformed_requirements_are_refused() {
        for text in ["site", "=b", "site=", "memory>=16", "memory=>1G", "arch>x86", "cores=many"] {
            assert!(text.parse::<Requirement>().is_err(), "{text}");
        }
    }
}
