//! How an application behaves when all is well, and the terms in which a departure is told.
//!
//! The integrity monitor sums a run up as a [`Behaviour`]. The keeper learns from those, and gives
//! the next job a [`Baseline`]. What breaks it is a [`Finding`], and [`Rules`] say what follows.

mod finding;
mod gauge;
mod kind;
mod rules;

use serde::{Deserialize, Serialize};

pub use self::{
    finding::{Finding, Pattern},
    gauge::{Gauge, Levels},
    kind::{AlertKind, UnknownKind},
    rules::{Action, Rules, RulesError},
};
use crate::Key;

/// What runs did, at the most.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    pub peaks: Levels,
    /// By [`Key::of_program`].
    pub programs: Vec<Key>,
    /// The TCP ports that were listened on at once.
    pub ports: u16,
    /// The processors that could be seen, by which many programs size their pools of workers.
    pub processors: u16,
    /// Whether most of the time went on computing, and not on waiting.
    pub computes: bool,
}

/// One run, as the integrity monitor saw it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Behaviour {
    pub extent: Extent,
    pub judgement: Judgement,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Judgement {
    #[default]
    Normal,
    /// It may be a fault, or the first sign of a lasting change.
    Flagged(Vec<AlertKind>),
    /// It did what no number of repeats makes normal.
    Condemned,
}

/// What a job is expected to do, from its application's normal runs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    pub runs: u32,
    /// Its peaks are restated for the job's input and arguments.
    pub extent: Extent,
    /// How many times more than the most similar run the job may have to do.
    pub reach: f32,
}

impl Extent {
    /// For each application.
    pub const MOST_PROGRAMS: usize = 64;

    /// Notes that a program ran. The one that has not been seen for longest may make way.
    pub fn note_program(&mut self, program: Key) {
        self.programs.retain(|known| *known != program);
        if self.programs.len() >= Self::MOST_PROGRAMS {
            self.programs.remove(0);
        }
        self.programs.push(program);
    }

    /// Grows to cover `other` too.
    pub fn cover(&mut self, other: &Self) {
        self.peaks = Levels::from_fn(|gauge| self.peaks[gauge].max(other.peaks[gauge]));
        other.programs.iter().for_each(|program| self.note_program(*program));
        self.ports = self.ports.max(other.ports);
        self.processors = self.processors.max(other.processors);
        self.computes |= other.computes;
    }
}

impl Key {
    /// Digits and dots are left out, since nodes have different versions of `python3.11`.
    pub fn of_program(name: &str) -> Self {
        Self::of([name.replace(|letter: char| letter.is_ascii_digit() || letter == '.', "")])
    }
}
