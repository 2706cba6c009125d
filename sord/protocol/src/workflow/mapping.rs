//! Which ready task goes to which host next.
//!
//! It is a list schedule that is made as late as can be. Whenever a host has room, it gets the task with the
//! longest path behind it, less the time that its files would take to come. A task waits for a busy host
//! instead if it would end sooner there.

use std::collections::{BTreeMap, BTreeSet};

use sord_profiles::{Bytes, Cores, Human, NodeName};
use sord_trust::NodeId;

use super::{Appraisal, Course};
use crate::{Answer, Bid, Contact, Digest, Tally, Time};

/// Of each class, so many of the most pressing tasks are weighed.
const WINDOW: usize = 8;
/// For each class, the best so many bidders are used.
const MOST_HOSTS: usize = 1024;
/// A copy is taken to go at the speed of a gigabit network, after a few round trips.
const COPY: (f64, f64) = (0.002, 100e6);
/// A task that follows more than this has its files all over the pool, so only some are weighed.
const MOST_WEIGHED: usize = 64;

#[derive(Debug, Clone, Default)]
pub(crate) struct Mapping {
    hosts: Vec<Host>,
    places: BTreeMap<NodeId, usize>,
    /// For each class, the hosts that could run its tasks.
    fit: Vec<Vec<usize>>,
    /// Each task that has a place, with its hosts and the cores that it has on each.
    seats: BTreeMap<u32, Vec<(usize, Cores)>>,
    /// When a task that waits for a busy host should be weighed again.
    pub(crate) review: Option<Time>,
}

#[derive(Debug, Clone)]
pub(crate) struct Host {
    pub(crate) contact: Contact,
    pub(crate) name: NodeName,
    pub(crate) bid: Bid,
    cores: Cores,
    used: Cores,
    /// When each of its tasks is expected to end.
    ends: BTreeMap<u32, Time>,
    /// The classes for which it has turned a task down, for want of room.
    crowded: BTreeSet<usize>,
    /// The tasks whose files it has been sent for, and likewise the user's own.
    products: BTreeSet<u32>,
    inputs: BTreeSet<Digest>,
}

impl Mapping {
    /// Takes in each class's bids.
    pub(crate) fn survey(&mut self, appraisal: &Appraisal, tallies: &[Tally]) {
        self.hosts.iter_mut().for_each(|host| host.crowded.clear());
        self.fit.clear();
        for (class, tally) in appraisal.classes.iter().zip(tallies) {
            let bids = tally.answers.iter().filter_map(|it| Some((it, it.verdict.as_ref().ok()?)));
            let meet = |(answer, bid)| self.meet(answer, bid, class.needs.cores);
            let fit = bids.take(MOST_HOSTS).map(meet).collect();
            self.fit.push(fit);
        }
    }

    pub(crate) fn host(&self, host: usize) -> &Host {
        &self.hosts[host]
    }

    pub(crate) fn fit(&self, class: usize) -> &[usize] {
        self.fit.get(class).map_or(&[], Vec::as_slice)
    }

    /// Whether the hosts that it knows of may not be enough to get a task of this class going.
    pub(crate) fn is_blocked(&self, class: usize) -> bool {
        self.fit(class).is_empty()
            || self.fit(class).iter().any(|host| self.hosts[*host].crowded.contains(&class))
    }

    pub(crate) fn set_crowded(&mut self, node: NodeId, class: usize, is_crowded: bool) {
        if let Some(crowded) = self.places.get(&node).map(|host| &mut self.hosts[*host].crowded) {
            if is_crowded {
                crowded.insert(class)
            } else {
                crowded.remove(&class)
            };
        }
    }

    /// A plain task that is to start now, and its host.
    pub(crate) fn next(&mut self, now: Time, course: &Course) -> Option<(u32, usize)> {
        let (appraisal, mut best, mut review) =
            (&course.appraisal, None::<(f64, u32, usize)>, None::<Time>);
        for (index, class) in appraisal.classes.iter().enumerate().filter(|(_, it)| it.is_plain) {
            if course.ready(index).next().is_none() {
                continue;
            }
            let open = self
                .fit(index)
                .iter()
                .copied()
                .filter(|host| !self.hosts[*host].crowded.contains(&index));
            let (free, busy): (Vec<usize>, Vec<usize>) =
                open.partition(|host| self.hosts[*host].has_room(class.needs.cores));
            for task in course.ready(index).take(if free.is_empty() { 0 } else { WINDOW }) {
                let weigh = |host: usize| {
                    let copying = self.copying(course, task, host);
                    (copying + self.seconds(appraisal, task, host), copying, host)
                };
                let least_used = |a: usize, b: usize| self.hosts[a].used.cmp(&self.hosts[b].used);
                let soonest = free
                    .iter()
                    .map(|host| weigh(*host))
                    .min_by(|a, b| a.0.total_cmp(&b.0).then(least_used(a.2, b.2)));
                let Some((seconds, copying, host)) = soonest else { continue };
                let is_worth_it = |host: &usize| {
                    let wait = self.hosts[*host].wait(now)?;
                    let is_sooner = wait + self.copying(course, task, *host) < copying
                        && wait + weigh(*host).0 < seconds;
                    is_sooner.then(|| now + Human::seconds(wait).0)
                };
                let merit = appraisal.level(task) - copying;
                match busy.iter().filter(|_| copying > 0.0).find_map(is_worth_it) {
                    Some(free_at) => review = Some(review.map_or(free_at, |at| at.min(free_at))),
                    None if best.is_none_or(|(most, ..)| merit > most) => {
                        best = Some((merit, task, host))
                    }
                    None => {}
                }
            }
        }
        self.review = review;
        best.map(|(_, task, host)| (task, host))
    }

    /// Counts a task as running on a host. Gives the seconds of its copies, and of its run.
    pub(crate) fn seat(
        &mut self,
        now: Time,
        course: &Course,
        task: u32,
        host: usize,
    ) -> (f64, f64) {
        let times = (self.copying(course, task, host), self.seconds(&course.appraisal, task, host));
        self.occupy(
            course,
            task,
            vec![(host, course.graph().needs(task).cores)],
            now + Human::seconds(times.0 + times.1).0,
        );
        times
    }

    /// The same for one that has found its node by itself, or has gone to another.
    pub(crate) fn follow(&mut self, now: Time, course: &Course, task: u32, node: NodeId) {
        let host = self.places.get(&node).copied();
        if host != self.seats.get(&task).and_then(|seats| Some(seats.first()?.0)) {
            self.vacate(task);
            host.inspect(|host| _ = self.seat(now, course, task, *host));
        }
    }

    /// All the lanes of its class for an array, or as many as ranks need. Also gives how long it has to wait
    /// for them, and how long it then runs.
    pub(super) fn spread(
        &self,
        now: Time,
        course: &Course,
        task: u32,
    ) -> (Vec<(usize, Cores)>, f64, f64) {
        let (appraisal, needs) = (&course.appraisal, course.graph().needs(task));
        let mut hosts = self.fit(appraisal.class(task)).to_vec();
        hosts.sort_by_key(|host| self.hosts[*host].ends.values().max().copied());
        let (mut left, mut width, mut seats) = (needs.tasks.max(needs.ranks).max(1), 0, Vec::new());
        for host in hosts {
            let lanes =
                ((self.hosts[host].cores.get() / needs.cores.get()) as u32).max(1).min(left);
            (left, width) = (left - lanes, width + lanes);
            seats.extend(
                (lanes > 0).then(|| (host, Cores::about(needs.cores.get() * f64::from(lanes)))),
            );
        }
        let hosts: Vec<usize> = seats.iter().map(|(host, _)| *host).collect();
        let slowest =
            |time: &dyn Fn(usize) -> f64| hosts.iter().map(|host| time(*host)).fold(0.0, f64::max);
        let free_at = |host: usize| {
            self.hosts[host].ends.values().max().map_or(0.0, |at| at.since(now).as_secs_f64())
        };
        let wait = if needs.is_service() { 0.0 } else { slowest(&free_at) }
            + slowest(&|host| self.copying(course, task, host));
        let waves = needs.tasks.max(1).div_ceil(width.max(1));
        let run = f64::from(waves) * slowest(&|host| self.seconds(appraisal, task, host));
        (seats, wait, run)
    }

    pub(crate) fn vacate(&mut self, task: u32) {
        for (host, cores) in self.seats.remove(&task).unwrap_or_default() {
            let host = &mut self.hosts[host];
            host.used = host.used - cores;
            host.ends.remove(&task);
        }
    }

    pub(crate) fn vacate_all(&mut self) {
        self.seats
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|task| self.vacate(task));
    }

    /// A host that has ended a task may well have room again.
    pub(crate) fn relieve(&mut self, node: NodeId) {
        self.places.get(&node).inspect(|host| self.hosts[**host].crowded.clear());
    }

    /// Whether a host has an earlier task's files, or has been sent for them.
    pub(super) fn has_product(&self, course: &Course, earlier: u32, host: usize) -> bool {
        let host = &self.hosts[host];
        course.product(earlier).is_none_or(|(_, holders)| holders.contains(&host.contact.id))
            || host.products.contains(&earlier)
    }

    pub(super) fn has_inputs(&self, list: Digest, host: usize) -> bool {
        self.hosts[host].inputs.contains(&list)
    }

    pub(super) fn occupy(
        &mut self,
        course: &Course,
        task: u32,
        seats: Vec<(usize, Cores)>,
        end: Time,
    ) {
        let step = course.graph().step(task);
        for &(host, cores) in &seats {
            let host = &mut self.hosts[host];
            host.used = host.used + cores;
            host.ends.insert(task, end);
            host.products
                .extend(step.after.iter().filter(|earlier| course.product(**earlier).is_some()));
            host.inputs.extend(step.inputs.map(|(list, _)| list));
        }
        self.seats.insert(task, seats);
    }

    /// The seconds that it would take to bring a task's files to a host.
    fn copying(&self, course: &Course, task: u32, host: usize) -> f64 {
        let step = course.graph().step(task);
        let lacking = step
            .after
            .iter()
            .take(MOST_WEIGHED)
            .filter(|earlier| !self.has_product(course, **earlier, host));
        let products = lacking.filter_map(|earlier| Some(course.product(*earlier)?.0.size));
        let inputs =
            step.inputs.filter(|(list, _)| !self.has_inputs(*list, host)).map(|(_, size)| size);
        products.chain(inputs).map(|Bytes(size)| COPY.0 + size as f64 / COPY.1).sum()
    }

    fn seconds(&self, appraisal: &Appraisal, task: u32, host: usize) -> f64 {
        let (speed, model) = (self.hosts[host].bid.marks.speed(), self.hosts[host].bid.model);
        appraisal.median(task) / appraisal.estimate(task).fit(model).rate(speed)
    }

    /// A bid has fewer lanes while the node's memory is in use, so the most that was ever seen counts.
    fn meet(&mut self, answer: &Answer, bid: &Bid, each: Cores) -> usize {
        let place = *self.places.entry(answer.contact.id).or_insert(self.hosts.len());
        if place == self.hosts.len() {
            let (cores, used, ends, crowded, products, inputs) = Default::default();
            let (contact, name) = (answer.contact.clone(), answer.name.clone());
            self.hosts.push(Host {
                contact,
                name,
                bid: *bid,
                cores,
                used,
                ends,
                crowded,
                products,
                inputs,
            });
        }
        let host = &mut self.hosts[place];
        let lanes = Cores::about(each.get() * f64::from(bid.lanes));
        (host.contact, host.bid) = (answer.contact.clone(), *bid);
        host.cores = host.cores.max(lanes).max(bid.idle);
        place
    }
}

impl Host {
    pub(super) fn cores(&self) -> Cores {
        self.cores
    }

    /// The seconds until one of its tasks ends. One that is overdue is given as long again.
    fn wait(&self, now: Time) -> Option<f64> {
        let left = |end: &Time| end.since(now).max(now.since(*end)).as_secs_f64().max(COPY.0);
        self.ends.values().map(left).min_by(f64::total_cmp)
    }

    fn has_room(&self, cores: Cores) -> bool {
        self.used == Cores::ZERO || self.used + cores <= self.cores
    }
}
