//! Who is asked for a bid, and what the asker is told when nobody has one.

use std::collections::{BTreeMap, BTreeSet};

use sord_profiles::Confidence;
use sord_protocol::{JobState, Reason, Tally};

use crate::harness::{Pool, Setup, job, millis, secs};

const RARE: usize = 21;

fn pool_with_one_rare_node() -> Pool {
    let mut setups = vec![Setup::cores(1); 32];
    setups[RARE] = Setup::cores(1).at("rare");
    Pool::of(setups)
}

fn bidders(tally: &Tally) -> Vec<&str> {
    let bids = tally.answers.iter().filter(|answer| answer.verdict.is_ok());
    bids.map(|answer| answer.name.as_str()).collect()
}

fn reasons(tally: &Tally) -> BTreeMap<&str, Reason> {
    let declines = tally
        .answers
        .iter()
        .filter_map(|answer| Some((answer.name.as_str(), answer.verdict.as_ref().err()?.reason)));
    declines.collect()
}

fn find_the_rare_node_from_everywhere(pool: &mut Pool) {
    for host in 0..32 {
        let asked_at = pool.now();
        let tally = pool.bids(host, job(1).requiring("site=rare"));
        assert_eq!(bidders(&tally), ["n21"], "from {host}");
        assert!(pool.now().since(asked_at) < millis(500));
    }
}

#[test]
fn a_usual_query_asks_a_few_nodes_and_takes_one_round_trip() {
    let mut pool = Pool::of_size(40);
    for host in [0, 13, 39] {
        pool.network.log.clear();
        let asked_at = pool.now();
        let tally = pool.bids(host, job(10).within(60));
        assert_eq!((tally.asked, bidders(&tally).len()), (8, 8));
        assert_eq!((pool.network.count("Quote"), pool.network.count("Sweep")), (7, 0));
        assert!(pool.now().since(asked_at) <= millis(10));
    }
}

#[test]
fn poor_bids_bring_a_second_opinion_and_no_sweep() {
    let mut pool = Pool::of_size(40);
    let mut long_shot = job(100).within(80);
    long_shot.spec.confidence = Confidence::ANY;
    assert_eq!(bidders(&pool.bids(0, long_shot)).len(), 13);
    assert_eq!((pool.network.count("Quote"), pool.network.count("Sweep")), (12, 0));
}

#[test]
fn a_keeper_that_gets_poor_bids_comes_to_ask_nodes_that_it_did_not_know() {
    let mut pool = Pool::of_size(200);
    let known = pool.node(100).nodes_known();
    let mut long_shot = job(100).within(80);
    long_shot.spec.confidence = Confidence::ANY;
    (0..80).for_each(|_| _ = pool.bids(100, long_shot.clone()));
    let quotes = pool.network.log.iter().filter(|sent| sent.kind == "Quote");
    let asked: BTreeSet<_> = quotes.map(|sent| sent.to).collect();
    assert!(asked.len() > known + 30, "it knew {known}, and asked {}", asked.len());
}

#[test]
fn the_index_finds_the_only_node_with_a_label_without_a_sweep() {
    let mut pool = pool_with_one_rare_node();
    find_the_rare_node_from_everywhere(&mut pool);
    assert_eq!(pool.network.count("Sweep"), 0);
}

#[test]
fn the_only_node_with_a_label_is_found_and_used_even_if_the_index_is_silent() {
    let mut pool = pool_with_one_rare_node();
    pool.network.has_index = false;
    find_the_rare_node_from_everywhere(&mut pool);

    let stranger = (0..RARE).find(|host| !pool.neighbours(*host).contains(&RARE)).unwrap();
    let id = pool.submit(stranger, job(1).requiring("site=rare"));
    pool.wait_for(id, JobState::Succeeded, secs(2));
    assert_eq!(pool.ran_on(id), [RARE]);
}

#[test]
fn a_dead_neighbour_holds_a_query_up_only_briefly() {
    let mut pool = Pool::of_size(4);
    pool.crash(3);
    let asked_at = pool.now();
    assert_eq!(bidders(&pool.bids(0, job(10).within(60))).len(), 3);
    assert!(pool.now().since(asked_at) < millis(200));
}

#[test]
fn a_job_that_nothing_matches_is_refused_at_once_with_every_nodes_reason() {
    let mut pool = Pool::of_size(32);
    let asked_at = pool.now();
    let tally = pool.submit_in_vain(5, job(1).on_cores(2));
    assert!(pool.now().since(asked_at) < millis(100));
    assert_eq!(tally.answers.len(), 32);
    for answer in &tally.answers {
        assert_eq!(answer.verdict.as_ref().unwrap_err().detail, "cores is 1, needs 2");
    }
    assert_eq!(pool.node(5).jobs().count() + pool.hosts[5].disk.jobs.len(), 0);
}

#[test]
fn a_deadline_that_cannot_be_met_is_refused_with_the_earliest_that_can() {
    let mut pool = Pool::of([Setup::keeper(), Setup::cores(1), Setup::cores(1)]);
    pool.drain(2, true);
    let tally = pool.submit_in_vain(0, job(100).within(50));
    let expected =
        [("n0", Reason::Requirement), ("n1", Reason::Deadline), ("n2", Reason::Draining)];
    assert_eq!(reasons(&tally), expected.into());

    let earliest = tally.earliest().unwrap().as_secs();
    assert!((139..145).contains(&earliest), "{earliest}");
    let id = pool.submit(0, job(100).within(earliest));
    pool.wait_for(id, JobState::Succeeded, secs(earliest));
    assert_eq!(pool.job(id).deadline_met(), Some(true));
}

#[test]
fn a_constraint_from_a_newer_version_is_declined_by_all_however_it_was_relayed() {
    let mut pool = Pool::of_size(20);
    let newer = cbor4ii::serde::to_vec(Vec::new(), &BTreeMap::from([("licences", [3])])).unwrap();
    let mut job = job(1);
    job.spec.needs.unknown = cbor4ii::serde::from_slice(&newer).unwrap();

    let tally = pool.submit_in_vain(7, job);
    assert_eq!(tally.answers.len(), 20);
    for answer in &tally.answers {
        assert!(answer.verdict.as_ref().unwrap_err().detail.contains("does not know `licences`"));
    }
}

#[test]
fn a_client_submits_under_its_own_name_and_runs_nothing() {
    let mut pool = Pool::of([Setup::cores(1), Setup::client()]);
    for asker in [0, 1] {
        assert_eq!(bidders(&pool.bids(asker, job(1))), ["n0"]);
        assert_eq!(pool.submit_in_vain(asker, job(1).on_cores(2)).answers.len(), 1);
    }
    let id = pool.submit(1, job(1).of("root"));
    pool.wait_for(id, JobState::Succeeded, secs(2));
    assert_eq!((pool.ran_on(id), pool.starts[0].user.0.as_str()), (vec![0], "guest"));
}
