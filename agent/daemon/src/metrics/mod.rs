//! What Prometheus scrapes. No label holds a job, a user or a command, so the number of series is
//! bounded and nothing private is shown.

mod relay;

use prometheus::{
    Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry, Result, core::Collector,
    exponential_buckets,
};
use sord_host::HostMetrics;
use sord_profiles::AlertKind;
use sord_protocol::{Event, Write};

pub(crate) use self::relay::{KEPT_OPEN, Relay};

#[derive(Debug)]
pub(crate) struct Metrics {
    registry: Registry,
    /// Absent where the machine is not the pool's to see.
    pub(crate) host: Option<HostMetrics>,
    pub(crate) submit_seconds: Histogram,
    pub(crate) sent: IntCounter,
    pub(crate) received: IntCounter,
    pub(crate) supplied: IntCounter,
    pub(crate) query_seconds: Histogram,
    pub(crate) refused: IntCounter,
    ended: IntCounterVec,
    deadlines: IntCounterVec,
    alerts: IntCounterVec,
}

impl Metrics {
    pub(crate) fn new(host: Option<HostMetrics>) -> Result<Self> {
        let registry = Registry::new();
        let counter = |name, help| register(&registry, IntCounter::new(name, help)?);
        let counters = |name, help, label, values: &[&str]| {
            let counters =
                register(&registry, IntCounterVec::new(Opts::new(name, help), &[label])?)?;
            values.iter().for_each(|value| _ = counters.with_label_values(&[value]));
            Result::Ok(counters)
        };
        let histogram = |name, help| {
            let options =
                HistogramOpts::new(name, help).buckets(exponential_buckets(0.00025, 2.0, 14)?);
            register(&registry, Histogram::with_opts(options)?)
        };
        let final_states = ["succeeded", "failed", "cancelled", "lost"];
        Ok(Self {
            sent: counter("sord_messages_sent_bytes_total", "Protocol messages sent to peers.")?,
            received: counter(
                "sord_messages_received_bytes_total",
                "Protocol messages received from peers.",
            )?,
            supplied: counter(
                "sord_workflow_files_sent_bytes_total",
                "Files of workflows' tasks, sent to nodes that run later ones.",
            )?,
            query_seconds: histogram(
                "sord_query_duration_seconds",
                "Time to answer a request for bids.",
            )?,
            submit_seconds: histogram(
                "sord_submit_duration_seconds",
                "Time to place and save a job, or to refuse it.",
            )?,
            host,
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
            alerts: counters(
                "sord_alerts_total",
                "Integrity alerts raised on this node.",
                "kind",
                &AlertKind::ALL.map(AlertKind::name),
            )?,
            registry,
        })
    }

    pub(crate) fn counted(&self) -> Vec<prometheus::proto::MetricFamily> {
        self.registry.gather()
    }

    /// A job's ending is written once, unless a late result follows its loss.
    pub(crate) fn count(&self, write: &Write) {
        if let Some(Event::Alert { kind, .. }) = write.event() {
            self.alerts.with_label_values(&[kind]).inc();
        }
        let Write::Job(_, Some(job)) = write else { return };
        if job.state().is_final() && !job.has_late_result() {
            self.ended.with_label_values(&[job.state().to_string()]).inc();
            if let Some(met) = job.deadline_met() {
                self.deadlines.with_label_values(&[if met { "met" } else { "missed" }]).inc();
            }
        }
    }
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, collector: C) -> Result<C> {
    registry.register(Box::new(collector.clone())).map(|()| collector)
}
