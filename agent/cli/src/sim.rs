//! `sord sim`: the predictor and the protocol in virtual time. No agent is needed.

use std::{
    fs,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use sord_profiles::{Confidence, parse_duration};
use sord_sim::{
    chaos, overlay,
    pool::{self, Faults, Policy},
    predict::{Prediction, Replay},
    swf, watch,
};

use crate::{
    console::{Console, span},
    exit::{Exit, Misuse, output_error},
    table::Table,
};

#[derive(Debug, Subcommand)]
pub(crate) enum Simulation {
    /// Predict each job of a log from the jobs before it, as CSV with a 90% bound
    Predict {
        /// In the Standard Workload Format, plain or as .gz
        log: PathBuf,
    },
    /// Run the integrity monitor's change detector over a series, and print a line for each alert
    Watch {
        /// CSV with a timestamp in the first column, and a number in `value` or else the second
        series: PathBuf,
    },
    /// Replay a log's jobs on a pool, count the late ones, and audit stated confidence
    Pool(PoolFlags),
    /// Measure what a pool of any size costs when idle and for a query, and how fast it mends
    Overlay(OverlayFlags),
    /// Put small pools through storms of faults, and check that every guarantee outlasts them
    Chaos {
        /// How many storms, each with the next seed
        #[arg(long, value_name = "N", default_value_t = 1000)]
        runs: u32,
        /// The first seed. The same seed gives the same storm
        #[arg(long, default_value_t = 0)]
        seed: u32,
    },
}

#[derive(Debug, Args)]
pub(crate) struct PoolFlags {
    /// In the Standard Workload Format, plain or as .gz
    #[arg(long)]
    log: PathBuf,
    /// How many nodes, of speeds from 0.5 to 2
    #[arg(long, value_name = "N", default_value_t = pool::Options::default().nodes)]
    nodes: usize,
    /// Each node has from one to this many cores
    #[arg(long, value_name = "N", default_value_t = pool::Options::default().max_cores)]
    max_cores: u32,
    /// How many of the log's jobs to replay
    #[arg(long, value_name = "N", default_value_t = pool::Options::default().jobs)]
    jobs: usize,
    /// The part of the pool that is in use after warm-up. Above 1 is overload
    #[arg(long, default_value_t = pool::Options::default().load)]
    load: f64,
    /// The same seed gives the same run
    #[arg(long, default_value_t = pool::Options::default().seed)]
    seed: u64,
    /// sord, or a baseline: spot, spot-edf or central
    #[arg(long, default_value_t = Policy::Sord)]
    policy: Policy,
    /// The least confidence that jobs ask for. 0 takes the best bid
    #[arg(long, value_name = "P", default_value = "0")]
    confidence: Confidence,
    /// A message takes one to five times this [default: 1ms]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    latency: Option<Duration>,
    /// The chance that a message is lost
    #[arg(long, value_name = "P", default_value_t = 0.0)]
    loss: f64,
    /// The mean time for which a machine stays up [default: for ever]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    uptime: Option<Duration>,
    /// The mean time between partitions [default: none]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    partitions: Option<Duration>,
    /// How long a machine stays down, or a partition lasts [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    outage: Option<Duration>,
    /// What a job does when its machine fails: none, restart or checkpoint
    #[arg(long, default_value_t = pool::Recovery::None)]
    recovery: pool::Recovery,
    /// Multiplies heartbeats and polls, so that months pass in seconds [default: to suit the log]
    #[arg(long, value_name = "N")]
    stretch: Option<u32>,
}

#[derive(Debug, Args)]
pub(crate) struct OverlayFlags {
    /// How many nodes
    #[arg(long, value_name = "N", default_value_t = overlay::Options::default().nodes)]
    nodes: usize,
    /// The part of them that die at once
    #[arg(long, value_name = "PART", default_value_t = overlay::Options::default().failing)]
    failing: f64,
    /// How often the whole pool is searched for the one node that matches
    #[arg(long, value_name = "N", default_value_t = overlay::Options::default().sweeps)]
    sweeps: usize,
    /// The same seed gives the same run
    #[arg(long, default_value_t = overlay::Options::default().seed)]
    seed: u64,
}

pub(crate) fn run(simulation: Simulation, console: Console) -> Result<Exit> {
    let misuse = |error: &dyn std::error::Error| Misuse(error.to_string());
    match simulation {
        Simulation::Predict { log } => predict(&read(&log)?, console),
        Simulation::Watch { series } => watch(&series, console),
        Simulation::Pool(flags) => {
            let report = pool::run(&read(&flags.log)?, &flags.options()).map_err(|e| misuse(&e))?;
            console.print(&report, || describe_pool(&report))
        }
        Simulation::Overlay(OverlayFlags { nodes, failing, sweeps, seed }) => {
            let options = overlay::Options { nodes, failing, sweeps, seed };
            let report = overlay::run(&options).map_err(|error| misuse(&error))?;
            console.print(&report, || describe_overlay(&report))
        }
        Simulation::Chaos { runs, seed } => {
            let report = chaos::run(seed.into()..u64::from(seed) + u64::from(runs));
            console.print(&report, || describe_chaos(&report))?;
            Ok(if report.breaches.is_empty() { Exit::DONE } else { Exit::FAILED })
        }
    }
}

impl PoolFlags {
    fn options(&self) -> pool::Options {
        let Self {
            nodes, max_cores, jobs, load, seed, policy, confidence, stretch, recovery, ..
        } = *self;
        let usual = Faults::default();
        let faults = Faults {
            latency: self.latency.unwrap_or(usual.latency),
            loss: self.loss,
            uptime: self.uptime,
            partitions: self.partitions,
            outage: self.outage.unwrap_or(usual.outage),
        };
        pool::Options {
            nodes,
            max_cores,
            jobs,
            load,
            seed,
            policy,
            confidence,
            faults,
            recovery,
            stretch,
        }
    }
}

fn read(log: &Path) -> Result<Vec<swf::Entry>> {
    swf::open(log).with_context(|| log.display().to_string())
}

fn predict(log: &[swf::Entry], console: Console) -> Result<Exit> {
    if console.json {
        return console.print(&Replay::new(log).collect::<Vec<_>>(), String::new);
    }
    let write = || {
        let mut out = BufWriter::new(io::stdout().lock());
        writeln!(out, "job,estimate,bound")?;
        for Prediction { job, estimate, bound } in Replay::new(log) {
            writeln!(out, "{job},{estimate:.4},{bound:.4}")?;
        }
        out.flush()
    };
    write().map(|()| Exit::DONE).map_err(output_error)
}

fn watch(series: &Path, console: Console) -> Result<Exit> {
    let name = || series.display().to_string();
    let alerts = watch::alerts(&fs::read(series).with_context(name)?).with_context(name)?;
    console.print(&alerts, || alerts.iter().map(|alert| format!("{alert}\n")).collect())
}

fn describe_pool(report: &pool::Report) -> String {
    let percent = |share: f64| format!("{:.2}%", share * 100.0);
    let of_all = |count: usize| format!("{count} ({})", percent(count as f64 / report.jobs as f64));
    let mut table = Table::default();
    table.field("jobs", report.jobs.to_string());
    table.field("late", of_all(report.late));
    table.field("refused", of_all(report.refused));
    table.field("lost", of_all(report.lost));
    table.field("promised", of_all(report.promised));
    table.field("promises broken", report.broken.to_string());
    table.field("load", percent(report.load));
    table.field("messages per query", format!("{:.1}", report.messages_per_query));
    if report.calibration.is_empty() {
        return table.to_string();
    }
    let bands = report.calibration.iter();
    let bands = bands.map(|band| [percent(band.stated), percent(band.met), band.jobs.to_string()]);
    let bands = Table::new(["STATED", "MET", "JOBS"], bands);
    let promised = report.promised_in_calibration;
    format!(
        "{table}\nWith deadlines drawn from the estimates, {promised} jobs were promised:\n{bands}"
    )
}

fn describe_overlay(report: &overlay::Report) -> String {
    let overlay::Idle { messages_per_second, bytes_per_second, neighbours, nodes_known } =
        report.idle;
    let queries = |queries: overlay::Queries| {
        let overlay::Queries { asked, found, messages_per_query, longest_seconds } = queries;
        let longest = span(longest_seconds);
        format!(
            "{found} of {asked} got a bid, in {messages_per_query:.1} messages and at most {longest}"
        )
    };
    let mended =
        report.seconds_to_mend.map(|seconds| format!("mended in {}", span(seconds.into())));
    let mut table = Table::default();
    table.field("nodes", report.nodes.to_string());
    table.field(
        "an idle node sends",
        format!("{messages_per_second:.1} messages and {bytes_per_second:.0} bytes a second"),
    );
    table.field(
        "and keeps",
        format!("{neighbours:.1} neighbours, and {nodes_known:.0} nodes in all"),
    );
    table.field("usual queries", queries(report.usual));
    table.field("for one node's label", queries(report.by_label));
    table.field("for one node's cores", queries(report.by_sweep));
    table.field(
        &format!("after losing {}", report.failed),
        mended.unwrap_or("not mended in 2m".into()),
    );
    table.to_string()
}

fn describe_chaos(report: &chaos::Report) -> String {
    let chaos::Report {
        runs,
        faults,
        jobs,
        handed_over,
        retried,
        lost,
        moved,
        resumed,
        workflows,
        mpi_jobs,
        breaches,
    } = report;
    let mut table = Table::default();
    table.field("storms", format!("{runs}, with {faults} faults"));
    table.field(
        "jobs",
        format!("{jobs}: {handed_over} handed over, {retried} retried, {moved} moved, {resumed} resumed from a checkpoint, {lost} lost"),
    );
    table.field("succeeded", format!("{workflows} workflows, {mpi_jobs} MPI jobs"));
    table.field("breaches", breaches.len().to_string());
    breaches.iter().fold(table.to_string(), |text, breach| format!("{text}{breach}\n"))
}
