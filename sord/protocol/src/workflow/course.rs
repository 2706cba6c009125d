//! How far a workflow has come: which tasks are ready, and which nodes have the files of those that have ended.
//!
//! Files are taken to be where they were left until a task fails to get them. Only then, and only if no
//! other node has a copy, is the task that made them run again.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use sord_trust::NodeId;

use super::{Appraisal, Graph};
use crate::{Contact, Ending, Endpoint, JobId, Part, Product, Supply, TaskSet, Time};

/// Beside the one that made them, so many nodes are remembered as having a task's files.
const MOST_COPIES: usize = 3;
/// A node that did not answer is asked for files again after this long.
const ABSENCE: Duration = Duration::from_secs(2);
/// One that has not been found silent for this long has been back meanwhile.
const FORGOTTEN: Duration = Duration::from_secs(120);

#[derive(Debug, Clone)]
pub(crate) struct Course {
    pub(crate) appraisal: Arc<Appraisal>,
    tasks: Vec<Standing>,
    /// For each class, with the longest path first.
    ready: Vec<BTreeSet<(Reverse<u64>, u32)>>,
    contacts: BTreeMap<NodeId, Contact>,
    /// When each node first failed to hand files over, and when it last did.
    absent: BTreeMap<NodeId, (Time, Time)>,
}

#[derive(Debug, Clone, Default)]
struct Standing {
    stage: Stage,
    /// How many of the tasks that it follows hold it up.
    unmet: u32,
    /// How many of its followers have yet to end.
    wanted: u32,
    spent: u32,
    last: Option<Box<Record>>,
    holders: Vec<NodeId>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum Stage {
    #[default]
    Waiting,
    /// It has a job, or is about to be tried again.
    Out,
    Serving(NodeId, u16),
    Succeeded,
    Failed,
}

/// What is kept of a run of a task, in its workflow's journal.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub task: u32,
    pub ending: Ending,
    pub product: Option<Product>,
    /// Whether its files were brought to the keeper.
    pub is_kept: bool,
    /// Whether no task followed it.
    pub is_last: bool,
    /// Those of an array's tasks that have yet to succeed.
    pub left: Option<TaskSet>,
    /// Where it ran, unless that was on several nodes.
    pub(crate) node: Option<Contact>,
    pub(crate) took: Duration,
    pub(crate) spent: u32,
    /// How often the workflow had been resumed.
    pub(crate) round: u32,
}

/// Why a task that was ready cannot begin after all.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Hitch {
    /// A task that it follows is to run again.
    Redo,
    /// The files that it needs may be back by then.
    Wait(Time),
    /// This task's files or service are gone, and it may not run again.
    Lost(u32),
}

impl Stage {
    fn lets_followers_start(self) -> bool {
        matches!(self, Self::Serving(..) | Self::Succeeded)
    }

    fn has_ended(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

impl Course {
    pub(crate) fn new(appraisal: Arc<Appraisal>) -> Self {
        let (tasks, ready, contacts, absent) = Default::default();
        let mut course = Self { appraisal: appraisal.clone(), tasks, ready, contacts, absent };
        course.reappraise(appraisal);
        course
    }

    /// Goes on with a graph that begins with the same tasks.
    pub(crate) fn reappraise(&mut self, appraisal: Arc<Appraisal>) {
        let graph = appraisal.graph.clone();
        self.tasks.resize_with(graph.steps().len(), Standing::default);
        self.ready = vec![BTreeSet::new(); appraisal.classes.len()];
        self.appraisal = appraisal;
        for task in graph.tasks() {
            let unmet = graph
                .step(task)
                .after
                .iter()
                .filter(|it| !self.stage(**it).lets_followers_start())
                .count();
            let wanted =
                graph.followers(task).iter().filter(|it| !self.stage(**it).has_ended()).count();
            (self.at(task).unmet, self.at(task).wanted) = (unmet as u32, wanted as u32);
            self.file(task);
        }
    }

    pub(crate) fn graph(&self) -> &Arc<Graph> {
        &self.appraisal.graph
    }

    pub(crate) fn stage(&self, task: u32) -> Stage {
        self.tasks[task as usize].stage
    }

    /// The most pressing first.
    pub(crate) fn ready(&self, class: usize) -> impl Iterator<Item = u32> {
        self.ready[class].iter().map(|(_, task)| *task)
    }

    pub(crate) fn has_ready(&self) -> bool {
        self.ready.iter().any(|class| !class.is_empty())
    }

    /// Whether any task that follows it has yet to end.
    pub(crate) fn is_wanted(&self, task: u32) -> bool {
        self.tasks[task as usize].wanted > 0
    }

    pub(crate) fn last(&self, task: u32) -> Option<&Record> {
        self.tasks[task as usize].last.as_deref()
    }

    /// The files of a task that has succeeded, and the nodes that have them.
    pub(super) fn product(&self, task: u32) -> Option<(Product, &[NodeId])> {
        Some((self.last(task)?.product?, &self.tasks[task as usize].holders))
    }

    /// Every node that has been seen to hold any files.
    pub(crate) fn holders(&self) -> impl Iterator<Item = &Contact> {
        self.contacts.values()
    }

    pub(crate) fn set_stage(&mut self, task: u32, stage: Stage) {
        let (graph, before) =
            (self.graph().clone(), std::mem::replace(&mut self.at(task).stage, stage));
        self.file(task);
        let change = |holds: fn(Stage) -> bool| i32::from(holds(before)) - i32::from(holds(stage));
        if let change @ (-1 | 1) = change(Stage::lets_followers_start) {
            for &later in graph.followers(task) {
                self.at(later).unmet = self.at(later).unmet.saturating_add_signed(change);
                self.file(later);
            }
        }
        if let change @ (-1 | 1) = change(Stage::has_ended) {
            for &earlier in &graph.step(task).after {
                self.at(earlier).wanted = self.at(earlier).wanted.saturating_add_signed(change);
            }
        }
    }

    pub(crate) fn serve(&mut self, task: u32, node: &Contact, port: u16) {
        self.contacts.insert(node.id, node.clone());
        self.set_stage(task, Stage::Serving(node.id, port));
    }

    /// Notes where a run has left files: its own, and copies of those that it needed.
    pub(crate) fn remember(&mut self, record: Record, keeper: NodeId, round: u32) {
        let (graph, task) = (self.graph().clone(), record.task);
        let node = record.node.as_ref().filter(|_| record.ending == Ending::Exited(0));
        for &earlier in graph.step(task).after.iter().filter(|_| node.is_some()) {
            let holders = &mut self.at(earlier).holders;
            holders.extend(node.map(|it| it.id).filter(|id| !holders.contains(id)));
            if holders.len() > MOST_COPIES + 1 {
                holders.remove(1);
            }
        }
        self.contacts.extend(record.node.iter().map(|it| (it.id, it.clone())));
        let standing = self.at(task);
        standing.holders =
            node.map(|it| it.id).into_iter().chain(record.is_kept.then_some(keeper)).collect();
        standing.spent = if record.round == round { record.spent } else { 0 };
        standing.last = Some(Box::new(record));
    }

    /// A task could not get these files from the nodes that it `tried`. Only the `silent` may still have them.
    pub(crate) fn miss(&mut self, now: Time, task: u32, tried: &[NodeId], silent: &[NodeId]) {
        self.at(task).holders.retain(|node| silent.contains(node) || !tried.contains(node));
        for node in silent.iter().filter(|node| tried.contains(node)) {
            let (since, last) = self.absent.entry(*node).or_insert((now, now));
            (*since, *last) = (if now > *last + FORGOTTEN { now } else { *since }, now);
        }
    }

    pub(crate) fn hear_from(&mut self, node: NodeId) {
        self.absent.remove(&node);
    }

    /// What a ready task's job is to be told, if all that it needs is still there. A task of an earlier
    /// `round` may run again whatever its retries, since its user has asked for that.
    pub(crate) fn prepare(
        &mut self,
        now: Time,
        (workflow, round): (JobId, u32),
        task: u32,
    ) -> Result<Part, Hitch> {
        let graph = self.graph().clone();
        let step = graph.step(task);
        let hitches: Vec<Hitch> =
            step.after.iter().filter_map(|earlier| self.mend(now, round, *earlier)).collect();
        let lost = hitches.iter().find(|hitch| matches!(hitch, Hitch::Lost(_)));
        if let Some(hitch) =
            lost.or(hitches.iter().find(|it| **it == Hitch::Redo)).or(hitches.first())
        {
            return Err(*hitch);
        }
        let (is_last, spent) = (graph.followers(task).is_empty(), self.tasks[task as usize].spent);
        let (supplies, services, holders) = Default::default();
        let mut part = Part {
            workflow,
            task,
            name: step.name.clone(),
            is_last,
            spent,
            supplies,
            services,
            holders,
            sequels: Vec::new(),
        };
        let mut places = BTreeMap::new();
        for &earlier in &step.after {
            let name = graph.step(earlier).name.clone();
            if let Stage::Serving(node, port) = self.stage(earlier) {
                part.services.push(Endpoint {
                    task: earlier,
                    name,
                    node: self.contact(node),
                    port,
                });
            } else if let Some((product, holders)) =
                self.product(earlier).filter(|_| graph.terms(task).spec.task.chdir.is_none())
            {
                let mut holders = holders.to_vec();
                holders.sort_by_key(|node| self.absent.contains_key(node));
                let place = |node| {
                    *places.entry(node).or_insert_with(|| {
                        part.holders.push(self.contact(node));
                        (part.holders.len() - 1) as u16
                    })
                };
                part.supplies.push(Supply {
                    task: earlier,
                    name,
                    product,
                    from: holders.into_iter().map(place).collect(),
                });
            }
        }
        if part.supplies.is_empty() && part.services.is_empty() {
            part.sequels = self.sequels(task);
        }
        Ok(part)
    }

    /// Has a task run again if its followers need that. Files whose nodes are silent are waited for as long
    /// as it took to make them.
    fn mend(&mut self, now: Time, round: u32, task: u32) -> Option<Hitch> {
        let graph = self.graph().clone();
        let spec = &graph.terms(task).spec;
        if spec.needs.is_service() {
            (self.stage(task) == Stage::Succeeded).then_some(())?;
            let has_quit = self
                .last(task)
                .is_some_and(|last| last.ending == Ending::Exited(0) && last.round == round);
            self.set_stage(task, if has_quit { Stage::Failed } else { Stage::Waiting });
            return Some(if has_quit { Hitch::Lost(task) } else { Hitch::Redo });
        }
        let (_, holders) = self.product(task)?;
        let (mut since, mut last) = (Time::ZERO, Time::NEVER);
        for node in holders {
            let (first, latest) =
                self.absent.get(node).filter(|(_, latest)| now < *latest + ABSENCE)?;
            (since, last) = (since.max(*first), last.min(*latest));
        }
        let (record, spent) = (self.last(task)?, self.tasks[task as usize].spent);
        let is_forgiven = record.round < round;
        let may_redo = is_forgiven || spent < spec.retries;
        let patience = if may_redo { record.took.min(spec.lost_after) } else { spec.lost_after };
        if !holders.is_empty() && now < since + patience {
            return Some(Hitch::Wait(last + ABSENCE));
        } else if !may_redo {
            self.set_stage(task, Stage::Failed);
            return Some(Hitch::Lost(task));
        }
        (self.at(task).spent, self.at(task).last) = (spent + u32::from(!is_forgiven), None);
        self.set_stage(task, Stage::Waiting);
        Some(Hitch::Redo)
    }

    fn contact(&self, id: NodeId) -> Contact {
        self.contacts.get(&id).cloned().unwrap_or(Contact { id, addresses: Vec::new() })
    }

    /// Puts a task among the ready ones, or takes it out.
    fn file(&mut self, task: u32) {
        let Standing { stage, unmet, .. } = self.tasks[task as usize];
        let key = (Reverse(self.appraisal.level(task).to_bits()), task);
        let class = &mut self.ready[self.appraisal.class(task)];
        if stage == Stage::Waiting && unmet == 0 {
            class.insert(key)
        } else {
            class.remove(&key)
        };
    }

    fn at(&mut self, task: u32) -> &mut Standing {
        &mut self.tasks[task as usize]
    }
}
