//! Cancelling a job at each point of its life.

use sord_profiles::Bytes;
use sord_protocol::{JobId, JobState, Progress};

use crate::harness::{Pool, Setup, job, secs};

fn keeper_and_worker() -> Pool {
    Pool::of([Setup::keeper(), Setup::cores(1)])
}

fn has_reached(pool: &Pool, id: JobId, progress: Progress) -> bool {
    pool.job(id).placement().is_some_and(|placement| placement.progress == progress)
}

#[track_caller]
fn assert_cancelled_for_good(pool: &mut Pool, id: JobId, starts: usize) {
    pool.wait_for(id, JobState::Cancelled, secs(2));
    pool.run_for(secs(30));
    assert!(pool.holds_nothing());
    assert_eq!((pool.state(id), pool.ran_on(id).len()), (JobState::Cancelled, starts));
}

#[test]
fn a_job_in_line_never_starts() {
    let mut pool = keeper_and_worker();
    pool.submit_and_start(0, job(5));
    let id = pool.submit(0, job(1000));
    pool.cancel(0, id);
    assert_cancelled_for_good(&mut pool, id, 0);
}

#[test]
fn a_job_that_is_being_awarded_never_starts() {
    let mut pool = keeper_and_worker();
    pool.submit_and_start(0, job(5));
    let id = pool.submit(0, job(1000));
    pool.run_until(secs(6), |pool| pool.network.count("Award") == 2);
    pool.cancel(0, id);
    assert_cancelled_for_good(&mut pool, id, 0);
}

#[test]
fn a_job_that_is_being_staged_never_starts() {
    let mut pool = keeper_and_worker();
    let id = pool.submit(0, job(1000).with_inputs(Bytes::gib(1)));
    pool.run_until(secs(1), |pool| pool.network.count("Progress") == 1);
    pool.cancel(0, id);
    assert_cancelled_for_good(&mut pool, id, 0);
}

#[test]
fn a_job_that_waits_on_its_node_never_starts() {
    let mut pool = keeper_and_worker();
    pool.submit_and_start(0, job(5).within(10));
    let id = pool.submit(0, job(1000).within(5000));
    pool.run_until(secs(1), |pool| has_reached(pool, id, Progress::Waiting));
    pool.cancel(0, id);
    assert_cancelled_for_good(&mut pool, id, 0);
}

#[test]
fn a_running_job_is_stopped_even_if_the_order_is_lost_and_its_keeper_restarts() {
    let mut pool = keeper_and_worker();
    let id = pool.submit_and_start(0, job(1000));
    pool.network.doomed.push("Stop");
    pool.cancel(0, id);
    pool.restart(0);
    pool.wait_for(id, JobState::Cancelled, secs(2));
    assert_eq!(pool.running_on(1), 0, "it is called cancelled only once it has stopped");
    assert_cancelled_for_good(&mut pool, id, 1);
}

#[test]
fn an_unreachable_job_is_cancelled_at_once_and_stopped_when_its_node_returns() {
    let mut pool = keeper_and_worker();
    let id = pool.submit_and_start(0, job(1000));
    pool.network.island.insert(1);
    pool.wait_for(id, JobState::Unreachable, secs(6));
    pool.cancel(0, id);
    assert_eq!(pool.state(id), JobState::Cancelled);

    pool.run_for(secs(60));
    pool.network.island.clear();
    assert_cancelled_for_good(&mut pool, id, 1);
}

#[test]
fn a_finished_job_stays_as_it_ended() {
    let mut pool = keeper_and_worker();
    let id = pool.submit(0, job(1));
    pool.wait_for(id, JobState::Succeeded, secs(2));
    pool.cancel(0, id);
    pool.run_for(secs(1));
    assert_eq!(pool.state(id), JobState::Succeeded);
}
