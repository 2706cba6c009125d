//! Landlock, which says again what the namespaces say, in case they have a gap. On kernels since
//! 6.12 it also closes the abstract sockets, which belong to the shared network.

use std::{io, path::Path};

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError, Scope, path_beneath_rules,
};
use sord_profiles::{JOB_FOLDER, SYSTEM_FOLDERS, Share};

use super::{HOME, IMAGE, SCRATCH};

const ABI_USED: ABI = ABI::V6;

/// The first version forbids moving files between folders, which ordinary work needs.
pub(crate) fn is_available() -> bool {
    let required = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    required.handle_access(AccessFs::Refer).and_then(Ruleset::create).is_ok()
}

pub(super) fn restrict(shares: &[Share]) -> io::Result<()> {
    let shared =
        |writable| shares.iter().filter(move |s| s.writable == writable).map(|s| s.path.as_path());
    let readable = SYSTEM_FOLDERS
        .iter()
        .chain(&["/run", "/etc/resolv.conf"])
        .map(Path::new)
        .chain(shared(false));
    let writable = [JOB_FOLDER, HOME, IMAGE, SCRATCH, "/tmp", "/dev", "/proc"]
        .map(Path::new)
        .into_iter()
        .chain(shared(true));
    let restrict = || -> Result<_, RulesetError> {
        Ruleset::default()
            .handle_access(AccessFs::from_all(ABI_USED))?
            .scope(Scope::from_all(ABI_USED))?
            .create()?
            .add_rules(path_beneath_rules(["/"], AccessFs::ReadDir))?
            .add_rules(path_beneath_rules(readable, AccessFs::from_read(ABI_USED)))?
            .add_rules(path_beneath_rules(writable, AccessFs::from_all(ABI_USED)))?
            .restrict_self()
    };
    restrict().map(drop).map_err(io::Error::other)
}
