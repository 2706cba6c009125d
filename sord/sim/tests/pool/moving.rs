//! Running jobs that change nodes, with no work lost.

use sord_profiles::{Bytes, Cores};
use sord_protocol::{JobState, Wish};

use crate::harness::{Pool, Setup, job, millis, secs};

const KEEPER: usize = 0;

fn keeper_and_two_workers() -> Pool {
    Pool::of([Setup::keeper(), Setup::cores(1), Setup::cores(1)])
}

fn bring_the_owner_back(pool: &mut Pool, host: usize) {
    for _ in 0..10 {
        pool.sense(host, |state| state.outside_load = Cores::ONE);
        pool.run_for(secs(1));
    }
}

#[test]
fn five_moves_lose_no_work_and_use_no_retry() {
    let mut pool = keeper_and_two_workers();
    let id = pool.submit_and_start(KEEPER, job(100).within(300).checkpointed());
    for _ in 0..5 {
        pool.run_for(secs(10));
        pool.wish(KEEPER, id, Wish::Move(None)).unwrap();
    }
    pool.wait_for(id, JobState::Succeeded, secs(100));

    let (hosts, job) = (pool.ran_on(id), pool.job(id));
    assert!(hosts.len() == 6 && hosts.array_windows().all(|[from, to]| from != to));
    assert!(job.setbacks.is_empty() && job.promise().is_some());
    // Each checkpoint costs a second.
    assert!(pool.work_done() < 100.0 + 10.0, "{}", pool.work_done());
    pool.run_until(secs(15), Pool::holds_nothing);
}

#[test]
fn a_job_stays_where_it_is_unless_another_node_can_take_it() {
    let mut pool = keeper_and_two_workers();
    let saved = pool.submit_and_start(KEEPER, job(100).checkpointed());
    let plain = pool.submit_and_start(KEEPER, job(100));

    assert!(pool.wish(KEEPER, saved, Wish::Move(None)).unwrap_err().contains("no other node"));
    assert!(pool.wish(KEEPER, plain, Wish::Move(None)).unwrap_err().contains("--checkpoint"));
    assert_eq!((pool.starts.len(), pool.state(saved)), (2, JobState::Running));
}

#[test]
fn draining_a_node_moves_its_jobs() {
    let mut pool = keeper_and_two_workers();
    let id = pool.submit_and_start(KEEPER, job(100).checkpointed());
    let first = pool.ran_on(id)[0];
    pool.run_for(secs(30));
    pool.drain(first, true);

    pool.run_until(secs(5), |pool| pool.ran_on(id) == [first, 3 - first]);
    assert!(pool.starts[1].resumed > secs(28));
}

#[test]
fn a_job_moves_before_the_owners_return_makes_it_late() {
    let mut pool = keeper_and_two_workers();
    let id = pool.submit_and_start(KEEPER, job(100).within(180).checkpointed());
    let first = pool.ran_on(id)[0];
    pool.run_for(secs(30));
    bring_the_owner_back(&mut pool, first);

    assert_eq!(pool.ran_on(id), [first, 3 - first]);
    pool.wait_for(id, JobState::Succeeded, secs(100));
    assert_eq!(pool.job(id).deadline_met(), Some(true));
}

#[test]
fn a_job_leaves_a_disk_that_is_filling() {
    let mut pool = keeper_and_two_workers();
    let id = pool.submit_and_start(KEEPER, job(100).within(180).checkpointed());
    let first = pool.ran_on(id)[0];
    for _ in 0..40 {
        pool.sense(first, |state| state.free_disk = state.free_disk - Bytes::gib(2));
        pool.run_for(secs(1));
    }
    assert_eq!(pool.ran_on(id), [first, 3 - first]);
}

#[test]
fn the_user_of_a_job_that_cannot_move_is_warned_and_then_reassured() {
    let mut pool = keeper_and_two_workers();
    let id = pool.submit_and_start(KEEPER, job(100).within(180));
    let host = pool.ran_on(id)[0];
    assert_eq!(pool.job(id).warning(), None);

    bring_the_owner_back(&mut pool, host);
    assert!(pool.job(id).warning().is_some());

    pool.sense(host, |state| state.outside_load = Cores::ZERO);
    pool.run_until(secs(5), |pool| pool.job(id).warning().is_none());
}

#[test]
fn a_job_that_is_longer_than_any_window_runs_across_several() {
    let mut pool = keeper_and_two_workers();
    pool.close(1, &[(100, 200), (300, 400)]);
    pool.close(2, &[(0, 100), (200, 300)]);
    let id = pool.submit_and_start(KEEPER, job(250).checkpointed());

    pool.wait_for(id, JobState::Succeeded, secs(280));
    assert_eq!(pool.ran_on(id), [1, 2, 1]);
}

#[test]
fn either_side_may_restart_at_any_moment_of_a_move() {
    for (victim, moment) in
        (0..3).flat_map(|victim| (0..3_200).step_by(157).map(move |at| (victim, at)))
    {
        let mut pool = keeper_and_two_workers();
        let id = pool.submit_and_start(KEEPER, job(30).checkpointed());
        pool.run_for(secs(20));
        let job = Box::new(pool.job(id).clone());
        pool.request(KEEPER, sord_protocol::Request::Wish(job, Wish::Move(None)));
        pool.run_for(millis(moment));
        pool.restart(victim);

        pool.wait_for(id, JobState::Succeeded, secs(40));
        assert!(pool.work_done() < 34.0, "n{victim} at {moment} ms: {}", pool.work_done());
        pool.run_until(secs(15), Pool::holds_nothing);
    }
}
