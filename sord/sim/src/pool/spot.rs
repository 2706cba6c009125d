//! The baselines, which place a job by how busy the nodes are at that moment.
//!
//! They are a model of their own, and an ideal one: their view of a node is never stale, messages
//! take no time, and nothing fails.

use rand::{SeedableRng, rngs::Xoshiro256PlusPlus, seq::index};

use super::{
    report::{Fate, Replay, Turnout},
    workload::{Job, Machine, Workload},
};

const ASKED: usize = 8;

/// How a node with more jobs than cores runs them.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Sharing {
    Equally,
    EarliestFirst,
}

struct Pool {
    nodes: Vec<Node>,
    rng: Xoshiro256PlusPlus,
    now: f64,
}

struct Node {
    cores: usize,
    speed: f64,
    sharing: Sharing,
    /// Earliest due first.
    tasks: Vec<Task>,
    now: f64,
    work_done: f64,
    ended: Vec<Fate>,
}

struct Task {
    due: f64,
    /// Seconds on a reference core.
    left: f64,
}

pub(super) fn replay(workload: &Workload, sharing: Sharing) -> Replay {
    let nodes = workload.machines.iter().map(|machine| Node::new(*machine, sharing)).collect();
    let mut pool = Pool { nodes, rng: Xoshiro256PlusPlus::seed_from_u64(workload.seed), now: 0.0 };
    let (warm_up, measured) = workload.split_at_warm_up();
    warm_up.iter().for_each(|job| pool.place(job));
    let work_before = pool.work_done();
    measured.iter().for_each(|job| pool.place(job));
    let load = workload.utilisation(pool.work_done() - work_before);

    pool.nodes.iter_mut().for_each(|node| node.run_until(f64::INFINITY));
    let query_messages = (2 * ASKED.min(pool.nodes.len()) * workload.jobs.len()) as u64;
    let fates = pool.nodes.into_iter().flat_map(|node| node.ended).collect();
    Replay { fates, load, query_messages }
}

impl Pool {
    fn place(&mut self, job: &Job) {
        self.now = job.arrival;
        let asked = index::sample(&mut self.rng, self.nodes.len(), ASKED.min(self.nodes.len()));
        asked.iter().for_each(|node| self.nodes[node].run_until(self.now));
        let by_offer =
            |a: &usize, b: &usize| self.nodes[*a].offer().total_cmp(&self.nodes[*b].offer());
        if let Some(best) = asked.iter().max_by(by_offer) {
            self.nodes[best].take(Task { due: job.arrival + job.deadline, left: job.runtime });
        }
    }

    fn work_done(&mut self) -> f64 {
        self.nodes.iter_mut().for_each(|node| node.run_until(self.now));
        self.nodes.iter().map(|node| node.work_done).sum()
    }
}

impl Node {
    fn new(machine: Machine, sharing: Sharing) -> Self {
        let (cores, speed) = (machine.cores as usize, machine.marks.speed());
        Self {
            cores,
            speed,
            sharing,
            tasks: Vec::new(),
            now: 0.0,
            work_done: 0.0,
            ended: Vec::new(),
        }
    }

    /// Its speed, times the share of a core that one more job would get.
    fn offer(&self) -> f64 {
        self.speed * self.share_among(self.tasks.len() + 1)
    }

    fn share_among(&self, tasks: usize) -> f64 {
        (self.cores as f64 / tasks as f64).min(1.0)
    }

    fn take(&mut self, task: Task) {
        let place = self.tasks.partition_point(|other| other.due <= task.due);
        self.tasks.insert(place, task);
    }

    fn run_until(&mut self, end: f64) {
        while self.now < end && !self.tasks.is_empty() {
            self.run_to_next_ending(end);
        }
        self.now = end;
    }

    fn run_to_next_ending(&mut self, end: f64) {
        let running = match self.sharing {
            Sharing::Equally => self.tasks.len(),
            Sharing::EarliestFirst => self.tasks.len().min(self.cores),
        };
        let rate = self.speed * self.share_among(running);
        let least = self.tasks[..running].iter().fold(f64::INFINITY, |least, t| least.min(t.left));
        let progress = least.min((end - self.now) * rate);
        self.now = if progress < least { end } else { self.now + progress / rate };
        self.work_done += progress * running as f64;
        self.tasks[..running].iter_mut().for_each(|task| task.left -= progress);
        for task in self.tasks.extract_if(..running, |task| task.left <= 0.0) {
            let turnout = if self.now <= task.due { Turnout::OnTime } else { Turnout::Late };
            self.ended.push(turnout.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use sord_profiles::Marks;

    use super::*;

    /// A slack job of 100 seconds and an urgent one of 10, on one core of speed 2.
    fn late_jobs(sharing: Sharing) -> usize {
        let mut node = Node::new(Machine { cores: 1, marks: Marks(2000) }, sharing);
        node.take(Task { due: 55.1, left: 100.0 });
        node.take(Task { due: 5.1, left: 10.0 });
        node.run_until(f64::INFINITY);
        assert_eq!((node.ended.len(), node.work_done), (2, 110.0));
        node.ended.iter().filter(|fate| fate.turnout == Turnout::Late).count()
    }

    #[test]
    fn an_urgent_job_is_late_only_where_cores_are_shared_equally() {
        assert_eq!([Sharing::Equally, Sharing::EarliestFirst].map(late_jobs), [1, 0]);
    }
}
