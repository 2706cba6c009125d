//! Questions to the whole pool, whose answers must be whole however wide, slow or frail it is.

use sord_protocol::{Reply, Request};

use crate::harness::{Pool, Setup, job, millis, secs};

const HOSTS: usize = 60;

#[test]
fn a_relay_that_dies_in_mid_sweep_hides_nobody() {
    for relay in Pool::of_size(HOSTS).neighbours(0) {
        let mut pool = Pool::of_size(HOSTS);
        pool.network.log.clear();
        let request = pool.request(0, Request::Census);
        pool.run_until(secs(1), |pool| pool.network.log.iter().any(|sent| sent.from == relay));
        // Long enough for its copies to arrive, and too short for their echoes.
        pool.run_for(millis(5));
        pool.crash(relay);

        let Reply::Census(sightings) = pool.reply(request) else { panic!() };
        assert_eq!(sightings.len(), HOSTS, "{relay} hid some");
    }
}

#[test]
fn a_node_that_died_beforehand_costs_one_wait_and_no_second_sweep() {
    let mut pool = Pool::of_size(HOSTS);
    let links: usize = (0..HOSTS).map(|host| pool.neighbours(host).len()).sum();
    pool.crash(7);
    let asked_at = pool.now();
    assert_eq!(pool.census(0), (pool.living(), vec![7]));
    assert!(pool.now().since(asked_at) < millis(2_200));
    assert!(pool.network.count("Sweep") < links);
}

#[test]
fn a_sweep_waits_for_the_far_side_of_a_slow_pool() {
    let mut pool = Pool::of([vec![Setup::cores(1); HOSTS], vec![Setup::cores(2)]].concat());
    pool.network.latency = millis(200);
    // One round trip is measured at each heartbeat.
    pool.run_for(secs(180));
    let asked_at = pool.now();
    let tally = pool.bids(0, job(1).on_cores(2));
    assert_eq!(tally.answers.len(), HOSTS + 1);
    assert!(tally.answers[0].verdict.is_ok());
    assert!(pool.now().since(asked_at) > secs(3), "the pool is not slow enough to show anything");
}
