//! What a node must have to restore a checkpoint.

use sord_profiles::{ComputerProfile, Edition, Installed, Item, Requirement, SYSTEM_FOLDERS, Text};
use sord_protocol::Checkpointer;

use crate::Frozen;

/// The flags of an x86 processor that stand for instructions, which a running process may have
/// chosen to use, start with these. The others are the kernel's business.
const X86_INSTRUCTIONS: [&str; 22] = [
    "abm", "adx", "aes", "amx", "avx", "bmi", "f16c", "fma", "fsgsbase", "gfni", "movbe", "pclmul",
    "pku", "popcnt", "rdrand", "rdseed", "rdtscp", "sha_ni", "ss", "vaes", "vpclmul", "xsave",
];
/// Any beyond these are checked when the checkpoint has reached a node.
const MOST_EDITIONS: usize = 256;

/// A program that saves its own state is started afresh, and takes whatever libraries it then finds.
pub(super) fn mapped(by: &Checkpointer, frozen: &Frozen) -> Vec<(Text, Edition)> {
    let is_systems =
        |path: &&Text| SYSTEM_FOLDERS.iter().any(|folder| path.as_path().starts_with(folder));
    let files =
        frozen.mapped.iter().filter(is_systems).filter(|_| !matches!(by, Checkpointer::Signal(_)));
    files.filter_map(|path| Some((path.clone(), sord_host::edition(path.as_path())?))).collect()
}

pub(super) fn requirements(
    by: &Checkpointer,
    ComputerProfile { facts, inventory }: &ComputerProfile,
    mapped: &[(Text, Edition)],
) -> Vec<Requirement> {
    let mut all = vec![format!("arch={}", facts.arch)];
    if !matches!(by, Checkpointer::Signal(_)) {
        let release: Vec<&str> =
            facts.kernel.split(|letter: char| !letter.is_ascii_digit()).take(2).collect();
        all.push(format!("kernel>={}", release.join(".")));

        let is_instructions = |flag: &&String| {
            facts.arch != "x86_64"
                || (X86_INSTRUCTIONS.iter().any(|start| flag.starts_with(start))
                    && !["ss", "ssbd"].contains(&flag.as_str()))
        };
        all.extend(
            inventory
                .cpu_features
                .iter()
                .filter(is_instructions)
                .map(|flag| format!("cpu.feature={flag}")),
        );

        let editions = mapped.iter().map(|(_, edition)| edition.to_string());
        let listed = editions.filter(|edition| inventory.has(Item::Edition(edition)) == Some(true));
        all.extend(listed.take(MOST_EDITIONS).map(|edition| format!("file.edition={edition}")));
    }
    all.iter().filter_map(|text| text.parse().ok()).collect()
}
