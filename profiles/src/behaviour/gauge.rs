//! The quantities by which a process tree is judged.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use super::AlertKind;
use crate::{Bytes, Human};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gauge {
    /// Bytes that cannot be dropped, so not file cache.
    Memory,
    Processes,
    /// Seconds on a reference core since it last waited.
    Busy,
    /// Seconds on a reference core since it last read or wrote.
    Silent,
    /// Seconds since it last did more than wake and go back to sleep.
    Idle,
    /// Seconds since it last woke at all.
    Asleep,
    /// Bytes read and written since it started.
    Moved,
    /// Bytes read and written each second.
    Flow,
}

/// A value for each gauge.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Levels([f32; Gauge::ALL.len()]);

impl Gauge {
    pub const ALL: [Self; 8] = [
        Self::Memory,
        Self::Processes,
        Self::Busy,
        Self::Silent,
        Self::Idle,
        Self::Asleep,
        Self::Moved,
        Self::Flow,
    ];

    /// What too much of it is called.
    pub fn kind(self) -> AlertKind {
        match self {
            Self::Memory => AlertKind::MemoryLeak,
            Self::Processes => AlertKind::ForkStorm,
            Self::Busy | Self::Silent => AlertKind::Spin,
            Self::Idle | Self::Asleep => AlertKind::Stall,
            Self::Moved | Self::Flow => AlertKind::IoFlood,
        }
    }

    /// A level with its unit.
    pub fn amount(self, level: f32) -> String {
        match self {
            Self::Memory | Self::Moved => Bytes(level as u64).to_string(),
            Self::Flow => format!("{}/s", Bytes(level as u64)),
            Self::Processes => format!("{level:.0}"),
            Self::Busy | Self::Silent | Self::Idle | Self::Asleep => {
                Human::seconds(level.into()).to_string()
            }
        }
    }

    /// Completes the sentence "It …".
    pub fn describe(self, level: f32) -> String {
        let amount = self.amount(level);
        match self {
            Self::Memory => format!("grew to {amount} of memory"),
            Self::Processes => format!("had {amount} processes"),
            Self::Busy => format!("computed for {amount} without a break"),
            Self::Silent => format!("computed for {amount} without reading or writing"),
            Self::Idle => format!("did nothing for {amount}"),
            Self::Asleep => format!("did not wake for {amount}"),
            Self::Moved | Self::Flow => format!("read and wrote {amount}"),
        }
    }
}

impl Levels {
    pub fn from_fn(level: impl FnMut(Gauge) -> f32) -> Self {
        Self(Gauge::ALL.map(level))
    }
}

impl Index<Gauge> for Levels {
    type Output = f32;

    fn index(&self, gauge: Gauge) -> &f32 {
        &self.0[gauge as usize]
    }
}

impl IndexMut<Gauge> for Levels {
    fn index_mut(&mut self, gauge: Gauge) -> &mut f32 {
        &mut self.0[gauge as usize]
    }
}
