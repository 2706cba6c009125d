//! Reshaping a density around landmarks, such as a time limit that few jobs outlast.

use serde::{Deserialize, Serialize};

use super::{
    density::{Density, sum},
    weights::Weights,
};

/// Offsets in log time from a landmark, which are closest where a limit cuts jobs off.
const EDGES: [f32; 19] = [
    -7.0, -5.5, -4.0, -3.0, -2.2, -1.5, -1.0, -0.62, -0.34, -0.18, -0.1, -0.02, 0.02, 0.06, 0.14,
    0.3, 0.7, 1.5, 3.0,
];
const STRETCHES: usize = EDGES.len() + 1;
const SITUATIONS: usize = 48;
const RATE: f32 = 0.2;

/// A point in log time, and which row of factors applies around it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Landmark {
    pub(super) log_seconds: f32,
    pub(super) situation: u8,
}

/// A landmark, with the share of the final density that lay in each stretch around it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Tilted {
    landmark: Landmark,
    shares: [f32; STRETCHES],
}

/// A log factor for each situation and stretch.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Tilts(Weights<SITUATIONS, STRETCHES>);

impl Tilts {
    pub(super) fn apply(&self, density: &mut Density, landmarks: &[Landmark]) -> Vec<Tilted> {
        for landmark in landmarks {
            let factors =
                self.0.row(landmark.situation.into()).map(|log| log.clamp(-9.0, 9.0).exp());
            for (stretch, factor) in density.stretches(landmark.edges()).zip(factors) {
                stretch.iter_mut().for_each(|mass| *mass *= factor);
            }
        }
        let measure = |&landmark: &Landmark| {
            let mut shares = [0.0; STRETCHES];
            for (share, stretch) in shares.iter_mut().zip(density.stretches(landmark.edges())) {
                *share = sum(stretch);
            }
            let total = sum(&shares);
            Tilted { landmark, shares: shares.map(|share| share / total + 1e-20) }
        };
        landmarks.iter().map(measure).collect()
    }

    /// A job that was `stopped` might have ended in its stretch, or in any above.
    pub(super) fn learn(&mut self, tilted: &Tilted, log_seconds: f32, stopped: bool, weight: f32) {
        let Tilted { landmark, shares } = tilted;
        let first = landmark.edges().partition_point(|edge| *edge <= log_seconds);
        let possible = first..if stopped { STRETCHES } else { first + 1 };
        let chance = sum(&shares[possible.clone()]);
        let gradient = std::array::from_fn(|stretch| {
            let observed = if possible.contains(&stretch) { shares[stretch] / chance } else { 0.0 };
            (observed - shares[stretch]) * weight
        });
        self.0.learn([landmark.situation.into()].into_iter(), gradient, RATE);
    }
}

impl Landmark {
    fn edges(&self) -> [f32; EDGES.len()] {
        EDGES.map(|offset| self.log_seconds + offset)
    }
}
