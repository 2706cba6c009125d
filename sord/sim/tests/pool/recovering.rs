//! Checkpointed jobs whose machines fail.

use sord_protocol::{Blame, JobState, Term, Wish};

use crate::harness::{Pool, Setup, job, secs};

const KEEPER: usize = 0;

fn keeper_and_two_workers() -> Pool {
    Pool::of([Setup::keeper(), Setup::cores(1), Setup::cores(1)])
}

#[test]
fn a_job_resumes_by_itself_in_time_for_its_deadline() {
    let mut pool = keeper_and_two_workers();
    let id = pool.submit_and_start(KEEPER, job(1000).within(1700).checkpointed().retried(1));
    pool.run_for(secs(900));
    let first = pool.ran_on(id)[0];
    pool.power_off(first);

    pool.wait_for(id, JobState::Succeeded, secs(800));
    assert_eq!(
        (pool.job(id).deadline_met(), pool.ran_on(id)),
        (Some(true), vec![first, 3 - first])
    );
    assert!(pool.starts[1].resumed > secs(700), "{:?}", pool.starts[1].resumed);
    assert_eq!(pool.blame(id, Term::FaultTolerance), Blame::Nobody);
    pool.run_until(secs(5), |pool| pool.hosts[KEEPER].disk.checkpoints.is_empty());
}

#[test]
fn checkpoints_at_the_default_interval_take_under_three_percent() {
    let mut pool = keeper_and_two_workers();
    let id = pool.submit_and_start(KEEPER, job(3000).within(4500).checkpointed());
    pool.wait_for(id, JobState::Succeeded, secs(3090));
    assert!(pool.job(id).recovery.copied > 10);
}

#[test]
fn without_retries_a_job_is_lost_and_its_user_resumes_it() {
    let mut pool = keeper_and_two_workers();
    let id = pool.submit_and_start(KEEPER, job(100).checkpointed().lost_after(10));
    assert!(
        pool.wish(KEEPER, id, Wish::Resume { from_zero: false }).unwrap_err().contains("running")
    );
    pool.run_for(secs(80));
    pool.wish(KEEPER, id, Wish::Checkpoint).unwrap();
    let first = pool.ran_on(id)[0];
    pool.power_off(first);
    pool.wait_for(id, JobState::Lost, secs(15));
    assert_eq!(pool.blame(id, Term::Completion), Blame::Provider);

    pool.restart(KEEPER);
    pool.run_for(secs(5));
    pool.wish(KEEPER, id, Wish::Resume { from_zero: false }).unwrap();
    pool.wait_for(id, JobState::Succeeded, secs(30));
    assert_eq!(pool.ran_on(id), [first, 3 - first]);
}

#[test]
fn a_checkpoint_that_was_not_copied_whole_replaces_nothing() {
    let mut pool = keeper_and_two_workers();
    let id = pool.submit_and_start(KEEPER, job(100).checkpointed().retried(1).lost_after(10));
    pool.run_for(secs(20));
    pool.wish(KEEPER, id, Wish::Checkpoint).unwrap();
    let good = pool.work_in(&pool.job(id).recovery.latest().unwrap().checkpoint);

    pool.network.island = [pool.ran_on(id)[0]].into();
    pool.wait_for(id, JobState::Succeeded, secs(120));
    assert_eq!(pool.starts[1].resumed, good);
}

#[test]
fn a_checkpoint_that_the_keepers_disk_has_lost_is_the_providers_breach() {
    let mut pool = keeper_and_two_workers();
    let id = pool.submit_and_start(KEEPER, job(100).checkpointed().retried(2).lost_after(10));
    pool.run_for(secs(20));
    let first = pool.ran_on(id)[0];
    pool.power_off(first);
    pool.hosts[KEEPER].disk.checkpoints.clear();

    pool.wait_for(id, JobState::Succeeded, secs(130));
    assert_eq!(
        (pool.starts[1].resumed, pool.blame(id, Term::FaultTolerance)),
        (secs(0), Blame::Provider)
    );
}

#[test]
fn a_lost_jobs_checkpoint_comes_home_from_its_steward() {
    let mut pool = Pool::of([Setup::keeper(), Setup::cores(1), Setup::cores(1), Setup::client()]);
    let id = pool.submit_and_start(3, job(100).checkpointed().lost_after(10));
    pool.run_for(secs(50));
    pool.wish(3, id, Wish::Checkpoint).unwrap();
    let first = pool.ran_on(id)[0];
    pool.reboot(first);
    pool.run_for(secs(30));
    assert!(pool.hosts[3].disk.jobs[&id].is_resumable());

    pool.wish(3, id, Wish::Resume { from_zero: false }).unwrap();
    pool.run_until(secs(60), |pool| pool.hosts[3].disk.jobs[&id].state() == JobState::Succeeded);
    assert!(pool.starts[1].resumed > secs(45));
}

#[test]
fn a_job_that_is_lost_at_any_moment_after_a_move_resumes_from_its_latest_checkpoint() {
    for moment in (0..3_500).step_by(250) {
        let mut pool = keeper_and_two_workers();
        let id = pool.submit_and_start(KEEPER, job(100).checkpointed());
        pool.run_for(secs(30));
        pool.wish(KEEPER, id, Wish::Move(None)).unwrap();
        pool.run_for(crate::harness::millis(moment));
        let second = pool.ran_on(id)[1];
        pool.reboot(second);
        pool.run_for(secs(20));

        pool.wish(KEEPER, id, Wish::Resume { from_zero: false }).unwrap();
        pool.wait_for(id, JobState::Succeeded, secs(80));
        assert!(pool.starts[2].resumed >= pool.starts[1].resumed, "at {moment} ms");
        pool.run_until(secs(15), Pool::holds_nothing);
    }
}
