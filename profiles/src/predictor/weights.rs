//! Small tables of scores, learned online by Adagrad.

use serde::{Deserialize, Serialize};

/// A cell that has seen much moves little, though never so little that it stops following.
const MOST_SEEN: f32 = 3000.0;

/// Rows of `N` scores, which all start at zero. Only those that have moved are stored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<(u16, Vec<f32>)>", into = "Vec<(u16, Vec<f32>)>")]
pub(super) struct Weights<const ROWS: usize, const N: usize>(Vec<Row<N>>);

#[derive(Debug, Clone, Copy, PartialEq)]
struct Row<const N: usize> {
    scores: [f32; N],
    /// The sum of its squared gradients.
    seen: f32,
}

impl<const ROWS: usize, const N: usize> Weights<ROWS, N> {
    pub(super) fn row(&self, row: usize) -> [f32; N] {
        self.0[row].scores
    }

    /// `base` plus these rows.
    pub(super) fn sum(&self, rows: impl Iterator<Item = usize>, base: [f32; N]) -> [f32; N] {
        rows.map(|row| self.row(row))
            .fold(base, |sum, row| std::array::from_fn(|i| sum[i] + row[i]))
    }

    pub(super) fn learn(
        &mut self,
        rows: impl Iterator<Item = usize>,
        gradient: [f32; N],
        rate: f32,
    ) {
        let size: f32 = gradient.iter().map(|part| part * part).sum();
        for row in rows {
            let Row { scores, seen } = &mut self.0[row];
            *seen = (*seen + size).min(MOST_SEEN);
            let step = rate / (*seen + 0.3).sqrt();
            *scores = std::array::from_fn(|i| scores[i] + step * gradient[i]);
        }
    }
}

impl<const ROWS: usize, const N: usize> Default for Weights<ROWS, N> {
    fn default() -> Self {
        Self(vec![Row { scores: [0.0; N], seen: 0.0 }; ROWS])
    }
}

impl<const ROWS: usize, const N: usize> From<Weights<ROWS, N>> for Vec<(u16, Vec<f32>)> {
    fn from(weights: Weights<ROWS, N>) -> Self {
        let moved = (0..).zip(weights.0).filter(|(_, row)| row.seen > 0.0);
        moved.map(|(index, row)| (index, [&[row.seen], &row.scores[..]].concat())).collect()
    }
}

impl<const ROWS: usize, const N: usize> From<Vec<(u16, Vec<f32>)>> for Weights<ROWS, N> {
    fn from(moved: Vec<(u16, Vec<f32>)>) -> Self {
        let mut weights = Self::default();
        for (index, values) in moved {
            if let (Some(row), [seen, scores @ ..]) =
                (weights.0.get_mut(usize::from(index)), &*values)
                && let Ok(scores) = scores.try_into()
            {
                *row = Row { scores, seen: *seen };
            }
        }
        weights
    }
}
