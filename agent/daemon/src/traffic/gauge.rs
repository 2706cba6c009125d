//! How far each job's files have come, for progress bars.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use sord_profiles::Bytes;
use sord_protocol::JobId;

#[derive(Debug, Default)]
pub(crate) struct Gauges(Mutex<HashMap<JobId, (Weak<AtomicU64>, u64)>>);

impl Gauges {
    /// A counter of a transfer's bytes. The job shows the transfer until it is dropped.
    pub(crate) fn open(
        &self,
        job: JobId,
        Bytes(total): Bytes,
    ) -> impl Fn(&[u8]) + Send + Unpin + use<> {
        let done = Arc::<AtomicU64>::default();
        let mut gauges = self.lock();
        gauges.retain(|_, (done, _)| done.strong_count() > 0);
        gauges.insert(job, (Arc::downgrade(&done), total));
        move |bytes| _ = done.fetch_add(bytes.len() as u64, Relaxed)
    }

    /// The bytes that are done, and the total.
    pub(crate) fn read(&self, job: JobId) -> Option<(u64, u64)> {
        let (done, total) = self.lock().get(&job).cloned()?;
        Some((done.upgrade()?.load(Relaxed).min(total), total))
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<JobId, (Weak<AtomicU64>, u64)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
