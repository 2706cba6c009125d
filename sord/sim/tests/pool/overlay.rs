//! How a pool forms, what it costs when idle, and how it mends.

use std::collections::BTreeSet;

use crate::harness::{Pool, Setup, millis, secs};

#[track_caller]
fn assert_whole(pool: &mut Pool) {
    let living = pool.living();
    for &host in &living {
        let neighbours = pool.neighbours(host);
        let degrees = 7.min(living.len() - 1)..=16;
        assert!(degrees.contains(&neighbours.len()), "{host} has {neighbours:?}");
        let is_mutual = |other: &usize| pool.neighbours(*other).contains(&host);
        assert!(neighbours.iter().all(is_mutual), "{host} has a one-sided link");
    }
    assert_eq!(pool.census(living[0]).0, living);
}

fn idle_messages_per_node_per_second(size: usize) -> f64 {
    let mut pool = Pool::of_size(size);
    pool.run_for(secs(10));
    pool.network.log.clear();
    pool.run_for(secs(60));
    pool.network.log.len() as f64 / size as f64 / 60.0
}

#[test]
fn nodes_that_know_only_the_founder_form_one_pool_of_bounded_degree() {
    let mut pool = Pool::of_size(48);
    assert_whole(&mut pool);
}

#[test]
fn a_rush_to_join_dies_down_at_once() {
    for seed in 0..3 {
        let mut pool = Pool::seeded(seed, vec![Setup::cores(1); 40]);
        assert!(pool.network.count("Link") < 40 * 25, "{}", pool.network.count("Link"));
        pool.network.log.clear();
        pool.run_for(secs(2));
        assert_eq!(pool.network.count("Link"), 0);
    }
}

#[test]
fn an_idle_node_sends_no_more_in_a_larger_pool() {
    let [small, large] = [20, 64].map(idle_messages_per_node_per_second);
    assert!(large < small * 1.25 && large < 3.5, "{small} and {large}");
}

#[test]
fn the_survivors_mend_the_pool_when_half_of_it_dies_with_the_founder() {
    for seed in 1..=5 {
        let mut pool = Pool::seeded(seed, vec![Setup::cores(1); 40]);
        (0..40).step_by(2).for_each(|host| pool.crash(host));
        pool.run_for(secs(30));
        assert_whole(&mut pool);
    }
}

#[test]
fn a_stalled_node_is_suspected_and_a_dead_one_is_buried() {
    let mut pool = Pool::of_size(3);
    let view = |pool: &Pool, of: usize| {
        let mut neighbours = pool.node(0).neighbours().into_iter();
        neighbours.find(|view| view.id == pool.hosts[of].id).map(|view| view.suspect)
    };
    pool.network.log.clear();
    pool.stall(1, secs(8));
    pool.crash(2);
    pool.run_for(millis(7_900));
    assert_eq!([view(&pool, 1), view(&pool, 2)], [Some(true), Some(true)]);

    pool.run_for(millis(200));
    assert_eq!(view(&pool, 1), Some(false));
    assert!(pool.node(1).neighbours().iter().all(|view| !view.suspect), "it blames nobody");
    assert_eq!(pool.network.count("Link"), 0, "no link had to be made again");

    pool.run_for(secs(13));
    assert_eq!([view(&pool, 1), view(&pool, 2)], [Some(false), None]);
}

#[test]
fn both_halves_of_a_split_pool_admit_what_they_miss_and_then_merge_unaided() {
    let mut pool = Pool::of_size(20);
    pool.network.island = (0..10).collect();
    pool.network.tap = sord_sim::world::Tap::Messages;
    pool.run_for(secs(3 * 3600));
    let (west, east): (Vec<_>, Vec<_>) = ((0..10).collect(), (10..20).collect());
    assert_eq!(pool.census(0), (west.clone(), east.clone()));
    assert_eq!(pool.census(10), (east, west));

    pool.network.island.clear();
    pool.run_for(secs(30));
    assert_whole(&mut pool);
}

#[test]
fn a_node_that_restarts_twenty_times_links_again_and_leaves_no_ghost() {
    let mut pool = Pool::of_size(5);
    for _ in 0..20 {
        pool.restart(2);
        pool.run_for(millis(700));
        assert_whole(&mut pool);
    }
    let newcomer = pool.add(Setup::cores(1), 0);
    pool.run_for(secs(1));
    assert_eq!(pool.census(newcomer), ((0..6).collect(), Vec::new()));
}

#[test]
fn volatile_state_goes_to_neighbours_and_no_further() {
    let mut pool = Pool::of_size(32);
    pool.network.log.clear();
    pool.sense(9, |volatile| volatile.on_battery = true);
    pool.run_for(secs(1));

    let told: BTreeSet<_> = pool.network.log.iter().map(|sent| (sent.from, sent.to)).collect();
    assert_eq!(told, pool.neighbours(9).into_iter().map(|neighbour| (9, neighbour)).collect());
    assert_eq!(pool.network.count("State"), told.len());
}
