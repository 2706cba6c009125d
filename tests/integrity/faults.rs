//! Injecting each kind of fault into a real program that has ten normal runs behind it.

use serde_json::Value;
use sord_profiles::AlertKind;

use crate::harness::{Lab, Node, eventually, noise};

const COMMAND: &str = "-- python3 packer.py data fault";

pub(crate) fn run_normally(lab: &Lab, keeper: &Node) {
    lab.write("packer.py", include_str!("packer.py"));
    lab.write("fault", "");
    for run in 0..10 {
        lab.write("data", noise((10 + run % 4) << 20));
        keeper.sord(&format!("run {COMMAND}")).exits(0);
    }
}

/// Gives the job once it has that alert, or has ended without it.
pub(crate) fn inject(lab: &Lab, keeper: &Node, fault: AlertKind) -> Value {
    lab.write("fault", fault.name());
    let id = keeper.sord(&format!("submit {COMMAND}")).text();
    eventually("the job is flagged or has ended", || {
        let job = keeper.job(&id);
        alert_of(&job, fault).is_some() || !job["ended_at"].is_null()
    });
    keeper.sord("cancel").arg(&id).exits(0);
    keeper.sord("wait").arg(&id).output();
    keeper.job(&id)
}

pub(crate) fn alert_of(job: &Value, fault: AlertKind) -> Option<&Value> {
    job["alerts"].as_array()?.iter().find(|alert| alert["kind"] == fault.name())
}
