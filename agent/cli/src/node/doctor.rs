//! `sord doctor`: the agent's findings, or why it has none.

use anyhow::Result;
use sord_daemon::schema::{Diagnosis, Health};
use sord_profiles::Text;

use crate::{
    client::{CallError, Client},
    console::Console,
    exit::Exit,
};

pub(crate) fn examine(client: &Client, console: Console) -> Result<Exit> {
    let findings: Vec<Diagnosis> = match client.get("doctor") {
        Err(error @ (CallError::NoAgent(_) | CallError::Refused { status: 503, .. })) => {
            let said = error.to_string();
            let (detail, remedy) = said.rsplit_once("; ").unwrap_or((&said, "ask again soon"));
            vec![Diagnosis::problem("agent", detail, remedy)]
        }
        findings => findings?,
    };
    console.print(&findings, || findings.iter().map(describe).collect())?;
    let is_well = findings.iter().all(|finding| finding.status != Health::Problem);
    Ok(if is_well { Exit::DONE } else { Exit::FAILED })
}

fn describe(Diagnosis { check, status, detail, remedy }: &Diagnosis) -> String {
    let status = match status {
        Health::Ok => "ok",
        Health::Warning => "warning",
        Health::Problem => "PROBLEM",
    };
    let line = |status, check, text: &str| format!("{status:9}{check:14}{}\n", Text::from(text));
    let remedy = remedy.as_ref().map(|remedy| line("", "  remedy", remedy));
    line(status, check, detail) + &remedy.unwrap_or_default()
}
