//! What Prometheus scrapes. No label holds a job, a user or a command, so the number of series is
//! fixed and nothing private is shown.

use prometheus::{
    Gauge, GaugeVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry, Result,
    TextEncoder, core::Collector, exponential_buckets,
};
use sord_protocol::{JobState, Node, Write};

#[derive(Debug)]
pub(crate) struct Metrics {
    registry: Registry,
    pub(crate) sent: IntCounter,
    pub(crate) received: IntCounter,
    pub(crate) query_seconds: Histogram,
    pub(crate) refused: IntCounter,
    ended: IntCounterVec,
    deadlines: IntCounterVec,
}

impl Metrics {
    pub(crate) fn new() -> Result<Self> {
        let registry = Registry::new();
        let counter = |name, help| register(&registry, IntCounter::new(name, help)?);
        let counters = |name, help, label, values: &[&str]| {
            let counters =
                register(&registry, IntCounterVec::new(Opts::new(name, help), &[label])?)?;
            values.iter().for_each(|value| _ = counters.with_label_values(&[value]));
            Result::Ok(counters)
        };
        let queries =
            HistogramOpts::new("sord_query_duration_seconds", "Time to answer a request for bids.")
                .buckets(exponential_buckets(0.00025, 2.0, 14)?);
        let final_states = ["succeeded", "failed", "cancelled", "lost"];
        Ok(Self {
            sent: counter("sord_messages_sent_bytes_total", "Protocol messages sent to peers.")?,
            received: counter(
                "sord_messages_received_bytes_total",
                "Protocol messages received from peers.",
            )?,
            query_seconds: register(&registry, Histogram::with_opts(queries)?)?,
            refused: counter("sord_jobs_refused_total", "Submissions that no node would take.")?,
            ended: counters(
                "sord_jobs_ended_total",
                "Jobs kept here that have ended.",
                "state",
                &final_states,
            )?,
            deadlines: counters(
                "sord_deadlines_total",
                "Deadlines of jobs kept here.",
                "result",
                &["met", "missed"],
            )?,
            registry,
        })
    }

    /// A job's ending is written once, unless a late result follows its loss.
    pub(crate) fn count(&self, write: &Write) {
        let Write::Job(_, Some(job)) = write else { return };
        if job.state().is_final() && !job.has_late_result() {
            self.ended.with_label_values(&[job.state().to_string()]).inc();
            if let Some(met) = job.deadline_met() {
                self.deadlines.with_label_values(&[if met { "met" } else { "missed" }]).inc();
            }
        }
    }

    pub(crate) fn render(&self, present: &Registry) -> Result<String> {
        TextEncoder::new().encode_to_string(&[present.gather(), self.registry.gather()].concat())
    }
}

/// The gauges, read from the node at the moment of a scrape.
pub(crate) fn snapshot(node: &Node) -> Result<Registry> {
    let registry = Registry::new();
    let (facts, state) = (&node.profile().facts, node.state());
    let (load, volatile) = (state.load, state.volatile);
    let plain = [
        ("sord_offered_cores", "Cores that this node offers.", facts.cores.offered.get()),
        (
            "sord_offered_memory_bytes",
            "Memory that this node offers.",
            facts.memory.offered.0 as f64,
        ),
        ("sord_offered_gpus", "GPUs that this node offers.", facts.gpus.len() as f64),
        (
            "sord_marks",
            "One core's speed, where the reference is 1000.",
            facts.benchmark.one_core.0.into(),
        ),
        (
            "sord_outside_load_cores",
            "Processor use by anything but this node's jobs.",
            volatile.outside_load.get(),
        ),
        (
            "sord_free_memory_bytes",
            "Memory that could be used without swapping.",
            volatile.free_memory.0 as f64,
        ),
        ("sord_free_disk_bytes", "Disk that jobs could use.", volatile.free_disk.0 as f64),
        ("sord_draining", "Whether this node takes no new jobs.", load.draining.into()),
        ("sord_plan_jobs", "Jobs booked on this node.", load.jobs.into()),
        ("sord_plan_promises", "Deadlines that this node has promised.", load.promises.into()),
        (
            "sord_subscribed_core_seconds",
            "Reference work still owed to promises.",
            load.subscribed.0,
        ),
        (
            "sord_unsubscribed_core_seconds",
            "Reference work that is free in the next hour.",
            load.unsubscribed.0,
        ),
    ];
    for (name, help, value) in plain {
        register(&registry, Gauge::new(name, help)?)?.set(value);
    }

    let gauges =
        |name, help, label| register(&registry, GaugeVec::new(Opts::new(name, help), &[label])?);
    gauges("sord_build_info", "The agent's version.", "version")?
        .with_label_values(&[env!("CARGO_PKG_VERSION")])
        .set(1.0);
    let neighbours = gauges("sord_neighbours", "Links in the overlay.", "kind")?;
    ["near", "far", "suspect"]
        .iter()
        .for_each(|kind| neighbours.with_label_values(&[kind]).set(0.0));
    node.neighbours()
        .iter()
        .for_each(|neighbour| neighbours.with_label_values(&[neighbour.kind()]).inc());
    let jobs = gauges("sord_jobs", "Unfinished jobs kept here.", "state")?;
    for state in JobState::ALL.into_iter().filter(|state| !state.is_final()) {
        jobs.with_label_values(&[state.to_string()])
            .set(node.jobs().filter(|job| job.state() == state).count() as f64);
    }
    Ok(registry)
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, collector: C) -> Result<C> {
    registry.register(Box::new(collector.clone())).map(|()| collector)
}
