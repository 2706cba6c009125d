use std::{sync::Arc, time::Duration};

use proptest::{prelude::*, test_runner::RngSeed};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use sord_profiles::{Amount, Confidence, Cores, Estimate, Facts, Front, FrontKind};
use sord_trust::{NodeId, PoolId, SecretKey};

use super::{Advice, Broker, Gateway, Grant, Lending, Publicity, Remit, Users};
use crate::{
    Answer, Ask, AttemptId, Bid, Contact, Decline, Needs, Passage, Provider, Reason, Report, Tally,
    Time, User,
};

const MINUTE: Duration = Duration::from_secs(60);

fn node(seed: u8) -> NodeId {
    NodeId::of(&SecretKey::from_seed([seed; 32]))
}

fn facts() -> Facts {
    Facts::reference("site".parse().unwrap(), node(1).to_string(), 64)
}

fn ask(runtime: Duration, deadline: Duration) -> Ask {
    let needs = Needs { estimate: Some(Estimate::declared(runtime).into()), ..Needs::default() };
    Ask {
        user: User("alice".into()),
        needs,
        deadline: Some(deadline),
        confidence: Confidence::ANY,
        time_limit: None,
    }
}

fn slurm() -> Broker {
    let all = Amount { cores: Cores::whole(64), ..Amount::default() };
    Broker::new(
        Remit::Cluster(Front { total: all, largest: all, ..Front::empty(FrontKind::Slurm) }),
        &facts(),
        Default::default(),
    )
}

fn gateway(domain: u8, parent: u8) -> Gateway {
    let grant = Grant { users: Users(vec!["*".into()]), ..Grant::default() };
    let lending =
        Arc::new(Lending { publish: Publicity::Totals, grants: vec![grant], ..Lending::default() });
    Gateway {
        name: facts().node,
        domain: PoolId(node(domain).0),
        parent: PoolId(node(parent).0),
        lending,
    }
}

fn quote(broker: &mut Broker, ask: &Ask, advice: Advice) -> Result<Bid, Decline> {
    broker.consultations.in_hand = Some(advice);
    broker.quote(Time::ZERO, node(2), ask)
}

fn starting_in(start: Duration) -> Advice {
    Advice::Queue { start: Some(start), idle: Cores::ZERO, longest: None }
}

/// One job that waits so long, after `start` was expected.
fn live_through(broker: &mut Broker, start: Duration, waited: Duration) {
    let (attempt, job) = (AttemptId { job: 1.into(), number: 1 }, ask(MINUTE, 600 * MINUTE));
    let bid = quote(broker, &job, starting_in(start)).unwrap();
    broker.commit(Time::ZERO, attempt, &job, &bid);
    broker.observe(Time::ZERO, attempt, &Report::Forwarded);
    broker.observe(Time::ZERO + waited, attempt, &Report::Begun);
    broker.stop(attempt);
}

#[test]
fn odds_follow_how_a_clusters_starts_have_turned_out() {
    let (mut broker, mut rng, job) =
        (slurm(), Xoshiro256PlusPlus::seed_from_u64(9), ask(MINUTE, 20 * MINUTE));
    let odds = |broker: &mut Broker| {
        quote(broker, &job, starting_in(10 * MINUTE)).unwrap().confidence.unwrap().get()
    };
    assert!((0.9..0.96).contains(&odds(&mut broker)));
    // Three starts in ten come half an hour late.
    (0..200).for_each(|_| {
        live_through(&mut broker, 10 * MINUTE, MINUTE * if rng.random_bool(0.3) { 40 } else { 10 })
    });
    assert!((odds(&mut broker) - 0.7).abs() < 0.06);
    (0..200).for_each(|_| live_through(&mut broker, 10 * MINUTE, 9 * MINUTE));
    assert!(odds(&mut broker) > 0.99);
}

#[test]
fn a_job_that_the_cluster_would_cut_short_is_declined() {
    let advice =
        Advice::Queue { start: Some(Duration::ZERO), idle: Cores::ONE, longest: Some(60 * MINUTE) };
    let verdict =
        |minutes| quote(&mut slurm(), &ask(MINUTE * minutes, 600 * MINUTE), advice.clone());
    assert!(verdict(10).is_ok() && verdict(55).unwrap_err().detail.contains("ends a job after 1h"));
}

#[test]
fn one_offer_is_not_sold_twice_while_the_first_job_is_on_its_way() {
    let (job, attempt) = (ask(MINUTE, 60 * MINUTE), AttemptId { job: 1.into(), number: 1 });
    let offer = quote(&mut slurm(), &job, starting_in(Duration::ZERO));
    let answer = Answer::new(Contact { id: node(3), addresses: Vec::new() }, facts().node, offer);
    let advice = Advice::Bids(Tally::new(1, vec![answer], &job.needs));
    let mut broker = Broker::new(Remit::Domain(gateway(4, 5)), &facts(), Default::default());
    let bid = quote(&mut broker, &job, advice.clone()).unwrap();
    broker.commit(Time::ZERO, attempt, &job, &bid);
    assert!(broker.is_premature(Time::ZERO, &job, &advice));
    broker.observe(Time::ZERO, attempt, &Report::Forwarded);
    assert!(!broker.is_premature(Time::ZERO, &job, &advice));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), failure_persistence: None, cases: 64, ..Default::default() })]

    #[test]
    fn the_deadline_that_a_decline_names_is_one_that_is_promised(start in 0..5000u64, waits in prop::collection::vec(0..5000u64, 0..12)) {
        let (mut broker, start) = (slurm(), Duration::from_secs(start));
        waits.into_iter().for_each(|waited| live_through(&mut broker, start, Duration::from_secs(waited)));
        let wanting = |deadline| Ask { confidence: Confidence::DEFAULT, ..ask(MINUTE, deadline) };
        let earliest = quote(&mut broker, &wanting(MINUTE), starting_in(start)).unwrap_err().earliest.unwrap();
        prop_assert!(earliest > start && quote(&mut broker, &wanting(earliest), starting_in(start)).is_ok());
    }

    #[test]
    fn no_refusal_repeats_a_word_of_a_veiled_domains(reasons in prop::collection::vec(prop::sample::select(&Reason::ALL[..]), 1..5)) {
        let job = ask(MINUTE, MINUTE);
        let answer = |reason| Answer::new(Contact { id: node(3), addresses: Vec::new() }, "secret".parse().unwrap(), Err(Decline::new(reason, "secret")));
        let tally = Tally::new(1, reasons.into_iter().map(answer).collect(), &job.needs);
        let mut broker = Broker::new(Remit::Domain(gateway(4, 5)), &facts(), Default::default());
        let decline = quote(&mut broker, &job, Advice::Bids(tally)).unwrap_err();
        prop_assert!(!decline.detail.contains("secret") && decline.reason != Reason::Absent);
    }

    #[test]
    fn a_question_enters_no_pool_twice_however_gateways_are_wired(pools in prop::collection::vec(0..24u8, 1..40)) {
        let (mut question, mut visited) = (ask(MINUTE, MINUTE), vec![100]);
        for pool in pools {
            let gateway = gateway(pool, visited[visited.len() - 1]);
let Ok((next, _)) = gateway.lend(Time::ZERO, &question, &facts()) else { continue };
            prop_assert!(!visited.contains(&pool) && visited.len() <= Passage::MOST_GATEWAYS);
            question = next;
            visited.push(pool);
        }
    }
}
