//! Which programs or ports are there, and since when.

/// Sampling catches something brief only now and then, so its having been missed in earlier runs
/// proves nothing. Only what stays is held against a job.
#[derive(Debug)]
pub(crate) struct Roster<T> {
    /// In the order in which they came.
    present: Vec<(T, f32)>,
}

impl<T> Default for Roster<T> {
    fn default() -> Self {
        Self { present: Vec::new() }
    }
}

impl<T: Clone + PartialEq> Roster<T> {
    /// Gives those that have just come.
    pub(crate) fn update(&mut self, now: f32, present: &[T]) -> impl Iterator<Item = &T> {
        self.present.retain(|(item, _)| present.contains(item));
        let stayed = self.present.len();
        for item in present {
            if self.present.iter().all(|(known, _)| known != item) {
                self.present.push((item.clone(), now));
            }
        }
        self.present[stayed..].iter().map(|(item, _)| item)
    }

    /// Those that have been there ever since `then`, the earliest first.
    pub(crate) fn since(&self, then: f32) -> impl Iterator<Item = &T> {
        self.present.iter().filter(move |(_, came)| *came <= then).map(|(item, _)| item)
    }
}
