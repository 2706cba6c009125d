//! `sord audit`.

use anyhow::Result;
use sord_daemon::schema::{AuditReport, Unchecked};
use sord_profiles::Text;

use crate::{
    client::{Client, document},
    console::{Console, count},
    exit::Exit,
    table::{Table, or_dash},
};

pub(crate) fn run(client: &Client, console: Console) -> Result<Exit> {
    let report: AuditReport = document(client.trigger("audit")?)?;
    for Unchecked { store, why } in &report.unchecked {
        console.warn(Text::from(format!("{store} went unchecked: {why}").as_str()));
    }
    console.print(&report, || describe(&report))?;
    Ok(if report.ok { Exit::DONE } else { Exit::FAILED })
}

fn describe(report: &AuditReport) -> String {
    let records: u64 = report.checked.iter().map(|checked| checked.records).sum();
    let checked =
        format!("Checked {} in {}", count(records, "record"), count(report.checked.len(), "store"));
    if report.faults.is_empty() {
        return format!("{checked}: every chain and signature holds.");
    }
    let rows = report.faults.iter().map(|fault| {
        let records = match fault.first == fault.last {
            true => fault.first.to_string(),
            false => format!("{} to {}", fault.first, fault.last),
        };
        [fault.store.clone(), or_dash(fault.chain.as_ref()), records, fault.flaw.clone()]
    });
    let table = Table::new(["STORE", "CHAIN", "RECORD", "FAULT"], rows);
    format!("{table}{checked}, and found {}.", count(report.faults.len(), "fault"))
}
