//! `sord usage`.

use std::fmt::Write;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use sord_daemon::schema::UsageRow;
use sord_profiles::{UnitError, parse_duration};

use super::swf;
use crate::{
    client::{Client, escaped},
    console::{Console, span, unix_now},
    exit::Exit,
    table::{Table, or_dash},
};

#[derive(Debug, Args)]
pub(crate) struct UsageFlags {
    /// What each row is for. Periods are in UTC
    #[arg(long, default_value = "user", value_parser = ["user", "node", "app", "day", "week", "month"])]
    by: String,
    /// 7d ago, or from 2030-05-01 in UTC, or an RFC 3339 time [default: the beginning]
    #[arg(long, value_name = "WHEN", value_parser = past)]
    since: Option<f64>,
    /// The first moment that is left out [default: now]
    #[arg(long, value_name = "WHEN", value_parser = past)]
    until: Option<f64>,
    /// Only this user's [default: everyone's for an admin, and otherwise your own]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// The Standard Workload Format has a line for each job, and no sums
    #[arg(long, value_enum, default_value_t = Format::Table, conflicts_with = "json")]
    format: Format,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Table,
    Json,
    Csv,
    Swf,
}

pub(crate) fn report(client: &Client, flags: UsageFlags, console: Console) -> Result<Exit> {
    let UsageFlags { by, since, until, user, format } = flags;
    let mut selection = format!("since={}", since.unwrap_or(0.0));
    until.map(|until| write!(selection, "&until={until}")).transpose()?;
    user.map(|user| write!(selection, "&user={}", escaped(&user))).transpose()?;
    if format == Format::Swf {
        return swf::print(client, &selection);
    }
    let rows: Vec<UsageRow> = client.get(&format!("usage?by={by}&{selection}"))?;
    let text = if format == Format::Csv { csv(&rows)? } else { table(&by, &rows).to_string() };
    Console { json: console.json || format == Format::Json }.print(&rows, || text)
}

fn table(by: &str, rows: &[UsageRow]) -> Table {
    let header = [
        &by.to_uppercase(),
        "JOBS",
        "FAILED",
        "LOST",
        "CPU",
        "CORE-HOURS",
        "DEADLINES MET",
        "PROMISES KEPT",
        "PRICE",
        "PENALTY",
    ];
    let share = |good: u64, bad: u64| {
        let all = good + bad;
        or_dash((all > 0).then(|| format!("{good} of {all} ({}%)", good * 100 / all)))
    };
    let has_dues = rows.iter().any(|row| row.price + row.penalty > 0.0);
    let rows = rows.iter().map(|row| {
        [
            row.key.clone(),
            row.jobs.to_string(),
            row.failed.to_string(),
            row.lost.to_string(),
            span(row.cpu_seconds),
            format!("{:.3}", row.core_seconds / 3600.0),
            share(row.deadlines_met, row.deadlines_missed),
            share(row.promises_kept, row.promises_broken),
            row.price.to_string(),
            row.penalty.to_string(),
        ]
    });
    Table::new(header, rows).without_last(if has_dues { 0 } else { 2 })
}

fn csv(rows: &[UsageRow]) -> Result<String> {
    const HEADER: &str = "key,jobs,failed,lost,cpu_seconds,core_seconds,deadlines_met,deadlines_missed,promises_kept,promises_broken,price,penalty\n";
    let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::from(HEADER));
    for row in rows {
        // A spreadsheet would run a name that starts like a formula.
        let is_formula = row.key.trim_start().starts_with(['=', '+', '-', '@']);
        let key = if is_formula { format!("'{}", row.key) } else { row.key.clone() };
        writer.serialize(UsageRow { key, ..row.clone() })?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// As seconds since 1970.
fn past(text: &str) -> Result<f64> {
    let in_utc = || TimeZone::UTC.to_timestamp(text.trim().parse::<DateTime>().ok()?).ok();
    if let Some(moment) = text.trim().parse::<Timestamp>().ok().or_else(in_utc) {
        return Ok(moment.as_duration().as_secs_f64());
    }
    match parse_duration(text) {
        Err(UnitError::Malformed { .. }) => {
            None.context("write how long ago, such as 7d, or a date, such as 2030-05-01")
        }
        ago => Ok(unix_now() - ago?.as_secs_f64()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_is_a_date_in_utc_or_a_time_ago() {
        assert_eq!(past("1970-01-02").unwrap(), 86_400.0);
        assert_eq!(past("1970-01-01T02:00+01:00").unwrap(), 3600.0);
        assert!((unix_now() - past("1d").unwrap() - 86_400.0).abs() < 60.0);
        assert!(past("7").unwrap_err().to_string().contains("ambiguous"));
        assert!(past("last week").unwrap_err().to_string().contains("such as 7d"));
    }
}
