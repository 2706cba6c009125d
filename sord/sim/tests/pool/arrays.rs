//! Arrays, from their odds to their last task.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use sord_profiles::{Bytes, Cores, Marks};
use sord_protocol::{JobId, JobState, Limits, Reason, Reply, Request};

use crate::harness::{Pool, Setup, job, millis, secs};

/// How often each task began.
fn runs(pool: &Pool) -> BTreeMap<u32, u32> {
    let mut runs = BTreeMap::new();
    for task in pool.starts.iter().flat_map(|start| &start.tasks) {
        *runs.entry(*task).or_default() += 1;
    }
    runs
}

fn tasks_on(pool: &Pool, host: usize) -> usize {
    pool.starts.iter().filter(|start| start.host == host).map(|start| start.tasks.len()).sum()
}

#[track_caller]
fn assert_each_ran_once(pool: &Pool, count: u32) {
    assert!(runs(pool).into_iter().eq((1..=count).map(|task| (task, 1))), "{:?}", runs(pool));
}

fn took(pool: &Pool, id: JobId) -> f64 {
    let job = pool.job(id);
    job.conclusion().unwrap().at.since(job.submitted).as_secs_f64()
}

fn uneven_pool() -> Pool {
    Pool::of([
        Setup::keeper(),
        Setup::cores(1),
        Setup::cores(2),
        Setup::cores(2).scoring(Marks(2500)),
    ])
}

#[test]
fn each_node_does_as_much_as_it_has_capacity_for_in_few_round_trips() {
    for deadline in [None, Some(300)] {
        let mut pool = uneven_pool();
        let sweep = job(1).taking(millis(50)).array("1-16000");
        let id = pool.submit(0, deadline.into_iter().fold(sweep, |it, due| it.within(due)));
        pool.wait_for(id, JobState::Succeeded, secs(300));

        assert_each_ran_once(&pool, 16_000);
        for (host, due) in [(1, 2000), (2, 4000), (3, 10_000)] {
            assert!(tasks_on(&pool, host).abs_diff(due) < due / 20, "{}", tasks_on(&pool, host));
        }
        assert!(took(&pool, id) < 105.0, "{}", took(&pool, id));
        assert!(pool.starts.len() < 600, "{} batches", pool.starts.len());
        pool.run_for(secs(1));
        assert!(pool.holds_nothing() && pool.hosts[0].disk.jobs.len() == 1);
    }
}

#[test]
fn tasks_behind_a_slow_one_move_to_other_nodes() {
    let mut pool = uneven_pool();
    pool.task_times.extend([(1, secs(100)), (500, secs(100))]);
    let id = pool.submit(0, job(1).taking(millis(50)).array("1-1000"));
    pool.run_for(secs(20));
    assert_each_ran_once(&pool, 1000);
    pool.wait_for(id, JobState::Succeeded, secs(100));
}

#[test]
fn another_users_job_waits_for_one_batch_at_most() {
    for deadline in [None, Some(100_000)] {
        let mut pool = Pool::of([Setup::keeper(), Setup::cores(2)]);
        let sweep = job(1).taking(millis(10)).array("1-1000000");
        let id = pool.submit(0, deadline.into_iter().fold(sweep, |it, due| it.within(due)));
        pool.run_for(secs(10));
        for other in [job(5).of("bob"), job(5).of("bob").within(20)] {
            let other = pool.submit(0, other);
            pool.wait_for(other, JobState::Succeeded, secs(7));
        }
        pool.cancel(0, id);
        pool.wait_for(id, JobState::Cancelled, secs(1));
        pool.run_for(secs(1));
        assert!(pool.holds_nothing());
    }
}

#[test]
fn a_deadline_is_promised_for_the_whole_or_refused_with_one_that_could_be() {
    let mut pool = uneven_pool();
    let sweep = job(1).array("1-800");
    let refused = pool.submit_in_vain(0, sweep.clone().within(110));
    assert!(
        refused
            .answers
            .iter()
            .any(|it| it.verdict.as_ref().unwrap_err().reason == Reason::Deadline)
    );
    let earliest = refused.earliest().unwrap().as_secs() + 1;
    assert!((140..155).contains(&earliest), "{earliest}");

    let quoted = pool.bids(0, sweep.clone().within(earliest));
    let parts = quoted.answers.iter().filter_map(|it| Some(it.verdict.as_ref().ok()?.tasks));
    assert_eq!(parts.collect::<Vec<_>>().iter().sum::<u32>(), 800);
    let id = pool.submit(0, sweep.within(earliest));
    assert!((0.9..0.93).contains(&pool.job(id).promise().unwrap().0.get()));
    pool.wait_for(id, JobState::Succeeded, secs(earliest));
    assert_eq!(pool.job(id).deadline_met(), Some(true));
}

#[test]
fn a_pool_whose_owners_leave_it_only_scraps_promises_no_array() {
    let mut pool = Pool::of([Setup::keeper(), Setup::cores(1)]);
    (0..20).for_each(|_| pool.sense(1, |state| state.outside_load = Cores::ONE));
    let refused = pool.submit_in_vain(0, job(1).array("1-100").within(120));
    assert!(refused.earliest() > Some(secs(1000)), "{refused:?}");
}

#[test]
fn what_an_array_was_promised_is_not_sold_again_between_its_batches() {
    let mut pool = Pool::of([Setup::keeper(), Setup::cores(1)]);
    let id = pool.submit(0, job(1).taking(millis(100)).array("1-1000").within(150));
    pool.run_for(millis(100));
    let rivals: Vec<_> = (0..3000)
        .map(|_| {
            pool.run_for(millis(1));
            pool.hand_in(0, job(70).of("bob").within(110))
        })
        .collect();
    pool.wait_for(id, JobState::Succeeded, secs(150));
    assert!(rivals.iter().all(|rival| pool.acknowledged(*rival).is_none()));
}

#[test]
fn the_odds_of_whole_arrays_hold_up() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let (mut stated, mut met) = (0.0, 0.0);
    let mut pool = uneven_pool().unlogged();
    for _ in 0..300 {
        let tasks = rng.random_range(1..80);
        // Its tasks are as long as a declared run time is taken to be.
        let chance: f64 = rng.random();
        let length = secs(20).mul_f64((chance / (1.0 - chance)).powf(0.15));
        let sweep =
            job(20).really_taking_exactly(length).array(&format!("1-{tasks}")).on_any_odds();
        let median =
            pool.bids(0, sweep.clone()).answers[0].verdict.clone().unwrap().finish.unwrap().p50;
        let id = pool.submit(0, sweep.within(median.mul_f64(rng.random_range(0.9..1.6)).as_secs()));
        pool.wait_for(id, JobState::Succeeded, secs(2000));
        stated += pool.job(id).promise().unwrap().0.get() / 300.0;
        met += f64::from(pool.job(id).deadline_met().unwrap()) / 300.0;
        pool.run_for(secs(1));
    }
    assert!((-0.03..0.1).contains(&(met - stated)), "stated {stated}, met {met}");
}

#[test]
fn resuming_runs_only_the_tasks_that_failed_or_were_lost() {
    let mut pool = uneven_pool();
    pool.failing_tasks = "7,300-310".parse().unwrap();
    let id = pool.submit(0, job(1).taking(millis(50)).array("1-2000").lost_after(10));
    pool.run_for(secs(5));
    pool.reboot(1);
    pool.wait_for(id, JobState::Failed, secs(60));
    let ended = pool.job(id).clone();
    let (array, before) = (ended.array.clone().unwrap(), runs(&pool));
    assert_eq!(array.returns.failed, pool.failing_tasks);
    assert!(!array.lost.is_empty() && before.values().all(|runs| *runs == 1));

    pool.failing_tasks = Default::default();
    pool.run_for(secs(1));
    let request = pool.request(0, Request::Rerun(Box::new(ended)));
    assert!(matches!(pool.reply(request), Reply::Submitted(same) if same == id));
    pool.wait_for(id, JobState::Succeeded, secs(10));
    for (task, runs) in runs(&pool) {
        let again = runs - before.get(&task).unwrap_or(&0);
        assert_eq!(again, u32::from(!array.returns.succeeded.contains(task)), "task {task}");
    }
}

#[test]
fn no_task_is_lost_or_repeated_when_agents_restart() {
    let mut pool = uneven_pool();
    let id = pool.submit(0, job(1).taking(millis(50)).array("1-8000"));
    for round in 0..60 {
        pool.run_for(millis(503 + round));
        pool.restart(round as usize % 4);
    }
    pool.wait_for(id, JobState::Succeeded, secs(200));
    assert_each_ran_once(&pool, 8000);
}

#[test]
fn an_array_keeps_within_its_users_cores() {
    let mut pool = uneven_pool();
    let limits = Limits { cores: Some(Cores::whole(2)), ..Limits::default() };
    pool.input(0, sord_protocol::Input::Limits(limits.into()));
    let id = pool.submit(0, job(1).array("1-60"));
    pool.run_until(secs(35), |pool| {
        assert!((1..4).map(|host| pool.running_on(host)).sum::<usize>() <= 2);
        pool.state(id) == JobState::Succeeded
    });
}

#[test]
fn a_laptops_array_runs_while_its_lid_is_closed() {
    let mut pool = Pool::of([Setup::cores(2), Setup::cores(2), Setup::client()]);
    let id = pool.submit(2, job(1).array("1-100"));
    pool.crash(2);
    pool.run_for(secs(40));
    assert_each_ran_once(&pool, 100);
    pool.start(2);
    pool.run_for(secs(10));
    let home = &pool.hosts[2].disk.jobs[&id];
    assert_eq!((home.state(), home.is_open()), (JobState::Succeeded, false));
    assert_eq!(home.array.as_ref().unwrap().returns.succeeded.len(), 100);
}

#[test]
fn a_batch_that_was_recalled_does_not_run_after_its_node_crashes() {
    let mut pool = Pool::of([Setup::keeper(), Setup::cores(1), Setup::cores(1)]);
    let id = pool.submit(0, job(1).array("1-2").with_inputs(Bytes::mib(1)));
    // One node's inputs do not come, so its batch is recalled once the other node has run out.
    pool.run_for(millis(500));
    pool.network.island = [2].into();
    pool.run_for(secs(1));
    pool.network.island.clear();
    pool.hosts[2].disk.delay = secs(60);
    pool.run_until(secs(10), |pool| pool.network.count("Recall") > 0);
    pool.run_for(millis(100));
    pool.hosts[2].disk.delay = millis(3);
    pool.crash(2);
    pool.run_for(secs(5));
    pool.network.doomed = vec!["Release"; 3];
    pool.start(2);
    pool.wait_for(id, JobState::Succeeded, secs(60));
    pool.run_for(secs(10));
    assert_each_ran_once(&pool, 2);
}
