//! What a user can say of a job.

use std::{
    env,
    ffi::OsString,
    os::unix::ffi::OsStringExt,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use clap::{
    Args,
    builder::{OsStringValueParser, TypedValueParser},
};
use sord_profiles::{
    Bytes, Confidence, Cores, Money, Requirement, Text, parse_deadline, parse_duration,
};

use sord_protocol::{Checkpointer, TaskSet};

use crate::console;

#[derive(Debug, Clone, Default, Args)]
pub(crate) struct JobFlags {
    /// When it must have ended: 10m, 17:00 or an RFC 3339 time
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    pub(super) deadline: Option<Instant>,
    /// The least chance of meeting the deadline that will do. 0 takes the best bid [default: 0.9]
    #[arg(long, value_name = "P")]
    pub(super) confidence: Option<Confidence>,
    /// The expected wall time on idle reference cores. History corrects it, and it never ends a job
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub(super) runtime: Option<Duration>,
    /// A guaranteed share, not a cap [default: 1]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub(super) cores: Option<Cores>,
    /// A reservation, and a limit
    #[arg(long, value_name = "SIZE")]
    pub(super) memory: Option<Bytes>,
    /// How many GPUs it gets to itself [default: 0]
    #[arg(long, value_name = "N")]
    pub(super) gpus: Option<u32>,
    /// Stop it after this long, not counting pauses
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub(super) time_limit: Option<Duration>,
    /// How often it may be run again if its node fails [default: 0]
    #[arg(long, value_name = "N")]
    pub(super) retries: Option<u32>,
    /// How long its node may be silent [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub(super) lost_after: Option<Duration>,
    /// Save its state now and then, so that it can resume and move: criu, signal:USR1, or an admin's
    #[arg(long, value_name = "HOW")]
    pub(super) checkpoint: Option<Checkpointer>,
    /// The time between checkpoints [default: by its slack, and what one costs]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub(super) checkpoint_every: Option<Duration>,
    /// How long it may take to save its state on a signal [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub(super) checkpoint_grace: Option<Duration>,
    /// Book its resources for this time, and start it then: 2h, 22:00 or an RFC 3339 time
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    pub(super) start: Option<Instant>,
    /// Run it in this reservation
    #[arg(long, alias = "reservation", value_name = "ID")]
    pub(super) booking: Option<String>,
    /// What the accounts are to report as owed for it
    #[arg(long, value_name = "AMOUNT", allow_negative_numbers = true)]
    pub(super) price: Option<Money>,
    /// What they are to report as owed to you, if the pool breaks a term
    #[arg(long, value_name = "AMOUNT", allow_negative_numbers = true)]
    pub(super) penalty: Option<Money>,
    /// Run it once for each number, as in 1-5000 or 0-90:10,95. Each task gets SORD_TASK
    #[arg(long, value_name = "TASKS", allow_hyphen_values = true)]
    pub(super) array: Option<TaskSet>,
    /// Run it as so many MPI ranks, all at once. Cores, memory and GPUs are then for each
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(sord_protocol::Crew::MOST_RANKS)))]
    pub(super) ranks: Option<u32>,
    /// Let it go to the parent pool, if this one cannot place it
    #[arg(long)]
    pub(super) may_leave: bool,
    /// What to call it in lists
    #[arg(long)]
    pub(super) name: Option<String>,
    /// Such as memory>=16GiB, program=python3, node!=lab-3 or site=paris. Repeatable
    #[arg(long, alias = "requires", value_name = "EXPR")]
    pub(super) require: Vec<Requirement>,
    /// A file or folder to send, besides the files that the command names. Repeatable
    #[arg(long, alias = "inputs", value_name = "PATH")]
    pub(super) input: Vec<PathBuf>,
    /// A file or folder to bring back. Repeatable [default: all that is new or changed]
    #[arg(long, alias = "outputs", value_name = "PATH")]
    pub(super) output: Vec<PathBuf>,
    /// A variable to set. With no value, it is copied from here. Repeatable
    #[arg(long, value_name = "KEY[=VALUE]", value_parser = OsStringValueParser::new().try_map(variable))]
    pub(super) env: Vec<(String, Text)>,
    /// A folder that nodes share, to run in
    #[arg(long, value_name = "SHARED_PATH", conflicts_with = "input")]
    pub(super) chdir: Option<PathBuf>,
    /// The program and its arguments, which no shell reads; or a TOML file of these flags or of a workflow; or a Slurm batch script
    #[arg(trailing_var_arg = true, value_name = "COMMAND|FILE")]
    pub(crate) command: Vec<OsString>,
    #[arg(skip)]
    pub(crate) sbatch: Option<sord_protocol::Sbatch>,
    #[arg(skip)]
    pub(crate) workflow: Option<(PathBuf, Vec<crate::flag_file::FileTask>)>,
}

/// It counts from now, so the time that an upload takes is not added to it.
pub(super) fn moment(text: &str) -> Result<Instant> {
    Ok(Instant::now() + parse_deadline(text, &console::now())?)
}

fn variable(text: OsString) -> Result<(String, Text)> {
    let bytes = text.into_vec();
    let mut parts = bytes.splitn(2, |byte| *byte == b'=');
    let name = str::from_utf8(parts.next().unwrap_or_default())?;
    ensure!(!name.is_empty(), "write KEY=VALUE, or KEY to copy a variable");
    let value = match parts.next() {
        Some(value) => Text(value.into()),
        None => env::var_os(name).with_context(|| format!("{name} is not set here"))?.into(),
    };
    Ok((name.into(), value))
}
