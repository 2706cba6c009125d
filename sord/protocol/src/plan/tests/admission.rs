//! What a node bids, and why it declines.

use std::time::Duration;

use sord_profiles::{Bytes, Confidence, Cores, Volatile};

use super::rig::{MEMORY, Rig, ask};
use crate::{Ask, Needs, Reason, plan::Lever};

fn one_core() -> Rig {
    Rig::new(1, Lever::Weights)
}

#[test]
fn an_idle_machine_states_the_odds_of_the_prior() {
    let bid = one_core().quote(&ask(100.0, Some(199.5))).unwrap();
    let finish = bid.finish.unwrap();
    assert_eq!(bid.confidence, Some(Confidence::of(0.99)));
    assert_eq!([finish.p50, finish.p90].map(|time| time.as_secs_f64().round()), [100.0, 139.0]);
}

#[test]
fn an_idle_machine_whose_plan_is_full_declines_and_names_a_deadline_that_it_takes() {
    let mut rig = one_core();
    rig.book(ask(100.0, Some(145.0)), 100.0).unwrap();
    assert_eq!(rig.running().count(), 0);

    let decline = rig.quote(&ask(50.0, Some(100.0))).unwrap_err();
    assert_eq!(decline.reason, Reason::Promises);
    let earliest = decline.earliest.unwrap().as_secs_f64();
    assert!(rig.quote(&ask(50.0, Some(earliest))).unwrap().promised);
    assert!(rig.quote(&ask(50.0, Some(earliest * 0.95))).is_err());
}

#[test]
fn a_short_job_is_not_declined_for_being_due_just_after_a_long_one() {
    let mut rig = one_core();
    let long = rig.book(ask(100.0, Some(160.0)), 100.0).unwrap();
    let sure = |deadline| Ask { confidence: Confidence::of(0.99), ..ask(5.0, Some(deadline)) };
    assert!(rig.quote(&sure(159.0)).is_ok());

    let short = rig.book(sure(161.0), 5.0).unwrap();
    rig.run_to_the_end();
    assert!(rig.jobs[short].ended < rig.jobs[long].ended, "its odds rest on going first");
}

#[test]
fn certainty_is_declined_and_no_deadline_is_said_to_give_it() {
    let certain = Ask { confidence: Confidence::of(1.0), ..ask(1.0, Some(1000.0)) };
    let decline = one_core().quote(&certain).unwrap_err();
    assert_eq!((decline.earliest, decline.detail.as_str()), (None, "no bid is surer than 99.9%"));
}

#[test]
fn a_job_that_takes_any_odds_gets_no_promise_at_anothers_cost() {
    let mut rig = one_core();
    let promised = rig.book(ask(100.0, Some(145.0)), 130.0).unwrap();
    let hopeful = Ask { confidence: Confidence::ANY, ..ask(50.0, Some(100.0)) };
    let hopeful = rig.book(hopeful, 50.0).unwrap();
    let bid = rig.jobs[hopeful].bid;
    assert!(!bid.promised && bid.confidence.unwrap().get() < 0.1);
    rig.run_to_the_end();
    assert!(rig.jobs[promised].was_on_time());
}

#[test]
fn of_bids_with_the_same_odds_the_one_in_nobodys_way_has_most_merit() {
    let beside = |deadline: Option<f64>| {
        let mut rig = one_core();
        if deadline.is_some() {
            rig.book(Ask { confidence: Confidence::ANY, ..ask(100.0, deadline) }, 100.0).unwrap();
        }
        rig.quote(&ask(50.0, Some(100.0))).unwrap()
    };
    let [idle, slack, tight] = [None, Some(10_000.0), Some(150.0)].map(beside);
    assert_eq!([slack.confidence, tight.confidence], [idle.confidence; 2]);
    assert!(idle.merit > slack.merit && slack.merit > tight.merit);
}

#[test]
fn a_job_with_no_estimate_gets_no_confidence() {
    let bid = one_core().quote(&Ask { needs: Needs::default(), ..ask(1.0, Some(60.0)) }).unwrap();
    assert_eq!((bid.confidence, bid.finish, bid.promised), (None, None, false));
}

#[test]
fn memory_and_gpus_that_a_slack_job_holds_are_not_promised_to_an_urgent_one() {
    for (memory, gpus) in [(Bytes::gib(10), 0), (Bytes::mib(1), 2)] {
        let large = |mut ask: Ask| {
            (ask.needs.memory, ask.needs.gpus) = (Some(memory), gpus);
            ask
        };
        let mut rig = Rig::new(4, Lever::Weights);
        rig.book(large(ask(100.0, Some(10_000.0))), 100.0).unwrap();
        rig.run_for(1.0);
        assert!(rig.quote(&ask(10.0, Some(30.0))).is_ok());
        assert_eq!(rig.quote(&large(ask(10.0, None))).unwrap_err().reason, Reason::Busy);
        let decline = rig.quote(&large(ask(10.0, Some(30.0)))).unwrap_err();
        assert!(decline.earliest.unwrap().as_secs() > 139);
    }
}

#[test]
fn the_owners_load_is_subtracted() {
    let mut rig = one_core();
    assert!(rig.quote(&ask(10.0, Some(20.0))).is_ok());
    let (free_memory, free_disk, outside_load) = (MEMORY, MEMORY, Cores::about(0.5));
    for _ in 0..20 {
        rig.machine
            .sense(rig.now, Volatile { outside_load, free_memory, free_disk, on_battery: false });
    }
    assert_eq!(rig.quote(&ask(10.0, Some(20.0))).unwrap_err().earliest.unwrap().as_secs(), 28);
}

#[test]
fn a_machine_that_has_lost_jobs_is_less_sure_of_long_ones() {
    let mut rig = one_core();
    (0..7).for_each(|_| rig.machine.uptime.note(Duration::from_secs(60), true));
    let odds = |runtime: f64| rig.quote(&ask(runtime, Some(runtime * 9.0))).ok()?.confidence;
    assert_eq!(odds(60.0), Some(Confidence::of(0.999)));
    assert!((0.95..0.96).contains(&odds(3600.0).unwrap().get()));
    assert_eq!(odds(86_400.0), None, "it loses a job a day");
}

#[test]
fn the_time_for_inputs_to_arrive_counts_at_the_rate_that_the_machine_has_seen() {
    let mut rig = one_core();
    let mut large = ask(10.0, Some(1e6));
    large.needs.disk = Bytes(500_000_000);
    let finish = |rig: &Rig| rig.quote(&large).unwrap().finish.unwrap().p50.as_secs();
    assert_eq!(finish(&rig), 20);

    rig.book(large.clone(), 1.0).unwrap();
    rig.now = rig.now + Duration::from_secs(100);
    rig.run_to_the_end();
    assert_eq!(finish(&rig), 110);
}
