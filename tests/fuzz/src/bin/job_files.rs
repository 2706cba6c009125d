//! A job file or a policy is refused or read, by the command line's own code, and never panics it.

#![no_main]

#[path = "../../../../agent/cli/src/flag_file/mod.rs"]
#[expect(dead_code, reason = "the input is not read from a file")]
mod flag_file;
#[path = "../../../../agent/cli/src/job/flags.rs"]
#[expect(dead_code, reason = "no job is drafted")]
mod flags;

use std::sync::LazyLock;

use clap::{Args, Command};
use sord_fuzz::seeds;

mod console {
    pub(crate) fn now() -> jiff::ZonedDateTime {
        jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(jiff::tz::TimeZone::UTC)
    }
}

static CLI: LazyLock<Command> = LazyLock::new(|| {
    Command::new("sord").subcommand(flags::JobFlags::augment_args(Command::new("submit")))
});

libfuzzer_sys::fuzz_target!(init: seeds::sow(seeds::job_files()), |text: &str| {
    if let Ok(lending) = flag_file::lending::parse(text) {
        assert!(lending.grants.iter().all(|grant| !grant.users.0.is_empty()));
    }
    if let Ok(file) = flag_file::FlagFile::parse(text, &CLI, "submit") {
        assert!(file.flags.iter().all(|flag| flag.starts_with("--")));
    }
});
