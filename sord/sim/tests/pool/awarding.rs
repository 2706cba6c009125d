//! From bids to one agreement, whatever is lost on the way and whoever else wants the same cores.

use sord_protocol::{JobState, Refusal};

use crate::harness::{Pool, Setup, job, secs};

fn keeper_and(workers: usize) -> Pool {
    Pool::of([vec![Setup::keeper()], vec![Setup::cores(1); workers]].concat())
}

fn ten_keepers_and_six_cores() -> Pool {
    Pool::of([vec![Setup::keeper(); 10], vec![Setup::cores(2); 3]].concat())
}

#[test]
fn whichever_message_is_lost_the_job_runs_once_and_nothing_stays_held() {
    for lost in ["Quoted", "Award", "Accepted", "Proceed", "Progress", "Release"] {
        let mut pool = keeper_and(2);
        pool.network.doomed.push(lost);
        let id = pool.submit(0, job(2).within(60));
        pool.wait_for(id, JobState::Succeeded, secs(10));
        pool.run_until(secs(15), Pool::holds_nothing);
        assert!(pool.network.doomed.is_empty(), "no {lost} was sent");
        assert_eq!(pool.ran_on(id).len(), 1, "{lost}");
    }
}

#[test]
fn a_job_whose_acceptance_was_lost_is_not_crowded_out_by_its_own_booking() {
    let mut pool = keeper_and(1);
    pool.network.doomed.push("Accepted");
    let id = pool.submit(0, job(100).within(160));
    pool.wait_for(id, JobState::Succeeded, secs(110));
    assert_eq!(pool.ran_on(id), [1]);
}

#[test]
fn bids_hold_nothing_and_the_award_of_a_keeper_that_dies_expires() {
    let mut pool = keeper_and(2);
    pool.bids(0, job(10));
    assert!(pool.holds_nothing());

    pool.hand_in(0, job(10));
    pool.run_until(secs(1), |pool| !pool.holds_nothing());
    pool.crash(0);
    pool.run_until(secs(6), Pool::holds_nothing);
    assert_eq!(pool.starts, []);
}

#[test]
fn a_keeper_whose_disk_stalls_past_the_booking_places_the_job_again() {
    let mut pool = keeper_and(2);
    let usual = std::mem::replace(&mut pool.hosts[0].disk.delay, secs(10));
    let request = pool.hand_in(0, job(1));
    pool.run_for(secs(9));
    assert!(pool.acknowledged(request).is_none() && pool.starts.is_empty());

    pool.hosts[0].disk.delay = usual;
    let id = pool.decision(request).unwrap();
    pool.wait_for(id, JobState::Succeeded, secs(3));
    assert_eq!(pool.ran_on(id).len(), 1);
}

#[test]
fn of_ten_keepers_that_race_for_six_cores_six_get_a_promise() {
    let mut pool = ten_keepers_and_six_cores();
    let requests = (0..10).map(|keeper| pool.hand_in(keeper, job(20).within(30)));
    let requests: Vec<_> = requests.collect();
    let decisions: Vec<_> = requests.into_iter().map(|request| pool.decision(request)).collect();
    let has_a_hint =
        |refusal: &Refusal| matches!(refusal, Refusal::NoBid(tally) if tally.earliest().is_some());
    assert_eq!(decisions.iter().filter(|d| d.as_ref().is_err_and(has_a_hint)).count(), 4);

    pool.run_for(secs(1));
    assert_eq!([10, 11, 12].map(|host| pool.running_on(host)), [2, 2, 2]);
    for id in decisions.into_iter().flatten() {
        pool.wait_for(id, JobState::Succeeded, secs(30));
        assert_eq!(pool.job(id).deadline_met(), Some(true));
    }
}

#[test]
fn the_losers_of_a_race_with_no_deadline_run_next() {
    let mut pool = ten_keepers_and_six_cores();
    let requests: Vec<_> = (0..10).map(|keeper| pool.hand_in(keeper, job(5))).collect();
    pool.run_for(secs(4));
    assert_eq!([10, 11, 12].map(|host| pool.running_on(host)), [2, 2, 2]);

    pool.run_for(secs(7));
    for request in requests {
        assert_eq!(pool.state(pool.acknowledged(request).unwrap()), JobState::Succeeded);
    }
    assert_eq!(pool.starts.len(), 10);
}

#[test]
fn a_burst_of_urgent_jobs_finds_every_idle_node() {
    let mut pool = Pool::of_size(32);
    let requests: Vec<_> = (0..32).map(|_| pool.hand_in(0, job(20).within(30))).collect();
    for request in requests {
        pool.decision(request).unwrap();
    }
    pool.run_for(secs(1));
    assert!((0..32).all(|host| pool.running_on(host) == 1));
}

#[test]
fn a_burst_of_slack_jobs_does_not_queue_on_one_node_while_others_idle() {
    let mut pool = Pool::of_size(8);
    for _ in 0..8 {
        pool.hand_in(0, job(20).within(3000));
    }
    pool.run_for(secs(1));
    assert_eq!((pool.starts.len(), pool.network.count("Award")), (8, 7));
}
