//! Counter-offers: an offer that nobody takes, with one term changed so that somebody would.
//!
//! The nodes' answers suggest each change, and a query of its own then confirms it.

use futures::future::join_all;
use sord_profiles::{Confidence, Cores};
use sord_protocol::Tally;

use super::{
    caller::Caller,
    failure::Result,
    jobs::bids,
    schema::{Bids, CounterOffer, JobRequest, Offers},
};

/// Lower odds are no use to anyone.
const LEAST_CONFIDENCE: f64 = 0.1;

pub(super) async fn respond_to(caller: &Caller, offer: &JobRequest) -> Result<Offers> {
    let answers = bids(caller, offer.clone()).await?;
    if bidder(&answers).is_some() {
        return Ok(Offers {
            state: "pending".into(),
            counter_offers: Vec::new(),
            declined: Vec::new(),
        });
    }
    let changes = [
        ("deadline", Vec::from_iter(later_deadline(offer, &answers))),
        ("confidence", Vec::from_iter(lower_confidence(caller, offer).await)),
        ("cores", fewer_cores(caller, offer).await),
        ("start", Vec::from_iter(later_start(offer, &answers))),
    ];
    let confirmed = join_all(changes.map(|(term, offers)| first_taken(caller, term, offers))).await;
    Ok(Offers {
        state: "rejected".into(),
        counter_offers: confirmed.into_iter().flatten().collect(),
        declined: Bids::from(answers).declined,
    })
}

async fn first_taken(caller: &Caller, term: &str, offers: Vec<JobRequest>) -> Option<CounterOffer> {
    for offer in offers {
        if let Some(node) = bids(caller, offer.clone()).await.ok().as_ref().and_then(bidder) {
            return Some(CounterOffer { term: term.into(), node, offer });
        }
    }
    None
}

fn bidder(answers: &Tally) -> Option<String> {
    answers.answers.first().filter(|best| best.verdict.is_ok()).map(|best| best.name.to_string())
}

fn later_deadline(offer: &JobRequest, answers: &Tally) -> Option<JobRequest> {
    let deadline = Some((answers.earliest()?.as_secs_f64() * 1.03).ceil());
    Some(JobRequest { deadline, ..offer.clone() })
}

/// Any deadline moves with it.
fn later_start(offer: &JobRequest, answers: &Tally) -> Option<JobRequest> {
    let starts =
        answers.answers.iter().filter_map(|answer| answer.verdict.as_ref().err()?.free_from);
    let start = starts.min()?.as_secs_f64().ceil() + 1.0;
    let deadline = offer.deadline.map(|deadline| deadline + start - offer.start.unwrap_or(0.0));
    Some(JobRequest { start: Some(start), deadline, ..offer.clone() })
}

/// The best odds that a node gives, less a margin, so that they still hold when the answer comes.
async fn lower_confidence(caller: &Caller, offer: &JobRequest) -> Option<JobRequest> {
    offer.deadline?;
    let answers = bids(caller, JobRequest { confidence: Some(Confidence::ANY), ..offer.clone() })
        .await
        .ok()?;
    let odds = answers.answers.iter().filter_map(|answer| {
        answer.verdict.as_ref().ok().filter(|bid| bid.is_founded())?.confidence
    });
    let odds = (odds.map(Confidence::get).fold(0.0, f64::max) * 100.0 - 1.0).floor() / 100.0;
    (odds >= LEAST_CONFIDENCE)
        .then(|| JobRequest { confidence: Some(Confidence::of(odds)), ..offer.clone() })
}

/// The most first. A declared run time grows in proportion.
async fn fewer_cores(caller: &Caller, offer: &JobRequest) -> Vec<JobRequest> {
    let Some(asked) = offer.cores.filter(|cores| *cores > Cores::ONE) else { return Vec::new() };
    let largest =
        caller.agent.census().await.iter().map(|node| node.cores.ceil()).max().unwrap_or(1);
    let halves =
        std::iter::successors(Some(largest.min(asked.ceil() - 1)), |cores| Some(cores / 2));
    let with = |cores: u32| JobRequest {
        cores: Some(Cores::whole(cores)),
        runtime: offer.runtime.map(|runtime| runtime * asked.get() / f64::from(cores)),
        ..offer.clone()
    };
    halves.take_while(|cores| *cores > 0).map(with).collect()
}
