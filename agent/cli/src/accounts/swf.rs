//! The accounts as a log in the Standard Workload Format, which `sord sim` reads too.

use std::{
    collections::HashMap,
    io::{self, BufWriter, Write},
};

use anyhow::Result;
use sord_daemon::schema::{Record, Records};

use crate::{
    client::Client,
    exit::{Exit, output_error},
};

const UNKNOWN: i64 = -1;

/// A job's submit time, and its fields from the wait time on.
type Line = (f64, [i64; 16]);

/// Gives each name the next number, as the format has no names.
#[derive(Default)]
struct Numbers(HashMap<String, i64>);

pub(super) fn print(client: &Client, selection: &str) -> Result<Exit> {
    let (mut lines, mut users, mut apps) = (Vec::new(), Numbers::default(), Numbers::default());
    let mut after = Some(String::new());
    while let Some(cursor) = after {
        let page: Records = client.get(&format!("records?kind=ended&{selection}{cursor}"))?;
        lines.extend(
            page.records.into_iter().filter_map(|record| line(record, &mut users, &mut apps)),
        );
        after = page.next.map(|next| format!("&after={next}"));
    }
    lines.sort_by(|a, b| a.0.total_cmp(&b.0));
    write(&lines).map(|()| Exit::DONE).map_err(output_error)
}

fn line(record: Record, users: &mut Numbers, apps: &mut Numbers) -> Option<Line> {
    let (job, used, end) = (record.job?, record.used?, record.end?);
    // A job that ran at all ran for a second, since 0 means that it did not.
    let whole =
        |seconds: Option<f64>| seconds.map_or(UNKNOWN, |seconds| seconds.round().max(1.0) as i64);
    let cores = job.cores.ceil().max(1.0) as i64;
    let per_core =
        |bytes: Option<u64>| bytes.map_or(UNKNOWN, |bytes| (bytes / 1024) as i64 / cores);
    let status = match end.state.as_str() {
        "succeeded" => 1,
        "cancelled" => 5,
        _ => 0,
    };
    let fields = [
        end.started_at.map_or(UNKNOWN, |started| (started - end.submitted_at).round() as i64),
        whole(end.started_at.map(|started| end.ended_at - started)),
        cores,
        (used.cpu_seconds / cores as f64).round() as i64,
        per_core(Some(used.peak_memory).filter(|peak| *peak > 0)),
        cores,
        whole(end.declared_seconds),
        per_core(end.declared_memory),
        status,
        users.of(job.user),
        UNKNOWN,
        apps.of(job.app),
        UNKNOWN,
        UNKNOWN,
        UNKNOWN,
        UNKNOWN,
    ];
    Some((end.submitted_at, fields))
}

fn write(lines: &[Line]) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let start = lines.first().map_or(0, |(submitted, _)| *submitted as i64);
    writeln!(out, "; Version: 2.2\n; Computer: a sord pool\n; UnixStartTime: {start}")?;
    writeln!(out, "; MaxJobs: {0}\n; MaxRecords: {0}", lines.len())?;
    for (number, (submitted, fields)) in (1_u64..).zip(lines) {
        write!(out, "{number} {}", *submitted as i64 - start)?;
        fields.iter().try_for_each(|field| write!(out, " {field}"))?;
        writeln!(out)?;
    }
    out.flush()
}

impl Numbers {
    fn of(&mut self, name: String) -> i64 {
        let next = self.0.len() as i64 + 1;
        *self.0.entry(name).or_insert(next)
    }
}
