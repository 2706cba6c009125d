//! Spreading one piece of work over the machine's processors.

use std::{
    num::NonZero,
    panic,
    sync::{Mutex, PoisonError},
    thread,
};

/// More would mostly wait for memory.
const MOST_THREADS: usize = 8;

/// Does `work` on each of the parts, and gives the results in their order. No thread outlasts the call,
/// and none is started for a single part.
pub fn in_parallel<P: Send, R: Send>(
    parts: impl IntoIterator<Item = P>,
    work: impl Fn(P) -> R + Sync,
) -> Vec<R> {
    let parts = Vec::from_iter(parts);
    if parts.len() <= 1 {
        return parts.into_iter().map(work).collect();
    }
    let threads = thread::available_parallelism().map_or(1, NonZero::get);
    let helpers = threads.min(parts.len()).min(MOST_THREADS) - 1;
    let queue = Mutex::new(parts.into_iter().enumerate());
    let take = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let toil = || Vec::from_iter(std::iter::from_fn(take).map(|(place, part)| (place, work(part))));
    let mut results = thread::scope(|scope| {
        let helpers: Vec<_> = (0..helpers).map(|_| scope.spawn(toil)).collect();
        let mut results = toil();
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|cause| panic::resume_unwind(cause)));
        }
        results
    });
    results.sort_by_key(|(place, _)| *place);
    results.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_come_in_the_order_of_their_parts() {
        for count in [0, 1, 1000] {
            let squares = in_parallel(0..count, |number| number * number);
            assert!(squares.into_iter().eq((0..count).map(|number| number * number)));
        }
    }
}
