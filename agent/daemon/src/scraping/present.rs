//! The metrics that are read from the node at the moment of a scrape.

use std::collections::BTreeMap;

use sord_host::Families;
use sord_profiles::Band;
use sord_protocol::{JobState, Node, Reason};

use crate::accounts::Accounts;

pub(super) fn of_node(node: &Node) -> Families {
    let mut all = Families::default();
    all.add_each(
        "build_info",
        "The agent's version.",
        "version",
        [(env!("CARGO_PKG_VERSION"), 1.0)],
    );
    offer(node, &mut all);
    plan(node, &mut all);
    overlay(node, &mut all);
    queries(node, &mut all);
    jobs(node, &mut all);
    all
}

pub(super) fn of_accounts(accounts: &Accounts) -> Families {
    let mut all = Families::default();
    all.add("ledger_records_total", "Records in this node's ledger.", accounts.records() as f64);
    all.add(
        "ledger_backlog_records",
        "Records that some aggregator has yet to get.",
        accounts.backlog() as f64,
    );
    let board = accounts.board.borrow();
    all.add(
        "aggregators",
        "Aggregators that this node delivers to.",
        board.aggregators().count() as f64,
    );
    board.charter().inspect(|charter| {
        all.add(
            "policy_version",
            "The version of the policy in force here.",
            charter.version as f64,
        )
    });
    all
}

fn offer(node: &Node, all: &mut Families) {
    let (facts, volatile) = (&node.profile().facts, node.state().volatile);
    all.add("offered_cores", "Cores that this node offers.", facts.cores.offered.get());
    all.add("offered_memory_bytes", "Memory that this node offers.", facts.memory.offered.0 as f64);
    all.add("offered_gpus", "GPUs that this node offers.", facts.gpus.len() as f64);
    all.add(
        "marks",
        "One core's speed, where the reference is 1000.",
        facts.benchmark.one_core.0.into(),
    );
    all.add(
        "outside_load_cores",
        "Processor use by anything but this node's jobs.",
        volatile.outside_load.get(),
    );
    all.add("free_memory_bytes", "Memory that jobs could use.", volatile.free_memory.0 as f64);
    all.add("free_disk_bytes", "Disk that jobs could use.", volatile.free_disk.0 as f64);
}

fn plan(node: &Node, all: &mut Families) {
    let load = node.state().load;
    all.add("draining", "Whether this node takes no new jobs.", load.draining.into());
    all.add("plan_jobs", "Jobs booked on this node.", load.jobs.into());
    all.add("plan_promises", "Deadlines that this node has promised.", load.promises.into());
    all.add("subscribed_core_seconds", "Reference work still owed to promises.", load.subscribed.0);
    all.add(
        "unsubscribed_core_seconds",
        "Reference work that is free in the next hour.",
        load.unsubscribed.0,
    );
}

fn overlay(node: &Node, all: &mut Families) {
    let neighbours = node.neighbours();
    let of_kind = |kind| neighbours.iter().filter(move |neighbour| neighbour.kind() == kind);
    let counts = ["near", "far", "suspect"].map(|kind| (kind, of_kind(kind).count() as f64));
    all.add_each("neighbours", "Links in the overlay.", "kind", counts);
    let longest = ["near", "far"].map(|kind| {
        let round_trips = of_kind(kind).filter_map(|neighbour| neighbour.round_trip);
        (kind, round_trips.max().unwrap_or_default().as_secs_f64())
    });
    all.add_each(
        "neighbour_round_trip_seconds",
        "The longest round trip to a neighbour.",
        "kind",
        longest,
    );
    all.add(
        "known_nodes",
        "Other nodes that this one keeps anything about.",
        node.nodes_known() as f64,
    );
}

fn queries(node: &Node, all: &mut Families) {
    let counts = node.counts();
    all.add("queries_total", "Queries for bids that this node has made.", counts.queries as f64);
    all.add("query_nodes_asked_total", "The nodes that those were put to.", counts.asked as f64);
    all.add("bids_total", "The bids that they got.", counts.bids as f64);
    let declines = Reason::ALL
        .map(|reason| (reason, counts.declines.get(&reason).map_or(0.0, |count| *count as f64)));
    all.add_each("declines_total", "The declines that they got.", "reason", declines);
}

fn jobs(node: &Node, all: &mut Families) {
    let unfinished = JobState::ALL.into_iter().filter(|state| !state.is_final());
    let mut counts: BTreeMap<JobState, f64> = unfinished.map(|state| (state, 0.0)).collect();
    node.jobs().for_each(|job| _ = counts.entry(job.state()).and_modify(|count| *count += 1.0));
    all.add_each("jobs", "Unfinished jobs kept here.", "state", counts);

    let mut add = |name, help, pick: fn(Band) -> f64| {
        let bands = node.predictor().record().bands();
        all.add_each(name, help, "band", bands.map(|(edge, band)| (edge, pick(band))));
    };
    add(
        "calibration_jobs_total",
        "Deadlines with a stated confidence, by its band's lower edge.",
        |band| band.jobs as f64,
    );
    add("calibration_expected_total", "How many of them should have been met.", |band| {
        band.expected
    });
    add("calibration_met_total", "How many were.", |band| band.met as f64);
}
