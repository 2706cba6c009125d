//! Who gets the cores while jobs run.

use sord_profiles::Confidence;

use super::rig::{Rig, ask};
use crate::{Ask, User, plan::Lever};

const LEVERS: [Lever; 3] = [Lever::Weights, Lever::Pauses, Lever::Caps];

fn at_any_odds(ask: Ask) -> Ask {
    Ask { confidence: Confidence::ANY, ..ask }
}

/// Figure 2 of the SORD paper. On equal shares the urgent job would take 40 s, and be late.
#[test]
fn a_busy_core_takes_an_urgent_job_and_both_end_on_time() {
    for lever in LEVERS {
        let mut rig = Rig::new(1, lever);
        let slack = rig.book(ask(100.0, Some(1000.0)), 100.0).unwrap();
        rig.run_for(10.0);
        assert!(rig.jobs[slack].cpu > 9.9, "{lever:?}");

        let urgent = rig.book(ask(20.0, Some(30.0)), 20.0).unwrap();
        rig.run_for(19.0);
        assert!(rig.jobs[urgent].cpu > 18.9 && rig.jobs[slack].cpu < 10.1, "{lever:?}");
        rig.run_to_the_end();
        assert!(rig.jobs.iter().all(|job| job.was_on_time()), "{lever:?}");
        assert_eq!(rig.now.since(crate::Time::ZERO).as_secs_f64().round(), 120.0, "{lever:?}");
    }
}

#[test]
fn what_an_urgent_job_leaves_unused_goes_to_the_slack_one() {
    for lever in LEVERS {
        let mut rig = Rig::new(1, lever);
        let slack = rig.book(ask(100.0, Some(1000.0)), 100.0).unwrap();
        rig.run_for(10.0);
        let urgent = rig.book(ask(40.0, Some(60.0)), 40.0).unwrap();
        rig.jobs[urgent].appetite = 0.2;
        rig.run_for(30.0);
        let (urgent, slack) = (rig.jobs[urgent].cpu, rig.jobs[slack].cpu - 10.0);
        assert!(urgent > 5.9 && (22.0..24.1).contains(&slack), "{lever:?}: {urgent}, {slack}");
    }
}

#[test]
fn a_job_that_overruns_gives_way_and_is_not_killed() {
    for lever in LEVERS {
        let mut rig = Rig::new(1, lever);
        let overrunning = rig.book(ask(10.0, Some(15.0)), 300.0).unwrap();
        let honest = rig.book(ask(20.0, Some(45.0)), 20.0).unwrap();
        rig.run_to_the_end();
        assert!(rig.jobs[honest].was_on_time(), "{lever:?}");
        assert!(rig.jobs[overrunning].cpu > 299.0, "{lever:?}");
    }
}

#[test]
fn a_job_that_far_overruns_gives_way_long_before_its_own_deadline() {
    let mut rig = Rig::new(1, Lever::Weights);
    rig.book(ask(10.0, Some(190.0)), 300.0).unwrap();
    let honest = rig.book(ask(100.0, Some(200.0)), 100.0).unwrap();
    rig.run_to_the_end();
    assert!(rig.jobs[honest].was_on_time());
}

#[test]
fn with_no_promise_to_protect_a_job_that_overruns_keeps_its_turn() {
    let mut rig = Rig::new(1, Lever::Weights);
    rig.book(at_any_odds(ask(10.0, Some(100.0))), 80.0).unwrap();
    rig.book(at_any_odds(ask(100.0, Some(1000.0))), 100.0).unwrap();
    rig.run_to_the_end();
    assert!(rig.jobs.iter().all(|job| job.was_on_time()));
}

#[test]
fn a_job_that_is_already_late_makes_no_other_late() {
    for lever in LEVERS {
        let mut rig = Rig::new(1, lever);
        rig.book(at_any_odds(ask(100.0, Some(20.0))), 100.0).unwrap();
        let next = rig.book(at_any_odds(ask(30.0, Some(60.0))), 30.0).unwrap();
        rig.run_to_the_end();
        assert!(rig.jobs[next].was_on_time(), "{lever:?}");
    }
}

#[test]
fn jobs_with_no_deadline_share_what_a_promise_leaves_evenly_by_user() {
    for lever in LEVERS {
        let mut rig = Rig::new(4, lever);
        for user in ["ada", "ada", "ada", "bob"] {
            rig.book(Ask { user: User(user.into()), ..ask(100.0, None) }, 100.0).unwrap();
        }
        assert!(rig.quote(&ask(1.0, None)).is_err());
        rig.run_for(2.0);
        (0..2).for_each(|_| _ = rig.book(ask(50.0, Some(75.0)), 50.0).unwrap());
        rig.run_for(40.0);

        let had = |jobs: std::ops::Range<usize>| rig.jobs[jobs].iter().map(|j| j.cpu).sum::<f64>();
        let (ada, bob, promises) = (had(0..3) - 6.0, had(3..4) - 2.0, had(4..6));
        assert_eq!([ada, bob, promises].map(f64::round), [40.0, 40.0, 80.0], "{lever:?}");
    }
}
