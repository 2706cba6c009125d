//! The predictor on a log, job by job, knowing only what had happened when each was submitted.

use std::{collections::BTreeMap, slice};

use serde::Serialize;
use sord_profiles::{Estimate, Measure, Predictor, Run, Signature};

use crate::swf::Entry;

/// In seconds.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Prediction<'a> {
    pub job: &'a str,
    pub estimate: f64,
    /// Nine jobs in ten end within it.
    pub bound: f64,
}

/// Gives a prediction for each job, in the log's order.
pub struct Replay<'a> {
    log: std::iter::Enumerate<slice::Iter<'a, Entry>>,
    predictor: Predictor,
    /// By the bits of the time, which sort as times do, and the job's position in the log.
    future: BTreeMap<(u64, usize), Flight<'a>>,
}

/// A job that has been submitted, and has yet to start or to end.
struct Flight<'a> {
    entry: &'a Entry,
    user: String,
    signature: Signature,
    estimate: Estimate,
    has_started: bool,
}

impl<'a> Replay<'a> {
    /// The jobs must be in the order in which they were submitted.
    pub fn new(log: &'a [Entry]) -> Self {
        Self {
            log: log.iter().enumerate(),
            predictor: Predictor::default(),
            future: BTreeMap::new(),
        }
    }

    fn catch_up(&mut self, now: f64) {
        while let Some(next) =
            self.future.first_entry().filter(|next| next.key().0 <= now.to_bits())
        {
            let ((at, position), flight) = next.remove_entry();
            self.advance(f64::from_bits(at), position, flight);
        }
        while self.predictor.poll_change().is_some() {}
    }

    fn advance(&mut self, now: f64, position: usize, flight: Flight<'a>) {
        let id = position as u64;
        match flight.entry.runtime {
            None => self.predictor.forget(&flight.user, id),
            Some(runtime) if flight.has_started => {
                let run = Run::new(id, flight.signature, Measure::logged(runtime), now);
                self.predictor.learn(&flight.user, run, &flight.estimate);
            }
            Some(runtime) => {
                self.predictor.start(now, &flight.user, id, &flight.signature.traits);
                let started = Flight { has_started: true, ..flight };
                self.future.insert(((now + runtime).to_bits(), position), started);
            }
        }
    }
}

impl<'a> Iterator for Replay<'a> {
    type Item = Prediction<'a>;

    fn next(&mut self) -> Option<Self::Item> {
        let (position, entry) = self.log.next()?;
        self.catch_up(entry.submitted);
        let (user, signature) = (entry.request.user.to_string(), entry.request.signature());
        let estimate =
            self.predictor.submit(entry.submitted, &user, position as u64, &signature.traits);
        let prediction = Prediction {
            job: &entry.number,
            estimate: estimate.typical.into(),
            bound: estimate.runtime.quantile(0.9),
        };
        let flight = Flight { entry, user, signature, estimate, has_started: false };
        self.future.insert(((entry.submitted + entry.wait).to_bits(), position), flight);
        Some(prediction)
    }
}
