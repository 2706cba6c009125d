//! Agents that are killed and started again, with only what had reached their disks.

use sord_protocol::{Input, JobState, Refusal};

use crate::harness::{Pool, Setup, job, millis, secs};

const KEEPER: usize = 0;
const WORKER: usize = 1;

fn keeper_and_worker() -> Pool {
    Pool::of([Setup::keeper(), Setup::cores(1)])
}

/// Kills `victim` at each moment around a job's start and end, with a disk that lags behind.
fn restart_at_every_moment(victim: usize) {
    for moment in (0..100).chain(1_040..1_140).step_by(4) {
        let mut pool = keeper_and_worker();
        pool.hosts[victim].disk.delay = millis(40);
        let request = pool.hand_in(KEEPER, job(1));
        pool.run_for(millis(moment));
        pool.restart(victim);
        pool.run_for(secs(15));

        assert!(pool.holds_nothing(), "at {moment} ms");
        match pool.acknowledged(request) {
            Some(id) => {
                let end = (pool.state(id), pool.starts.len());
                assert_eq!(end, (JobState::Succeeded, 1), "at {moment} ms");
            }
            None => assert!(victim == KEEPER && pool.starts.is_empty(), "at {moment} ms"),
        }
    }
}

#[test]
fn a_keeper_may_restart_at_any_moment() {
    restart_at_every_moment(KEEPER);
}

#[test]
fn a_contractor_may_restart_at_any_moment() {
    restart_at_every_moment(WORKER);
}

#[test]
fn a_job_that_was_released_before_its_end_was_saved_does_not_run_again() {
    let mut pool = keeper_and_worker();
    let id = pool.submit_and_start(KEEPER, job(1));
    pool.hosts[WORKER].disk.delay = secs(10);
    pool.run_until(secs(2), |pool| pool.node(WORKER).contracts().count() == 0);
    pool.crash(KEEPER);
    pool.hosts[WORKER].disk.delay = millis(3);
    pool.restart(WORKER);
    pool.run_for(secs(30));
    pool.start(KEEPER);
    pool.run_until(secs(15), Pool::holds_nothing);
    assert_eq!((pool.state(id), pool.ran_on(id)), (JobState::Succeeded, vec![WORKER]));
}

#[test]
fn a_job_that_ends_while_both_agents_are_away_is_judged_by_when_it_ended() {
    let mut pool = keeper_and_worker();
    let id = pool.submit_and_start(KEEPER, job(10).within(30));
    [KEEPER, WORKER].into_iter().for_each(|host| pool.crash(host));
    pool.run_for(secs(600));
    [KEEPER, WORKER].into_iter().for_each(|host| pool.start(host));
    pool.wait_for(id, JobState::Succeeded, secs(2));
    assert_eq!((pool.job(id).deadline_met(), pool.ran_on(id)), (Some(true), vec![WORKER]));
}

#[test]
fn waiting_jobs_keep_their_order_through_their_keepers_restart() {
    let mut pool = keeper_and_worker();
    let jobs: Vec<_> = (0..5).map(|_| pool.submit(KEEPER, job(2))).collect();
    pool.restart(KEEPER);
    pool.wait_for(jobs[4], JobState::Succeeded, secs(12));
    assert_eq!(pool.starts.iter().map(|start| start.attempt.job).collect::<Vec<_>>(), jobs);
}

#[test]
fn a_restarted_contractor_still_protects_its_promises() {
    let mut pool = keeper_and_worker();
    pool.submit_and_start(KEEPER, job(100).within(145));
    pool.restart(WORKER);
    pool.run_for(secs(1));
    assert!(pool.submit_in_vain(KEEPER, job(50).within(100)).earliest().unwrap() > secs(145));
}

#[test]
fn a_reboot_loses_a_job_unless_it_may_be_retried() {
    for (retries, end, starts) in [(0, JobState::Lost, 1), (1, JobState::Succeeded, 2)] {
        let mut pool = keeper_and_worker();
        let id = pool.submit_and_start(KEEPER, job(10).retried(retries));
        pool.reboot(WORKER);
        pool.wait_for(id, end, secs(12));
        pool.run_until(secs(15), Pool::holds_nothing);
        assert_eq!(pool.ran_on(id).len(), starts);
    }
}

#[test]
fn a_job_that_a_damaged_store_forgot_is_lost_and_not_run_again() {
    let mut pool = keeper_and_worker();
    let id = pool.submit_and_start(KEEPER, job(10));
    pool.hosts[WORKER].disk.damage();
    [KEEPER, WORKER].into_iter().for_each(|host| pool.restart(host));
    pool.wait_for(id, JobState::Lost, secs(3));
    assert_eq!(pool.ran_on(id), [WORKER]);
}

#[test]
fn a_job_that_cannot_be_saved_is_refused_and_never_runs() {
    let mut pool = keeper_and_worker();
    pool.hosts[KEEPER].disk.delay = secs(3);
    let request = pool.hand_in(KEEPER, job(1));
    pool.run_for(secs(1));
    pool.input(KEEPER, Input::StoreFailed("the disk is full".into()));
    assert!(matches!(pool.decision(request), Err(Refusal::Store(_))));

    pool.run_for(secs(10));
    assert!(pool.holds_nothing() && pool.starts.is_empty());
    assert!(pool.hosts[KEEPER].disk.jobs.is_empty());
    let id = pool.submit(KEEPER, job(1));
    pool.wait_for(id, JobState::Succeeded, secs(2));
}
