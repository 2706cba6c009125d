//! Quantities as types, and the way people write them.

mod compute;
mod money;
mod size;
mod time;
mod window;

pub use compute::{Confidence, Cores, Marks, Work};
pub use money::Money;
pub use size::Bytes;
pub use time::{Human, parse_deadline, parse_duration, slurm_minutes};
pub use window::Window;

/// Text that is not a quantity, or that could be more than one.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum UnitError {
    #[error("`{text}` is not {expected}")]
    Malformed { text: String, expected: &'static str },
    #[error("`{text}` is ambiguous: {hint}")]
    Ambiguous { text: String, hint: String },
    #[error("`{text}` is out of range: it must be {range}")]
    OutOfRange { text: String, range: &'static str },
}

impl UnitError {
    fn malformed(text: &str, expected: &'static str) -> Self {
        Self::Malformed { text: text.to_owned(), expected }
    }

    fn ambiguous(text: &str, hint: String) -> Self {
        Self::Ambiguous { text: text.to_owned(), hint }
    }

    fn out_of_range(text: impl ToString, range: &'static str) -> Self {
        Self::OutOfRange { text: text.to_string(), range }
    }
}
