//! The checks of a coupler's cluster, and of a gateway.

use std::sync::Arc;

use sord_runner::Coupler;

use super::Diagnosis;
use crate::{
    agent::beyond::{Beyond, Crossing, Other},
    blocking::blocking,
};

pub(super) async fn examine(beyond: Option<&Beyond>) -> Vec<Diagnosis> {
    match beyond {
        Some(Beyond::Cluster(coupler)) => vec![cluster(coupler.clone()).await],
        Some(Beyond::Pool(crossing)) if !crossing.is_downward => {
            vec![parent(crossing).await, policy(crossing)]
        }
        _ => Vec::new(),
    }
}

async fn cluster(coupler: Arc<Coupler>) -> Diagnosis {
    const CHECK: &str = "cluster";
    match blocking(move || coupler.examine()).await {
        Ok(front) if front.total.cores.get() > 0.0 => {
            Diagnosis::ok(CHECK, format!("{} has {}", front.kind, front.total))
        }
        Ok(front) => Diagnosis::problem(
            CHECK,
            format!("{} has no machine in service", front.kind),
            "see whether --cluster-option names the right part of it",
        ),
        Err(why) => Diagnosis::problem(
            CHECK,
            why,
            "see whether the scheduler's commands work in the agent's environment, and with its --cluster-option",
        ),
    }
}

async fn parent(crossing: &Crossing) -> Diagnosis {
    const CHECK: &str = "parent";
    const REMEDY: &str = "see that a member of the parent pool is up and can be reached, or name one with --parent-peer";
    let (other, name) = (crossing.other.borrow().clone(), crossing.gateway.borrow().name.clone());
    match other {
        Other::Starting => Diagnosis::warning(CHECK, "it has yet to join the parent pool", REMEDY),
        Other::Gone(why) => Diagnosis::problem(
            CHECK,
            why,
            "stop the agent, and run `sord join --parent` with a new invitation",
        ),
        Other::Up(outer) => match outer.node.inspect(|node| node.neighbours().len()).await {
            0 => Diagnosis::warning(CHECK, "it has no neighbour in the parent pool", REMEDY),
            linked => Diagnosis::ok(
                CHECK,
                format!("it is {name} in pool {:.8}, and linked to {linked} there", outer.pool.id),
            ),
        },
    }
}

fn policy(crossing: &Crossing) -> Diagnosis {
    const CHECK: &str = "policy";
    match (crossing.fault.lock().clone(), crossing.gateway.borrow().lending.grants.len()) {
        (Some(why), _) => Diagnosis::problem(
            CHECK,
            why,
            "mend the file; until then the last sound policy stays in force",
        ),
        (None, 0) => Diagnosis::ok(CHECK, "it lends nothing"),
        (None, _) => Diagnosis::ok(CHECK, "its file is in force"),
    }
}
