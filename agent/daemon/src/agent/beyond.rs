//! Where a coupler or a gateway has jobs run, and asking there for advice.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use sord_profiles::Front;
use sord_protocol::{Advice, Ask, Gateway, Input, Remit, Reply, Request};
use sord_runner::Coupler;
use tokio::sync::watch;

use crate::{agent::Agent, blocking::blocking};

/// Longer than the node waits for it.
const PATIENCE: Duration = Duration::from_secs(5);
/// Between surveys of a cluster, and sooner while it does not answer.
const SURVEY: [Duration; 2] = [Duration::from_secs(300), Duration::from_secs(10)];

#[derive(Debug, Clone)]
pub(crate) enum Beyond {
    Cluster(Arc<Coupler>),
    Pool(Crossing),
}

/// One of a gateway's two nodes' hold on the other.
#[derive(Debug, Clone)]
pub(crate) struct Crossing {
    pub(crate) gateway: watch::Receiver<Gateway>,
    pub(crate) other: watch::Receiver<Other>,
    pub(crate) is_downward: bool,
    /// Why the policy's file is not in force, if it is not.
    pub(crate) fault: Arc<Fault>,
}

#[derive(Debug, Clone)]
pub(crate) enum Other {
    Starting,
    Up(Arc<Agent>),
    /// With why.
    Gone(String),
}

/// The latest failure of something that is tried again and again.
#[derive(Debug, Default)]
pub(crate) struct Fault(Mutex<Option<String>>);

impl Beyond {
    pub(crate) async fn remit(&self) -> Remit {
        match self.clone() {
            Self::Cluster(coupler) => Remit::Cluster(
                blocking(move || coupler.survey().unwrap_or_else(|_| Front::empty(coupler.kind())))
                    .await,
            ),
            Self::Pool(crossing) if crossing.is_downward => {
                Remit::Domain(crossing.gateway.borrow().clone())
            }
            Self::Pool(crossing) => Remit::Parent(crossing.gateway.borrow().clone()),
        }
    }

    /// The other node of a gateway, if that is up.
    pub(crate) fn other_now(&self) -> Option<Arc<Agent>> {
        let Self::Pool(crossing) = self else { return None };
        if let Other::Up(other) = &*crossing.other.borrow() { Some(other.clone()) } else { None }
    }

    pub(crate) async fn advise(self, ask: Box<Ask>) -> Advice {
        match self {
            Self::Cluster(coupler) => {
                blocking(move || coupler.advise(&ask)).await.unwrap_or_else(|(advice, why)| {
                    tracing::debug!(%why, "the cluster gave no start");
                    advice
                })
            }
            Self::Pool(_) => {
                let Some(other) = self.other_now() else {
                    return Advice::unavailable("is not in touch with its other pool");
                };
                match tokio::time::timeout(PATIENCE, other.node.request(Request::Bid(ask, None)))
                    .await
                {
                    Ok(Reply::Bids(tally)) => Advice::Bids(tally),
                    Ok(Reply::Refused(refusal)) => Advice::refused(refusal),
                    _ => Advice::unavailable("got no answer from its other pool"),
                }
            }
        }
    }
}

impl Crossing {
    /// Gives `None` once it is gone for good.
    pub(crate) async fn other(&self) -> Option<Arc<Agent>> {
        let mut other = self.other.clone();
        match &*other.wait_for(|other| !matches!(other, Other::Starting)).await.ok()? {
            Other::Up(agent) => Some(agent.clone()),
            _ => None,
        }
    }

    pub(crate) async fn other_is_gone(&self) {
        if self.other.clone().wait_for(|other| matches!(other, Other::Gone(_))).await.is_err() {
            std::future::pending().await
        }
    }
}

impl Fault {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Option<String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Tells a coupler's node whenever its cluster has grown or shrunk. One that does not answer is taken
/// to be as it was.
pub(crate) async fn keep_surveying(agent: Arc<Agent>, coupler: Arc<Coupler>) {
    let examined = coupler.clone();
    if let Err(why) = blocking(move || examined.examine()).await {
        tracing::warn!(%why, "the cluster cannot be used at present");
    }
    loop {
        let is_known =
            present_front(&agent).await.is_some_and(|front| front.total.cores.get() > 0.0);
        tokio::time::sleep(SURVEY[usize::from(!is_known)]).await;
        let coupler = coupler.clone();
        match blocking(move || coupler.survey()).await {
            Ok(front) if present_front(&agent).await.as_ref() != Some(&front) => {
                agent.node.input(Input::Front(front)).await
            }
            Ok(_) => {}
            Err(why) => tracing::warn!(%why, "the cluster is not answering"),
        }
    }
}

pub(crate) async fn present_front(agent: &Agent) -> Option<Front> {
    agent.node.inspect(|node| node.profile().facts.front.as_deref().cloned()).await
}
