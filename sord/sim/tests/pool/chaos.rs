//! What holds whatever goes wrong, and in whatever order.

use std::collections::BTreeSet;

use proptest::{prelude::*, test_runner::RngSeed};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use sord_profiles::Bytes;
use sord_protocol::{JobId, JobState, Request};

use crate::harness::{Pool, Setup, Submission, job, millis, secs};

const HOSTS: usize = 5;

fn any_job(rng: &mut Xoshiro256PlusPlus) -> Submission {
    let job = job(rng.random_range(0..8))
        .of(["ada", "bob"][rng.random_range(0..2)])
        .on_cores(rng.random_range(1..=2))
        .with_inputs(Bytes::mib(rng.random_range(0..2)))
        .lost_after(rng.random_range(5..40))
        .retried(u32::from(rng.random_ratio(1, 4)));
    if rng.random() { job.within(rng.random_range(10..60)) } else { job }
}

fn mishap(pool: &mut Pool, rng: &mut Xoshiro256PlusPlus) {
    let host = rng.random_range(0..HOSTS);
    match rng.random_range(0..12) {
        _ if !pool.hosts[host].is_up() => pool.start(host),
        0 => pool.crash(host),
        1 | 2 => pool.restart(host),
        3 => pool.reboot(host),
        4 => pool.stall(host, millis(rng.random_range(0..9_000))),
        5 => pool.network.island = [host, rng.random_range(0..HOSTS)].into(),
        6 | 7 => pool.network.island.clear(),
        8 | 9 => pool.hosts[host].disk.delay = millis([3, 3, 100, 6_000][rng.random_range(0..4)]),
        _ => {
            let Some(id) = pool.node(host).jobs().next().map(|job| job.id) else { return };
            pool.request(host, Request::Cancel(id));
        }
    }
}

/// Submits jobs amid mishaps, then puts everything right, and gives those that were acknowledged.
fn storm(seed: u64) -> (Pool, Vec<JobId>) {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut pool =
        Pool::seeded(seed, [vec![Setup::cores(2); HOSTS - 1], vec![Setup::client()]].concat());
    pool.network.loss = rng.random_range(0.0..0.1);
    let mut requests = Vec::new();
    for _ in 0..40 {
        requests.push(pool.hand_in(rng.random_range(0..HOSTS), any_job(&mut rng)));
        pool.run_for(millis(rng.random_range(0..30)));
        mishap(&mut pool, &mut rng);
        pool.run_for(millis(rng.random_range(0..2_000)));
    }

    pool.network.loss = 0.0;
    pool.network.island.clear();
    for host in 0..HOSTS {
        pool.hosts[host].disk.delay = millis(3);
        if !pool.hosts[host].is_up() {
            pool.start(host);
        }
    }
    pool.run_for(secs(100));
    let jobs = requests.into_iter().filter_map(|request| pool.acknowledged(request)).collect();
    (pool, jobs)
}

#[test]
fn the_same_seed_gives_the_same_messages_at_the_same_times() {
    let [first, again, other] = [7, 7, 8].map(|seed| storm(seed).0.network.log.clone());
    assert!(first == again && first != other);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..ProptestConfig::with_cases(16)
    })]

    /// The store checks, at each write, that no job leaves a final state.
    #[test]
    fn every_acknowledged_job_ends_once_and_starts_no_more_often_than_allowed(seed: u64) {
        let (pool, jobs) = storm(seed);
        prop_assert!(!jobs.is_empty());
        for id in jobs {
            let (job, starts) = (pool.job(id), pool.ran_on(id).len() as u32);
            prop_assert!(job.state().is_final(), "{job:?}");
            prop_assert!(starts <= 1 + job.spec.retries, "{starts} starts of {job:?}");
            prop_assert!(starts > 0 || job.state() != JobState::Succeeded, "{job:?}");
        }
        let attempts: BTreeSet<_> = pool.starts.iter().map(|start| start.attempt).collect();
        prop_assert_eq!(attempts.len(), pool.starts.len());
        prop_assert!(pool.holds_nothing());
    }
}
