//! A density over log time, on a grid.

use crate::distribution::{LEVELS, logistic};

/// A bin is 4% wide.
const STEP: f32 = 0.04;
/// From a millisecond to ten years.
const BINS: usize = 672;
const LOWEST: f32 = -7.2;
/// Added at each step of a decay, so that it never reaches the slow subnormal numbers.
const FLOOR: f32 = 1e-20;

/// A value for each kernel: a narrow, a middling and a wide Laplace, and an exponential that lies
/// wholly above its centre.
pub(super) type PerKernel = [f32; 4];
const SCALES: PerKernel = [0.025, 0.15, 0.7, 1.5];
const REACHES_DOWN: PerKernel = [1.0, 1.0, 1.0, 0.0];

pub(super) struct Density {
    /// The centre of the first bin.
    origin: f32,
    mass: [f32; BINS],
}

/// Each kernel's density at `offset` from its centre.
pub(super) fn kernels_at(offset: f32) -> PerKernel {
    std::array::from_fn(|k| {
        let side = if offset < 0.0 { REACHES_DOWN[k] } else { 1.0 };
        side * decay(offset, k) / (SCALES[k] * (1.0 + REACHES_DOWN[k]))
    })
}

/// Each kernel's mass above `offset` from its centre.
pub(super) fn kernels_above(offset: f32) -> PerKernel {
    std::array::from_fn(|k| {
        let tail = decay(offset, k) / (1.0 + REACHES_DOWN[k]);
        if offset < 0.0 { 1.0 - tail * REACHES_DOWN[k] } else { tail }
    })
}

fn decay(offset: f32, kernel: usize) -> f32 {
    let distance = offset.abs() / SCALES[kernel];
    if distance > 20.0 { 0.0 } else { (-distance).exp() }
}

impl Density {
    /// The sum of weighted kernels. One bin is centred on `pivot`, so that no edge near it blurs.
    pub(super) fn of(pivot: f32, kernels: impl Iterator<Item = (f32, PerKernel)>) -> Self {
        let origin = LOWEST + (pivot - LOWEST).rem_euclid(STEP);
        let mut density = Self { origin, mass: [0.0; BINS] };
        let keep = SCALES.map(|scale| (-STEP / scale).exp());
        let peak: PerKernel =
            std::array::from_fn(|k| (1.0 - keep[k]) / (1.0 + keep[k] * REACHES_DOWN[k]));
        let mut spikes = [[0.0; 4]; BINS];
        for (centre, weights) in kernels {
            let spike = &mut spikes[density.bin(centre)];
            *spike = std::array::from_fn(|k| spike[k] + weights[k] * peak[k]);
        }

        // An exponential is a running sum, so two passes smooth all the kernels at once.
        let (mut rising, mut falling) = ([0.0; 4], [0.0; 4]);
        for (up, down) in (0..BINS).zip((0..BINS).rev()) {
            rising = std::array::from_fn(|k| rising[k] * keep[k] + (spikes[up][k] + FLOOR));
            density.mass[up] += (rising[0] + rising[1]) + (rising[2] + rising[3]);
            falling = std::array::from_fn(|k| falling[k] * keep[k]);
            density.mass[down] += falling[0] + falling[1] + falling[2];
            falling = std::array::from_fn(|k| falling[k] + (spikes[down][k] + FLOOR));
        }
        density
    }

    /// The stretches between `edges`, with one below the first and one above the last.
    pub(super) fn stretches<const N: usize>(
        &mut self,
        edges: [f32; N],
    ) -> impl Iterator<Item = &mut [f32]> {
        let ends = edges.map(|edge| self.bin(edge + STEP / 2.0));
        let (mut rest, mut start) = (&mut self.mass[..], 0);
        ends.into_iter()
            .chain([BINS])
            .filter_map(move |end| rest.split_off_mut(..end - std::mem::replace(&mut start, end)))
    }

    /// The log times at which the distribution reaches these ascending log-odds.
    pub(super) fn quantiles(&self, levels: [f64; LEVELS.len()]) -> [f32; LEVELS.len()] {
        let total = sum(&self.mass);
        let (mut bin, mut below, mut last) = (0, 0.0, f32::MIN);
        levels.map(|level| {
            let wanted = logistic(level) as f32 * total;
            while bin < BINS - 1 && below + self.mass[bin] < wanted {
                below += self.mass[bin];
                bin += 1;
            }
            let within = ((wanted - below) / self.mass[bin]).clamp(0.0, 1.0);
            last = (self.origin + (bin as f32 - 0.5 + within) * STEP).max(last + 1e-4);
            last
        })
    }

    /// The log time whose expected ratio to the real one, the lesser over the greater, is highest.
    pub(super) fn typical(&self) -> f32 {
        let keep = (-STEP).exp();
        let (mut ratios, mut rising, mut falling) = ([0.0_f32; BINS], 0.0, 0.0);
        for (up, down) in (0..BINS).zip((0..BINS).rev()) {
            rising = rising * keep + self.mass[up];
            falling = (falling + self.mass[down]) * keep;
            ratios[up] += rising;
            ratios[down.saturating_sub(1)] += falling;
        }
        let best = ratios.iter().enumerate().max_by_key(|(_, ratio)| ratio.to_bits());
        self.origin + best.map_or(0.0, |(bin, _)| bin as f32) * STEP
    }

    fn bin(&self, log_seconds: f32) -> usize {
        (((log_seconds - self.origin) / STEP + 0.5) as usize).min(BINS - 1)
    }
}

/// In eight lanes, which the compiler can add at once.
pub(super) fn sum(values: &[f32]) -> f32 {
    let (chunks, rest) = values.as_chunks::<8>();
    let lanes =
        chunks.iter().fold([0.0; 8], |sum, chunk| std::array::from_fn(|i| sum[i] + chunk[i]));
    lanes.iter().chain(rest).sum()
}
