//! A [`Provider`] whose jobs run elsewhere: on a cluster, in a nested domain, or in the parent pool.
//!
//! It has no plan of its own. Before it quotes, the driver asks whoever has one, and the message that
//! wanted the quote [waits](consulting) for that [`Advice`]. An attempt is forwarded as soon as its
//! files are here.

mod cluster;
mod consulting;
mod gateway;
mod lending;
mod providing;
#[cfg(test)]
mod tests;
mod veil;

use std::collections::BTreeMap;

use sord_profiles::{Amount, Cores, Facts, Front, FrontKind};

use self::cluster::Cluster;
pub(crate) use self::consulting::{Consultation, Consultations, Held};
pub use self::{
    cluster::Punctuality,
    consulting::{Advice, ConsultationId},
    gateway::{Gateway, Onward},
    lending::{Grant, Lending, Publicity, Users},
};
#[cfg(doc)]
use crate::Provider;
use crate::{Ask, AttemptId, Decline, Load, Reason, Route, Time, Uptime, User, plan::Staging};

/// What a node is a broker for.
#[derive(Debug, Clone)]
pub enum Remit {
    /// It is a coupler, and has first found the cluster to be so.
    Cluster(Front),
    /// It is a gateway's node in the parent pool.
    Domain(Gateway),
    /// It is a gateway's node in its own pool, and offers its machine as well.
    Parent(Gateway),
}

#[derive(Debug)]
pub(crate) struct Broker {
    beyond: Beyond,
    bookings: BTreeMap<AttemptId, Booking>,
    pub(crate) consultations: Consultations,
    staging: Staging,
    /// Users who have just had a job handed back, with until when they get no bid.
    resting: BTreeMap<User, Time>,
    changed: bool,
}

#[derive(Debug)]
enum Beyond {
    Cluster(Cluster),
    /// With the way in which jobs go through it.
    Gateway(Route, Gateway),
}

#[derive(Debug)]
struct Booking {
    ask: Ask,
    booked: Time,
    is_promised: bool,
    stage: Stage,
    /// How long a cluster said that it would wait.
    expected_wait: Option<f32>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Stage {
    Staging,
    Ready,
    Launched,
    Forwarded(Time),
    Begun,
}

impl Broker {
    pub(crate) fn new(remit: Remit, facts: &Facts, record: (Punctuality, Uptime)) -> Self {
        let beyond = match remit {
            Remit::Cluster(front) => Beyond::Cluster(Cluster::new(front, facts, record)),
            Remit::Domain(gateway) => Beyond::Gateway(Route::Domain, gateway),
            Remit::Parent(gateway) => Beyond::Gateway(Route::Parent, gateway),
        };
        let (bookings, consultations, staging, resting) = Default::default();
        Self { beyond, bookings, consultations, staging, resting, changed: true }
    }

    pub(crate) fn route(&self) -> Route {
        match self.beyond {
            Beyond::Cluster(_) => Route::Cluster,
            Beyond::Gateway(route, _) => route,
        }
    }

    pub(crate) fn first_front(&self) -> Option<Front> {
        match &self.beyond {
            Beyond::Cluster(cluster) => Some(cluster.front.clone()),
            Beyond::Gateway(route, _) => {
                (*route == Route::Domain).then(|| Front::empty(FrontKind::Domain))
            }
        }
    }

    pub(crate) fn holds(&self, attempt: AttemptId) -> bool {
        self.bookings.contains_key(&attempt)
    }

    pub(crate) fn set_lending(&mut self, lending: std::sync::Arc<Lending>) {
        if let Beyond::Gateway(_, gateway) = &mut self.beyond {
            (gateway.lending, self.changed) = (lending, true);
        }
    }

    /// What a coupler has learned, if it has anything to save.
    pub(crate) fn poll_record(&mut self) -> Option<(Punctuality, Uptime)> {
        let Beyond::Cluster(cluster) = &mut self.beyond else { return None };
        cluster.poll_record()
    }

    pub(crate) fn add_to(&self, load: Load) -> Load {
        let promises = self.bookings.values().filter(|booking| booking.is_promised).count() as u32;
        let taken =
            if self.route() == Route::Parent { Cores::ZERO } else { self.held(|_| true).cores };
        Load {
            room: load.room - taken,
            jobs: load.jobs + self.bookings.len() as u32,
            promises: load.promises + promises,
            ..load
        }
    }

    /// What is to be asked elsewhere about this job, unless it is declined out of hand.
    pub(crate) fn question(&self, now: Time, ask: &Ask, facts: &Facts) -> Result<Ask, Decline> {
        let needs = &ask.needs;
        let unfit = [
            (needs.ranks > 0, "ranks"),
            (needs.is_service(), "a service"),
            (needs.is_timed() || needs.booking.is_some(), "a start time or a reservation"),
            (needs.done.is_some(), "a job that resumes from a checkpoint"),
        ];
        if let Some((_, what)) = unfit.into_iter().find(|(applies, _)| *applies) {
            return Err(Decline::new(
                Reason::Requirement,
                format!("passes jobs on, and cannot pass on {what}"),
            ));
        }
        let deadline = ask.deadline.map(|deadline| deadline.saturating_sub(self.lead_time(ask)));
        let ask = Ask { deadline, ..ask.clone() };
        let question = match &self.beyond {
            Beyond::Cluster(cluster) => cluster.screen(&ask, facts, self).map(|()| ask.clone()),
            Beyond::Gateway(Route::Parent, gateway) => gateway.send_up(&ask, facts),
            Beyond::Gateway(_, gateway) if needs.is_probe() => return gateway.probe(&ask),
            Beyond::Gateway(_, gateway) => {
                gateway.lend(now, &ask, facts).and_then(|(question, grant)| {
                    grant
                        .has_room(needs.amount(), self.held(|it| grant.covers(&it.ask)))
                        .map(|()| question)
                })
            }
        }?;
        match self.resting.get(&ask.user).is_some_and(|until| now < *until) {
            true => Err(Decline::new(Reason::Booked, "has just had to hand a job back")),
            false => Ok(question),
        }
    }

    /// From an award until the job can be forwarded.
    fn lead_time(&self, ask: &Ask) -> std::time::Duration {
        sord_profiles::Human::seconds(
            self.staging.overhead + self.staging.seconds(ask.needs.disk, ask.needs.bandwidth),
        )
        .0
    }

    fn held(&self, counts: impl Fn(&Booking) -> bool) -> Amount {
        self.bookings.values().filter(|it| counts(it)).map(|it| it.ask.needs.amount()).sum()
    }

    /// The cores that are booked here, and of which no advice can know yet.
    fn unforwarded(&self) -> Cores {
        self.held(|it| matches!(it.stage, Stage::Staging | Stage::Ready | Stage::Launched)).cores
    }
}
