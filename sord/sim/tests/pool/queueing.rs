//! Jobs with no deadline, which wait at their keepers until some node has room.

use sord_profiles::Bytes;
use sord_protocol::{JobId, JobState};

use crate::harness::{Pool, Setup, job, millis, secs};

/// One-core nodes that are all at work for the next `seconds`.
fn busy_pool(size: usize, seconds: u64) -> Pool {
    let mut pool = Pool::of_size(size);
    for host in 0..size {
        pool.submit_and_start(host, job(seconds).of("early").requiring(&format!("node=n{host}")));
    }
    pool.starts.clear();
    pool.network.log.clear();
    pool
}

/// A sweep crosses each link at most once in each direction.
fn sweeps(pool: &Pool) -> f64 {
    let links: usize = pool.living().into_iter().map(|host| pool.neighbours(host).len()).sum();
    pool.network.count("Sweep") as f64 / (links - pool.living().len()) as f64
}

fn all_are(pool: &Pool, jobs: &[JobId], state: JobState) -> bool {
    jobs.iter().all(|id| pool.state(*id) == state)
}

#[test]
fn two_hundred_jobs_wait_and_then_run_evenly_by_user_with_few_questions() {
    let mut pool = busy_pool(12, 10);
    let mut jobs: Vec<JobId> = (0..150).map(|_| pool.submit(0, job(2).of("ada"))).collect();
    jobs.extend((0..50).map(|_| pool.submit(1, job(2).of("bob"))));
    assert!(all_are(&pool, &jobs, JobState::Queued) && pool.starts.is_empty());
    assert!(pool.node(0).holdup(jobs[9]).unwrap().starts_with("it waits for room on n"));

    // Seventeen rounds of two seconds, once the early jobs have ended.
    pool.run_for(secs(10 + 17 * 2 + 1));
    assert!(all_are(&pool, &jobs, JobState::Succeeded));
    assert_eq!(pool.starts.len(), 200);
    let bobs = pool.starts[..72].iter().filter(|start| start.user.0 == "bob").count();
    assert!((33..=39).contains(&bobs), "bob had {bobs} of the first 72");
    assert!(sweeps(&pool) < 7.0, "{} sweeps", sweeps(&pool));
}

#[test]
fn jobs_that_are_submitted_all_at_once_ask_the_pool_once() {
    let mut pool = busy_pool(12, 10);
    let requests: Vec<_> = (0..50).map(|_| pool.hand_in(0, job(1))).collect();
    let jobs: Vec<_> = requests.into_iter().map(|r| pool.decision(r).unwrap()).collect();
    assert!(sweeps(&pool) < 1.5, "{} sweeps", sweeps(&pool));
    assert_eq!(pool.network.count("Enlist"), 11);

    pool.run_for(secs(16));
    assert!(all_are(&pool, &jobs, JobState::Succeeded));
}

#[test]
fn a_clients_job_takes_its_turn_whatever_its_user_is_called_at_home() {
    let mut pool = busy_pool(1, 5);
    let client = pool.add(Setup::client(), 0);
    pool.run_for(secs(1));
    let id = pool.submit(client, job(1).of("ada"));
    pool.wait_for(id, JobState::Succeeded, secs(6));
}

#[test]
fn a_job_whose_inputs_do_not_fit_holds_up_no_other_and_runs_once_they_do() {
    let mut pool = Pool::of([Setup::keeper(), Setup::cores(1)]);
    pool.submit_and_start(0, job(2));
    let sizes = [Bytes::ZERO, Bytes::gib(49), Bytes::gib(51), Bytes::ZERO];
    let [first, fits, too_large, last] = sizes.map(|size| pool.submit(0, job(1).with_inputs(size)));
    pool.run_for(secs(10));
    assert!(all_are(&pool, &[first, fits, last], JobState::Succeeded));
    assert_eq!(pool.state(too_large), JobState::Queued);
    assert!(pool.network.count("Award") < 10, "{} awards", pool.network.count("Award"));

    pool.sense(1, |volatile| volatile.free_disk = Bytes::gib(200));
    pool.wait_for(too_large, JobState::Succeeded, secs(3));
}

#[test]
fn a_large_job_is_not_starved_by_a_stream_of_small_ones() {
    let mut pool = Pool::of([Setup::keeper(), Setup::cores(4)]);
    for _ in 0..100 {
        pool.submit(0, job(2).of("ada"));
        pool.run_for(millis(130));
    }
    let large = pool.submit(0, job(1).of("bob").on_cores(4));
    let started = pool.starts.len();
    pool.wait_for(large, JobState::Running, secs(60));
    assert!(pool.starts.len() - started < 20);
}

#[test]
fn a_job_waits_for_the_only_node_that_matches_it_to_come_back() {
    let mut pool = Pool::of([Setup::cores(1), Setup::cores(1), Setup::cores(1).at("rare")]);
    pool.crash(2);
    pool.run_for(secs(60));
    let id = pool.submit(0, job(1).requiring("site=rare"));
    pool.run_for(secs(60));
    assert_eq!(pool.node(0).holdup(id).as_deref(), Some("it waits for room on n2 (absent)"));

    pool.start(2);
    pool.wait_for(id, JobState::Succeeded, secs(2));
}

#[test]
fn a_draining_node_finishes_its_job_and_takes_no_other_even_after_a_restart() {
    let mut pool = Pool::of([Setup::keeper(), Setup::cores(2)]);
    let running = pool.submit_and_start(0, job(5));
    pool.drain(1, true);
    let waiting = pool.submit(0, job(1));
    pool.restart(1);
    pool.run_for(secs(30));
    assert_eq!([pool.state(running), pool.state(waiting)], [JobState::Succeeded, JobState::Queued]);

    pool.drain(1, false);
    pool.wait_for(waiting, JobState::Succeeded, secs(2));
}

#[test]
fn a_long_line_keeps_the_whole_pool_at_work_also_after_its_keeper_restarts() {
    let mut pool = Pool::of_size(32);
    let at_work = |pool: &Pool| (0..32).map(|host| pool.running_on(host)).sum::<usize>();
    for _ in 0..100 {
        pool.hand_in(0, job(5));
    }
    pool.run_for(secs(1));
    assert_eq!(at_work(&pool), 32);
    assert!(pool.network.count("Award") < 300, "{} awards", pool.network.count("Award"));

    pool.crash(0);
    pool.run_for(secs(10));
    pool.start(0);
    pool.run_for(secs(2));
    assert_eq!(at_work(&pool), 32);
}

#[test]
fn a_job_does_not_wait_beside_an_idle_neighbour_for_a_message_that_was_lost() {
    for lost in ["Enlist", "Room"] {
        let mut pool = Pool::of([Setup::keeper(), Setup::cores(1)]);
        pool.submit_and_start(0, job(1));
        pool.network.doomed = vec![lost; 3];
        let id = pool.submit(0, job(1));
        pool.wait_for(id, JobState::Succeeded, secs(20));
    }
}

#[test]
fn one_user_cannot_take_all_of_a_keepers_room() {
    let mut pool = Pool::of([Setup::keeper(), Setup::cores(1)]);
    let mut large = job(1000);
    large.spec.task.env.push(("PADDING".into(), "x".repeat(1_000_000).as_str().into()));
    pool.network.tap = sord_sim::world::Tap::Messages;
    let mut submit = |job| {
        let request = pool.hand_in(0, job);
        pool.decision(request)
    };
    let refusal = std::iter::repeat_n(large.clone(), 500).find_map(|job| submit(job).err());
    assert!(refusal.unwrap().to_string().contains("keeps at most 90000 unfinished jobs of yours"));
    assert!(submit(large.of("bob")).is_ok());
}
