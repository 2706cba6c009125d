//! A gateway: two nodes in one process, one in its own pool and one in the parent, each a broker for
//! the other's pool. The second has a whole state folder of its own, inside the first one's.

use std::{sync::Arc, time::Duration};

use sord_host::Offer;
use sord_profiles::Cores;
use sord_protocol::{Gateway, Reason, Reply, Request};
use tokio::{sync::watch, time::timeout};

use crate::{
    Error, GatewaySettings, Settings, StateFolder,
    agent::Agent,
    agent::beyond::{Beyond, Crossing, Fault, Other},
    clock::Clock,
    lending::{keep_publishing, keep_reading, stamp, timed},
    start::serve,
};

/// For the second node to say farewell, once the first has.
const FAREWELL: Duration = Duration::from_secs(2);

pub(crate) async fn run(
    settings: Settings,
    own: GatewaySettings,
    state: &StateFolder,
) -> Result<(), Error> {
    let above = StateFolder::lock(&StateFolder::of_parent(state.path()))?;
    let (domain, parent) = (state.pool_or_found()?.0.id, above.pool_id()?.ok_or(Error::NoParent)?);
    if domain == parent {
        return Err(Error::Loop);
    }
    let stamp = stamp(&own.policy);
    let lending = (own.read_policy)(&own.policy).map_err(Error::Policy)?;
    let lending = timed(&lending, Clock::open(&state.path().join("clock")));
    let gateway = watch::Sender::new(Gateway { name: own.name.clone(), domain, parent, lending });
    let ([inner, outer], fault) =
        ([(); 2].map(|()| watch::Sender::new(Other::Starting)), Arc::<Fault>::default());
    let crossing = |other: &watch::Sender<Other>, is_downward| Crossing {
        gateway: gateway.subscribe(),
        other: other.subscribe(),
        is_downward,
        fault: fault.clone(),
    };
    let (upward, downward) = (crossing(&outer, false), crossing(&inner, true));

    let facing_the_parent = facing_the_parent(&settings, &own, &above);
    let inside = serve(settings, state, Some((Beyond::Pool(upward.clone()), inner.clone())));
    let outside = async {
        let Some(domain) = downward.other().await else { return Ok(()) };
        refuse_a_loop(&domain, &downward).await?;
        tokio::select! {
            result = serve(facing_the_parent, &above, Some((Beyond::Pool(downward.clone()), outer.clone()))) => result,
            never = keep_reading(&own, stamp, (&gateway, &fault), domain.clock) => never,
            never = keep_publishing(&domain, &upward) => never,
        }
    };
    tokio::pin!(inside, outside);
    tokio::select! {
        result = &mut inside => {
            let _ = timeout(FAREWELL, outside).await;
            result
        }
        result = &mut outside => {
            match result {
                // The domain goes on by itself.
                Err(error @ (Error::Revoked | Error::Rejected(_))) => {
                    tracing::error!(%error, "the gateway is out of its parent pool");
                    outer.send_replace(Other::Gone(error.to_string()));
                }
                result => result?,
            }
            inside.await
        }
    }
}

fn facing_the_parent(settings: &Settings, own: &GatewaySettings, above: &StateFolder) -> Settings {
    let Offer { labels, bandwidth, .. } = settings.offer.clone();
    Settings {
        state: above.path().into(),
        name: own.name.clone(),
        listen: own.listen,
        peers: own.peers.clone(),
        http: None,
        offer: Offer { cores: Some(Cores::ZERO), labels, bandwidth, ..Offer::default() },
        aggregator: false,
        database: None,
        ..settings.clone()
    }
}

async fn refuse_a_loop(domain: &Agent, crossing: &Crossing) -> Result<(), Error> {
    let question = crossing.gateway.borrow().question_of_loops();
    let Reply::Bids(tally) = domain.node.request(Request::Bid(question.into(), None)).await else {
        return Ok(());
    };
    let is_loop = tally
        .answers
        .iter()
        .any(|it| it.verdict.as_ref().is_err_and(|it| it.reason == Reason::Loop));
    if is_loop { Err(Error::Loop) } else { Ok(()) }
}
