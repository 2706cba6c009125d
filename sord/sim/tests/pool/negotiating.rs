//! New terms for a job that has been taken, and the verdict on its terms.

use sord_profiles::{Cores, Money};
use sord_protocol::{AgreementState, Blame, JobState, Stakes, Term, Wish};

use crate::harness::{Pool, Setup, Submission, job, secs};

const KEEPER: usize = 0;
const WORKER: usize = 1;

fn keeper_and_worker() -> Pool {
    Pool::of([Setup::keeper(), Setup::cores(1)])
}

fn due_in(seconds: u64) -> Wish {
    Wish::Amend { deadline: Some(secs(seconds)), confidence: None }
}

fn stakes() -> Stakes {
    Stakes { price: "2".parse().unwrap(), penalty: "5".parse().unwrap() }
}

fn at_stake(mut job: Submission) -> Submission {
    job.spec.stakes = stakes();
    job
}

#[test]
fn a_later_deadline_frees_the_plan_and_an_impossible_one_changes_nothing() {
    let mut pool = keeper_and_worker();
    let id = pool.submit_and_start(KEEPER, job(100).within(145));
    let due = pool.job(id).due;
    pool.submit_in_vain(KEEPER, job(50).within(100));

    assert!(pool.wish(KEEPER, id, due_in(20)).unwrap_err().contains("stay as they were"));
    assert_eq!(pool.job(id).due, due);

    pool.wish(KEEPER, id, due_in(500)).unwrap();
    pool.restart(WORKER);
    pool.run_for(secs(1));
    let order = &pool.node(WORKER).contracts().next().unwrap().agreement;
    assert_eq!(order, &pool.job(id).placement().unwrap().agreement);
    pool.submit(KEEPER, job(50).within(100));
}

#[test]
fn an_overrun_is_the_applications_failure_and_earns_no_penalty() {
    let mut pool = keeper_and_worker();
    let id = pool.submit_and_start(KEEPER, at_stake(job(10).within(30).really_taking(60)));
    assert_eq!(
        (pool.job(id).agreement_state(), pool.job(id).rulings()),
        (AgreementState::Observed, vec![])
    );

    pool.wait_for(id, JobState::Succeeded, secs(61));
    assert_eq!(
        (pool.job(id).agreement_state(), pool.blame(id, Term::Deadline)),
        (AgreementState::Complete, Blame::Application)
    );
    assert_eq!(pool.job(id).dues(), Stakes { penalty: Money::ZERO, ..stakes() });
}

#[test]
fn a_job_that_its_node_holds_up_is_the_providers_breach() {
    let mut pool = keeper_and_worker();
    let id = pool.submit_and_start(KEEPER, at_stake(job(10).within(30)));
    pool.sense(WORKER, |state| state.outside_load = Cores::ONE);
    pool.suspend(WORKER, secs(40));

    pool.wait_for(id, JobState::Succeeded, secs(60));
    assert_eq!((pool.blame(id, Term::Deadline), pool.job(id).dues()), (Blame::Provider, stakes()));
}

#[test]
fn a_lost_job_costs_the_penalty_and_not_the_price() {
    let mut pool = keeper_and_worker();
    let id = pool.submit_and_start(KEEPER, at_stake(job(10).within(30)));
    pool.reboot(WORKER);

    pool.wait_for(id, JobState::Lost, secs(5));
    assert_eq!(pool.job(id).agreement_state(), AgreementState::Terminated);
    assert_eq!(pool.job(id).dues(), Stakes { price: Money::ZERO, ..stakes() });
}

#[test]
fn a_booking_that_is_cancelled_before_its_time_costs_nothing() {
    let mut pool = keeper_and_worker();
    for booking in [crate::harness::reservation(100, 100), job(10).starting_in(100)] {
        let id = pool.submit(KEEPER, at_stake(booking));
        pool.run_for(secs(5));
        pool.cancel(KEEPER, id);
        pool.wait_for(id, JobState::Cancelled, secs(5));
        assert_eq!(
            (pool.job(id).dues(), pool.blame(id, Term::Start)),
            (Stakes::default(), Blame::Void)
        );
    }
}

#[test]
fn a_job_that_is_lost_and_resumed_keeps_its_breach_and_is_charged_each_amount_once() {
    let mut pool = keeper_and_worker();
    let id = pool.submit_and_start(KEEPER, at_stake(job(10)));
    pool.reboot(WORKER);
    pool.run_for(secs(5));
    pool.wish(KEEPER, id, Wish::Resume { from_zero: false }).unwrap();
    pool.run_for(secs(15));

    let booked = pool.hosts[KEEPER].disk.ledger.iter().filter_map(|event| match event {
        sord_protocol::Event::Concluded { summary, .. } => Some(summary.dues),
        _ => None,
    });
    let each =
        [Stakes { price: Money::ZERO, ..stakes() }, Stakes { penalty: Money::ZERO, ..stakes() }];
    assert_eq!((pool.job(id).dues(), booked.collect::<Vec<_>>()), (stakes(), each.into()));
}
