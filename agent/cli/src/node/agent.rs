//! `sord agent`: from flags to the daemon's settings.

use std::{
    env,
    io::{self, IsTerminal},
    net::{IpAddr, SocketAddr},
    path::{self, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use sord_daemon::{Brokerage, GatewaySettings, Location, Retention, Settings};
use sord_host::Offer;
use sord_profiles::{Bytes, Cores, FrontKind, Label, NodeName, Share, Window, parse_duration};
use sord_protocol::Checkpointer;
use sord_runner::Cluster;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use super::membership::read_secret;
use crate::{
    exit::{Exit, Misuse},
    flag_file::lending,
};

const PORT: u16 = 7673;
/// Labels and shares go to every neighbour, in the node's card.
const MOST_LABELS: usize = 64;
const FEDERATION: &str = "Clusters and domains";

#[derive(Debug, Args)]
pub(crate) struct AgentFlags {
    /// What people call this node [default: the host name]
    #[arg(long)]
    name: Option<NodeName>,
    /// Where peers connect, by UDP and TCP. Port 0 picks one. On loopback, no multicast is sent
    #[arg(long, value_name = "IP:PORT", default_value_t = ([0; 4], PORT).into())]
    listen: SocketAddr,
    /// A member to call, for networks without multicast. Repeatable
    #[arg(long, alias = "peers", value_name = "HOST:PORT", value_parser = peer)]
    peer: Vec<String>,
    /// Where metrics and the API are served
    #[arg(long, value_name = "IP:PORT|off", default_value = "127.0.0.1:7674", value_parser = http)]
    http: Http,
    /// Offer only this many cores. 0.5 is half a core, and 0 only submits
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    cores: Option<Cores>,
    /// Offer only this much memory
    #[arg(long, value_name = "SIZE")]
    memory: Option<Bytes>,
    /// Something that jobs can require, such as site=paris. Repeatable
    #[arg(long, alias = "labels", value_name = "KEY=VALUE")]
    label: Vec<Label>,
    /// A folder that jobs see at its own path, read-only unless it ends in :rw. Repeatable
    #[arg(long, alias = "shares", value_name = "PATH[:rw]", value_parser = share)]
    share: Vec<Share>,
    /// Offer it only at these hours, such as 18:00-08:00, sat-sun or 'mon-fri 19:00-07:30'. Repeatable
    #[arg(long, alias = "windows", value_name = "HOURS")]
    window: Vec<Window>,
    /// The most of jobs' files that it sends in a second, and the most that it receives
    #[arg(long, value_name = "SIZE", value_parser = bandwidth)]
    bandwidth: Option<Bytes>,
    /// A program that checkpoints jobs, or with the name criu where CRIU is. Repeatable
    #[arg(long, alias = "checkpointers", value_name = "NAME=PROGRAM", value_parser = checkpointer)]
    checkpointer: Vec<(String, PathBuf)>,
    /// Keep the pool's accounts here too, if its policy allows. The founder does so unasked
    #[arg(long)]
    aggregator: bool,
    /// Keep them in PostgreSQL, such as postgres://sord@db/accounts. It implies --aggregator
    #[arg(long, env = "SORD_DATABASE", hide_env_values = true, value_name = "URL")]
    database: Option<String>,
    /// Offer this cluster in the machine's place. Its machines must see the state folder
    #[arg(long, value_name = "SCHEDULER", ignore_case = true, help_heading = FEDERATION)]
    cluster: Option<Scheduler>,
    /// A flag for sbatch, such as --partition=short, or a line for condor_submit. Repeatable
    #[arg(long, alias = "cluster-options", value_name = "OPTION", allow_hyphen_values = true, help_heading = FEDERATION)]
    cluster_option: Vec<String>,
    /// Be this pool's gateway to the parent that `sord join --parent` named, on the terms in this file
    #[arg(long, value_name = "POLICY.toml", help_heading = FEDERATION)]
    gateway: Option<PathBuf>,
    /// What this pool is called in its parent [default: this node's name]
    #[arg(long, value_name = "NAME", help_heading = FEDERATION)]
    domain: Option<NodeName>,
    /// Where the parent's nodes connect [default: the address of --listen, on a port that it keeps]
    #[arg(long, value_name = "IP:PORT", help_heading = FEDERATION)]
    parent_listen: Option<SocketAddr>,
    /// A member of the parent to call, for networks without multicast. Repeatable
    #[arg(long, alias = "parent-peers", value_name = "HOST:PORT", value_parser = peer, help_heading = FEDERATION)]
    parent_peer: Vec<String>,
    /// Join with the invitation in this file, unless already in its pool
    #[arg(long, value_name = "FILE")]
    join_file: Option<PathBuf>,
    /// Read these flags from a TOML file
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// How long cached files and collected results are kept
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = parse_duration)]
    cache_age: Duration,
    /// How much of them is kept [default: a tenth of the disk]
    #[arg(long, value_name = "SIZE")]
    cache_size: Option<Bytes>,
    /// Take anyone's jobs even if this machine cannot confine them
    #[arg(long)]
    unconfined: bool,
    /// Confine jobs by namespaces alone
    #[arg(long)]
    no_landlock: bool,
    /// What is logged, such as `warn` or `sord=debug`
    #[arg(long, env = "SORD_LOG", value_name = "FILTER", default_value = "error,sord=info")]
    log: Targets,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Scheduler {
    Slurm,
    #[value(alias = "condor")]
    Htcondor,
}

#[derive(Debug, Clone, Copy)]
struct Http(Option<SocketAddr>);

pub(crate) fn run(state: PathBuf, flags: AgentFlags) -> Result<Exit> {
    if [flags.label.len(), flags.share.len(), flags.window.len(), flags.checkpointer.len()]
        .iter()
        .any(|count| *count > MOST_LABELS)
    {
        bail!(Misuse(format!(
            "a node may have {MOST_LABELS} labels, and as many shares, windows and checkpointers"
        )));
    }
    let name = flags.name.clone().map_or_else(host_name, Ok)?;
    let brokerage = brokerage(&flags, &name)?;
    let database = flags.database.as_deref().map(database).transpose()?;
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false);
    tracing_subscriber::registry().with(flags.log).with(lines).init();

    let labels = flags.label.into_iter().map(|label| (label.key, label.value)).collect();
    sord_daemon::run(Settings {
        state,
        name,
        brokerage,
        listen: flags.listen,
        peers: flags.peer,
        http: flags.http.0,
        offer: Offer {
            cores: flags.cores,
            memory: flags.memory,
            labels,
            shares: flags.share,
            bandwidth: flags.bandwidth,
            windows: flags.window,
        },
        invitation: flags.join_file.as_deref().map(read_secret).transpose()?,
        unconfined: flags.unconfined,
        landlock: !flags.no_landlock,
        checkpointers: flags.checkpointer.into_iter().collect(),
        aggregator: flags.aggregator || database.is_some(),
        database,
        retention: Retention { age: flags.cache_age, size: flags.cache_size },
    })?;
    Ok(Exit::DONE)
}

fn brokerage(flags: &AgentFlags, name: &NodeName) -> Result<Option<Brokerage>, Misuse> {
    let misuse = |why: &str| Err(Misuse(why.into()));
    let is_of_a_gateway =
        flags.domain.is_some() || flags.parent_listen.is_some() || !flags.parent_peer.is_empty();
    match (flags.cluster, &flags.gateway) {
        (None, _) if !flags.cluster_option.is_empty() => misuse("--cluster-option needs --cluster"),
        (_, None) if is_of_a_gateway => {
            misuse("--domain, --parent-listen and --parent-peer need --gateway")
        }
        (Some(_), Some(_)) => misuse(
            "a coupler cannot be a gateway too; start a second agent in its pool, with another --state",
        ),
        (Some(Scheduler::Slurm), _)
            if !flags.cluster_option.iter().all(|it| {
                it.starts_with("--") && !it.split('=').next().unwrap_or_default().contains(' ')
            }) =>
        {
            misuse(
                "write each --cluster-option as one long flag of sbatch's, such as --partition=short",
            )
        }
        (Some(scheduler), None) => Ok(Some(Brokerage::Coupler(Cluster {
            kind: match scheduler {
                Scheduler::Slurm => FrontKind::Slurm,
                Scheduler::Htcondor => FrontKind::Htcondor,
            },
            options: flags.cluster_option.clone(),
            cores: flags.cores,
            memory: flags.memory,
        }))),
        (None, Some(policy)) => Ok(Some(Brokerage::Gateway(GatewaySettings {
            name: flags.domain.as_ref().unwrap_or(name).clone(),
            listen: flags.parent_listen.unwrap_or((flags.listen.ip(), 0).into()),
            peers: flags.parent_peer.clone(),
            policy: policy.clone(),
            read_policy: lending::read,
        }))),
        (None, None) => Ok(None),
    }
}

/// It is not parsed with the flags, whose errors would repeat a password.
fn database(url: &str) -> Result<Location, Misuse> {
    let location =
        Location::postgres(url).map_err(|error| Misuse(format!("--database: {error}")))?;
    if location.has_password()
        && env::args_os().any(|word| word.as_encoded_bytes().ends_with(url.as_bytes()))
    {
        return Err(Misuse("--database: every user could read its password here; give the URL in SORD_DATABASE or in the --config file".into()));
    }
    Ok(location)
}

fn host_name() -> Result<NodeName> {
    let name = sord_host::host_name().unwrap_or_default();
    name.parse().context("the host name cannot name this node, so give one with --name")
}

fn http(text: &str) -> Result<Http> {
    let address = (text != "off").then(|| text.parse()).transpose();
    Ok(Http(address.context("write an address such as 127.0.0.1:7674, or off")?))
}

fn peer(text: &str) -> Result<String> {
    if let Ok(ip) = text.parse::<IpAddr>() {
        return Ok(SocketAddr::new(ip, PORT).to_string());
    }
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) => (host, port.parse().unwrap_or(0)),
        None => (text, PORT),
    };
    let is_host = !host.is_empty() && !host.contains(|c: char| c == '/' || c.is_whitespace());
    ensure!(is_host && port != 0, "write a host and its port, such as lab-1:{PORT}");
    Ok(format!("{host}:{port}"))
}

fn share(text: &str) -> Result<Share> {
    let (path, writable) = match text.rsplit_once(':') {
        Some((path, mode @ ("rw" | "ro"))) => (path, mode == "rw"),
        _ => (text, false),
    };
    let mut path: PathBuf = path::absolute(path)?.components().collect();
    ensure!(path.is_dir(), "{} is not a folder", path.display());
    let real = path.canonicalize()?;
    let is_jobs_own =
        real.parent().is_none() || ["/proc", "/dev"].iter().any(|p| real.starts_with(p));
    ensure!(!is_jobs_own, "sharing {} would undo the confinement of jobs", real.display());
    if path.components().any(|part| part == path::Component::ParentDir) {
        path = real;
    }
    Ok(Share { path, writable })
}

fn bandwidth(text: &str) -> Result<Bytes> {
    const LEAST: Bytes = Bytes(64 << 10);
    let rate: Bytes = text.trim().trim_end_matches("/s").parse()?;
    ensure!(rate >= LEAST, "it must be at least {LEAST} a second");
    Ok(rate)
}

fn checkpointer(text: &str) -> Result<(String, PathBuf)> {
    let (name, program) =
        text.split_once('=').context("write NAME=PROGRAM, such as dmtcp=/opt/bin/with-dmtcp")?;
    ensure!(
        !name.trim().to_lowercase().starts_with("signal"),
        "every node has `signal` already, so choose another name"
    );
    let (by, program) = (name.parse::<Checkpointer>()?, path::absolute(program.trim())?);
    ensure!(program.is_file(), "there is no program {}", program.display());
    Ok((by.name().into(), program))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_may_leave_its_port_out() {
        for (text, address) in
            [("lab-1", "lab-1:7673"), ("::1", "[::1]:7673"), ("[::1]:9", "[::1]:9")]
        {
            assert_eq!(peer(text).unwrap(), address);
        }
        for text in ["", "lab:x", "lab:70000", "http://lab:1"] {
            assert!(peer(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_share_is_a_folder_and_never_the_whole_machine() {
        assert_eq!(
            share("/usr/./lib/:rw").unwrap(),
            Share { path: "/usr/lib".into(), writable: true }
        );
        for text in ["/", "/usr/..", "/proc/self", "/etc/passwd"] {
            assert!(share(text).is_err(), "{text}");
        }
    }
}
