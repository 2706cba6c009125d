//! The traits by which one job is likened to another.

use std::{fmt, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{Bytes, Cores};

/// A job, as the predictor sees it before it runs. The deadline is no part of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    /// For people: the program, and its script.
    pub name: Arc<str>,
    pub traits: Traits,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Traits {
    /// Absent in a log that does not say.
    pub application: Option<AppId>,
    /// The application by name, which an edited script or a rebuilt program keeps.
    pub lineage: Key,
    /// The arguments, without their numbers and the names of input files.
    pub shape: Key,
    /// The arguments as they are.
    pub arguments: Key,
    /// The logs of the first few numbers in the arguments.
    pub numbers: [f32; Traits::NUMBERS],
    /// The size of the inputs, without the application itself.
    pub input: Bytes,
    pub cores: Cores,
    pub hint: Option<Hint>,
}

/// What the user said of the run time, in seconds.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Hint {
    /// `--runtime`.
    Expected(f32),
    /// `--time-limit`, or the requested time in a log. Logged jobs often overrun it.
    Limit(f32),
}

/// The first 64 bits of a BLAKE3 hash.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Key(pub u64);

/// The hash of a program and, for an interpreter, its script.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct AppId(pub Key);

impl Signature {
    /// All that other users may learn of a job.
    pub(crate) fn anonymous(application: AppId, input: Bytes, cores: Cores) -> Self {
        let traits = Traits {
            application: Some(application),
            lineage: application.0,
            shape: Key::default(),
            arguments: Key::default(),
            numbers: [0.0; Traits::NUMBERS],
            input,
            cores,
            hint: None,
        };
        Self { name: Arc::default(), traits }
    }
}

impl Traits {
    pub const NUMBERS: usize = 4;

    /// A job in a log has no command line, so its arguments are no more than their shape.
    pub(crate) fn is_command(&self) -> bool {
        self.arguments != self.shape
    }

    /// Sizes under a kibibyte count as alike.
    pub(crate) fn log_input(&self) -> f32 {
        (self.input.0 as f32 + 1024.0).ln()
    }
}

impl Hint {
    /// What a user expects says more than what they allow.
    pub fn of(expected: Option<Duration>, limit: Option<Duration>) -> Option<Self> {
        let seconds = |time: Option<Duration>| time.map(|time| time.as_secs_f32().max(0.001));
        seconds(expected).map(Self::Expected).or(seconds(limit).map(Self::Limit))
    }

    pub fn duration(self) -> Duration {
        let (Self::Expected(seconds) | Self::Limit(seconds)) = self;
        Duration::try_from_secs_f32(seconds).unwrap_or_default()
    }

    pub(crate) fn log_seconds(self) -> f32 {
        let (Self::Expected(seconds) | Self::Limit(seconds)) = self;
        seconds.ln()
    }
}

impl Key {
    /// Each part's length is hashed too, so that no two lists run together.
    pub fn of<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> Self {
        let mut hasher = blake3::Hasher::new();
        for part in parts {
            hasher.update(&(part.as_ref().len() as u64).to_le_bytes()).update(part.as_ref());
        }
        let hash = hasher.finalize();
        Self(u64::from_le_bytes(std::array::from_fn(|index| hash.as_bytes()[index])))
    }
}

impl fmt::Display for AppId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:016x}", self.0.0))
    }
}
