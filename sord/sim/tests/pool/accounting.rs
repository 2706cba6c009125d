//! What goes into the ledgers, and the limit on a user's cores.

use std::sync::Arc;

use sord_profiles::Cores;
use sord_protocol::{Event, JobState, Limits};

use crate::harness::{Pool, Setup, job, secs};

/// Each host's records, by the first letters of their kinds.
fn ledgers(pool: &Pool) -> Vec<String> {
    let letter = |event: &Event| match event {
        Event::Admitted { .. } => 'a',
        Event::Completed { .. } => 'c',
        Event::Concluded { summary, .. } if summary.state == JobState::Lost => 'L',
        Event::Concluded { .. } => 'E',
        Event::Alert { .. } | Event::Policy { .. } => '?',
    };
    pool.hosts.iter().map(|host| host.disk.ledger.iter().map(letter).collect()).collect()
}

#[test]
fn the_node_accounts_for_the_attempt_and_the_keeper_for_the_job_even_if_it_is_lost() {
    let mut pool = Pool::of([Setup::keeper(), Setup::cores(1), Setup::keeper()]);
    let id = pool.submit(0, job(5));
    pool.wait_for(id, JobState::Succeeded, secs(10));
    pool.run_for(secs(1));
    assert_eq!(ledgers(&pool), ["E", "ac", ""]);

    let id = pool.submit_and_start(0, job(30).lost_after(10));
    pool.crash(1);
    pool.wait_for(id, JobState::Lost, secs(20));
    pool.start(1);
    pool.run_for(secs(60));
    assert_eq!(
        ledgers(&pool),
        ["EL", "acac", ""],
        "its late result is billed, and not counted again"
    );
}

#[test]
fn jobs_past_a_users_limit_take_turns_also_across_a_restart_and_hold_up_nobody_else() {
    let mut pool = Pool::of([Setup::keeper(), Setup::cores(8)]);
    pool.hosts[0].disk.limits =
        Arc::new(Limits { cores: Some(Cores::whole(2)), ..Limits::default() });
    pool.restart(0);
    pool.run_for(secs(2));
    let ids: Vec<_> = (0..7).map(|_| pool.submit(0, job(20))).collect();
    pool.cancel(0, ids[2]);
    pool.submit_and_start(0, job(1).of("bob"));
    pool.run_for(secs(5));
    pool.restart(0);
    for _ in 0..80 {
        pool.run_for(secs(1));
        assert!(pool.running_on(1) <= 2);
    }
    let succeeded = ids.iter().filter(|id| pool.state(**id) == JobState::Succeeded);
    assert_eq!(succeeded.count(), 6);
}

#[test]
fn jobs_in_a_reservation_count_against_a_limit_only_once_it_is_over() {
    let mut pool = Pool::of([Setup::keeper(), Setup::cores(8)]);
    let limits = Limits { cores: Some(Cores::whole(2)), ..Limits::default() };
    pool.input(0, sord_protocol::Input::Limits(Arc::new(limits)));
    let booking = pool.submit(0, crate::harness::reservation(0, 1000).on_cores(2));
    pool.run_for(secs(1));
    let inside = pool.submit_and_start(0, job(50).on_cores(2).in_booking(booking));

    pool.cancel(0, booking);
    let next = pool.submit(0, job(1));
    pool.run_for(secs(20));
    assert!(pool.ran_on(next).is_empty());
    pool.run_until(secs(40), |pool| pool.state(next).is_final());
    assert!(pool.state(inside).is_final());
}
