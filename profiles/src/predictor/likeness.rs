//! How alike two jobs are.

use crate::{Hint, Traits};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Likeness {
    pub(super) application: Relation,
    pub(super) arguments: Arguments,
    /// Whether nothing that was declared sets them apart.
    pub(super) hint: bool,
    pub(super) cores: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Relation {
    Other,
    /// An edited script, or a rebuilt program.
    Lineage,
    Same,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Arguments {
    Other,
    /// Only numbers and input files differ.
    Shape,
    Same,
}

impl Likeness {
    /// How many degrees of kin there are.
    pub(super) const KINS: u8 = 8;
    pub(super) const CLOSEST_KIN: u8 = Self::KINS - 1;

    pub(super) fn of(job: &Traits, earlier: &Traits) -> Self {
        let application = if job.application == earlier.application {
            Relation::Same
        } else if job.lineage == earlier.lineage {
            Relation::Lineage
        } else {
            Relation::Other
        };
        let arguments = if job.shape != earlier.shape {
            Arguments::Other
        } else if (job.arguments, job.input) == (earlier.arguments, earlier.input) {
            Arguments::Same
        } else {
            Arguments::Shape
        };
        let hint = match job.hint {
            None => true,
            Some(Hint::Expected(_)) if arguments == Arguments::Same => true,
            Some(_) => job.hint == earlier.hint,
        };
        Self { application, arguments, hint, cores: job.cores == earlier.cores }
    }

    pub(super) fn is_related(self) -> bool {
        self.application != Relation::Other
    }

    /// A coarse degree, in which the application counts most and the cores least.
    pub(super) fn kin(self) -> u8 {
        let terms = self.hint && self.arguments != Arguments::Other;
        u8::from(self.is_related()) << 2 | u8::from(terms) << 1 | u8::from(self.cores)
    }

    /// All of it, as a number under 36.
    pub(super) fn index(self) -> u8 {
        let coarse = self.application as u8 * 3 + self.arguments as u8;
        coarse << 2 | u8::from(self.hint) << 1 | u8::from(self.cores)
    }
}
