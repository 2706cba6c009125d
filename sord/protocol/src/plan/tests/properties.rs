//! Seeded properties of any plan.

use std::{collections::BTreeSet, time::Duration};

use proptest::{collection::vec, option, prelude::*, sample::select, test_runner::RngSeed};
use sord_profiles::{Bytes, Confidence, Cores};

use super::rig::{MEMORY, Rig, ask};
use crate::{
    Ask, Time,
    plan::{Booking, Capacity, Lever, Plan, Staging, Terms, forecast::forecast},
};

const CORES: u32 = 2;

fn any_ask() -> impl Strategy<Value = Ask> {
    let times = (1.0..30.0_f64, option::weighted(0.9, 1.0..150.0_f64));
    let needs = (select(vec![0.5, 1.0, 2.0]), 1..12_u64, select(vec![0, 0, 1, 2]));
    (times, needs, select(vec![0.5, 0.9, 0.99])).prop_map(|(times, needs, confidence)| {
        let mut ask = Ask { confidence: Confidence::of(confidence), ..ask(times.0, times.1) };
        ask.needs.cores = Cores::about(needs.0);
        (ask.needs.memory, ask.needs.gpus) = (Some(Bytes::gib(needs.1)), needs.2);
        ask
    })
}

/// A machine that has been offered each job in turn, a second apart.
fn loaded(asks: Vec<Ask>) -> Rig {
    let mut rig = Rig::new(CORES, Lever::Weights);
    for ask in asks {
        let seconds = ask.needs.estimate.as_ref().unwrap().runtime.quantile(0.5);
        let _ = rig.book(ask, seconds);
        rig.run_for(1.0);
    }
    rig
}

/// The odds of each promise, with what was agreed.
fn standings(plan: &Plan, capacity: &Capacity) -> Vec<(f64, f64)> {
    let order: Vec<&Booking> = plan.by_urgency().into_iter().map(|(_, b)| b).collect();
    let promises = order.iter().zip(forecast(Time::ZERO, capacity, &order)).filter_map(
        |(booking, forecast)| {
            let (due, agreed) = booking.promise()?;
            let seconds = due.since(Time::ZERO).as_secs_f64();
            Some((forecast.map_or(0.0, |forecast| forecast.within(seconds)), agreed.get()))
        },
    );
    promises.collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(150)
    })]

    #[test]
    fn no_admission_takes_a_promise_below_its_agreed_confidence(asks in vec(any_ask(), 1..16)) {
        let offered = Cores::whole(CORES);
        let capacity = Capacity { offered, cores: offered.get(), speed: 1.0, memory: MEMORY, staging: Staging::default(), uptime: Default::default(), gpus: u64::MAX, supply: Default::default() };
        let mut rig = Rig::new(CORES, Lever::Weights);
        for ask in asks {
            let _ = rig.book(ask, 1.0);
            for (odds, agreed) in standings(rig.machine.plan(), &capacity) {
                prop_assert!(odds >= agreed, "{odds} against {agreed}");
            }
        }
        let fillers = rig.machine.plan().iter().filter(|(_, b)| b.terms == Terms::Filler);
        prop_assert!(fillers.map(|(_, b)| b.cores).sum::<Cores>() <= offered);
    }

    #[test]
    fn the_earliest_deadline_is_taken(asks in vec(any_ask(), 0..12), ask in any_ask()) {
        let rig = loaded(asks);
        let hopeless = Ask { deadline: Some(Duration::from_millis(100)), ..ask };
        let deadline = rig.quote(&hopeless).unwrap_err().earliest;
        prop_assert!(deadline.is_some());
        let bid = rig.quote(&Ask { deadline, ..hopeless });
        prop_assert!(bid.as_ref().is_ok_and(|bid| bid.promised), "{bid:?}");
    }

    /// The odds may dip where a later deadline puts the job behind another promise. They never dip
    /// elsewhere, nor below what was asked for.
    #[test]
    fn a_later_deadline_is_no_worse(asks in vec(any_ask(), 0..8), ask in any_ask()) {
        let rig = loaded(asks);
        let mut before = None;
        for deadline in (1..40).map(|step| Duration::from_secs(step * 5)) {
            let bid = rig.quote(&Ask { deadline: Some(deadline), ..ask.clone() });
            let promises = rig.machine.plan().promises();
            let due_sooner = promises.filter(|(due, _)| *due <= rig.now + deadline).count();
            let Ok(bid) = bid else {
                prop_assert!(before.is_none(), "{deadline:?} is declined: {bid:?}");
                continue;
            };
            let (confidence, place) = (bid.confidence.unwrap(), (due_sooner, bid.finish));
            prop_assert!(confidence >= ask.confidence);
            if let Some((earlier, _)) = before.filter(|(_, was)| *was == place) {
                prop_assert!(confidence >= earlier, "{earlier} fell to {confidence}");
            }
            before = Some((confidence, place));
        }
    }

    #[test]
    fn memory_and_gpus_are_never_handed_out_twice(asks in vec(any_ask(), 1..12)) {
        let mut rig = Rig::new(CORES, Lever::Weights);
        let mut asks = asks.into_iter();
        while rig.tick(4.0) || asks.len() > 0 {
            let running = || rig.running().map(|(_, job)| job);
            prop_assert!(running().filter_map(|job| job.ask.needs.memory).sum::<Bytes>() <= MEMORY);
            let gpus: BTreeSet<_> = running().flat_map(|job| job.gpus.iter().flatten()).collect();
            let wanted: u32 = running().map(|job| job.ask.needs.gpus).sum();
            prop_assert_eq!(gpus.len() as u32, wanted);
            asks.next().map(|ask| rig.book(ask, 12.0));
        }
    }
}
