//! The integrity monitor's speed, false alerts and cost: `cargo bench --bench integrity [-- PART]`.
//!
//! The parts are `faults`, `normal` and `cost`. It needs cc, python3, sort and xz.

#![cfg(test)]

mod cost;
#[path = "../../integrity/faults.rs"]
mod faults;
#[path = "../../harness/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the tests use the rest of it")]
mod harness;
mod normal;

use harness::{Lab, number};
use sord_profiles::AlertKind;

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    let parts: [(&str, fn()); 3] =
        [("faults", delays), ("normal", normal::run), ("cost", cost::run)];
    for (name, part) in parts {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            part();
        }
    }
}

/// From the start of each fault to its alert.
fn delays() {
    let lab = Lab::alone();
    let (keeper, _node) = lab.pair("");
    faults::run_normally(&lab, &keeper);
    for fault in AlertKind::ALL {
        let job = faults::inject(&lab, &keeper, fault);
        let start = keeper.sord("logs").arg(job["id"].as_str().unwrap()).text();
        let Some(alert) = faults::alert_of(&job, fault) else {
            println!("{fault:20} missed");
            continue;
        };
        let delay = number(alert, "raised_at") - start.parse::<f64>().unwrap();
        println!("{fault:20} {delay:.1} s  {}", alert["detail"]);
    }
}
