//! MPI jobs: all their nodes at once, or none.

use std::collections::BTreeSet;

use sord_protocol::{Checkpointer, Checkpointing, JobId, JobState, Wish};
use sord_sim::world::Start;

use crate::harness::{Pool, Setup, job, millis, secs};

/// A keeper, and so many workers of two cores each.
fn pool_of(seed: u64, workers: usize) -> Pool {
    Pool::seeded(seed, [Setup::keeper()].into_iter().chain(vec![Setup::cores(2); workers]))
}

fn crews(pool: &Pool, id: JobId) -> Vec<&Start> {
    pool.starts.iter().filter(|it| it.crew.as_ref().is_some_and(|crew| crew.lead == id)).collect()
}

#[track_caller]
fn assert_together(crews: &[&Start]) {
    let starts = || crews.iter().map(|crew| crew.at);
    assert!(starts().max().unwrap().since(starts().min().unwrap()) < millis(100), "{crews:?}");
}

#[test]
fn ranks_take_the_fewest_nodes_and_start_together() {
    let mut pool = pool_of(1, 5);
    let id = pool.submit(0, job(10).on_ranks(5).within(60));
    pool.wait_for(id, JobState::Succeeded, secs(12));
    let crews = crews(&pool, id);
    let mut ranks: Vec<u32> =
        crews.iter().flat_map(|it| it.crew.as_ref().unwrap().ranks()).collect();
    ranks.sort_unstable();
    assert_eq!((crews.len(), ranks), (3, vec![0, 1, 2, 3, 4]));
    assert_together(&crews);
    assert_eq!(pool.job(id).deadline_met(), Some(true));
    pool.run_until(secs(5), Pool::holds_nothing);
}

#[test]
fn more_ranks_than_the_pool_has_cores_are_refused() {
    let mut pool = pool_of(1, 2);
    let reasons = pool.submit_in_vain(0, job(10).on_ranks(5)).reasons();
    assert!(reasons.contains("can hold 4 ranks together, needs 5"), "{reasons}");
}

#[test]
fn a_job_that_waits_for_one_node_holds_none_of_the_others() {
    let mut pool = pool_of(1, 2);
    pool.submit_and_start(0, job(20).on_cores(2));
    let wide = pool.submit(0, job(5).on_ranks(4));
    pool.run_for(secs(2));
    let small = pool.submit(0, job(3).on_cores(2).of("bob"));
    pool.wait_for(small, JobState::Succeeded, secs(4));
    assert!(crews(&pool, wide).is_empty());
    pool.wait_for(wide, JobState::Succeeded, secs(25));
    assert_together(&crews(&pool, wide));
}

#[test]
fn rivals_for_the_same_nodes_all_run_in_turn() {
    for (seed, is_due) in (0..10).zip([false, true].into_iter().cycle()) {
        let mut pool = pool_of(seed, 3);
        let rival = if is_due { job(5).on_ranks(4).within(300) } else { job(5).on_ranks(4) };
        let requests = [0, 1, 2, 3].map(|keeper| pool.hand_in(keeper, rival.clone()));
        for id in requests.map(|request| pool.decision(request).unwrap()) {
            pool.wait_for(id, JobState::Succeeded, secs(60));
            assert_together(&crews(&pool, id));
            assert_eq!(pool.job(id).attempts(), 1);
        }
    }
}

#[test]
fn a_stream_of_small_jobs_does_not_starve_ranks() {
    let mut pool = pool_of(1, 2);
    (0..200).for_each(|number| _ = pool.submit(0, job(3 + number % 5).of("bob")));
    let wide = pool.submit(0, job(5).on_ranks(4));
    pool.wait_for(wide, JobState::Succeeded, secs(70));
}

#[test]
fn nodes_that_cannot_reach_each_other_are_not_used_together() {
    for seed in 0..5 {
        let mut pool = pool_of(seed, 3);
        pool.walls = [(1, 2), (3, 1)].into();
        let id = pool.submit(0, job(1).on_ranks(4));
        pool.wait_for(id, JobState::Succeeded, secs(10));
        assert_eq!(
            crews(&pool, id).iter().map(|crew| crew.host).collect::<BTreeSet<_>>(),
            [2, 3].into()
        );
    }
}

#[test]
fn a_dead_node_stops_all_ranks_and_a_retry_starts_all_again() {
    for retries in [0, 1] {
        let mut pool = pool_of(1, 3);
        let id = pool.submit_and_start(0, job(100).on_ranks(4).retried(retries).lost_after(10));
        pool.run_for(secs(1));
        let last = crews(&pool, id).iter().find(|it| it.attempt.job != id).unwrap().host;
        pool.power_off(last);
        pool.wait_for(id, [JobState::Lost, JobState::Succeeded][retries as usize], secs(140));
        assert_eq!(crews(&pool, id).len(), 2 + 2 * retries as usize);
        pool.run_until(secs(5), Pool::holds_nothing);
    }
}

#[test]
fn all_ranks_go_on_from_the_same_checkpoint() {
    let mut pool = pool_of(1, 3);
    let mut saved = job(100).on_ranks(4).retried(1).lost_after(10);
    let by_signal = Checkpointing::by("signal:USR1".parse::<Checkpointer>().unwrap());
    saved.spec.needs.checkpointing =
        Some(Checkpointing { every: Some(secs(1000)), ..by_signal }.into());
    let id = pool.submit_and_start(0, saved);
    pool.run_for(secs(40));
    pool.wish(0, id, Wish::Checkpoint).unwrap();
    pool.run_for(secs(20));
    let first = crews(&pool, id)[0].host;
    pool.power_off(first);
    pool.wait_for(id, JobState::Succeeded, secs(90));
    let resumed: Vec<u64> = crews(&pool, id).iter().map(|crew| crew.resumed.as_secs()).collect();
    assert_eq!(resumed, [0, 0, 40, 40]);
}
