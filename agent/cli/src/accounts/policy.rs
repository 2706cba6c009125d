//! `sord policy`.

use std::str::FromStr;

use anyhow::Result;
use clap::{ArgGroup, Args, Subcommand};
use sord_daemon::schema::{ActionChange, AggregatorChange, LimitChange, Period, Policy};
use sord_profiles::{Action, AlertKind, Cores};

use crate::{client::Client, console::Console, exit::Exit, table::Table};

#[derive(Debug, Subcommand)]
pub(crate) enum PolicyAction {
    /// Limit each user, or one. What is not named stays as it is
    Limit(LimitFlags),
    /// Allow a node to aggregate; then start its agent with --aggregator
    Aggregator {
        /// A name or id
        node: String,
        /// Forbid it instead
        #[arg(long)]
        remove: bool,
    },
    /// Say what follows a job's integrity alert
    Alerts {
        /// report, pause or kill
        action: Action,
        /// Such as fork_storm [default: every kind]
        kinds: Vec<AlertKind>,
    },
}

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
pub(crate) struct LimitFlags {
    /// Whom it is for, in place of the limit for everyone [default: everyone]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Cores at once, at each node where the user submits
    #[arg(long, group = "change", value_name = "N|none")]
    cores: Option<OrNone<Cores>>,
    /// Core-hours a period, in the whole pool
    #[arg(long, group = "change", value_name = "N|none")]
    core_hours: Option<OrNone<f64>>,
    /// A calendar period in UTC [default: month]
    #[arg(long, value_name = "day|week|month", requires = "core_hours")]
    period: Option<Period>,
    /// Drop the limits that were set before
    #[arg(long, group = "change")]
    reset: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct OrNone<T>(Option<T>);

pub(crate) fn run(client: &Client, action: Option<PolicyAction>, console: Console) -> Result<Exit> {
    let policy: Policy = match action {
        None => client.get("policy")?,
        Some(PolicyAction::Limit(flags)) => client.post("policy/limits", &flags.change())?,
        Some(PolicyAction::Alerts { action, kinds }) => {
            client.post("policy/alerts", &ActionChange { kinds, action })?
        }
        Some(PolicyAction::Aggregator { node, remove }) => {
            client.post("policy/aggregators", &AggregatorChange { node, allowed: !remove })?
        }
    };
    console.print(&policy, || describe(&policy).to_string())
}

fn describe(policy: &Policy) -> Table {
    let mut table = Table::default();
    table.field("version", policy.version.to_string());
    for aggregator in &policy.aggregators {
        let name = aggregator.node.as_ref().map(|name| format!("{name} ")).unwrap_or_default();
        let idle = if aggregator.working { "" } else { ", once it is started with --aggregator" };
        table.field("aggregator", format!("{name}({:.8}){idle}", aggregator.node_id));
    }
    table.field("each user", policy.everyone.to_string());
    for (user, limit) in &policy.users {
        table.field(&format!("user {user}"), limit.to_string());
    }
    for action in [Action::Pause, Action::Kill] {
        let kinds = policy.alerts.iter().filter(|(_, chosen)| **chosen == action);
        let names: Vec<&str> = kinds.map(|(kind, _)| kind.name()).collect();
        table.field(&format!("{action} for"), names.join(", "));
    }
    table
}

impl LimitFlags {
    fn change(self) -> LimitChange {
        LimitChange {
            user: self.user,
            reset: self.reset,
            cores: self.cores.and_then(|cores| cores.0),
            unlimited_cores: self.cores == Some(OrNone(None)),
            core_hours: self.core_hours.and_then(|hours| hours.0),
            period: self.period,
            unlimited_core_hours: self.core_hours == Some(OrNone(None)),
        }
    }
}

impl<T: FromStr> FromStr for OrNone<T> {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_number = text.starts_with(|first: char| first.is_ascii_digit() || first == '.');
        match text.parse().ok().filter(|_| is_number) {
            None if !matches!(text, "none" | "unlimited") => {
                Err("write a number, or none for no limit")
            }
            number => Ok(Self(number)),
        }
    }
}
