//! What is expected of a workflow's tasks before any node is asked.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use sord_profiles::{Bytes, Estimate, Key, Signature};

use super::Graph;
use crate::Needs;

/// The predictor is asked about this many different commands. Later tasks go by an earlier one of their
/// application, or by what they declare.
const MOST_PREDICTIONS: usize = 2_000;
/// For a task of which nothing at all is known.
const GUESS: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) struct Appraisal {
    pub(crate) graph: Arc<Graph>,
    pub(crate) classes: Vec<Class>,
    tasks: Vec<Expectation>,
}

/// Tasks that the same nodes can run, so that one question serves for them all.
#[derive(Debug)]
pub(crate) struct Class {
    /// The most that any of them needs.
    pub(crate) needs: Needs,
    /// The task that needs the most memory.
    pub(crate) example: u32,
    /// Whether each is one attempt that can start at once. Any other finds its nodes as a lone job does.
    pub(crate) is_plain: bool,
}

#[derive(Debug)]
struct Expectation {
    class: usize,
    estimate: Arc<Estimate>,
    median: f64,
    /// The seconds of the longest path from its start to the end of the workflow.
    level: f64,
}

impl Appraisal {
    /// Each costs a question to the whole pool.
    pub(crate) const MOST_CLASSES: usize = 1024;

    pub(crate) fn new(graph: Arc<Graph>, predict: impl Fn(&Signature) -> Arc<Estimate>) -> Self {
        let (classes, class_of) = classify(&graph);
        let expect = |(class, estimate): (usize, Arc<Estimate>)| {
            let median = if classes[class].needs.is_service() {
                0.0
            } else {
                estimate.runtime.quantile(0.5)
            };
            Expectation { class, estimate, median, level: 0.0 }
        };
        let mut tasks: Vec<_> =
            class_of.into_iter().zip(estimates(&graph, predict)).map(expect).collect();
        for &task in graph.order().iter().rev() {
            let levels = graph.followers(task).iter().map(|later| tasks[*later as usize].level);
            tasks[task as usize].level = levels.fold(0.0, f64::max) + tasks[task as usize].median;
        }
        Self { graph, classes, tasks }
    }

    pub(crate) fn class(&self, task: u32) -> usize {
        self.tasks[task as usize].class
    }

    pub(crate) fn estimate(&self, task: u32) -> &Arc<Estimate> {
        &self.tasks[task as usize].estimate
    }

    /// On reference cores. A service holds its followers up for next to no time.
    pub(super) fn median(&self, task: u32) -> f64 {
        self.tasks[task as usize].median
    }

    pub(super) fn level(&self, task: u32) -> f64 {
        self.tasks[task as usize].level
    }
}

/// Amounts of memory that are within a factor of two count as alike.
fn classify(graph: &Graph) -> (Vec<Class>, Vec<usize>) {
    let (mut classes, mut by_key, mut by_terms) =
        (Vec::<Class>::new(), BTreeMap::new(), BTreeMap::new());
    let mut class_of = |task: u32| {
        let needs = graph.needs(task);
        let is_plain =
            needs.tasks == 0 && needs.ranks == 0 && !needs.is_timed() && !needs.is_service();
        let memory = needs.memory.map(|Bytes(bytes)| bytes.max(1).ilog2());
        let checkpointer = needs.checkpointing.as_ref().map(|terms| terms.by.name());
        let key = (
            &needs.require,
            needs.cores,
            memory,
            needs.gpus,
            needs.booking,
            checkpointer,
            needs.ranks,
            needs.role,
            is_plain,
        );
        let class = *by_key.entry(key).or_insert(classes.len());
        let own = Class { needs: Needs { start: None, ..needs.clone() }, example: task, is_plain };
        match classes.get_mut(class) {
            None => classes.push(own),
            Some(known) if known.needs.memory < needs.memory => *known = own,
            Some(_) => {}
        }
        class
    };
    let all = graph
        .tasks()
        .map(|task| *by_terms.entry(graph.step(task).terms).or_insert_with(|| class_of(task)));
    let all = all.collect();
    (classes, all)
}

fn estimates(
    graph: &Graph,
    predict: impl Fn(&Signature) -> Arc<Estimate>,
) -> impl Iterator<Item = Arc<Estimate>> {
    let unknown =
        Arc::new(Estimate { basis: sord_profiles::Basis::Guess, ..Estimate::declared(GUESS) });
    let (mut by_command, mut by_lineage) = (BTreeMap::new(), BTreeMap::<Key, Arc<Estimate>>::new());
    graph.steps().iter().map(move |step| {
        let declared = || step.runtime.map(|time| Arc::new(Estimate::declared(time)));
        let Some(signature @ Signature { traits, .. }) = &step.signature else {
            return declared().unwrap_or_else(|| unknown.clone());
        };
        let key = (
            traits.application,
            traits.arguments,
            traits.input,
            traits.cores,
            traits.hint.map(|it| it.duration()),
        );
        let is_new_lineage = !by_lineage.contains_key(&traits.lineage) && step.runtime.is_none();
        if by_command.len() < MOST_PREDICTIONS * if is_new_lineage { 2 } else { 1 } {
            let estimate = by_command.entry(key).or_insert_with(|| predict(signature));
            by_lineage.extend(step.runtime.is_none().then(|| (traits.lineage, estimate.clone())));
        }
        let alike = || by_lineage.get(&traits.lineage).cloned();
        by_command
            .get(&key)
            .cloned()
            .or_else(declared)
            .or_else(alike)
            .unwrap_or_else(|| unknown.clone())
    })
}
