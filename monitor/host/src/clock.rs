//! A clock that never steps, and keeps counting while the machine sleeps.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::Root;

pub fn since_boot() -> Duration {
    read(ClockId::Boottime)
}

/// Changes when [`since_boot`] starts again from zero.
pub fn boot_id() -> String {
    Root::default().read("/proc/sys/kernel/random/boot_id").trim().to_owned()
}

pub(crate) fn own_cpu() -> Duration {
    read(ClockId::ProcessCPUTime)
}

fn read(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}
