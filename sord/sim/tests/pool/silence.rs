//! What a keeper makes of a node that stops answering.

use sord_protocol::{Input, JobId, JobState};

use crate::harness::{Pool, Setup, Submission, job, secs};

/// A job that host 0 keeps, and the one of three workers on which it has started.
fn running(job: Submission) -> (Pool, JobId, usize) {
    let mut pool = Pool::of([vec![Setup::keeper()], vec![Setup::cores(1); 3]].concat());
    let id = pool.submit_and_start(0, job);
    let worker = pool.ran_on(id)[0];
    (pool, id, worker)
}

#[test]
fn a_job_is_unreachable_while_its_node_is_silent_and_then_goes_on() {
    let (mut pool, id, worker) = running(job(60));
    pool.network.island.insert(worker);
    pool.wait_for(id, JobState::Unreachable, secs(6));
    pool.run_for(secs(30));
    pool.network.island.clear();
    pool.wait_for(id, JobState::Running, secs(6));
    pool.wait_for(id, JobState::Succeeded, secs(30));
    assert_eq!(pool.ran_on(id), [worker]);
}

#[test]
fn a_lost_job_stays_lost_and_its_late_result_is_kept() {
    let (mut pool, id, worker) = running(job(10).lost_after(30));
    pool.network.island.insert(worker);
    pool.run_for(secs(28));
    assert_eq!(pool.state(id), JobState::Unreachable);
    pool.wait_for(id, JobState::Lost, secs(4));
    pool.run_for(secs(1));
    pool.restart(0);

    pool.network.island.clear();
    pool.run_until(secs(30), Pool::holds_nothing);
    assert!(pool.job(id).has_late_result() && !pool.job(id).is_open());
    assert_eq!((pool.state(id), pool.ran_on(id)), (JobState::Lost, vec![worker]));
}

#[test]
fn a_retried_job_moves_and_its_superseded_attempt_is_stopped() {
    let (mut pool, id, worker) = running(job(100).lost_after(30).retried(1));
    pool.network.island.insert(worker);
    pool.run_until(secs(32), |pool| pool.ran_on(id).len() == 2);
    pool.network.island.clear();
    pool.run_until(secs(15), |pool| pool.running_on(worker) == 0);

    pool.wait_for(id, JobState::Succeeded, secs(101));
    assert_eq!((pool.job(id).attempts(), pool.ran_on(id).len()), (2, 2));
}

#[test]
fn a_retry_comes_early_when_the_deadline_needs_it() {
    let (mut pool, id, worker) = running(job(20).within(60).retried(1));
    pool.crash(worker);
    pool.wait_for(id, JobState::Succeeded, secs(60));
    assert_eq!((pool.job(id).deadline_met(), pool.job(id).attempts()), (Some(true), 2));
}

#[test]
fn a_retry_that_had_to_wait_for_a_node_is_still_promised_its_deadline() {
    let (mut pool, id, worker) = running(job(20).within(600).lost_after(10).retried(1));
    (1..4).for_each(|host| pool.drain(host, true));
    pool.crash(worker);
    pool.wait_for(id, JobState::Queued, secs(15));
    pool.run_for(secs(5));
    pool.drain(worker % 3 + 1, false);
    pool.wait_for(id, JobState::Running, secs(5));
    assert!(pool.job(id).placement().unwrap().agreement.acceptance.bid.promised);
}

#[test]
fn a_job_that_takes_down_each_node_is_given_up_and_names_them() {
    let (mut pool, id, first) = running(job(100).lost_after(10).retried(1));
    pool.crash(first);
    pool.run_until(secs(15), |pool| pool.ran_on(id).len() == 2);
    let second = pool.ran_on(id)[1];
    pool.crash(second);
    pool.wait_for(id, JobState::Lost, secs(15));

    let detail = pool.job(id).detail(pool.now()).unwrap();
    assert!([first, second].iter().all(|host| detail.contains(&format!("n{host} was silent"))));
    assert_eq!(pool.ran_on(id).len(), 2);
}

#[test]
fn a_keeper_that_reaches_nobody_concludes_nothing() {
    let (mut pool, id, _) = running(job(10).lost_after(30));
    pool.network.island.insert(0);
    pool.run_for(secs(120));
    assert_eq!(pool.state(id), JobState::Unreachable);
    pool.network.island.clear();
    pool.wait_for(id, JobState::Succeeded, secs(10));
}

#[test]
fn a_keeper_that_slept_blames_nobody() {
    let (mut pool, id, worker) = running(job(1000).lost_after(30));
    pool.stall(0, secs(100));
    pool.stall(worker, secs(102));
    pool.run_for(secs(101));
    assert_eq!(pool.state(id), JobState::Running);
}

#[test]
fn a_revoked_node_is_not_waited_for() {
    let (mut pool, id, worker) = running(job(10).retried(1));
    pool.crash(worker);
    let revoked = pool.hosts[worker].id;
    for host in pool.living() {
        pool.input(host, Input::Revoked(revoked));
    }
    pool.wait_for(id, JobState::Succeeded, secs(11));
    assert_eq!(pool.job(id).setbacks[0].what, "was revoked");
}

#[test]
fn a_node_that_slept_in_mid_job_stops_the_attempt_that_was_superseded() {
    let mut pool = Pool::of([Setup::keeper(), Setup::cores(1), Setup::cores(1)]);
    let id = pool.submit_and_start(0, job(600).retried(1));
    let sleeper = pool.ran_on(id)[0];
    pool.suspend(sleeper, secs(8 * 3600));
    pool.run_for(secs(8 * 3600 - 1));
    assert_eq!((pool.state(id), pool.running_on(sleeper)), (JobState::Succeeded, 1));
    pool.run_until(secs(15), |pool| pool.running_on(sleeper) == 0);
    assert!(pool.starts[0].end.as_ref().unwrap().1.usage.active < secs(20));
}

#[test]
fn a_lost_job_that_had_yet_to_start_never_does_and_is_closed_when_its_node_returns() {
    let mut pool = Pool::of([Setup::keeper(), Setup::cores(1), Setup::keeper()]);
    pool.submit_and_start(0, job(100).within(200));
    let id = pool.submit(0, job(10).within(1000).lost_after(10));
    pool.run_for(secs(1));
    pool.network.island = [1].into();
    pool.wait_for(id, JobState::Lost, secs(20));
    pool.network.island.clear();
    pool.run_for(secs(200));
    assert!(pool.ran_on(id).is_empty() && pool.node(0).jobs().count() == 0);
}

#[test]
fn a_nodes_many_jobs_are_polled_in_turns_and_none_is_overlooked() {
    let mut pool = Pool::of([Setup::keeper(), Setup::cores(64)]);
    let ids: Vec<JobId> = (0..64).map(|_| pool.submit_and_start(0, job(100))).collect();
    let before = pool.network.traffic;
    pool.run_for(secs(8));
    let bytes = (pool.network.traffic - before).bytes;
    assert!(bytes < 8 * 64 * 60, "{bytes}");

    let are_all = |pool: &Pool, state| ids.iter().all(|id| pool.state(*id) == state);
    pool.network.island.insert(1);
    pool.run_until(secs(5), |pool| are_all(pool, JobState::Unreachable));
    pool.network.island.clear();
    pool.run_until(secs(6), |pool| are_all(pool, JobState::Running));
    pool.run_until(secs(100), |pool| are_all(pool, JobState::Succeeded));
}
