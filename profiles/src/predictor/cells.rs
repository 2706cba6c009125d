//! Where in the tables a candidate's corrections lie. A cell is a row and a column, each under 16.

/// The first few tables are kept for each user too.
pub(super) const OWN_TABLES: usize = 3;
pub(super) const TABLES: usize = 11;
pub(super) const CELLS: usize = 256;
/// The column for what does not apply.
pub(super) const NONE: u8 = 15;

#[derive(Debug, Clone, Copy)]
pub(super) struct Cells(pub(super) [u8; TABLES]);

impl Cells {
    /// Its row in each of the first `tables`, which lie end to end.
    pub(super) fn rows(&self, tables: usize) -> impl Iterator<Item = usize> {
        self.0[..tables].iter().enumerate().map(|(table, cell)| table * CELLS + usize::from(*cell))
    }
}

pub(super) fn cell(row: u8, column: u8) -> u8 {
    row << 4 | column
}

/// How many of the edges a value has reached.
pub(super) fn step<const N: usize>(value: f32, edges: [f32; N]) -> u8 {
    edges.iter().map(|edge| u32::from(value >= *edge)).sum::<u32>() as u8
}

pub(super) fn count(count: usize) -> u8 {
    step(count as f32, [1.0, 2.0, 3.0, 4.0, 6.0, 8.0, 12.0, 16.0, 24.0, 32.0, 64.0, 128.0])
}

pub(super) fn age(seconds: f64) -> u8 {
    step(seconds as f32, [2.0, 6.0, 20.0, 60.0, 150.0, 400.0, 1e3, 3e3, 1e4, 3e4, 1e5, 4e5])
}

pub(super) fn magnitude(log_seconds: f32) -> u8 {
    ((log_seconds + 2.0) as u8).min(15)
}

pub(super) fn offset(log_seconds: f32, from: Option<f32>) -> u8 {
    const EDGES: [f32; 14] =
        [-5.0, -3.0, -1.8, -1.0, -0.5, -0.2, -0.04, 0.04, 0.2, 0.5, 1.0, 1.8, 3.0, 5.0];
    from.map_or(NONE, |from| step(log_seconds - from, EDGES))
}
