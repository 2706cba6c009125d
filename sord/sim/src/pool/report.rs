//! What became of the jobs, one by one and in sum.

use serde::Serialize;
use sord_profiles::Confidence;

const BANDS: usize = 10;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Report {
    pub jobs: usize,
    /// Every job that did not end on time, the refused and the lost included.
    pub late: usize,
    pub refused: usize,
    pub lost: usize,
    pub promised: usize,
    /// Those of the promised that did not end on time.
    pub broken: usize,
    /// The part of the pool's capacity that was in use after warm-up.
    pub load: f64,
    /// Quotes, sweeps, lookups and their answers, for each job.
    pub messages_per_query: f64,
    /// From a second pass, whose deadlines say nothing of the true run times. It holds the jobs for
    /// which a confidence was stated, and is empty for a policy that states none.
    pub calibration: Vec<Band>,
    /// How many jobs of the second pass were promised.
    pub promised_in_calibration: usize,
}

/// The jobs whose stated confidence was in the same tenth.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Band {
    /// Their mean.
    pub stated: f64,
    /// The share of them that ended on time.
    pub met: f64,
    pub jobs: usize,
}

/// One pass over a workload.
pub(super) struct Replay {
    pub(super) fates: Vec<Fate>,
    pub(super) load: f64,
    pub(super) query_messages: u64,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Fate {
    pub(super) turnout: Turnout,
    pub(super) promised: bool,
    pub(super) stated: Option<Confidence>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Turnout {
    OnTime,
    Late,
    Refused,
    Lost,
}

impl From<Turnout> for Fate {
    fn from(turnout: Turnout) -> Self {
        Self { turnout, promised: false, stated: None }
    }
}

impl Report {
    pub(super) fn new(replay: &Replay, audited: &[Fate]) -> Self {
        let jobs = replay.fates.len();
        let count = |turnout| replay.fates.iter().filter(|fate| fate.turnout == turnout).count();
        let promised = |fates: &[Fate]| fates.iter().filter(|fate| fate.promised).count();
        Self {
            jobs,
            late: jobs - count(Turnout::OnTime),
            refused: count(Turnout::Refused),
            lost: count(Turnout::Lost),
            promised: promised(&replay.fates),
            broken: replay
                .fates
                .iter()
                .filter(|fate| fate.promised && fate.turnout != Turnout::OnTime)
                .count(),
            load: replay.load,
            messages_per_query: replay.query_messages as f64 / jobs as f64,
            calibration: (0..BANDS).filter_map(|band| Band::of(band, audited)).collect(),
            promised_in_calibration: promised(audited),
        }
    }
}

impl Band {
    fn of(band: usize, fates: &[Fate]) -> Option<Self> {
        let told = fates.iter().filter_map(|fate| Some((fate.stated?.get(), fate.turnout)));
        let band_of = |stated: f64| ((stated * BANDS as f64) as usize).min(BANDS - 1);
        let members: Vec<_> = told.filter(|(stated, _)| band_of(*stated) == band).collect();
        let jobs = members.len();
        let on_time = members.iter().filter(|(_, turnout)| *turnout == Turnout::OnTime).count();
        let stated = members.iter().map(|(stated, _)| stated).sum::<f64>() / jobs as f64;
        (jobs > 0).then(|| Self { stated, met: on_time as f64 / jobs as f64, jobs })
    }
}
