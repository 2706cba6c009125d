//! Keeping two tasks of workflows from fetching the same file to this node at the same time.

use std::{
    collections::HashSet,
    path::PathBuf,
    sync::{Mutex, MutexGuard, PoisonError},
};

use tokio::sync::Notify;

/// The paths to which files are on their way.
#[derive(Debug, Default)]
pub(crate) struct Claims {
    paths: Mutex<HashSet<PathBuf>>,
    released: Notify,
}

pub(crate) struct Claim<'a>(&'a Claims, Vec<PathBuf>);

impl Claims {
    /// Waits until it can have them all, so nobody waits while holding any.
    pub(crate) async fn claim(&self, wanted: Vec<PathBuf>) -> Claim<'_> {
        loop {
            let released = self.released.notified();
            if self.take(&wanted) {
                return Claim(self, wanted);
            }
            released.await;
        }
    }

    fn take(&self, wanted: &[PathBuf]) -> bool {
        let mut paths = self.paths();
        let is_free = !wanted.iter().any(|path| paths.contains(path));
        paths.extend(wanted.iter().filter(|_| is_free).cloned());
        is_free
    }

    fn paths(&self) -> MutexGuard<'_, HashSet<PathBuf>> {
        self.paths.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut paths = self.0.paths();
        self.1.iter().for_each(|path| _ = paths.remove(path));
        self.0.released.notify_waiters();
    }
}
