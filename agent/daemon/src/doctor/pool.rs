//! The checks of how this node stands with the others.

use std::net::SocketAddr;

use sord_profiles::Human;
use sord_protocol::NeighbourView;
use sord_trust::{NodeId, Role};

use super::Diagnosis;
use crate::net::{GateState, probe::Sight};

/// Seconds. Any machine that keeps time by NTP is well within the first.
const SKEW_TO_MENTION: f64 = 2.0;
const SKEW_THAT_HARMS: f64 = 60.0;

pub(super) struct Witness {
    pub(super) name: String,
    pub(super) sight: Sight,
}

pub(super) fn identity(gate: &GateState, neighbours: &[NeighbourView]) -> Diagnosis {
    const NEW: &str = "stop its agent, and run `sord join --new-identity TOKEN` with an invitation";
    let name = |id: &NodeId| match neighbours.iter().find(|neighbour| neighbour.id == *id) {
        Some(neighbour) => neighbour.card.facts.node.to_string(),
        None => format!("{id:.8}"),
    };
    if gate.is_twin {
        let detail = "another machine has this node's key, so this one has left the pool";
        Diagnosis::problem("identity", detail, NEW)
    } else if let Some((node, _)) = gate.twins.iter().find(|(_, twin)| twin.was_turned_away) {
        let detail = format!("a second machine has used the key of {}", name(node));
        Diagnosis::warning("identity", detail, format!("on the copy, {NEW}"))
    } else {
        Diagnosis::ok("identity", "no other machine is known to have this node's key")
    }
}

pub(super) fn neighbours(neighbours: &[NeighbourView], missed: usize) -> Diagnosis {
    const LOOK: &str = "check that their agents run and can be reached; `sord nodes` lists them";
    let silent =
        names(neighbours.iter().filter(|it| it.suspect).map(|it| it.card.facts.node.as_str()));
    match (neighbours.iter().filter(|it| !it.suspect).count(), missed + neighbours.len()) {
        (0, 0) => Diagnosis::ok("neighbours", "none yet; `sord invite` lets others in"),
        (0, _) => Diagnosis::problem("neighbours", "none of the nodes that it knows answers", LOOK),
        (count, _) if silent.is_empty() => {
            Diagnosis::ok("neighbours", format!("{count}, all heard"))
        }
        _ => Diagnosis::warning("neighbours", format!("not answering: {silent}"), LOOK),
    }
}

pub(super) fn reachability(
    witnesses: &[Witness],
    role: Role,
    listen: SocketAddr,
    relays: usize,
) -> Diagnosis {
    const CHECK: &str = "reachability";
    let who = |udp, tcp| {
        let alike =
            witnesses.iter().filter(|it| (it.sight.reach.udp, it.sight.reach.tcp) == (udp, tcp));
        Some(names(alike.map(|witness| &*witness.name))).filter(|names| !names.is_empty())
    };
    let open = |what: &str| match listen.ip().is_loopback() {
        true => {
            format!("it listens only on {listen}; start it with --listen 0.0.0.0:{}", listen.port())
        }
        false => format!("open {what} port {} in the firewalls between them", listen.port()),
    };
    if role == Role::Client {
        Diagnosis::ok(CHECK, "a client only needs to dial out")
    } else if witnesses.is_empty() {
        Diagnosis::ok(
            CHECK,
            format!("it listens on {listen}, and there is no neighbour to try that"),
        )
    } else if let Some(names) = who(false, false) {
        let cannot = format!("{names} cannot dial this node");
        match relays {
            0 => Diagnosis::problem(
                CHECK,
                format!("{cannot}, and it has no relay"),
                open("UDP and TCP"),
            ),
            _ => {
                let detail =
                    format!("{cannot}, so others reach it through a relay, which is slower");
                Diagnosis::warning(CHECK, detail, open("UDP and TCP"))
            }
        }
    } else if let Some(names) = who(false, true) {
        let detail = format!("{names} can dial this node only by TCP, which is slower to connect");
        Diagnosis::warning(CHECK, detail, open("UDP"))
    } else if let Some(names) = who(true, false) {
        let detail = format!("{names} can dial this node only by UDP, which some networks block");
        Diagnosis::warning(CHECK, detail, open("TCP"))
    } else {
        let names = who(true, true).unwrap_or_default();
        Diagnosis::ok(CHECK, format!("{names} can dial this node by UDP and TCP"))
    }
}

/// This node is taken to be wrong if it differs from most of the others.
pub(super) fn clock(witnesses: &[Witness]) -> Diagnosis {
    let skew = |witness: &&Witness| witness.sight.ahead.abs();
    let differing: Vec<_> = witnesses.iter().filter(|it| skew(it) > SKEW_TO_MENTION).collect();
    let Some(worst) = differing.iter().max_by(|a, b| skew(a).total_cmp(&skew(b))) else {
        return Diagnosis::ok("clock", format!("within {SKEW_TO_MENTION}s of every neighbour's"));
    };
    let (by, is_ahead) = (Human::seconds(skew(worst).round()), worst.sight.ahead > 0.0);
    let way = if is_ahead { "ahead of" } else { "behind" };
    let detail = format!("this node's clock is {by} {way} {}'s", worst.name);
    let remedy = |on: &str| {
        format!(
            "set the time on {on}, as with `timedatectl set-ntp true`; invitations, the accounts \
             and times of day depend on it"
        )
    };
    match (witnesses.len(), 2 * differing.len() > witnesses.len()) {
        (_, false) => Diagnosis::warning("clock", detail, remedy(&worst.name)),
        (count, true) => {
            let remedy = remedy(if count == 1 { "whichever is wrong" } else { "this node" });
            let diagnose =
                if skew(worst) > SKEW_THAT_HARMS { Diagnosis::problem } else { Diagnosis::warning };
            diagnose("clock", detail, remedy)
        }
    }
}

pub(super) fn ledger(backlog: u64, has_aggregator: bool) -> Diagnosis {
    const REMEDY: &str = "start the aggregator's agent, which `sord policy` names, or read its \
                          log; the records are safe here meanwhile";
    match (backlog, has_aggregator) {
        (0, _) => Diagnosis::ok("ledger", "no record waits for an aggregator"),
        (_, true) => Diagnosis::warning(
            "ledger",
            format!("{backlog} records wait for an aggregator"),
            REMEDY,
        ),
        (_, false) => Diagnosis::warning(
            "ledger",
            format!("{backlog} records wait, and no aggregator is known"),
            REMEDY,
        ),
    }
}

fn names<'a>(names: impl Iterator<Item = &'a str>) -> String {
    const NAMED: usize = 3;
    let mut names: Vec<&str> = names.collect();
    names.sort_unstable();
    match names.split_at_checked(NAMED) {
        Some((first, rest @ [_, _, ..])) => {
            format!("{} and {} others", first.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}
