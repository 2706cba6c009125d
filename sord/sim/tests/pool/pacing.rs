//! How fast jobs go, by their node's speed and its orders.

use sord_profiles::Marks;
use sord_protocol::{JobId, JobState};

use crate::harness::{Pool, Setup, job, secs};

fn either_lever() -> [Pool; 2] {
    let workers = [Setup::cores(1), Setup::cores(1).without_cgroups()];
    workers.map(|worker| Pool::of([Setup::keeper(), worker]))
}

fn seconds_taken(pool: &mut Pool, id: JobId) -> f64 {
    pool.wait_for(id, JobState::Succeeded, secs(1000));
    let job = pool.job(id);
    job.conclusion().unwrap().at.since(job.submitted).as_secs_f64().round()
}

#[test]
fn a_node_with_twice_the_marks_takes_half_the_time() {
    let mut pool = Pool::of([Setup::cores(1).scoring(Marks(2000))]);
    let id = pool.submit(0, job(100));
    assert_eq!(seconds_taken(&mut pool, id), 50.0);
    let usage = pool.job(id).outcome().unwrap().usage;
    assert_eq!([usage.cpu.as_secs(), usage.active.as_secs()], [50, 50]);
}

#[test]
fn an_urgent_job_goes_first_and_no_core_idles() {
    for mut pool in either_lever() {
        let slack = pool.submit_and_start(0, job(100).within(1000));
        pool.run_for(secs(10));
        let urgent = pool.submit(0, job(20).within(40));
        assert_eq!(seconds_taken(&mut pool, urgent), 20.0);
        assert_eq!(seconds_taken(&mut pool, slack), 120.0);
    }
}

#[test]
fn a_miss_is_in_the_keepers_record_from_the_deadline_on_and_only_once() {
    let mut pool = Pool::of([Setup::keeper(), Setup::cores(1)]);
    let record = |pool: &Pool| {
        let bands = pool.node(0).predictor().record().bands();
        let filled = bands.filter(|(_, band)| band.jobs > 0);
        filled.map(|(_, band)| (band.jobs, band.met)).collect::<Vec<_>>()
    };
    let id = pool.submit(0, job(10).really_taking(500).within(30));
    pool.run_for(secs(32));
    assert_eq!(record(&pool), [(1, 0)]);
    pool.wait_for(id, JobState::Succeeded, secs(500));
    assert_eq!(record(&pool), [(1, 0)]);
}

#[test]
fn a_job_that_overruns_gives_way_to_one_that_was_promised() {
    for mut pool in either_lever() {
        pool.submit_and_start(0, job(10).really_taking(500).within(30));
        let honest = pool.submit(0, job(40).within(120));
        assert!(seconds_taken(&mut pool, honest) <= 71.0);
    }
}
