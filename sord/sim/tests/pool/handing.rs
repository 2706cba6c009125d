//! A laptop's jobs are kept by a member, and never by both.

use sord_profiles::Bytes;
use sord_protocol::{Custody, JobId, JobState};

use crate::harness::{Pool, Setup, job, millis, secs};

const LAPTOP: usize = 2;

fn pool_with_a_client() -> Pool {
    Pool::of([Setup::cores(1), Setup::cores(1), Setup::client()])
}

fn steward_of(pool: &Pool, id: JobId) -> usize {
    pool.number(pool.hosts[LAPTOP].disk.jobs[&id].away().expect("it is away").steward.id)
}

#[track_caller]
fn await_at_home(pool: &mut Pool, id: JobId, state: JobState) {
    pool.run_until(secs(120), |pool| {
        let job = &pool.hosts[LAPTOP].disk.jobs[&id];
        job.state() == state && job.custody == Custody::Own
    });
}

#[test]
fn a_line_of_jobs_runs_and_is_retried_while_their_client_is_off() {
    let mut pool = pool_with_a_client();
    let submission = job(10).with_inputs(Bytes::mib(1)).retried(1).lost_after(10);
    let ids: Vec<_> = (0..8).map(|_| pool.submit(LAPTOP, submission.clone())).collect();
    pool.power_off(LAPTOP);
    pool.run_for(secs(5));
    let other = 1 - steward_of(&pool, ids[0]);
    pool.reboot(other);
    pool.run_for(secs(120));
    assert_eq!(pool.starts.len(), 9);
    assert!(pool.holds_nothing());

    pool.start(LAPTOP);
    ids.into_iter().for_each(|id| await_at_home(&mut pool, id, JobState::Succeeded));
    assert!((0..LAPTOP).all(|host| pool.node(host).jobs().count() == 0));
}

#[test]
fn whichever_message_is_lost_and_whoever_restarts_when_the_job_runs_once() {
    let losses =
        ["Offer", "Ready", "Deed", "Inquire", "Tidings", "Released"].map(|kind| (kind, 0, 0));
    let restarts = (0..3).flat_map(|host| (1..60).step_by(3).map(move |at| ("", host, at)));
    for (lost, restarted, at) in losses.into_iter().chain(restarts) {
        let mut pool = pool_with_a_client();
        pool.network.doomed.push(lost);
        let request = pool.hand_in(LAPTOP, job(2));
        if at > 0 {
            pool.run_for(millis(at));
            pool.restart(restarted);
        }
        pool.run_for(secs(60));
        let acknowledged = pool.acknowledged(request);
        assert!(acknowledged.is_some() || restarted == LAPTOP, "{lost} {restarted} {at}");
        assert!((usize::from(acknowledged.is_some())..=1).contains(&pool.starts.len()));
        acknowledged.inspect(|id| await_at_home(&mut pool, *id, JobState::Succeeded));
    }
}

#[test]
fn a_client_never_runs_a_job_whose_steward_is_silent_however_long() {
    let mut pool = pool_with_a_client();
    [0, 1].into_iter().for_each(|host| _ = pool.submit_and_start(host, job(30)));
    let id = pool.submit(LAPTOP, job(5).retried(3).lost_after(5));
    let steward = steward_of(&pool, id);
    pool.crash(steward);
    pool.run_for(secs(3600));
    assert_eq!(pool.node(LAPTOP).job(id).unwrap().state(), JobState::Unreachable);
    assert!(pool.ran_on(id).is_empty());

    pool.start(steward);
    await_at_home(&mut pool, id, JobState::Succeeded);
    assert_eq!(pool.ran_on(id).len(), 1);
}

#[test]
fn a_job_that_its_stewards_damaged_store_forgot_is_lost_and_not_run_again() {
    let mut pool = pool_with_a_client();
    let id = pool.submit(LAPTOP, job(30).retried(1));
    pool.run_for(secs(2));
    let steward = steward_of(&pool, id);
    pool.power_off(steward);
    pool.hosts[steward].disk.damage();
    pool.start(steward);
    await_at_home(&mut pool, id, JobState::Lost);
    assert_eq!(pool.ran_on(id).len(), 1);
}

#[test]
fn jobs_that_were_waiting_are_handed_over_when_their_node_is_unplugged() {
    let mut pool = Pool::of([Setup::cores(1), Setup::keeper(), Setup::keeper()]);
    let ids: Vec<_> = (0..5).map(|_| pool.submit(LAPTOP, job(20))).collect();
    pool.sense(LAPTOP, |state| state.on_battery = true);
    pool.run_for(secs(3));
    pool.suspend(LAPTOP, secs(8 * 3600));
    pool.run_for(secs(120));
    assert!(ids.iter().all(|id| pool.ran_on(*id) == [0]));
}
