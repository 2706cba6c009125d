//! A gateway: two nodes in one process, one in its own pool and one in the parent, each a broker for
//! the other's pool. The second has a whole state folder of its own, inside the first one's.

use std::{
    net::SocketAddr,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use sord_host::Offer;
use sord_profiles::{Cores, NodeName};
use sord_protocol::{Gateway, Input, Lending, Reason, Reply, Request};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    Error, Settings, StateFolder,
    agent::Agent,
    beyond::{Beyond, Crossing, Fault, Other},
    clock::Clock,
    handle::blocking,
    start::serve,
    windows,
};

const TICK: Duration = Duration::from_millis(500);
/// The policy's hours are worked out again, and the domain is counted again, at least this often.
const REFRESH: Duration = Duration::from_secs(60);
/// For the second node to say farewell, once the first has.
const FAREWELL: Duration = Duration::from_secs(2);

#[derive(Debug, Clone)]
pub struct GatewaySettings {
    /// What the domain is called in its parent.
    pub name: NodeName,
    pub listen: SocketAddr,
    pub peers: Vec<String>,
    pub policy: PathBuf,
    pub read_policy: fn(&Path) -> Result<Lending, String>,
}

/// Tells one version of a file from the next.
type Stamp = Option<(u64, u64, i64, i64)>;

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

/// Passes each new policy to a gateway's node.
pub(crate) async fn keep_lending(agent: Arc<Agent>, mut gateway: watch::Receiver<Gateway>) {
    while gateway.changed().await.is_ok() {
        let lending = gateway.borrow_and_update().lending.clone();
        agent.node.input(Input::Lending(lending)).await;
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

async fn keep_reading(
    own: &GatewaySettings,
    mut read: Stamp,
    (gateway, fault): (&watch::Sender<Gateway>, &Fault),
    clock: Clock,
) -> ! {
    let mut refreshed = Instant::now();
    loop {
        sleep(TICK).await;
        let (path, read_policy) = (own.policy.clone(), own.read_policy);
        let news = blocking(move || {
            Some(stamp(&path)).filter(|now| *now != read).map(|now| (now, read_policy(&path)))
        })
        .await;
        let lending = match news {
            Some((now, Ok(lending))) => {
                tracing::info!(file = %own.policy.display(), "a new policy is in force");
                (read, *fault.lock()) = (now, None);
                lending
            }
            Some((now, Err(why))) => {
                tracing::error!(%why, "the policy's file is faulty, so the old policy stays in force");
                (read, *fault.lock()) = (now, Some(why));
                continue;
            }
            None if refreshed.elapsed() < REFRESH => continue,
            None => Lending::clone(&gateway.borrow().lending),
        };
        refreshed = Instant::now();
        gateway.send_modify(|gateway| gateway.lending = timed(&lending, clock));
    }
}

/// Counts the domain whenever the policy is renewed, or the gateway's neighbours have changed.
async fn keep_publishing(domain: &Agent, upward: &Crossing) -> ! {
    let Some(outer) = upward.other().await else { std::future::pending().await };
    let (mut gateway, mut published, mut neighbours) = (upward.gateway.clone(), None, Vec::new());
    gateway.mark_changed();
    loop {
        let cards = |node: &sord_protocol::Node| {
            node.neighbours().into_iter().map(|it| it.card).collect::<Vec<_>>()
        };
        let earlier = std::mem::replace(&mut neighbours, domain.node.inspect(cards).await);
        if earlier != neighbours || gateway.has_changed().unwrap_or(false) {
            let census = domain.census().await;
            let front = gateway.borrow_and_update().lending.front(&census);
            if published.as_ref() != Some(&front) {
                outer.node.input(Input::Front(published.insert(front).clone())).await;
            }
        }
        let _ = timeout(4 * TICK, gateway.clone().changed()).await;
    }
}

fn timed(lending: &Lending, clock: Clock) -> Arc<Lending> {
    let mut lending = lending.clone();
    lending
        .grants
        .iter_mut()
        .for_each(|grant| grant.closures = windows::closures(&grant.hours, clock));
    lending.into()
}

fn stamp(path: &Path) -> Stamp {
    path.metadata().ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()))
}
