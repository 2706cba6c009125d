//! Work that must not hold up the event loop.

use std::{sync::Arc, time::Duration};

use tokio::sync::Mutex;

/// Runs work that touches the disk away from the event loop.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Reads of a disk that may be a network's, and hang. They go one at a time, so that however many
/// are given up on, only one thread waits.
#[derive(Debug, Default)]
pub(crate) struct DiskProbe(Arc<Mutex<()>>);

impl DiskProbe {
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        const PATIENCE: Duration = Duration::from_secs(2);
        let probe = async {
            let turn = self.0.clone().lock_owned().await;
            blocking(move || (work(), turn).0).await
        };
        tokio::time::timeout(PATIENCE, probe).await.ok()
    }
}
