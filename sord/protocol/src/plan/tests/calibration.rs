//! Whether stated odds hold up, when run times come from the prior and the plan is played out.

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use sord_profiles::{Bytes, Confidence, Cores};

use super::rig::{Rig, ask};
use crate::{Ask, Bid, plan::Lever};

const RUNS: u32 = 1000;

/// Books each job in turn for its earliest deadline, times its leeway.
fn book_tightly(cores: u32, jobs: &[(Ask, f64)]) -> Vec<(Ask, Bid)> {
    let mut rig = Rig::new(cores, Lever::Weights);
    for (ask, leeway) in jobs {
        let earliest = rig.quote(ask).map_or_else(|decline| decline.earliest, |_| ask.deadline);
        let deadline = earliest.map(|earliest| earliest.mul_f64(*leeway));
        rig.book(Ask { deadline, ..ask.clone() }, 0.0).unwrap();
    }
    rig.jobs.into_iter().map(|job| (job.ask, job.bid)).collect()
}

/// How often each job is on time.
fn play(cores: u32, plan: &[(Ask, Bid)]) -> Vec<f64> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut on_time = vec![0; plan.len()];
    for _ in 0..RUNS {
        let mut rig = Rig::new(cores, Lever::Weights);
        for (ask, bid) in plan {
            rig.commit(
                ask.clone(),
                *bid,
                ask.needs.estimate.as_ref().unwrap().runtime.quantile(rng.random()),
            );
        }
        rig.run_to_the_end();
        for (count, job) in on_time.iter_mut().zip(&rig.jobs) {
            *count += u32::from(job.was_on_time());
        }
    }
    on_time.into_iter().map(|count| f64::from(count) / f64::from(RUNS)).collect()
}

/// No job in these plans is overtaken after its bid, so each is held to the odds that it was told.
#[track_caller]
fn assert_odds_hold(cores: u32, jobs: &[(Ask, f64)]) {
    let plan = book_tightly(cores, jobs);
    let stated: Vec<f64> = plan.iter().map(|(_, bid)| bid.confidence.unwrap().get()).collect();
    let found = play(cores, &plan);
    for (odds, share) in stated.iter().zip(&found) {
        let three_sigma = 3.0 * (odds * (1.0 - odds) / f64::from(RUNS)).sqrt();
        let honest = odds - three_sigma - 0.005..odds + 0.08;
        assert!(honest.contains(share), "stated {stated:?}, found {found:?}");
    }
}

fn soon(runtime: f64) -> (Ask, f64) {
    (ask(runtime, Some(0.1)), 1.0)
}

#[test]
fn a_full_queue_on_one_core_keeps_its_odds() {
    assert_odds_hold(1, &[soon(3.0), soon(6.0), soon(2.0), soon(4.0)]);
}

#[test]
fn a_short_job_between_two_long_ones_keeps_its_odds() {
    assert_odds_hold(1, &[soon(10.0), soon(2.0), soon(10.0)]);
}

#[test]
fn a_job_with_time_to_spare_keeps_its_high_odds_ahead_of_a_long_one() {
    assert_odds_hold(1, &[(ask(15.0, Some(100.0)), 1.0), (soon(4.0).0, 2.0)]);
}

#[test]
fn a_long_shot_ahead_holds_a_job_up_only_until_it_is_due() {
    let long_shot = Ask { confidence: Confidence::ANY, ..ask(1000.0, Some(10.0)) };
    let behind = Ask { confidence: Confidence::ANY, ..ask(10.0, Some(23.0)) };
    let mut rig = Rig::new(1, Lever::Weights);
    rig.book(long_shot, 1000.0).unwrap();
    let job = rig.book(behind, 10.0).unwrap();
    let stated = rig.jobs[job].bid.confidence.unwrap().get();
    assert!((0.7..0.85).contains(&stated), "{stated}");
    rig.run_to_the_end();
    assert!(rig.jobs[job].was_on_time());
}

#[test]
fn wide_and_narrow_jobs_on_several_cores_keep_their_odds() {
    let mut wide = soon(4.0);
    wide.0.needs.cores = Cores::whole(3);
    assert_odds_hold(3, &[soon(4.0), soon(4.0), soon(4.0), wide, soon(5.0)]);
}

#[test]
fn a_job_that_waits_for_the_memory_of_several_keeps_its_odds() {
    let holding = |gib, runtime| {
        let mut job = soon(runtime);
        job.0.needs.memory = Some(Bytes::gib(gib));
        job
    };
    let small = || holding(4, 8.0);
    assert_odds_hold(4, &[small(), small(), small(), small(), holding(16, 2.0)]);
}
