//! Start times, reservations and windows.

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use sord_protocol::{Blame, Ending, JobState, Reason, Tally, Term};

use crate::harness::{Pool, Setup, job, reservation, secs};

const KEEPER: usize = 0;
const WORKER: usize = 1;

fn keeper_and_worker() -> Pool {
    Pool::of([Setup::keeper(), Setup::cores(1)])
}

fn decline(tally: &Tally) -> &sord_protocol::Decline {
    tally.answers[0].verdict.as_ref().unwrap_err()
}

#[test]
fn a_job_starts_at_its_time_though_both_agents_restart_before_it() {
    let mut pool = keeper_and_worker();
    let submitted = pool.now();
    let id = pool.submit(KEEPER, job(10).starting_in(100));
    pool.run_for(secs(50));
    pool.restart(KEEPER);
    pool.reboot(WORKER);

    pool.wait_for(id, JobState::Succeeded, secs(70));
    assert_eq!(pool.starts[0].at.since(submitted).as_secs(), 100);
    assert_eq!(pool.blame(id, Term::Start), Blame::Nobody);
}

#[test]
fn a_time_is_never_booked_twice_and_the_next_free_one_is_named() {
    let mut pool = keeper_and_worker();
    pool.submit(KEEPER, reservation(100, 100));
    pool.run_for(secs(1));
    pool.restart(WORKER);
    pool.run_for(secs(1));

    let refused = pool.submit_in_vain(KEEPER, reservation(150, 100).of("bob"));
    assert_eq!(decline(&refused).reason, Reason::Booked);
    assert_eq!(decline(&refused).free_from.map(|from| from.as_secs_f64().round()), Some(198.0));
    pool.submit(KEEPER, reservation(199, 100).of("bob"));
}

#[test]
fn a_booking_and_a_promise_never_break_each_other() {
    let mut pool = keeper_and_worker();
    pool.submit_and_start(KEEPER, job(100).within(150));
    assert_eq!(
        decline(&pool.submit_in_vain(KEEPER, reservation(10, 100))).reason,
        Reason::Promises
    );

    pool.submit(KEEPER, reservation(200, 1000));
    assert!(pool.submit_in_vain(KEEPER, job(200).within(600)).earliest().unwrap() > secs(1200));
}

#[test]
fn a_filler_is_paused_for_a_reservation_in_which_its_owners_job_runs() {
    let mut pool = keeper_and_worker();
    let opened = pool.now();
    let booking = pool.submit(KEEPER, reservation(20, 50));
    let filler = pool.submit_and_start(KEEPER, job(40).of("bob"));
    let inside = pool.submit(KEEPER, job(30).within(70).in_booking(booking));

    pool.wait_for(inside, JobState::Succeeded, secs(51));
    assert_eq!(pool.starts[1].at.since(opened).as_secs(), 20);
    assert_eq!(pool.state(filler), JobState::Paused);
    pool.wait_for(booking, JobState::Succeeded, secs(21));
    assert_eq!(pool.job(booking).outcome().unwrap().usage.active.as_secs_f64().round(), 20.0);
    pool.wait_for(filler, JobState::Succeeded, secs(22));
}

#[test]
fn a_filler_that_can_be_checkpointed_is_gone_before_a_reservation_begins() {
    let mut pool = keeper_and_worker();
    let begins = pool.now() + secs(20);
    pool.submit(KEEPER, reservation(20, 50));
    let filler = pool.submit_and_start(KEEPER, job(40).of("bob").checkpointed());

    pool.wait_for(filler, JobState::Succeeded, secs(105));
    let (left, outcome) = pool.starts[0].end.clone().unwrap();
    assert!(left <= begins && outcome.ending == Ending::Vacated);
    assert!(pool.starts[1].at >= begins + secs(50) && pool.starts[1].resumed > secs(12));
}

#[test]
fn a_cancelled_reservation_gives_its_time_back() {
    let mut pool = keeper_and_worker();
    let booking = pool.submit(KEEPER, reservation(0, 1000));
    let waiting = pool.submit(KEEPER, job(5).of("bob"));
    pool.run_for(secs(20));
    assert!(pool.starts.is_empty());

    pool.cancel(KEEPER, booking);
    pool.wait_for(waiting, JobState::Succeeded, secs(7));
}

#[test]
fn a_node_promises_only_what_its_windows_allow_and_runs_nothing_outside_them() {
    let mut pool = keeper_and_worker();
    pool.close(WORKER, &[(50, 150)]);
    assert!(pool.submit_in_vain(KEEPER, job(80).within(160)).earliest().unwrap() > secs(180));
    assert_eq!(decline(&pool.submit_in_vain(KEEPER, reservation(40, 20))).reason, Reason::Closed);

    let id = pool.submit_and_start(KEEPER, job(80).within(260));
    pool.run_for(secs(140));
    assert!(pool.work_done() <= 50.0 && pool.state(id) == JobState::Paused);
    pool.wait_for(id, JobState::Succeeded, secs(45));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 16,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_reservation_is_taken_exactly_when_its_cores_are_free_throughout(
        wishes in vec((1..20_u64, 1..8_u64, 1..=4_u32), 1..12),
    ) {
        let mut pool = Pool::of([Setup::keeper(), Setup::cores(4)]);
        let mut taken = [0; 28];
        for (hour, hours, cores) in wishes {
            let mut wish = reservation(hour * 3600, hours * 3600 - 60).on_cores(cores);
            wish.spec.needs.memory = Some(sord_profiles::Bytes::gib(1));
            let span = &mut taken[hour as usize..(hour + hours) as usize];
            let fits = span.iter().all(|taken| taken + cores <= 4);
            let request = pool.hand_in(KEEPER, wish);
            prop_assert_eq!(pool.decision(request).is_ok(), fits);
            span.iter_mut().filter(|_| fits).for_each(|taken| *taken += cores);
        }
    }
}
