//! MPI jobs: ranks that run on several nodes at the same time, or on none.
//!
//! The ranks that share a node are a crew. The job's own attempt is its first crew, and each of the others is
//! a job that lasts as long as that attempt. Whatever befalls one of them befalls the attempt.
//!
//! All are awarded at once. A booking holds nothing until it is confirmed, and if one node declines, all are
//! withdrawn before anything is tried again. So no job waits while it holds a node, and rivals cannot deadlock.

mod ending;
mod mustering;
mod running;
pub(super) mod seating;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sord_profiles::NodeName;
use sord_trust::NodeId;

pub(super) use self::mustering::Muster;
use super::{Entry, Job, Keeper, Phase, Saved, Verdict};
use crate::{Arrival, JobId, Outcome, Time, outbox::Context};

/// What is stored of a job that has ranks.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Gang {
    /// Those of its present or last attempt, by rank.
    pub crews: Vec<Hand>,
    /// The processor time of all but the first, once they have ended.
    pub others_cpu: Duration,
    /// Whether any of them may have started.
    pub(super) has_begun: bool,
    pub(super) is_cancelled: bool,
}

/// One crew, as its keeper knows it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Hand {
    pub job: JobId,
    pub ranks: u32,
    pub node: NodeName,
    /// Its part of the latest checkpoint that is whole for every crew.
    saved: Option<Saved>,
}

/// What is kept in memory of a crew, and for the first one of its whole job.
#[derive(Debug, Default)]
pub(super) struct Rally {
    arrival: Option<Arrival>,
    /// The latest request for a checkpoint that it has dealt with, and for which it has nothing left to copy.
    served: u64,
    /// How the first crew ended, until the others have.
    end: Option<(Verdict, Option<(Outcome, Time)>)>,
    joining: Joining,
    /// The latest request that has gone to every crew, and when the next is due.
    asked: u64,
    next_checkpoint: Option<Time>,
    search: mustering::Search,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum Joining {
    #[default]
    NotYet,
    UnderWay,
    /// It failed, and is tried again then.
    Again(Time),
    Done,
}

impl Rally {
    /// Only what has been learned of the pool outlasts an attempt.
    pub(super) fn leave(&mut self) {
        *self = Self { search: std::mem::take(&mut self.search), ..Self::default() };
    }

    pub(super) fn has_ended(&self) -> bool {
        self.end.is_some()
    }
}

impl Keeper {
    /// Moves a job that has ranks on, whatever has changed.
    pub(super) fn tend_gang(&mut self, cx: &mut Context<'_>, id: JobId) {
        let Some(job) = self.job(id).filter(|job| job.gang.is_some() && job.away().is_none())
        else {
            return;
        };
        if matches!(job.phase, Phase::Placed(_)) && !self.wind_up(cx, id) {
            self.open_barrier(cx, id);
            self.checkpoint_together(cx, id);
        }
    }

    /// The job that has these ranks, if it is one of its crews.
    pub(super) fn lead_of(&self, id: JobId) -> Option<JobId> {
        let job = self.job(id)?;
        job.lead().or(job.gang.as_ref().map(|_| id))
    }

    /// Its crews by rank, while it has an attempt.
    fn crews(&self, id: JobId) -> impl Iterator<Item = &Entry> + Clone {
        let gang = self
            .job(id)
            .filter(|job| matches!(job.phase, Phase::Placed(_)))
            .and_then(|job| job.gang.as_deref());
        gang.into_iter().flat_map(|gang| &gang.crews).filter_map(|hand| self.jobs.get(&hand.job))
    }

    fn gang_mut(&mut self, id: JobId) -> Option<&mut Gang> {
        self.jobs.get_mut(&id)?.job.gang.as_deref_mut()
    }
}

fn node_of(job: &Job) -> Option<NodeId> {
    job.placement().map(|placement| placement.contact.id)
}
