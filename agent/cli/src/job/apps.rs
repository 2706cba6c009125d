//! `sord apps`: what has been learned, and how stated odds have held up.

use anyhow::Result;
use sord_daemon::schema::{App, Apps, Stated};
use sord_profiles::Bytes;

use crate::{
    client::Client,
    console::{Console, span},
    exit::Exit,
    table::{Table, or_dash},
};

pub(crate) fn list(client: &Client, console: Console) -> Result<Exit> {
    let learned: Apps = client.get("apps")?;
    console.print(&learned, || match (&learned.apps[..], &learned.calibration[..]) {
        ([], []) => {
            "Nothing has been learned yet: profiles come from the jobs submitted here.".into()
        }
        (apps, []) => profiles(apps).to_string(),
        (apps, bands) => {
            format!("{}\nDeadlines of the jobs submitted here:\n{}", profiles(apps), record(bands))
        }
    })
}

fn profiles(apps: &[App]) -> Table {
    let header = [
        "APPLICATION",
        "USER",
        "RUNS",
        "TIME",
        "90% WITHIN",
        "HELD",
        "CPU",
        "GROWTH",
        "MEMORY",
        "I/O",
        "THREADS",
    ];
    let rows = apps.iter().map(|app| {
        [
            app.name.clone(),
            app.user.clone(),
            app.runs.to_string(),
            span(app.runtime_p50),
            span(app.runtime_p90),
            or_dash((app.bounded > 0).then(|| format!("{} of {}", app.within_bound, app.bounded))),
            format!("{:.0}%", app.cpu_share * 100.0),
            or_dash(app.input_power.map(|power| format!("input^{:.1}", power.max(0.0)))),
            Bytes(app.peak_memory).to_string(),
            Bytes(app.io).to_string(),
            app.threads.to_string(),
        ]
    });
    Table::new(header, rows)
}

fn record(bands: &[Stated]) -> Table {
    let percent = |share: f64| format!("{:.1}%", share * 100.0);
    let rows =
        bands.iter().map(|band| [percent(band.stated), percent(band.met), band.jobs.to_string()]);
    Table::new(["STATED", "MET", "JOBS"], rows)
}
