//! Choosing the nodes for a job's ranks, from each one's bid on as many as it could take.
//!
//! They must have one architecture, and not be known to be out of each other's reach. Of such sets the one is
//! best whose farthest two nodes are nearest, and then the one with the fewest nodes.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use sord_trust::NodeId;

use crate::{Answer, Bid, Decline, Finish, Reason, Tally};

/// A set is grown from each of so many of the roomiest nodes.
const SEEDS: usize = 8;
/// Beyond so many, further bidders are not looked at.
const MOST_BIDDERS: usize = 1024;
/// Round trips below this are all alike, and above it those within a factor of four.
const NEAR: Duration = Duration::from_millis(2);

/// What is to be seated.
pub(in crate::keeper) struct Wanted<'a> {
    pub(in crate::keeper) ranks: u32,
    /// The crews' sizes, if a checkpoint has fixed them.
    pub(in crate::keeper) sizes: Option<Vec<u32>>,
    pub(in crate::keeper) apart: &'a [(NodeId, NodeId)],
}

/// For each crew by rank, its node's place in the tally and its size.
pub(in crate::keeper) type Seats = Vec<(usize, u32)>;

struct Bidder<'a> {
    place: usize,
    answer: &'a Answer,
    room: u32,
}

impl Wanted<'_> {
    pub(in crate::keeper) fn seat(&self, tally: &Tally) -> Option<Seats> {
        let bidder = |(place, answer): (usize, _)| {
            let answer: &Answer = answer;
            Some(Bidder {
                place,
                answer,
                room: answer.verdict.as_ref().ok()?.lanes.min(self.ranks),
            })
        };
        let mut bidders: Vec<Bidder<'_>> =
            tally.answers.iter().enumerate().filter_map(bidder).take(MOST_BIDDERS).collect();
        bidders.sort_by_key(|bidder| Reverse(bidder.room));
        let mut tried = BTreeMap::new();
        let is_a_seed = |seed: &usize| {
            let count = tried.entry(arch(bidders[*seed].answer)).or_insert(0);
            *count += 1;
            *count <= SEEDS
        };
        let sets =
            (0..bidders.len()).filter(is_a_seed).filter_map(|seed| self.grow(&bidders, seed));
        sets.min_by_key(|(distance, seats)| (*distance, seats.len())).map(|(_, seats)| seats)
    }

    /// Adds the nearest node, and of those the roomiest, until all ranks fit.
    fn grow(&self, bidders: &[Bidder<'_>], seed: usize) -> Option<(u32, Seats)> {
        let alike = bidders.iter().filter(|it| arch(it.answer) == arch(bidders[seed].answer));
        let mut others: Vec<(u32, &Bidder<'_>)> = alike.map(|bidder| (0, bidder)).collect();
        let (mut chosen, mut farthest, mut next) = (Vec::new(), 0, &bidders[seed]);
        loop {
            chosen.push(next);
            if let Some(seats) = self.split(&chosen) {
                return Some((farthest, seats));
            }
            let ids = |other: &Bidder<'_>| (next.answer.contact.id, other.answer.contact.id);
            let is_apart = |(a, b)| self.apart.contains(&(a, b)) || self.apart.contains(&(b, a));
            others.retain(|(_, other)| other.place != next.place && !is_apart(ids(other)));
            others
                .iter_mut()
                .for_each(|(most, other)| *most = distance(next.answer, other.answer).max(*most));
            let nearest = others.iter().min_by_key(|(distance, _)| *distance)?;
            (farthest, next) = (farthest.max(nearest.0), nearest.1);
        }
    }

    fn split(&self, chosen: &[&Bidder<'_>]) -> Option<Seats> {
        let mut room: Vec<u32> = chosen.iter().map(|bidder| bidder.room).collect();
        (room.iter().sum::<u32>() >= self.ranks).then_some(())?;
        let Some(sizes) = &self.sizes else {
            let mut left = self.ranks;
            let take = |bidder: &&Bidder<'_>| {
                let ranks = bidder.room.min(left);
                left -= ranks;
                (ranks > 0).then_some((bidder.place, ranks))
            };
            return Some(chosen.iter().filter_map(take).collect());
        };
        let mut largest_first: Vec<usize> = (0..sizes.len()).collect();
        largest_first.sort_by_key(|crew| Reverse(sizes[*crew]));
        let mut seats = vec![(0, 0); sizes.len()];
        for crew in largest_first {
            let tightest = (0..room.len())
                .filter(|node| room[*node] >= sizes[crew])
                .min_by_key(|node| room[*node])?;
            room[tightest] -= sizes[crew];
            seats[crew] = (chosen[tightest].place, sizes[crew]);
        }
        Some(seats)
    }
}

/// Leaves only the bids of these nodes, each with its ranks and with the figures of the slowest.
pub(in crate::keeper) fn show(seats: &Seats, tally: &mut Tally) {
    let bids = || seats.iter().filter_map(|(place, _)| tally.answers[*place].verdict.as_ref().ok());
    let (confidence, finish) = joint(bids());
    let mut answers = Vec::new();
    for (place, mut answer) in std::mem::take(&mut tally.answers).into_iter().enumerate() {
        let tasks = seats.iter().filter(|(seat, _)| *seat == place).map(|(_, ranks)| ranks).sum();
        answer.verdict = answer.verdict.map(|bid| Bid { confidence, finish, tasks, ..bid });
        answers.extend((tasks > 0 || answer.verdict.is_err()).then_some(answer));
    }
    tally.answers = answers;
}

/// Ranks share their luck, so the odds of all are those of the least likely.
pub(super) fn joint<'a>(
    bids: impl Iterator<Item = &'a Bid>,
) -> (Option<sord_profiles::Confidence>, Option<Finish>) {
    let figures = bids.map(|bid| (bid.confidence, bid.finish));
    let worse = |(a, first): (Option<_>, Option<Finish>),
                 (b, second): (Option<_>, Option<Finish>)| {
        let later =
            first.zip(second).map(|(a, b)| Finish { p50: a.p50.max(b.p50), p90: a.p90.max(b.p90) });
        (if b < a { b } else { a }, later)
    };
    figures.reduce(worse).unwrap_or_default()
}

/// Has the nodes that bid decline, since together they do not have the room.
pub(in crate::keeper) fn rule_out(ranks: u32, tally: &mut Tally) {
    rule_out_if_too_few(ranks, tally);
    for answer in &mut tally.answers {
        if let Ok(Bid { lanes, .. }) = answer.verdict {
            let detail = format!(
                "has room for {lanes} of {ranks} ranks, and no nodes that can work with it have enough for the rest"
            );
            answer.verdict = Err(Decline::new(Reason::Busy, detail));
        }
    }
}

/// Has every node decline for good, if they could not hold so many ranks even when idle.
pub(in crate::keeper) fn rule_out_if_too_few(ranks: u32, tally: &mut Tally) {
    let mut totals = BTreeMap::new();
    for berth in tally.answers.iter().filter(|it| it.is_match()).filter_map(|it| it.berth.as_ref())
    {
        let total = totals.entry(berth.arch.clone()).or_insert(0_u32);
        *total = total.saturating_add(berth.most);
    }
    let most = totals.into_values().max().unwrap_or(0);
    for answer in tally.answers.iter_mut().filter(|it| most < ranks && it.is_match()) {
        let detail = format!("the nodes that match can hold {most} ranks together, needs {ranks}");
        answer.verdict = Err(Decline::new(Reason::Requirement, detail));
    }
}

/// The nearest start from which enough nodes would be free.
pub(in crate::keeper) fn later_start(ranks: u32, tally: &Tally) -> Option<Duration> {
    /// So that it still holds when the question comes.
    const MARGIN: Duration = Duration::from_millis(100);
    let room = |answer: &Answer| match &answer.verdict {
        Ok(bid) => Some((Duration::ZERO, bid.lanes)),
        Err(decline) => Some((decline.free_from?, answer.berth.as_ref()?.most)),
    };
    let mut openings: Vec<_> = tally.answers.iter().filter_map(room).collect();
    openings.sort();
    let mut total = 0_u32;
    let (from, _) = openings.into_iter().find(|(_, room)| {
        total = total.saturating_add(*room);
        total >= ranks
    })?;
    (!from.is_zero()).then_some(from + MARGIN)
}

fn arch(answer: &Answer) -> Option<&str> {
    answer.berth.as_ref().map(|berth| &*berth.arch)
}

/// Two nodes that have not measured each other are at most as far apart as by way of a neighbour of both.
fn distance(one: &Answer, other: &Answer) -> u32 {
    /// For two of which nothing is known. A node's nearest are among its neighbours.
    const UNKNOWN: Duration = Duration::from_millis(20);
    let [ours, theirs] =
        [one, other].map(|it| it.berth.as_ref().map_or(&[][..], |berth| &berth.near));
    let to = |near: &[(NodeId, Duration)], node: NodeId| {
        near.iter().find(|(id, _)| *id == node).map(|(_, time)| *time)
    };
    let direct = to(ours, other.contact.id).into_iter().chain(to(theirs, one.contact.id));
    let indirect = ours.iter().filter_map(|(id, time)| Some(time.saturating_add(to(theirs, *id)?)));
    let time = direct.min().or(indirect.min()).unwrap_or(UNKNOWN);
    (time.as_micros() / NEAR.as_micros()).checked_ilog(4).map_or(0, |steps| steps + 1)
}
